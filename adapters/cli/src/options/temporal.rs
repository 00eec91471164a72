//! The options that name a Temporal service, and a batch on it.

use std::path::Path;

use crate::error::Error;

// Every binary parses them, so that one without the feature can say how to get it.
#[derive(Clone, clap::Args)]
pub(crate) struct ClusterOptions {
    /// Temporal's HOST:PORT [default: $TEMPORAL_ADDRESS, or localhost:7233]
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "", value_parser = parse_address)]
    pub(crate) temporal: Option<String>,
    /// Temporal's namespace [default: $TEMPORAL_NAMESPACE, or default]
    #[arg(long, value_name = "NS")]
    pub(crate) namespace: Option<String>,
    /// Temporal's task queue for the rows [default: stepgraph]
    #[arg(long, value_name = "NAME")]
    pub(crate) queue: Option<String>,
}

#[derive(Clone, clap::Args)]
pub(crate) struct TemporalOptions {
    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,
    /// The batch's name on Temporal, which takes the place of a ledger
    #[arg(long, value_name = "NAME")]
    batch_id: Option<String>,
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    match Path::new(text).is_file() {
        true => {
            Err("that is a file; give HOST:PORT, or leave the option out to use TEMPORAL_ADDRESS")
        }
        false => Ok(text.into()),
    }
}

impl ClusterOptions {
    pub(crate) fn check_feature() -> Result<(), Error> {
        match cfg!(feature = "temporal") {
            true => Ok(()),
            false => Err(
                Error::invalid("this stepgraph was built without Temporal").advise(
                    "install it with the cargo feature `temporal`: \
                 cargo install --locked --path adapters/cli --features temporal",
                ),
            ),
        }
    }
}

impl TemporalOptions {
    pub(crate) fn merge(self, later: Self) -> Self {
        Self {
            cluster: ClusterOptions {
                temporal: later.cluster.temporal.or(self.cluster.temporal),
                namespace: later.cluster.namespace.or(self.cluster.namespace),
                queue: later.cluster.queue.or(self.cluster.queue),
            },
            batch_id: later.batch_id.or(self.batch_id),
        }
    }

    /// The batch's id, unless the batch is a local one. `run` may stand in for `--batch-id`.
    pub(crate) fn batch_id<'a>(&'a self, run: Option<&'a str>) -> Result<Option<&'a str>, Error> {
        let ClusterOptions {
            temporal,
            namespace,
            queue,
        } = &self.cluster;
        if [temporal, namespace, queue, &self.batch_id]
            .iter()
            .all(|option| option.is_none())
        {
            return Ok(None);
        }
        ClusterOptions::check_feature()?;
        match (self.batch_id.as_deref(), run) {
            (Some(id), None) | (None, Some(id)) => Ok(Some(id)),
            (Some(_), Some(_)) => Err(Error::invalid("give either RUN or --batch-id")),
            (None, None) => Err(Error::invalid("a batch on Temporal needs a name").advise(
                "add --batch-id NAME; the same name continues the same batch from any machine",
            )),
        }
    }
}
