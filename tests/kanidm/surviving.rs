//! Failures of Kaniward itself, on a cluster with a scheduler and a real Kanidm.

use std::{
    cell::{Cell, RefCell},
    process::Command,
};

use kaniward_client::kanidm::token_id;
use kaniward_harness::{
    Fault, Kubectl, LEASE, NAMESPACE, Process, Proxy, Scratch, expire_lease, free_port, render_chart, repository, until,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{PODS, Site},
    identities::{applied, open_site, target},
    operator::while_operator_is_down,
};

crate::tests![
    the_ha_values_put_one_replica_on_each_control_plane_node,
    ; alone: a_kill_after_every_write_loses_no_entry_or_credential_and_doubles_none,
    a_failure_of_every_write_loses_no_entry_or_credential_and_doubles_none,
    a_stale_view_undoes_nothing_and_deletes_nothing
];

fn the_ha_values_put_one_replica_on_each_control_plane_node() {
    const ROLE: &str = "node-role.kubernetes.io/control-plane";
    let site = Site::new("placement");
    let values = format!("--values={}", repository("charts/kaniward/values-ha.yaml").display());
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render_chart(&[&values, "replicas=4"]).unwrap()).unwrap();
    let nodes = ["plane-a", "plane-b", "plane-c"];
    for name in nodes {
        let ready = json!({"type": "Ready", "status": "True"});
        let status = json!({"capacity": {"cpu": "1", "memory": "1Gi", "pods": "9"}, "conditions": [ready]});
        let metadata = json!({"name": name, "labels": {ROLE: "", "kubernetes.io/hostname": name}});
        let spec = json!({"taints": [{"key": ROLE, "effect": "NoSchedule"}]});
        site.kubectl
            .send(
                "create",
                &json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}),
            )
            .unwrap();
    }
    for mut object in objects.into_iter().filter(|object| {
        ["ServiceAccount", "Deployment", "PodDisruptionBudget"].contains(&object["kind"].as_str().unwrap())
    }) {
        object["metadata"]["namespace"] = json!(site.kubectl.namespace);
        site.kubectl.send("create", &object).unwrap();
    }
    let placed = until("the pods to be placed", || {
        let pods = site.kubectl.get("pods")?["items"].take();
        let mut places: Vec<_> =
            pods.as_array().unwrap().iter().map(|pod| pod["spec"]["nodeName"].as_str().unwrap_or("pending")).collect();
        places.sort_unstable();
        Ok(places == ["pending", nodes[0], nodes[1], nodes[2]] && pods.to_string().contains("anti-affinity"))
    });
    site.run(&format!("delete nodes {}", nodes.join(" ")));
    placed.unwrap();
    assert_eq!(site.run("get pdb kaniward -o jsonpath={.spec.minAvailable}"), "1");
}

const LEADER: &str = "proxied";

/// A replica outside the cluster, behind a proxy. It keeps the Lease by its name, and the pods serve admission.
struct Leader<'a> {
    operator: &'a Kubectl,
    proxy: Proxy,
    process: RefCell<Option<Process>>,
    scratch: Scratch,
}

impl<'a> Leader<'a> {
    fn start(operator: &'a Kubectl) -> Self {
        let proxy = Proxy::start(operator, NAMESPACE).unwrap();
        let leader = Self { operator, proxy, process: None.into(), scratch: Scratch::new().unwrap() };
        while_operator_is_down(operator, || {
            leader.spawn();
            operator.await_that(LEASE, |lease| lease["spec"]["holderIdentity"] == LEADER).unwrap();
        });
        leader
    }

    fn spawn(&self) {
        let deployment = self.operator.get("deployment/kaniward").unwrap();
        let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let is_kept =
            |each: &&str| ["port=", "install-crds", "log-filter", "lease-ttl"].iter().all(|own| !each.contains(own));
        let mut command = Command::new(env!("CARGO_BIN_EXE_kaniward"));
        command.env_clear().env("KUBECONFIG", &self.proxy.kubeconfig);
        command.env("POD_NAMESPACE", NAMESPACE).env("POD_NAME", LEADER);
        command.args(arguments.iter().filter_map(Value::as_str).filter(is_kept)).args([
            "--install-crds=false",
            "--listen-address=127.0.0.1",
            "--log-filter=info,kaniward_controller::identity=debug",
            // No pod may take over while it is cut off or starting, however slow the machine is.
            "--leader-election-lease-ttl-seconds=3600",
        ]);
        command.args(["--port", "--webhook-port"].map(|flag| format!("{flag}={}", free_port().unwrap())));
        self.process.replace(Some(Process::spawn(&mut command, self.scratch.join("leader.log")).unwrap()));
    }

    fn output(&self) -> String {
        self.process.borrow().as_ref().unwrap().output()
    }
}

impl Drop for Leader<'_> {
    /// Hands the Lease back to the pods, also if the test has failed.
    fn drop(&mut self) {
        self.process.take();
        if let Err(error) = expire_lease(self.operator, LEADER) {
            eprintln!("{error:#}");
        }
    }
}

fn a_kill_after_every_write_loses_no_entry_or_credential_and_doubles_none() {
    open_site("crashes").alone(|site, operator| {
        let leader = Leader::start(operator);
        let proxy = &leader.proxy;
        let namespace = &site.kubectl.namespace;
        let kills = Cell::new(0);
        proxy.arm(namespace, 1, Fault::Silence);
        let await_with_restarts = |what: &str, is_so: &dyn Fn() -> bool| {
            // The write that has made it so may still be under way, and then its kill has yet to come.
            let is_done = || is_so() && proxy.is_idle() && !proxy.is_silent();
            loop {
                until(what, || Ok(proxy.is_silent() || is_done())).unwrap();
                if !proxy.is_silent() {
                    return;
                }
                kills.set(kills.get() + 1);
                assert!(kills.get() < 300, "it makes no progress: {:#?}", proxy.writes_in(namespace));
                leader.process.take();
                proxy.restore();
                proxy.arm(namespace, 1, Fault::Silence);
                leader.spawn();
            }
        };
        go_through_every_write(site, &await_with_restarts, &|| kills.get());
    });
}

fn a_failure_of_every_write_loses_no_entry_or_credential_and_doubles_none() {
    open_site("failures").alone(|site, operator| {
        let leader = Leader::start(operator);
        let namespace = &site.kubectl.namespace;
        leader.proxy.fail_first_attempts(namespace);
        let wait = |what: &str, is_so: &dyn Fn() -> bool| until(what, || Ok(is_so())).unwrap();
        go_through_every_write(site, &wait, &|| leader.proxy.failures_in(namespace).len());
    });
}

/// Waits until something is so, given its description and a test for it.
type Wait<'a> = &'a dyn Fn(&str, &dyn Fn() -> bool);

/// Creates, changes and deletes an identity of each kind, then backs up and restores. `faults` counts those so far.
fn go_through_every_write(site: &Site, wait: Wait<'_>, faults: &dyn Fn() -> usize) {
    let objects = [
        site.person("ada", &json!({})),
        site.group("team", &json!({"members": ["ada"]})),
        site.oauth2("app", &json!({})),
        site.robot("robot", &json!({"apiTokens": [{"label": "read"}], "generateCredentials": true})),
    ];
    let targets = objects.each_ref().map(target);
    let is_settled = |target: &String| {
        let object = site.kubectl.get(target).unwrap();
        object["status"]["ready"] == true
            && object["status"]["observedGeneration"] == object["metadata"]["generation"]
            && object["metadata"]["annotations"]["kaniop.rs/force-secret-rotation"].is_null()
    };
    let token_ids = || -> Vec<_> {
        let tokens = site.call(Method::GET, "/v1/service_account/robot/_api_token", None);
        tokens.as_array().unwrap().iter().map(|token| token["token_id"].clone()).collect()
    };
    let credentials = || {
        wait("the identities", &|| targets.iter().all(is_settled));
        let [secret, token, password] = [
            ("app-kanidm-oauth2-credentials", "CLIENT_SECRET"),
            ("robot-read-api-token", "token"),
            ("robot-kanidm-service-account-credentials", "password"),
        ]
        .map(|(name, key)| site.secret(name, key));
        assert_eq!(site.call(Method::GET, "/v1/oauth2/app/_basic_secret", None), secret);
        assert_eq!(token_ids(), [json!(token_id(&token))]);
        site.client(PODS[0]).unwrap().login("robot", &password).unwrap();
        [secret, token, password]
    };
    for object in &objects {
        site.kubectl.create(object).unwrap();
    }
    let first = credentials();
    site.kubectl.patch("person/ada", &json!({"spec": {"personAttributes": {"displayname": "Changed"}}})).unwrap();
    site.run("annotate oauth2/app kanidmsa/robot kaniop.rs/force-secret-rotation=now");
    assert!(credentials().iter().zip(&first).all(|(new, old)| new != old));
    assert_eq!(site.entry("person/ada")["displayname"], json!(["Changed"]));
    let issued = site.requests().into_iter().filter(|request| request.starts_with("PATCH /v1/oauth2/app"));
    assert_eq!(issued.count(), 1, "the client's secret was replaced once");

    for target in &targets {
        site.kubectl.delete(target).unwrap();
    }
    wait("the deletions", &|| !site.kubectl.has(&targets.join(" ")).unwrap());
    for entry in ["person/ada", "group/team", "oauth2/app", "service_account/robot"] {
        assert_eq!(site.entry(entry), Value::Null, "{entry}");
    }
    assert!(faults() > 15, "there were only {} faults", faults());

    let complete = |object: Value| {
        let before = faults();
        site.kubectl.create(&object).unwrap();
        let phase = || site.kubectl.text(&target(&object), "/status/phase").unwrap();
        wait("its end", &|| ["Completed", "Failed"].contains(&phase().as_str()));
        site.await_end(&object, "Completed");
        assert!(faults() > before + 1);
    };
    site.create_person(PODS[0], "earlier");
    complete(Site::backup("good", &json!({})));
    site.create_person(PODS[0], "later");
    complete(site.restore("rewind", &json!({"backup": {"name": "good"}})));
    assert_eq!(["earlier", "later"].map(|name| site.has_person(PODS[0], name).unwrap()), [true, false]);
    assert_eq!(site.run("logs idm-main-0").matches("restored the database").count(), 1);
}

fn a_stale_view_undoes_nothing_and_deletes_nothing() {
    open_site("stale-watch").alone(|site, operator| {
        let leader = Leader::start(operator);
        let proxy = &leader.proxy;
        for name in ["renamed", "removed", "retained"] {
            applied(&site.kubectl, &site.person(name, &json!({})));
        }
        applied(&site.kubectl, &site.robot("robot", &json!({"apiTokens": [{"label": "old"}]})));

        // A write that is left over from those must not be the one to meet the silence.
        site.await_resyncs(1);

        // The leader sees this deletion, and loses the answer to its first step.
        proxy.arm(&site.kubectl.namespace, 1, Fault::Silence);
        site.run("delete person/retained --wait=false");
        until("the first step", || Ok(proxy.is_silent())).unwrap();
        proxy.hold_watches(true);
        proxy.restore();

        // It sees none of these. What happens in Kanidm is what another leader would have done.
        let patch = |target: &str, patch: Value| site.kubectl.patch(target, &patch).unwrap();
        patch("person/retained", json!({"spec": {"deletionPolicy": "Retain"}}));
        patch("person/renamed", json!({"spec": {"personAttributes": {"displayname": "New"}}}));
        site.call(Method::PATCH, "/v1/person/renamed", Some(json!({"attrs": {"displayname": ["New"]}})));
        site.run("delete person/removed --wait=false");
        patch("person/removed", json!({"metadata": {"finalizers": null}}));
        site.call(Method::DELETE, "/v1/person/removed", None);
        patch("kanidmsa/robot", json!({"spec": {"apiTokens": [{"label": "old"}, {"label": "new"}]}}));
        let tokens = "/v1/service_account/robot/_api_token";
        site.call(Method::POST, tokens, Some(json!({"label": "new", "expiry": null, "read_write": false})));

        for name in ["renamed", "removed", "retained", "robot"] {
            let gave_up = |line: &str| line.contains(&format!("/{name}")) && line.contains("the watch is behind");
            until(&format!("a stale pass over {name}"), || Ok(leader.output().lines().any(gave_up))).unwrap();
        }
        assert_eq!(site.entry("person/renamed")["displayname"], json!(["New"]));
        assert_eq!(site.entry("person/removed"), Value::Null);
        assert_eq!(site.call(Method::GET, tokens, None).as_array().unwrap().len(), 2);

        proxy.hold_watches(false);
        until("the deletion", || Ok(!site.kubectl.has("person/retained")?)).unwrap();
        assert_eq!(site.entry("person/retained")["name"], json!(["retained"]));
    });
}
