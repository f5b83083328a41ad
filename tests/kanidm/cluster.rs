//! One Kanidm for each test, in the cluster that has the [operator](crate::operator).

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
    sync::{LazyLock, Mutex, PoisonError, RwLock, RwLockReadGuard},
};

use anyhow::{Context, Result};
use kaniward_api::{kanidm::DEFAULT_IMAGE, version::Minor};
use kaniward_harness::{
    Kubectl, NAMESPACE, Process, Scratch, TestCertificate, eventually, free_port, repository, until,
};
use secrecy::SecretString;
use serde_json::{Value, json};

use crate::{
    client::{Client, Session},
    identities::applied,
    operator::INSTALLED,
};

pub const IDM: &str = "kanidm/idm";
pub const ADMIN_SECRET: &str = "idm-admin-passwords";
/// The Kanidm that is tested.
pub static IMAGE: LazyLock<String> =
    LazyLock::new(|| std::env::var("KANIWARD_E2E_KANIDM_IMAGE").unwrap_or_else(|_| DEFAULT_IMAGE.to_owned()));
pub const PODS: [&str; 3] = ["idm-main-0", "idm-main-1", "idm-main-2"];

pub fn minor() -> Minor {
    Minor::of_image(&IMAGE).unwrap()
}

/// A patch for a Kanidm with this many servers.
pub fn replicas(count: usize) -> Value {
    json!({"spec": {"replicaGroups": [{"name": "main", "replicas": count}]}})
}

pub fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// A patch for a Kanidm that every namespace may use.
pub fn open_to_all() -> Value {
    let kinds = ["person", "group", "oauth2Client", "serviceAccount"];
    json!({"spec": Value::from_iter(kinds.map(|kind| (format!("{kind}NamespaceSelector"), json!({}))))})
}

pub fn adopting() -> Value {
    json!({"metadata": {"annotations": {"kaniop.rs/adopt-admin-secret": "true"}}})
}

/// Held for writing by a test that disturbs the operator.
static OPERATOR: RwLock<()> = RwLock::new(());

/// The namespace and the certificate of the Kanidm that some tests share, while it runs.
static SHARED: Mutex<Option<(Kubectl, TestCertificate)>> = Mutex::new(None);

/// Removes the shared Kanidm. No test may be using it.
pub fn remove_shared_kanidm() {
    if let Some((kubectl, _)) = SHARED.lock().unwrap_or_else(PoisonError::into_inner).take() {
        remove_namespace(&kubectl);
    }
}

fn remove_namespace(kubectl: &Kubectl) {
    kubectl.run("annotate kanidm --all kaniop.rs/allow-delete=true --overwrite").ok();
    kubectl.delete(&format!("namespace/{}", kubectl.namespace)).ok();
}

/// The Kanidm `idm`, in a namespace of its own under the restricted Pod Security Standard.
pub struct Site {
    pub kubectl: Kubectl,
    /// For the Kanidm's namespace, which is another one only if the Kanidm is shared.
    pub kanidm_kubectl: Kubectl,
    pub tls: TestCertificate,
    scratch: Scratch,
    /// By pod and password.
    sessions: Mutex<HashMap<(String, String), SecretString>>,
    turn: Option<RwLockReadGuard<'static, ()>>,
    is_kept: bool,
}

impl Site {
    /// The namespace and the TLS Secret.
    pub fn new(name: &str) -> Self {
        Self::with_turn(name, Some(OPERATOR.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// A second site for the same test. Taking a second turn could deadlock.
    #[expect(clippy::unused_self, reason = "the first site holds the turn")]
    pub fn neighbour(&self, name: &str) -> Self {
        Self::with_turn(name, None)
    }

    fn with_turn(name: &str, turn: Option<RwLockReadGuard<'static, ()>>) -> Self {
        let mut site = Self::in_namespace(INSTALLED.new_namespace(&format!("{name}-{}", std::process::id())).unwrap());
        site.turn = turn;
        site
    }

    /// For a test that sees to the operator itself.
    pub fn in_namespace(kubectl: Kubectl) -> Self {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        kubectl.patch(&format!("namespace/{}", kubectl.namespace), &json!({"metadata": {"labels": labels}})).unwrap();
        let site = Self {
            kanidm_kubectl: kubectl.clone(),
            kubectl,
            tls: TestCertificate::new("idm.example.com").unwrap(),
            scratch: Scratch::new().unwrap(),
            sessions: Mutex::default(),
            turn: None,
            is_kept: false,
        };
        site.put_tls_secret();
        site
    }

    /// A namespace that may use the shared Kanidm as if it were its own. Entry names must differ between its tests.
    ///
    /// It is for tests that do not pause the Kanidm, count its requests, or depend on its policies being the defaults.
    pub fn sharing_kanidm(name: &str) -> Self {
        let mut site = Self::new(name);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let (kubectl, tls) = shared.get_or_insert_with(|| {
            let host = site.neighbour(&format!("{name}-shared"));
            host.apply(&merged(open_to_all(), &json!({"spec": {"adoptionNamespaceSelector": {}}})));
            host.await_ready();
            applied(&host.kubectl, &host.lenient_policy());
            host.keep()
        });
        site.kanidm_kubectl = kubectl.clone();
        site.tls = tls.clone();
        site
    }

    /// Leaves the namespace in place, and returns what it takes to reach its Kanidm.
    pub fn keep(mut self) -> (Kubectl, TestCertificate) {
        self.is_kept = true;
        (self.kubectl.clone(), self.tls.clone())
    }

    /// A Kanidm that is Ready, and holds the person `witness`.
    pub fn running(name: &str, patch: &Value) -> Self {
        let site = Self::new(name);
        site.apply(patch);
        site.await_ready();
        site.create_person("idm-main-0", "witness");
        site.await_everywhere("witness");
        site
    }

    pub fn put_tls_secret(&self) {
        self.kubectl.put_secret("idm-tls", &json!({"tls.crt": self.tls.certificate, "tls.key": self.tls.key})).unwrap();
    }

    /// The example manifest, with the default policy for identities, and with a merge patch.
    pub fn manifest(patch: &Value) -> Value {
        let example = std::fs::read_to_string(repository("examples/kanidm.yaml")).unwrap();
        let base = json!({"spec": {"image": *IMAGE, "identityPolicy": null}});
        merged(merged(serde_saphyr::from_str(&example).unwrap(), &base), patch)
    }

    pub fn apply(&self, patch: &Value) {
        self.kubectl.send("apply", &Self::manifest(patch)).unwrap();
    }

    pub fn change(&self, spec: &Value) {
        self.kubectl.patch(IDM, &json!({"spec": spec})).unwrap();
    }

    pub fn run(&self, arguments: &str) -> String {
        self.kubectl.run(arguments).unwrap()
    }

    pub fn delete(&self) {
        self.run("annotate kanidm idm kaniop.rs/allow-delete=true");
        self.run("delete kanidm idm --cascade=foreground");
    }

    /// Waits for a condition to have a reason, and returns its message.
    #[track_caller]
    pub fn await_condition(&self, type_: &str, reason: &str) -> String {
        self.kubectl.await_condition(IDM, type_, reason).unwrap()
    }

    #[track_caller]
    pub fn await_ready(&self) {
        self.await_condition("Ready", "Ready");
    }

    /// Waits until status gives this as the reason why a server is not Ready.
    #[track_caller]
    pub fn await_replica_message(&self, pod: &str, expected: &str) {
        let says = |replica: &Value| {
            replica["podName"] == pod && replica["message"].as_str().is_some_and(|message| message.contains(expected))
        };
        self.kubectl
            .await_that(IDM, |kanidm| {
                kanidm["status"]["replicaStatuses"].as_array().is_some_and(|all| all.iter().any(says))
            })
            .unwrap();
    }

    pub fn domain(&self) -> String {
        self.kubectl.text(IDM, "/status/domainUuid").unwrap()
    }

    pub fn pod_uid(&self, pod: &str) -> String {
        self.kubectl.text(&format!("pod/{pod}"), "/metadata/uid").unwrap()
    }

    pub fn is_pod_ready(&self, pod: &str) -> bool {
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let pod = self.kubectl.get_opt(&format!("pod/{pod}")).unwrap().unwrap_or_default();
        pod["status"]["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(is_ready))
    }

    /// How often the agent of a pod has started its server.
    pub fn starts(&self, pod: &str) -> usize {
        self.run(&format!("logs {pod}")).matches("started the server").count()
    }

    pub fn password(&self, account: &str) -> Result<String> {
        self.kanidm_kubectl.secret_value(ADMIN_SECRET, &format!("{}_PASSWORD", account.to_uppercase()))
    }

    /// What a person would do to get into Kanidm by hand. Returns the new password.
    pub fn recover_by_hand(&self, pod: &str, account: &str) -> String {
        let reply: Value =
            serde_json::from_str(&self.run(&format!("exec {pod} -- kanidmd scripting recover-account {account}")))
                .unwrap();
        reply["output"].as_str().unwrap().to_owned()
    }

    /// A client for a pod, or for a target such as `service/idm`. Outside the lab that takes a tunnel.
    pub fn client(&self, target: &str) -> Result<Client> {
        if std::env::var_os(crate::lab::VARIABLE).is_some() && !target.contains('/') {
            let pod = self.kanidm_kubectl.get(&format!("pod/{target}"))?;
            let address: IpAddr = pod["status"]["podIP"].as_str().context("the pod has no address")?.parse()?;
            return Client::new((address, 8443).into(), &self.tls, None);
        }
        let port = free_port()?;
        let mut command = self.kanidm_kubectl.command();
        command.args(["port-forward", "--address=127.0.0.1", target, &format!("{port}:8443")]);
        let log = self.scratch.join(format!("tunnel-{port}.log"));
        let mut tunnel = Process::spawn(&mut command, log.clone())?;
        tunnel.await_ready(|| std::fs::read_to_string(&log)?.find("Forwarding").context("not listening yet"))?;
        Client::new((Ipv4Addr::LOCALHOST, port).into(), &self.tls, Some(tunnel))
    }

    /// Acts on a pod as an account in the admin Secret. A login is slow on purpose, so its session is kept.
    pub fn as_admin<T>(&self, pod: &str, account: &str, act: impl FnOnce(&Session<'_>) -> Result<T>) -> Result<T> {
        let client = self.client(pod)?;
        let key = (pod.to_owned(), self.password(account)?);
        let kept = self.sessions.lock().unwrap().get(&key).cloned();
        let session = match kept.map(|token| client.resume(token)).transpose()?.flatten() {
            Some(session) => session,
            None => client.login(account, &key.1)?,
        };
        self.sessions.lock().unwrap().insert(key, session.token.clone());
        act(&session)
    }

    #[track_caller]
    pub fn create_person(&self, pod: &str, name: &str) {
        self.as_admin(pod, "idm_admin", |session| session.create_person(name)).unwrap();
    }

    pub fn has_person(&self, pod: &str, name: &str) -> Result<bool> {
        self.as_admin(pod, "idm_admin", |session| session.has_person(name))
    }

    /// Checks that the admin Secret logs in to a pod, and that it has the witness.
    #[track_caller]
    pub fn assert_witness(&self, pod: &str) {
        self.sessions.lock().unwrap().retain(|(known, _), _| known != pod);
        assert!(self.has_person(pod, "witness").unwrap(), "{pod} has lost the witness");
    }

    pub fn pods(&self) -> Vec<String> {
        let names = self.run("get pods -l app.kubernetes.io/name=kanidm -o jsonpath={.items[*].metadata.name}");
        names.split_whitespace().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn await_person(&self, pod: &str, name: &str) {
        until(&format!("{name} to reach {pod}"), || self.has_person(pod, name)).unwrap();
    }

    #[track_caller]
    pub fn await_everywhere(&self, name: &str) {
        for pod in self.pods() {
            self.await_person(&pod, name);
        }
    }

    /// Checks that what is written on any server reaches every other.
    #[track_caller]
    pub fn assert_replicates(&self, stem: &str) {
        for pod in self.pods() {
            self.create_person(&pod, &format!("{stem}-{pod}"));
            self.await_everywhere(&format!("{stem}-{pod}"));
        }
    }

    /// Waits for a pod to be Ready, which it must not be a moment before it has this person.
    #[track_caller]
    pub fn await_ready_with(&self, pod: &str, name: &str) {
        until(&format!("{pod} to be Ready"), || Ok(self.is_pod_ready(pod))).unwrap();
        // It may be restarting by now, so only an answer counts.
        assert!(eventually("an answer", || self.has_person(pod, name)).unwrap(), "{pod} is Ready without {name}");
    }

    /// A pod's published replication certificate.
    pub fn certificate(&self, pod: &str) -> String {
        eventually("the certificate", || self.kubectl.secret_value(&format!("{pod}-cert"), "tls.der.b64url")).unwrap()
    }

    /// The notes of the Events with this reason.
    pub fn events(&self, reason: &str) -> String {
        self.run(&format!("get events --field-selector=reason={reason} -o jsonpath={{.items[*].message}}"))
    }

    /// The versions of the objects of some kinds, and of our Events. The scheduler writes its own many seconds late.
    pub fn versions(&self, kinds: &str) -> [String; 2] {
        [kinds, "events --field-selector=reportingComponent=kaniward"]
            .map(|what| self.run(&format!("get {what} -o jsonpath={{.items[*].metadata.resourceVersion}}")))
    }

    pub fn operator() -> &'static Kubectl {
        &INSTALLED
    }

    pub fn operator_log() -> String {
        INSTALLED.run("logs -l app.kubernetes.io/name=kaniward --tail=-1").unwrap()
    }

    /// The leader's metrics.
    pub fn metrics() -> String {
        let leader = INSTALLED.run("get lease kaniop-leader -o jsonpath={.spec.holderIdentity}").unwrap();
        INSTALLED.run(&format!("get --raw /api/v1/namespaces/{NAMESPACE}/pods/{leader}:8080/proxy/metrics")).unwrap()
    }

    /// The value of one for one of this site's pods, or with no name for its Kanidm.
    pub fn metric(&self, name: &str, pod: &str) -> f64 {
        let pod = if pod.is_empty() { String::new() } else { format!(r#",pod="{pod}""#) };
        let series = format!(r#"{name}{{namespace="{}",kanidm="idm"{pod}}} "#, self.kubectl.namespace);
        Self::metrics().lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    }

    /// Deletes pods, and waits until they have gone. kubectl's own wait may take a successor for them, and never end.
    #[track_caller]
    pub fn delete_pods(&self, pods: &[&str]) {
        let old: Vec<_> = pods.iter().map(|pod| self.pod_uid(pod)).collect();
        self.run(&format!("delete pod {} --wait=false", pods.join(" ")));
        let is_old = |pod: &Value| old.iter().any(|uid| pod["metadata"]["uid"] == *uid);
        until("the pods to go", || Ok(!self.kubectl.list("pods")?.iter().any(is_old))).unwrap();
    }

    /// Stops a pod, and keeps its successor away until [`Self::release`].
    pub fn hold(&self, pod: &str) {
        let target = format!("pod/{pod}");
        self.kubectl.patch(&target, &json!({"metadata": {"finalizers": ["example.com/hold"]}})).unwrap();
        self.run(&format!("delete {target} --wait=false"));
        self.kubectl.await_that(&target, |pod| pod["metadata"]["deletionGracePeriodSeconds"] == 0).unwrap();
    }

    pub fn release(&self, pod: &str) {
        self.kubectl.patch(&format!("pod/{pod}"), &json!({"metadata": {"finalizers": null}})).unwrap();
    }

    /// Deletes a pod together with its claim, and waits for its successor.
    pub fn lose_disk(&self, pod: &str) {
        let claim = format!("pvc/kanidm-data-{pod}");
        let old = self.kubectl.get(&claim).unwrap()["metadata"]["uid"].clone();
        self.run(&format!("delete {claim} --wait=false"));
        self.delete_pods(&[pod]);
        self.kubectl.await_that(&claim, |claim| claim["metadata"]["uid"] != old).unwrap();
    }

    /// Runs `test` while no other test runs, with a kubectl for the operator's namespace.
    pub fn alone(&mut self, test: impl FnOnce(&Self, &Kubectl)) {
        self.turn = None;
        let exclusive = OPERATOR.write().unwrap_or_else(PoisonError::into_inner);
        remove_shared_kanidm();
        test(self, &INSTALLED);
        drop(exclusive);
        self.turn = Some(OPERATOR.read().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for arguments in [
                "get pods,pvc -o wide",
                "get events --sort-by=.metadata.creationTimestamp",
                "get kaniop -o jsonpath={.items[*].status}",
            ] {
                eprintln!("{}", self.kubectl.run(arguments).unwrap_or_default());
            }
            if std::env::var_os("KANIWARD_E2E_KEEP").is_some() {
                return;
            }
        }
        if !self.is_kept {
            remove_namespace(&self.kubectl);
        }
    }
}
