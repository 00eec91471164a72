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
    use prost::Message;
    use temporalio_common::protos::temporal::api::workflowservice::v1::GetWorkflowExecutionHistoryResponse;
    use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

    use super::*;

    async fn replay(protobuf: &[u8]) -> Result<(), String> {
        let options = (WorkflowReplayerOptions::new().register_workflow::<BatchWorkflow>())
            .and_then(|options| options.register_workflow::<RowWorkflow>())
            .and_then(|options| options.register_workflow::<RateWorkflow>())
            .and_then(|options| options.register_workflow::<CheckWorkflow>());
        let replayer = WorkflowReplayer::new(options.unwrap().build()).unwrap();
        let history = GetWorkflowExecutionHistoryResponse::decode(protobuf)
            .unwrap()
            .history;
        let replayed = replayer.replay_workflow(history.unwrap().into()).await;
        replayed.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn kept_histories_replay() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories");
        let files: Vec<_> = std::fs::read_dir(folder).unwrap().collect();
        assert!(files.len() >= 4);
        for file in files {
            let path = file.unwrap().path();
            let history = std::fs::read(&path).unwrap();
            assert_eq!(replay(&history).await, Ok(()), "{}", path.display());
        }
    }

    #[tokio::test]
    async fn a_history_of_other_decisions_does_not_replay() {
        let mut history = include_bytes!("../../tests/histories/row-done.binpb").to_vec();
        let activity = b"stepgraph.attempt";
        let place = history
            .windows(activity.len())
            .position(|name| name == activity);
        history[place.unwrap()] = b'S';
        let error = replay(&history).await;
        assert!(error.unwrap_err().contains("nondeterministic"));
    }
}
