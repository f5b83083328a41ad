//! Reading single objects without kubectl. Tests poll, and each kubectl costs a tenth of a second of CPU.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Result, anyhow};
use kube::{Client, Config, config::Kubeconfig, core::Request};
use serde_json::Value;
use tokio::{runtime::Runtime, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(30);
const CORE: &str = "api/v1";
const KANIOP: &str = "apis/kaniop.rs/v1beta1";

/// The API and plural of the kinds that tests wait for, and what they call them.
const KINDS: [(&str, &str, &[&str]); 14] = [
    (CORE, "pods", &["pod"]),
    (CORE, "secrets", &["secret"]),
    (CORE, "services", &["service"]),
    (CORE, "configmaps", &["configmap"]),
    (CORE, "persistentvolumeclaims", &["pvc"]),
    ("apis/apps/v1", "statefulsets", &["statefulset"]),
    ("apis/coordination.k8s.io/v1", "leases", &["lease"]),
    (KANIOP, "kanidms", &["kanidm"]),
    (KANIOP, "kanidmbackups", &["kanidmbackup"]),
    (KANIOP, "kanidmrestores", &["kanidmrestore"]),
    (KANIOP, "kanidmpersonaccounts", &["kanidmpersonaccount", "person"]),
    (KANIOP, "kanidmgroups", &["kanidmgroup", "kg"]),
    (KANIOP, "kanidmoauth2clients", &["kanidmoauth2client", "oauth2"]),
    (KANIOP, "kanidmserviceaccounts", &["kanidmserviceaccount", "kanidmsa"]),
];

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);
static CLIENTS: LazyLock<Mutex<HashMap<PathBuf, Client>>> = LazyLock::new(Mutex::default);

/// The URL path of a target such as `pod/a`. Nothing if it takes kubectl to understand the target.
pub fn path(namespace: &str, target: &str) -> Option<String> {
    let (kind, name) = target.split_once('/').filter(|_| !target.contains(' '))?;
    let (api, plural, _) = KINDS.iter().find(|(.., names)| names.contains(&kind.to_lowercase().as_str()))?;
    Some(format!("/{api}/namespaces/{namespace}/{plural}/{name}"))
}

/// Nothing if the object does not exist. It is an error if its kind does not.
pub fn get(kubeconfig: &Path, path: &str) -> Result<Option<Value>> {
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("no runtime: {error}"))?;
    let (collection, name) = path.rsplit_once('/').unwrap_or_default();
    let request = Request::new(collection).get(name, &<_>::default())?;
    runtime.block_on(async {
        match timeout(TIMEOUT, client(kubeconfig).await?.request(request)).await? {
            Err(kube::Error::Api(status)) if status.code == 404 && status.message.contains(&format!("{name:?}")) => {
                Ok(None)
            }
            outcome => Ok(Some(outcome?)),
        }
    })
}

async fn client(kubeconfig: &Path) -> Result<Client> {
    let clients = || CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients().get(kubeconfig) {
        return Ok(client.clone());
    }
    let mut config = Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &<_>::default()).await?;
    config.proxy_url = None;
    let client = Client::try_from(config)?;
    clients().insert(kubeconfig.to_owned(), client.clone());
    Ok(client)
}
