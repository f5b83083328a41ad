//! A proxy between Kaniward and the API server, which can fail a write, go silent, or hold requests back.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use kaniward_certs::{Certificate, tls};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, time::sleep};

use crate::{Kubectl, Scratch, eventually, kubectl::write_kubeconfig, until};

/// The message of a write that is refused on purpose.
pub const REFUSAL: &str = "refused by the test";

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
    /// Where each write fails at its first attempt, and the paths whose next write is a second attempt.
    flaky: Option<(String, HashSet<String>)>,
    /// For each namespace, a write that is refused every time, and the status that it gets.
    refused: HashMap<String, (String, StatusCode)>,
    /// The requests to keep back, each as its namespace, its method and the rest of its path.
    holds: HashSet<String>,
    /// Each request that was kept back, and its answer once it has been sent on.
    held: Vec<(String, Option<StatusCode>)>,
    /// Each request that has arrived, apart from Events, as its method and path.
    requests: Vec<String>,
    /// Each write that was failed on purpose.
    failures: Vec<String>,
    /// The writes that have been sent on, and whose outcome is not recorded yet.
    writes_in_flight: usize,
    /// All that the lists and watches of every Kanidm have delivered.
    watched_kanidms: Vec<u8>,
    /// Each write that has succeeded.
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

    /// Fails each write in a namespace once, and lets the next attempt through.
    pub fn fail_first_attempts(&self, namespace: &str) {
        self.shared.plan().flaky = Some((format!("/namespaces/{namespace}/"), HashSet::new()));
    }

    /// Answers every write such as `PATCH services/a` with a status and [`REFUSAL`], as a policy or a quota would.
    pub fn refuse(&self, namespace: &str, write: &str, status: u16) -> Result<()> {
        self.shared.plan().refused.insert(namespace.to_owned(), (write.to_owned(), status.try_into()?));
        Ok(())
    }

    /// Cancels the planned faults. Returns whether the one from [`Self::arm`] had yet to happen.
    pub fn disarm(&self) -> bool {
        let mut plan = self.shared.plan();
        plan.flaky = None;
        plan.refused.clear();
        plan.armed.take().is_some()
    }

    /// Whether no write is under way. Until then, one whose effect can be seen may still bring on a silence.
    pub fn is_idle(&self) -> bool {
        self.shared.plan().writes_in_flight == 0
    }

    /// Runs `cause`, and waits until it has led to a request such as `PUT secrets/a`, which is kept back.
    pub fn hold(&self, namespace: &str, request: &str, cause: impl FnOnce()) -> Result<()> {
        let key = format!("{namespace} {request}");
        self.shared.plan().holds.insert(key.clone());
        cause();
        until(&key, || Ok(self.shared.plan().held.iter().any(|(held, _)| *held == key)))
    }

    /// Sends on what was kept back in a namespace, even if its sender has gone. Returns the first one's status.
    pub fn release(&self, namespace: &str) -> Result<StatusCode> {
        let prefix = format!("{namespace} ");
        self.shared.plan().holds.retain(|key| !key.starts_with(&prefix));
        eventually("the answers to what was held", || {
            let plan = self.shared.plan();
            let answers: Vec<_> = plan.held.iter().filter(|(key, _)| key.starts_with(&prefix)).collect();
            ensure!(answers.iter().all(|(_, status)| status.is_some()), "they are {answers:?}");
            answers.first().and_then(|(_, status)| *status).context("nothing was held")
        })
    }

    /// Whether a list or a watch has delivered the Kanidm with this uid. If not, no cache can have it.
    pub fn has_delivered_kanidm(&self, uid: &str) -> bool {
        String::from_utf8_lossy(&self.shared.plan().watched_kanidms).contains(uid)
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

    /// The writes that have succeeded in a namespace, as their methods and the rest of their paths.
    pub fn writes_in(&self, namespace: &str) -> Vec<String> {
        in_namespace(&self.shared.plan().writes, namespace)
    }

    /// The same for the writes that were failed on purpose.
    pub fn failures_in(&self, namespace: &str) -> Vec<String> {
        in_namespace(&self.shared.plan().failures, namespace)
    }

    /// The same for every request, in the order of arrival.
    pub fn requests_in(&self, namespace: &str) -> Vec<String> {
        in_namespace(&self.shared.plan().requests, namespace)
    }
}

fn in_namespace(requests: &[String], namespace: &str) -> Vec<String> {
    let scope = format!("/namespaces/{namespace}/");
    let shorten = |request: &String| Some(format!("{} {}", request.split(' ').next()?, request.split_once(&scope)?.1));
    requests.iter().filter_map(shorten).collect()
}

impl Plan {
    fn fall_silent(&mut self) {
        self.is_silent = true;
        self.era += 1;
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

    /// Returns whether a write is to fail.
    fn fails(&mut self, method: &Method, path: &str) -> bool {
        let flaky = self.flaky.as_mut().filter(|(scope, _)| path.contains(scope.as_str()));
        let is_first_attempt = flaky.is_some_and(|(_, failed)| failed.insert(path.to_owned()));
        let fails = is_first_attempt || self.strikes(path, Fault::Failure);
        self.failures.extend(fails.then(|| format!("{method} {path}")));
        fails
    }

    fn refusal(&self, method: &Method, path: &str) -> Option<StatusCode> {
        let (namespace, rest) = path.split_once("/namespaces/")?.1.split_once('/')?;
        let (write, status) = self.refused.get(namespace)?;
        (*write == format!("{method} {rest}")).then_some(*status)
    }

    /// Records a write that has succeeded, and falls silent if that is due.
    fn record(&mut self, method: &Method, path: &str, stored: &[u8]) {
        let stored: Value = serde_json::from_slice(stored).unwrap_or_default();
        let version = json!([stored["metadata"]["name"], stored["metadata"]["resourceVersion"]]);
        self.writes.push(format!("{method} {path}"));
        if self.versions.insert(path.to_owned(), version.clone()) == Some(version) && method != Method::DELETE {
            return;
        }
        if let Some((_, failed)) = &mut self.flaky {
            failed.remove(path);
        }
        if self.strikes(path, Fault::Silence) {
            self.fall_silent();
        }
    }

    /// Notes a request that is to be kept back, and returns its place in `held`.
    fn keeps_back(&mut self, method: &Method, path: &str) -> Option<usize> {
        let (namespace, rest) = path.split_once("/namespaces/")?.1.split_once('/')?;
        let key = self.holds.get(&format!("{namespace} {method} {rest}"))?;
        self.held.push((key.clone(), None));
        Some(self.held.len() - 1)
    }

    fn deliver(&mut self, path: &str, bytes: &[u8]) {
        if path.ends_with("/kanidms") {
            self.watched_kanidms.extend(bytes);
        }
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
    let body = to_bytes(body, usize::MAX).await?;
    let method = head.method;
    let path = head.uri.path().to_owned();
    let target = head.uri.path_and_query().context("no path")?.to_string();
    let is_counted = !target.contains("dryRun") && !path.contains("/events");
    let is_write = is_counted && method != Method::GET;
    let (era, was_silent) = {
        let plan = shared.plan();
        (plan.era, plan.is_silent)
    };
    let is_cut = move |plan: &Plan| was_silent || plan.era != era;
    shared.hang_if(is_cut).await;
    if is_counted {
        shared.plan().requests.push(format!("{method} {path}"));
    }
    if is_write && shared.plan().fails(&method, &path) {
        return Ok((StatusCode::INTERNAL_SERVER_ERROR, "an injected failure").into_response());
    }
    if let Some(status) = shared.plan().refusal(&method, &path) {
        let body = json!({"kind": "Status", "status": "Failure", "code": status.as_u16(), "message": REFUSAL});
        return Ok((status, body.to_string()).into_response());
    }
    head.headers.remove(header::HOST);
    let request = shared.client.request(method.clone(), format!("{}{target}", shared.server));
    let request = request.headers(head.headers).body(body);
    if target.contains("watch=true") {
        return Ok(relay_watch(shared, path, request.send().await?));
    }
    // In a task of its own, a request that is under way outlives its sender, as it would on a network.
    let (status, bytes) = tokio::spawn(exchange(shared.clone(), method, path, is_write, request)).await??;
    shared.hang_if(is_cut).await;
    Ok((status, bytes).into_response())
}

async fn exchange(
    shared: Shared,
    method: Method,
    path: String,
    is_write: bool,
    request: reqwest::RequestBuilder,
) -> Result<(StatusCode, Bytes)> {
    let held = shared.plan().keeps_back(&method, &path);
    if let Some(place) = held {
        shared.hang_if(|plan| plan.holds.contains(&plan.held[place].0)).await;
    }
    shared.plan().writes_in_flight += usize::from(is_write);
    let answer = async {
        let reply = request.send().await?;
        anyhow::Ok((reply.status(), reply.bytes().await?))
    };
    let answer = answer.await;
    let mut plan = shared.plan();
    plan.writes_in_flight -= usize::from(is_write);
    let (status, bytes) = answer?;
    if let Some(place) = held {
        plan.held[place].1 = Some(status);
    }
    if is_write && status.is_success() {
        plan.record(&method, &path, &bytes);
    }
    plan.deliver(&path, &bytes);
    Ok((status, bytes))
}

fn relay_watch(shared: Shared, path: String, reply: reqwest::Response) -> Response {
    let status = reply.status();
    let next = |(mut reply, shared, path): (reqwest::Response, Shared, String)| async move {
        let chunk = reply.chunk().await.transpose()?;
        shared.hang_if(|plan| plan.holds_watches || plan.is_silent).await;
        shared.plan().deliver(&path, chunk.as_deref().unwrap_or_default());
        Some((chunk, (reply, shared, path)))
    };
    (status, Body::from_stream(futures::stream::unfold((reply, shared, path), next))).into_response()
}
