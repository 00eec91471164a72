//! The workflows. Newer workers replay the open ones, so a change to what they do needs
//! `WorkflowContext::patched`. The histories in `tests/histories` guard that.

mod batch;
mod check;
mod rate;
mod row;
mod rows;

pub(crate) use self::batch::BatchWorkflow;
pub(crate) use self::check::CheckWorkflow;
pub(crate) use self::rate::RateWorkflow;
pub(crate) use self::row::{HEARTBEAT_TIMEOUT, RowWorkflow};
pub(crate) use self::rows::check_size;

#[cfg(test)]
mod tests {
    use temporalio_client::WorkflowHistory;
    use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

    use super::*;

    async fn replay(json: &str) -> Result<(), String> {
        let options = (WorkflowReplayerOptions::new().register_workflow::<BatchWorkflow>())
            .and_then(|options| options.register_workflow::<RowWorkflow>())
            .and_then(|options| options.register_workflow::<RateWorkflow>())
            .and_then(|options| options.register_workflow::<CheckWorkflow>());
        let replayer = WorkflowReplayer::new(options.unwrap().build()).unwrap();
        let history = WorkflowHistory::from_json(json.as_bytes()).unwrap();
        let replayed = replayer.replay_workflow(history).await;
        replayed.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn kept_histories_replay() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories");
        let files: Vec<_> = std::fs::read_dir(folder).unwrap().collect();
        assert!(files.len() >= 4);
        for file in files {
            let path = file.unwrap().path();
            let json = std::fs::read_to_string(&path).unwrap();
            assert_eq!(replay(&json).await, Ok(()), "{}", path.display());
        }
    }

    #[tokio::test]
    async fn a_history_of_other_decisions_does_not_replay() {
        let json = include_str!("../../tests/histories/row-done.json");
        let error = replay(&json.replace("stepgraph.attempt", "other")).await;
        assert!(error.unwrap_err().contains("nondeterministic"));
    }
}
