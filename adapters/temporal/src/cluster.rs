//! The connection to Temporal, and what its errors mean to a user.

use std::error::Error;
use std::time::Duration;
use std::{fmt, process};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use gethostname::gethostname;
use stepgraph_engine::{Failure, FailureKind};
use temporalio_client::errors::{ClientConnectError, WorkflowQueryError};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Status};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, GrpcCompression, NamespacedClient,
};
use temporalio_common::envconfig::{LoadClientConfigProfileOptions, load_client_config_profile};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;
use tokio::time::{sleep, timeout};

use crate::invalid;

const DEFAULT_QUEUE: &str = "stepgraph";
const DEFAULT_PORT: u16 = 7233;
const DEFAULT_NAMESPACE: &str = "default";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_RETRIES: usize = 12;
const RETRY_DELAY: Duration = Duration::from_millis(500);
const QUERY_INTERVAL: Duration = Duration::from_secs(2);
/// How long a worker may take to answer. Temporal needs some seconds to pass over a dead one.
pub(crate) const WORKER_TIMEOUT: Duration = Duration::from_secs(20);

/// Where Temporal is. What is not set here comes from Temporal's own variables, such as
/// `TEMPORAL_ADDRESS`, `TEMPORAL_API_KEY` and `TEMPORAL_TLS`, or from its `temporal.toml`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClusterOptions {
    /// `HOST:PORT`. By default it is `localhost:7233`.
    pub address: Option<String>,
    /// By default it is `default`.
    pub namespace: Option<String>,
    /// The task queue of the workers. By default it is `stepgraph`.
    pub queue: Option<String>,
}

/// A connection to one namespace of a Temporal service. Clones share it.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    /// Without any credentials that it was given with.
    pub(crate) address: String,
    pub(crate) queue: String,
    retention: Option<Duration>,
}

impl Cluster {
    /// Connects, and checks that the namespace exists.
    ///
    /// # Errors
    /// If the settings are wrong, the service cannot be reached, or it refuses the credentials.
    pub async fn connect(options: &ClusterOptions) -> Result<Self, Failure> {
        let misconfigured = |cause: &dyn Error| {
            invalid(format!("Temporal's settings are wrong: {}", chain(cause)))
                .advise("Check the address, the TEMPORAL_* variables and temporal.toml.")
        };
        let profile = load_client_config_profile(LoadClientConfigProfileOptions::default(), None);
        let mut profile = profile.map_err(|cause| misconfigured(&cause))?;
        profile.address = options.address.clone().or(profile.address);
        let is_bare_host = (profile.address.as_ref()).is_some_and(|address| !address.contains(':'));
        let namespace = options.namespace.clone().or(profile.namespace.take());
        let mut settings =
            ConnectionOptions::try_from(profile).map_err(|why| misconfigured(&why))?;
        // Whatever is large is compressed already.
        settings.grpc_compression = GrpcCompression::None;
        settings.identity = format!("{}@{}", process::id(), gethostname().display());
        if is_bare_host {
            let _ = settings.target.set_port(Some(DEFAULT_PORT));
        }
        let target = &settings.target;
        let address = match (target.host_str(), target.port_or_known_default()) {
            (Some(host), Some(port)) => format!("{host}:{port}"),
            _ => return Err(invalid("Temporal's address must be HOST:PORT")),
        };
        let connection = match timeout(CONNECT_TIMEOUT, connect(settings)).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(ClientConnectError::SystemInfoCallError(status))) => {
                return Err(failure(&address, &status));
            }
            // Its message has the value, which may be a credential.
            Ok(Err(ClientConnectError::InvalidHeaders(_))) => {
                return Err(invalid("a TEMPORAL_GRPC_META_* header cannot be sent"));
            }
            Ok(Err(cause)) => return Err(unreachable(&address, root_cause(&cause))),
            Err(_) => return Err(unreachable(&address, "it does not answer")),
        };
        let namespace = namespace.unwrap_or_else(|| DEFAULT_NAMESPACE.into());
        let client = Client::new(connection, ClientOptions::new(namespace).build());
        let mut cluster = Self {
            client: client.map_err(|cause| misconfigured(&cause))?,
            address,
            queue: (options.queue.clone()).unwrap_or_else(|| DEFAULT_QUEUE.into()),
            retention: None,
        };
        cluster.retention = cluster.read_retention().await?;
        Ok(cluster)
    }

    /// For how long the namespace keeps the history of a row that is done.
    pub fn retention(&self) -> Option<Duration> {
        self.retention
    }

    pub(crate) async fn read_retention(&self) -> Result<Option<Duration>, Failure> {
        let namespace = self.client.namespace();
        let request = DescribeNamespaceRequest {
            namespace: namespace.clone(),
            ..Default::default()
        };
        let mut client = self.client.clone();
        match client.describe_namespace(request.into_request()).await {
            Ok(reply) => {
                let config = reply.into_inner().config.unwrap_or_default();
                let retention = config.workflow_execution_retention_ttl;
                Ok(retention.and_then(|time| time.try_into().ok()))
            }
            Err(status) if status.code() == Code::NotFound => Err(invalid(format!(
                "Temporal at {} has no namespace `{namespace}`",
                self.address
            ))),
            Err(status) => Err(self.failure(&status)),
        }
    }

    /// The failure for any error of Temporal's client.
    pub(crate) fn failure(&self, error: &(dyn Error + 'static)) -> Failure {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        match causes.find_map(|cause| cause.downcast_ref::<Status>()) {
            Some(status) => failure(&self.address, status),
            None => {
                let message = format!("a request to Temporal failed: {}", chain(error));
                Failure::new(FailureKind::Server, message)
            }
        }
    }

    /// The answer to a query, or `None` if there is no such workflow.
    ///
    /// Temporal may hand a query to a worker whose machine is gone, so it is repeated meanwhile.
    pub(crate) async fn answer<T, F: Future<Output = Result<T, WorkflowQueryError>>>(
        &self,
        query: impl Fn() -> F,
    ) -> Result<Option<T>, Failure> {
        let mut asked = FuturesUnordered::new();
        let first_answer = async {
            loop {
                asked.push(query());
                match timeout(QUERY_INTERVAL, asked.next()).await {
                    // A busy workflow keeps only one query waiting, which may be an earlier one.
                    Ok(Some(Err(WorkflowQueryError::Rpc(status))))
                        if status.code() == Code::ResourceExhausted =>
                    {
                        sleep(RETRY_DELAY).await
                    }
                    Ok(Some(answer)) => return answer,
                    _ => {}
                }
            }
        };
        match timeout(WORKER_TIMEOUT, first_answer).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(WorkflowQueryError::NotFound(_))) => Ok(None),
            Ok(Err(WorkflowQueryError::Rpc(status))) => Err(match status.code() {
                Code::FailedPrecondition | Code::DeadlineExceeded => self.no_worker(),
                _ => self.failure(&status),
            }),
            Ok(Err(error)) => Err(self.failure(&error)),
            Err(_) => Err(self.no_worker()),
        }
    }

    pub(crate) fn no_worker(&self) -> Failure {
        Failure::new(FailureKind::Server, format!("no worker answers on {self}"))
            .advise("Start `stepgraph worker` with the same address, namespace and queue.")
    }
}

/// For instance "the queue `stepgraph` of the namespace `default` at localhost:7233".
impl fmt::Display for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (queue, namespace, address) = (&self.queue, self.client.namespace(), &self.address);
        write!(
            formatter,
            "the queue `{queue}` of the namespace `{namespace}` at {address}"
        )
    }
}

/// Leaves out the client, whose headers may be credentials.
impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Cluster({self})")
    }
}

/// It tries a few times, since a script may have started the server a moment ago.
async fn connect(settings: ConnectionOptions) -> Result<Connection, ClientConnectError> {
    for _ in 0..CONNECT_RETRIES {
        match Connection::connect(settings.clone()).await {
            Err(ClientConnectError::TonicTransportError(_)) => sleep(RETRY_DELAY).await,
            connected => return connected,
        }
    }
    Connection::connect(settings).await
}

fn failure(address: &str, status: &Status) -> Failure {
    let reason = Some(status.message()).filter(|text| !text.is_empty());
    let reason = reason.unwrap_or(status.code().description());
    // What answers in plain HTTP, as a proxy may, comes as a protocol error that quotes its status.
    let is_not_grpc = status.code() == Code::Internal && reason.contains("protocol error");
    let code = match reason.rsplit_once("status: ") {
        Some((_, http)) if is_not_grpc && http.starts_with("401") => Code::Unauthenticated,
        _ if is_not_grpc => Code::Unavailable,
        _ => status.code(),
    };
    let reason = reason
        .rsplit_once("while receiving response with ")
        .map_or(reason, |(_, http)| http);
    match code {
        Code::Unauthenticated | Code::PermissionDenied => {
            let message = format!("Temporal at {address} refused the credentials: {reason}");
            Failure::new(FailureKind::Auth, message)
                .advise("Check TEMPORAL_API_KEY, the TEMPORAL_TLS_* variables and the namespace.")
        }
        Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded => {
            unreachable(address, status.source().map_or(reason.into(), root_cause))
        }
        _ => {
            let message = format!("Temporal at {address} refused a request: {reason}");
            Failure::new(FailureKind::Server, message)
        }
    }
}

fn unreachable(address: &str, cause: impl fmt::Display) -> Failure {
    let message = format!("cannot reach Temporal at {address}: {cause}");
    Failure::new(FailureKind::Server, message).advise(
        "Check the address and the TLS settings. `temporal server start-dev` starts a server to try it on.",
    )
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

fn chain(error: &dyn Error) -> String {
    match error.source().map(root_cause) {
        Some(cause) if !error.to_string().contains(&cause) => format!("{error}: {cause}"),
        _ => error.to_string(),
    }
}
