//! Requests without kubectl, for what is not about kubectl. Each kubectl costs a tenth of a second of CPU or more.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{Method, Request, StatusCode, header};
use kube::{Client, Config, client::Body, config::Kubeconfig};
use serde_json::{Value, json};
use tokio::{runtime::Runtime, time::timeout};

const TIMEOUT: Duration = Duration::from_mins(1);
const CORE: &str = "api/v1";
const APPS: &str = "apis/apps/v1";
const ADMISSION: &str = "apis/admissionregistration.k8s.io/v1";
const KANIOP: &str = "apis/kaniop.rs/v1beta1";
const KANIOP_ALPHA: &str = "apis/kaniop.rs/v1alpha1";

/// The API and plural of a kind, and the other names by which tests call it.
type Kind = (&'static str, &'static str, &'static [&'static str]);

const NAMESPACED: &[Kind] = &[
    (CORE, "pods", &["pod"]),
    (CORE, "secrets", &["secret"]),
    (CORE, "services", &["service"]),
    (CORE, "configmaps", &["configmap"]),
    (CORE, "events", &[]),
    (CORE, "persistentvolumeclaims", &["persistentvolumeclaim", "pvc"]),
    (APPS, "statefulsets", &["statefulset"]),
    (APPS, "deployments", &["deployment"]),
    ("apis/batch/v1", "jobs", &["job"]),
    ("apis/batch/v1", "cronjobs", &["cronjob"]),
    ("apis/coordination.k8s.io/v1", "leases", &["lease"]),
    ("apis/networking.k8s.io/v1", "ingresses", &["ingress"]),
    ("apis/policy/v1", "poddisruptionbudgets", &["pdb"]),
    (KANIOP, "kanidms", &["kanidm"]),
    (KANIOP, "kanidmbackups", &["kanidmbackup"]),
    (KANIOP, "kanidmrestores", &["kanidmrestore"]),
    (KANIOP_ALPHA, "kanidmbackuprepositories", &["kanidmbackuprepository", "kbr"]),
    (KANIOP_ALPHA, "kanidmbackupschedules", &["kanidmbackupschedule", "kbs"]),
    (KANIOP, "kanidmradiusservers", &["kanidmradiusserver", "krs"]),
    (KANIOP, "kanidmpersonaccounts", &["kanidmpersonaccount", "person"]),
    (KANIOP, "kanidmgroups", &["kanidmgroup", "kg"]),
    (KANIOP, "kanidmoauth2clients", &["kanidmoauth2client", "oauth2"]),
    (KANIOP, "kanidmserviceaccounts", &["kanidmserviceaccount", "kanidmsa"]),
];

const CLUSTER_WIDE: &[Kind] = &[
    (CORE, "namespaces", &["namespace"]),
    ("apis/apiextensions.k8s.io/v1", "customresourcedefinitions", &["customresourcedefinition", "crd"]),
    (ADMISSION, "validatingwebhookconfigurations", &["validatingwebhookconfiguration"]),
    (ADMISSION, "validatingadmissionpolicies", &["validatingadmissionpolicy"]),
    (ADMISSION, "validatingadmissionpolicybindings", &["validatingadmissionpolicybinding"]),
];

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);
static CLIENTS: LazyLock<Mutex<HashMap<PathBuf, Client>>> = LazyLock::new(Mutex::default);

/// What the API server answered.
#[derive(Debug)]
pub struct Response {
    /// The HTTP status.
    pub status: StatusCode,
    /// The object or the `Status`. A body that is not JSON is a string.
    pub body: Value,
}

impl Response {
    /// The object, if the request succeeded.
    pub fn into_object(self) -> Result<Value> {
        ensure!(self.status.is_success(), "{}: {}", self.status, self.body.get("message").unwrap_or(&self.body));
        Ok(self.body)
    }

    /// Whether the kind is served and the object does not exist.
    fn is_absent(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.body["details"]["name"].is_string()
    }
}

/// The URL path of the objects of a kind. Nothing if the kind is not listed here.
pub fn collection(namespace: &str, kind: &str) -> Option<String> {
    let kind = kind.to_lowercase();
    let is_it = |(_, plural, names): &&Kind| *plural == kind || names.contains(&kind.as_str());
    let namespaced = NAMESPACED.iter().find(is_it);
    let path = namespaced.map(|(api, plural, _)| format!("/{api}/namespaces/{namespace}/{plural}"));
    path.or_else(|| CLUSTER_WIDE.iter().find(is_it).map(|(api, plural, _)| format!("/{api}/{plural}")))
}

/// The URL path of a target such as `pod/a`. Nothing if it takes kubectl to understand the target.
pub fn path(namespace: &str, target: &str) -> Option<String> {
    let (kind, name) = target.split_once('/').filter(|_| !target.contains(' '))?;
    Some(format!("{}/{name}", collection(namespace, kind)?))
}

/// The URLs of a target such as `pods,secrets -l a=b`. Nothing if it takes kubectl to understand the target.
pub fn list_paths(namespace: &str, target: &str) -> Option<Vec<String>> {
    let (kinds, query) = match target.split(' ').collect::<Vec<_>>()[..] {
        [kinds] => (kinds, String::new()),
        [kinds, "-l", labels] => (kinds, format!("?labelSelector={labels}")),
        [kinds, flag] => (kinds, format!("?fieldSelector={}", flag.strip_prefix("--field-selector=")?)),
        _ => return None,
    };
    kinds.split(',').map(|kind| Some(collection(namespace, kind)? + &query)).collect()
}

/// Nothing if the object does not exist. It is an error if its kind does not.
pub fn get(kubeconfig: &Path, path: &str) -> Result<Option<Value>> {
    let response = send(kubeconfig, Method::GET, path, &Value::Null)?;
    if response.is_absent() { Ok(None) } else { response.into_object().map(Some) }
}

/// Several lists as one, in the shape that kubectl gives it.
pub fn list(kubeconfig: &Path, paths: &[String]) -> Result<Value> {
    let mut items = vec![];
    for path in paths {
        let mut list = send(kubeconfig, Method::GET, path, &Value::Null)?.into_object()?;
        let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).context("not a list")?.to_owned();
        for mut item in serde_json::from_value::<Vec<Value>>(list["items"].take())? {
            item["kind"] = json!(kind);
            item["apiVersion"] = list["apiVersion"].clone();
            item["metadata"].as_object_mut().context("no metadata")?.remove("managedFields");
            items.push(item);
        }
    }
    Ok(json!({"apiVersion": "v1", "kind": "List", "items": items}))
}

/// Sends one request. A PATCH is a server-side apply if its body is a whole object, and otherwise a merge patch.
pub fn send(kubeconfig: &Path, method: Method, path: &str, body: &Value) -> Result<Response> {
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("no runtime: {error}"))?;
    let media_type = match method {
        Method::PATCH if body["kind"].is_string() => "application/apply-patch+yaml",
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let bytes = if body.is_null() { vec![] } else { serde_json::to_vec(body)? };
    let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media_type);
    let request = request.body(Body::from(bytes))?;
    let exchange = async {
        let response = client(kubeconfig).await?.send(request).await?;
        let status = response.status();
        let bytes = response.into_body().collect_bytes().await?;
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| json!(String::from_utf8_lossy(&bytes)));
        Ok(Response { status, body })
    };
    runtime.block_on(async { timeout(TIMEOUT, exchange).await? })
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
