//! The move of persons to their corrected CRD, with the rights that the chart's hooks have.

mod bench;
mod refusals;
mod resuming;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::http::{Method, Request};
use kaniward_api::{
    identity::Kind,
    kaniop::{CORRECTED_CRD, LEGACY_CRD},
};
use kaniward_harness::{Installation, Kubectl, NAMESPACE, Reply, eventually, render_hooks, until};
use kaniward_migration::{Error, Migration};
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;
use tower::{BoxError, service_fn};

use crate::support::*;

const MARKER: &str = "configmap/kaniop-person-crd-migration";
const BACKUPS: &str = "secrets -l kaniop.rs/migration=person-plural-v1";
const FREEZE: &str = "validatingadmissionpolicy/kaniward-person-migration-freeze \
                      validatingadmissionpolicybinding/kaniward-person-migration-freeze";

/// What must come back of each person, by namespace and name.
type Persons = BTreeMap<String, Value>;

/// A cluster with the legacy CRD and Kaniop's Deployment. Our webhooks are registered, and nothing answers them.
struct Legacy {
    installation: Installation,
    kubectl: Kubectl,
    kubeconfig: PathBuf,
}

fn person(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "kaniop.rs/v1beta1",
        "kind": "KanidmPersonAccount",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": {"team": "a"},
            "annotations": {"argocd.argoproj.io/tracking-id": format!("people:kaniop.rs/KanidmPersonAccount:{namespace}/{name}")},
            "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "staff", "uid": "1"}],
            "finalizers": [Kind::Person.finalizer()],
        },
        "spec": {"credentialsTokenTtl": 3600, "kanidmRef": {"name": "idm"}, "personAttributes": {"displayname": "Zoë \"Z\"\u{7f}"}},
    })
}

/// Runs the operator's pod, as far as a control plane without nodes can.
pub fn kaniop_pod() -> Value {
    let labels = json!({"app.kubernetes.io/name": "kaniop", "app.kubernetes.io/component": "operator"});
    let spec = json!({"serviceAccountName": NAMESPACE, "containers": [{"name": "kaniop", "image": "kaniop"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kaniop-1", "labels": labels}, "spec": spec})
}

impl Legacy {
    fn empty() -> Self {
        let installation = Installation::new(PROGRAM, &[]).unwrap();
        let kubectl = installation.kubectl();
        let hooks = render_hooks(&["crdMigration.personAccountPlural.operatorDeployment=kaniop"]).unwrap();
        kubectl.feed("apply -f -", &hooks).unwrap();
        let kubeconfig = installation.plane.kubeconfig_for(NAMESPACE, "kaniward-crd-migrate").unwrap();
        Self { installation, kubectl, kubeconfig }
    }

    /// With `ada` and `bob` in the namespace `a`, and `ada` in `b`. The first owns a Secret and a ConfigMap.
    fn new() -> Self {
        let legacy = Self::empty();
        let kubectl = &legacy.kubectl;
        let pod = kaniop_pod();
        kubectl.create(&documents("tests/samples/legacy-person-crd.yaml")[0]).unwrap();
        let labels = &pod["metadata"]["labels"];
        let spec = json!({
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
        });
        kubectl
            .create(
                &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "kaniop"}, "spec": spec}),
            )
            .unwrap();
        let [a, b] = ["a", "b"].map(|name| kubectl.new_namespace(name).unwrap());
        for (kubectl, name) in [(&a, "ada"), (&a, "bob"), (&b, "ada")] {
            eventually("the legacy CRD", || kubectl.send("create", &person(&kubectl.namespace, name))).unwrap();
        }
        let uid = a.get("person/ada").unwrap()["metadata"]["uid"].take();
        let owner =
            json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmPersonAccount", "name": "ada", "uid": uid});
        for kind in ["Secret", "ConfigMap"] {
            a.create(
                &json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "hers", "ownerReferences": [owner]}}),
            )
            .unwrap();
        }
        legacy
    }

    /// Goes by the path, since kubectl remembers which plural it saw.
    fn list(&self, crd: &str) -> Vec<Value> {
        let path = format!("/apis/kaniop.rs/v1beta1/{}", crd.split('.').next().unwrap());
        let mut list = self.kubectl.request(Method::GET, &path, &Value::Null).unwrap().into_object().unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    fn persons(&self, crd: &str) -> Persons {
        let describe = |person: Value| {
            let meta = &person["metadata"];
            let key = format!("{}/{}", meta["namespace"].as_str().unwrap(), meta["name"].as_str().unwrap());
            (key, json!([meta["labels"], meta["annotations"], meta["ownerReferences"], person["spec"]]))
        };
        self.list(crd).into_iter().map(describe).collect()
    }

    fn marker(&self, key: &str) -> String {
        let marker = self.kubectl.get_opt(MARKER).unwrap().unwrap_or_default();
        marker["data"][key].as_str().unwrap_or_default().to_owned()
    }

    fn replicas(&self) -> String {
        self.kubectl.get("deployment/kaniop").unwrap()["spec"]["replicas"].to_string()
    }

    /// `kaniward migrate` with more arguments.
    fn run(&self, arguments: &str) -> Reply {
        let mut command = Command::new(PROGRAM);
        command.env_clear().env("KUBECONFIG", &self.kubeconfig).args(["migrate", "--namespace", NAMESPACE]);
        command.args(arguments.split_whitespace()).output().unwrap().into()
    }

    #[track_caller]
    fn succeed(&self, arguments: &str) -> String {
        let reply = self.run(arguments);
        assert!(reply.ok, "{reply:#?}");
        reply.stdout
    }

    #[track_caller]
    fn fail(&self, arguments: &str) -> String {
        let reply = self.run(arguments);
        assert!(!reply.ok, "{reply:#?}");
        reply.stderr
    }

    /// Lets a run make this many writes, and cuts it off at the next. Returns whether that happened.
    fn killed_after(&self, writes: usize, work: impl AsyncFnOnce(&Migration) -> Result<String, Error>) -> bool {
        let left = AtomicUsize::new(writes);
        let is_dead = Arc::new(AtomicBool::new(false));
        let in_flight = TaskTracker::new();
        let outcome = block_on(async {
            let upstream = Client::try_from(self.config().await).unwrap();
            let dies = is_dead.clone();
            let tasks = in_flight.clone();
            let service = service_fn(move |request: Request<Body>| {
                let is_write = request.method() != Method::GET && !request.uri().to_string().contains("dryRun");
                if is_write && left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err() {
                    dies.store(true, SeqCst);
                }
                let upstream = upstream.clone();
                let task = (!dies.load(SeqCst)).then(|| tasks.spawn(async move { upstream.send(request).await }));
                async { Ok::<_, BoxError>(task.ok_or("killed")?.await??) }
            });
            let migration = Migration {
                client: Client::new(service, NAMESPACE),
                operator_namespace: NAMESPACE.to_owned(),
                operator_deployment: "kaniop".to_owned(),
                namespace: NAMESPACE.to_owned(),
                timeout: Duration::from_mins(2),
            };
            let outcome = work(&migration).await;
            // A write that was under way at the kill must have landed before the test looks.
            in_flight.close();
            in_flight.wait().await;
            outcome
        });
        assert!(is_dead.load(SeqCst) || outcome.is_ok(), "{outcome:?}");
        is_dead.load(SeqCst)
    }

    async fn config(&self) -> Config {
        Config::from_custom_kubeconfig(Kubeconfig::read_from(&self.kubeconfig).unwrap(), &KubeConfigOptions::default())
            .await
            .unwrap()
    }

    /// Migrates one write at a time until the marker shows a phase.
    fn advance_to(&self, phase: &str) {
        while self.marker("phase") != phase {
            assert!(self.killed_after(1, Migration::migrate), "it never showed {phase}");
        }
    }

    #[track_caller]
    fn assert_owned_by_ada(&self, crd: &str) {
        let uid = &self.list(crd)[0]["metadata"]["uid"];
        for target in ["secret/hers", "configmap/hers"] {
            let object = self.kubectl.within("a").get(target).unwrap();
            let meta = &object["metadata"];
            assert_eq!(
                json!([meta["ownerReferences"][0]["uid"], meta["ownerReferences"][1], meta["annotations"]]),
                json!([uid, null, null])
            );
        }
    }

    #[track_caller]
    fn assert_moved(&self, expected: &Persons) {
        assert_eq!(self.persons(CORRECTED_CRD), *expected);
        self.assert_owned_by_ada(CORRECTED_CRD);
        let count = expected.len().to_string();
        let marker = ["phase", "sourceCount", "restoredCount", "legacyCRD", "correctedCRD"].map(|key| self.marker(key));
        assert_eq!(marker, ["Verified", &count, &count, LEGACY_CRD, CORRECTED_CRD]);
        assert!(!self.kubectl.has(&format!("crd/{LEGACY_CRD} {FREEZE}")).unwrap());
        assert_eq!(self.replicas(), "0");
    }

    #[track_caller]
    fn assert_untouched(&self, expected: &Persons) {
        assert_eq!(self.persons(LEGACY_CRD), *expected);
        self.assert_owned_by_ada(LEGACY_CRD);
        assert!(!self.kubectl.has(&format!("{MARKER} {FREEZE}")).unwrap() && !self.kubectl.has(BACKUPS).unwrap());
        assert_eq!(self.replicas(), "2");
    }

    /// Sends a patch to a person under one CRD. Part of the path follows, such as `/status`.
    fn patch(&self, crd: &str, target: &str, subresource: &str, patch: &Value) -> Reply {
        let (namespace, name) = target.split_once('/').unwrap();
        let kubectl = self.kubectl.within(namespace);
        std::fs::remove_dir_all(kubectl.kubeconfig.with_extension("cache")).ok();
        kubectl.offer_patch(format!("{crd}/{name} {subresource}").trim(), patch).unwrap()
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(future)
}

#[test]
fn persons_move_whole_and_their_backups_stay_until_each_is_adopted() {
    let legacy = Legacy::new();
    let mut persons = legacy.persons(LEGACY_CRD);
    legacy.kubectl.within("a").run("delete person bob --wait=false").unwrap();
    persons.remove("a/bob");
    let report = legacy.succeed("--dry-run");
    assert!(report.starts_with("2 persons would be moved"), "{report}");
    assert!(report.contains("Only the persons were checked, since") && report.contains("is forbidden"), "{report}");
    assert!(legacy.succeed("status").contains("phase: not started"));
    assert_eq!(legacy.installation.plane.writes_in(NAMESPACE).unwrap(), [""; 0]);

    legacy.kubectl.send("create", &kaniop_pod()).unwrap();
    // Without a time limit up to here, since on a slow machine an earlier wait could be the one to run out.
    legacy.advance_to("BackedUp");
    assert!(legacy.fail("--timeout-seconds=5").contains("Kaniop's pods to go"));
    assert!(legacy.list(LEGACY_CRD).iter().all(|person| person["metadata"]["finalizers"].is_array()));
    let deletion = legacy.kubectl.within("a").attempt("delete person ada", "").unwrap();
    assert!(deletion.stderr.contains("(Forbidden)") && deletion.stderr.contains("persons are frozen"), "{deletion:?}");
    legacy.kubectl.run("delete pod kaniop-1").unwrap();
    legacy.succeed("");
    legacy.assert_moved(&persons);

    let adopt = |target: &str| {
        let record =
            json!({"finalizers": [Kind::Person.finalizer()], "annotations": {"kaniop.rs/entry": "{} signature"}});
        let exists = json!({
            "type": "Exists",
            "status": "True",
            "reason": "Exists",
            "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        until("the freeze to lapse", || Ok(legacy.patch(CORRECTED_CRD, target, "", &json!({"metadata": record})).ok))
            .unwrap();
        assert!(
            legacy
                .patch(CORRECTED_CRD, target, "--subresource=status", &json!({"status": {"conditions": [exists]}}))
                .ok
        );
    };
    legacy.kubectl.run("delete validatingwebhookconfiguration kaniward").unwrap();
    adopt("a/ada");
    let missing = legacy.fail("verify --timeout-seconds=1");
    assert!(missing.contains("b/ada: it has not been looked at") && !missing.contains("a/ada"), "{missing}");
    assert!(legacy.succeed("status").contains("backups: 2"));
    adopt("b/ada");
    while legacy.killed_after(1, Migration::verify) {}
    assert!(legacy.marker("phase") == "Completed" && !legacy.kubectl.has(BACKUPS).unwrap());
    assert!(
        !legacy.killed_after(0, Migration::migrate) && !legacy.killed_after(0, Migration::verify),
        "it wrote again"
    );
}

#[test]
fn without_a_served_legacy_crd_there_is_nothing_to_move() {
    let legacy = Legacy::empty();
    let is_idle = || !legacy.killed_after(0, Migration::migrate) && !legacy.killed_after(0, Migration::verify);
    assert!(is_idle());
    let _replica = legacy.installation.start(&[]).unwrap();
    legacy
        .kubectl
        .send(
            "create",
            &patched(person(NAMESPACE, "ada"), json!({"spec": {"personAttributes": {"displayname": "Ada"}}})),
        )
        .unwrap();
    assert!(is_idle());

    // An old chart's `crds/` folder, applied late.
    legacy.kubectl.send("create", &documents("tests/samples/legacy-person-crd.yaml")[0]).unwrap();
    assert!(legacy.succeed("").contains("never served"));
    legacy.kubectl.await_gone(&format!("crd/{LEGACY_CRD}")).unwrap();
    assert_eq!(legacy.persons(CORRECTED_CRD).len(), 1);
}

#[test]
fn kaniward_serves_its_other_kinds_meanwhile_and_takes_the_persons_on_afterwards() {
    let legacy = Legacy::new();
    let persons = legacy.persons(LEGACY_CRD);
    let kubectl = legacy.kubectl.within("a");
    let replica = legacy.installation.start(&[]).unwrap();
    create(&kubectl, &kanidm(json!({})));
    assert!(replica.process.output().contains("Run `kaniward migrate`"));
    assert_warned(
        &kubectl.attempt("delete person ada --dry-run=server", "").unwrap(),
        "metadata.name",
        "migration-pending",
    );
    let crd = documents("tests/samples/legacy-person-crd.yaml").remove(0);
    let consent = "metadata.annotations[kaniop.rs/allow-delete]";
    assert_denied(&kubectl.offer("replace --force", &crd).unwrap(), consent, "replace-force-prohibited");

    // Kaniop 0.10.3 left both CRDs.
    kubectl
        .feed(
            "apply --server-side -f -",
            &String::from_utf8(Command::new(PROGRAM).arg("crds").output().unwrap().stdout).unwrap(),
        )
        .unwrap();
    legacy.succeed("");
    legacy.assert_moved(&persons);
    until("a status", || Ok(legacy.list(CORRECTED_CRD).iter().all(|person| person["status"]["kanidmRef"].is_string())))
        .unwrap();
}
