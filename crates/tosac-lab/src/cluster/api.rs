//! A blocking connection to the Kubernetes API.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::NamespaceResourceScope;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use tokio::runtime::Runtime;
use tosac_track::web;

const REQUEST_TIME: Duration = Duration::from_secs(60);
/// How long an API server that has answered before may be away.
const PATIENCE: Duration = Duration::from_secs(120);

/// Which cluster, in `kubectl`'s terms.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

impl Connection {
    /// A kubeconfig that was asked for and cannot be read is an error, never a reason to try
    /// another cluster. A pod that names none uses its service account.
    async fn config(&self) -> Result<Config> {
        let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path)?,
            None if is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") && self.context.is_none() => {
                return Ok(Config::incluster()?);
            }
            None => Kubeconfig::read()?,
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let stated: Vec<String> =
            kubeconfig.clusters.iter().filter_map(|it| it.cluster.as_ref()?.proxy_url.clone()).collect();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        // Like `kubectl`, it leaves `HTTPS_PROXY` aside for this machine and for plain HTTP.
        let server = &config.cluster_url;
        let is_direct = server.scheme_str() == Some("http") || server.host().is_some_and(web::is_loopback);
        config.proxy_url.take_if(|proxy| is_direct && !stated.iter().any(|url| *proxy == **url));
        Ok(config)
    }
}

pub struct Cluster {
    pub(super) runtime: Runtime,
    pub(super) client: Client,
    pub(super) namespace: String,
    /// Until then, a failure is more likely a wrong address than a passing fault.
    has_answered: std::cell::Cell<bool>,
}

pub(super) fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refused>().map(|refused| refused.status)
}

/// The API server's own answer.
#[derive(Debug)]
struct Refused {
    status: u16,
    message: String,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refused {}

impl Cluster {
    pub fn connect(connection: &Connection) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connect = async {
            let config = connection.config().await?;
            let namespace = connection.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
            anyhow::Ok((super::pinned::client(config)?, namespace))
        };
        let (client, namespace) =
            runtime.block_on(connect).map_err(|error| anyhow!("cannot load the kubeconfig: {error}"))?;
        Ok(Self { runtime, client, namespace, has_answered: false.into() })
    }

    pub(super) fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Makes a request, again if it fails in a way that may pass. `what` completes "cannot".
    pub(super) fn call<T>(&self, what: &str, request: impl AsyncFn() -> kube::Result<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            let outcome =
                self.runtime.block_on(async { tokio::time::timeout(REQUEST_TIME, request()).await });
            let error = match outcome {
                Ok(Ok(value)) => {
                    self.has_answered.set(true);
                    return Ok(value);
                }
                Ok(Err(kube::Error::Api(status))) => {
                    Refused { status: status.code, message: status.message }.into()
                }
                Ok(Err(error)) => anyhow::Error::from(error),
                Err(_) => anyhow!("the API server did not answer"),
            };
            let may_pass =
                status_of(&error).map_or(self.has_answered.get(), |status| status == 429 || status >= 500);
            if !may_pass || start.elapsed() > PATIENCE {
                return Err(error).with_context(|| format!("cannot {what}"));
            }
            std::thread::sleep(Duration::from_secs(2));
        }
    }
}

/// Takes this HTTP status for success: the thing is already there, or already gone.
pub(super) fn unless_status<T>(status: u16, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if status_of(&error) == Some(status) => Ok(None),
        other => other.map(Some),
    }
}
