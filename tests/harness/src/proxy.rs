//! A proxy between Kaniward and the API server, which can fail a write, go silent, or hold back the watches.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use kaniward_certs::{Certificate, tls};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, time::sleep};

use crate::{Kubectl, Scratch, kubectl::write_kubeconfig};

/// What happens to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It takes effect. Neither it nor anything later is answered, until [`Proxy::restore`].
    Silence,
    /// It is answered with a 500, and has no effect.
    Failure,
}

#[derive(Default)]
struct Plan {
    /// How many more writes in this namespace go through before a fault.
    armed: Option<(String, usize, Fault)>,
    /// Counts the silences. A request from before one is never answered.
    era: usize,
    is_silent: bool,
    holds_watches: bool,
    /// Each write that was sent on, as its method and path.
    writes: Vec<String>,
    /// The version that each path last had, since a write that changes nothing does not count.
    versions: HashMap<String, Value>,
}

#[derive(Clone)]
struct Shared {
    plan: Arc<Mutex<Plan>>,
    client: reqwest::Client,
    server: String,
}

/// A running proxy.
pub struct Proxy {
    /// Leads through it, as the service account.
    pub kubeconfig: PathBuf,
    shared: Shared,
    _runtime: Runtime,
    _scratch: Scratch,
}

impl Proxy {
    /// Starts one to the cluster of a kubectl, for a service account in its namespace.
    pub fn start(kubectl: &Kubectl, account: &str) -> Result<Self> {
        let cluster = |field: &str| {
            kubectl.run(&format!("config view --minify --flatten -o jsonpath={{.clusters[0].cluster.{field}}}"))
        };
        let authority =
            base64::Engine::decode(&base64::prelude::BASE64_STANDARD, cluster("certificate-authority-data")?)?;
        let trust = tls::public_client(&Certificate::all_from_pem(&authority)?)?;
        let client = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(trust).build()?;
        let shared = Shared { plan: Arc::default(), client, server: cluster("server")? };
        let scratch = Scratch::new()?;

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let token = kubectl.run(&format!("create token {account}"))?;
        let kubeconfig = write_kubeconfig(
            &scratch,
            "kubeconfig",
            &format!("http://{}", listener.local_addr()?),
            None,
            token.trim(),
        )?;
        runtime.spawn(axum::serve(listener, Router::new().fallback(handle).with_state(shared.clone())).into_future());
        Ok(Self { kubeconfig, shared, _runtime: runtime, _scratch: scratch })
    }

    /// Plans a fault for the `nth` write from now in a namespace, counted from 1. Events do not count.
    pub fn arm(&self, namespace: &str, nth: usize, fault: Fault) {
        self.shared.plan().armed = Some((format!("/namespaces/{namespace}/"), nth, fault));
    }

    /// Cancels the planned fault. Returns whether it had yet to happen.
    pub fn disarm(&self) -> bool {
        self.shared.plan().armed.take().is_some()
    }

    /// Stops answering now.
    pub fn silence(&self) {
        self.shared.plan().fall_silent();
    }

    /// Whether it has stopped answering.
    pub fn is_silent(&self) -> bool {
        self.shared.plan().is_silent
    }

    /// Answers new requests again.
    pub fn restore(&self) {
        self.shared.plan().is_silent = false;
    }

    /// Keeps back what the watches bring, or lets it through again.
    pub fn hold_watches(&self, holds: bool) {
        self.shared.plan().holds_watches = holds;
    }

    /// The writes in a namespace, as their methods and the rest of their paths.
    pub fn writes_in(&self, namespace: &str) -> Vec<String> {
        let shorten = |write: &String| {
            Some(format!("{} {}", write.split(' ').next()?, write.split_once(&format!("/namespaces/{namespace}/"))?.1))
        };
        self.shared.plan().writes.iter().filter_map(shorten).collect()
    }
}

impl Plan {
    fn fall_silent(&mut self) {
        self.is_silent = true;
        self.era = self.era + 1;
    }

    /// Counts a write, and returns whether it is the one to get this fault.
    fn strikes(&mut self, path: &str, fault: Fault) -> bool {
        if let Some((_, left, _)) =
            self.armed.as_mut().filter(|(scope, _, planned)| *planned == fault && path.contains(scope.as_str()))
        {
            *left -= 1;
        }
        self.armed.take_if(|(_, left, _)| *left == 0).is_some()
    }
}

impl Shared {
    fn plan(&self) -> MutexGuard<'_, Plan> {
        self.plan.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn hang_if(&self, test: impl Fn(&Plan) -> bool) {
        while test(&self.plan()) {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn handle(State(shared): State<Shared>, request: Request) -> Response {
    forward(shared, request).await.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, error.to_string()).into_response())
}

async fn forward(shared: Shared, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let path = head.uri.path().to_owned();
    let target = head.uri.path_and_query().context("no path")?.to_string();
    let is_write = head.method != Method::GET && !target.contains("dryRun") && !path.contains("/events");
    let (era, was_silent) = {
        let plan = shared.plan();
        (plan.era, plan.is_silent)
    };
    let is_cut = move |plan: &Plan| was_silent || plan.era != era;
    shared.hang_if(is_cut).await;
    if is_write && shared.plan().strikes(&path, Fault::Failure) {
        return Ok((StatusCode::INTERNAL_SERVER_ERROR, "an injected failure").into_response());
    }
    head.headers.remove(header::HOST);
    let sent = shared.client.request(head.method.clone(), format!("{}{target}", shared.server)).headers(head.headers);
    let reply = sent.body(to_bytes(body, usize::MAX).await?).send().await?;
    let status = reply.status();
    if target.contains("watch=true") {
        let next = move |(mut reply, shared): (reqwest::Response, Shared)| async move {
            let chunk = reply.chunk().await.transpose()?;
            shared.hang_if(|plan| plan.holds_watches || plan.is_silent).await;
            Some((chunk, (reply, shared)))
        };
        return Ok((status, Body::from_stream(futures::stream::unfold((reply, shared), next))).into_response());
    }
    let bytes = reply.bytes().await?;
    if is_write && status.is_success() {
        let mut plan = shared.plan();
        let meta = serde_json::from_slice::<Value>(&bytes)?["metadata"].take();
        let version = json!([meta["name"], meta["resourceVersion"]]);
        plan.writes.push(format!("{} {path}", head.method));
        let has_changed =
            plan.versions.insert(path.clone(), version.clone()) != Some(version) || head.method == Method::DELETE;
        if has_changed && plan.strikes(&path, Fault::Silence) {
            plan.fall_silent();
        }
    }
    shared.hang_if(is_cut).await;
    Ok((status, bytes).into_response())
}
