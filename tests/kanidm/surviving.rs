//! Failures of Kaniward itself, on a cluster with a scheduler and a real Kanidm.

use std::{cell::RefCell, process::Command};

use kaniward_client::kanidm::token_id;
use kaniward_harness::{
    Fault, Kubectl, NAMESPACE, Process, Proxy, Scratch, free_port, render_chart, repository, until,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{PODS, Site, while_operator_is_down},
    identities::{applied, open_site, target},
};

crate::tests![
    the_ha_values_put_one_replica_on_each_control_plane_node,
    ; alone: a_kill_after_every_write_loses_no_entry_or_credential_and_doubles_none,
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

/// A replica outside the cluster, behind the proxy. It keeps the Lease by its name, and the pods serve admission.
fn spawn_phoenix(operator: &Kubectl, proxy: &Proxy, scratch: &Scratch) -> Process {
    let arguments = &operator.get("deployment/kaniward").unwrap()["spec"]["template"]["spec"]["containers"][0]["args"];
    let arguments = arguments
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str)
        .filter(|each| ["port=", "install-crds", "log-filter"].iter().all(|own| !each.contains(own)));
    let mut command = Command::new(env!("CARGO_BIN_EXE_kaniward"));
    command.env_clear().env("KUBECONFIG", &proxy.kubeconfig).env("POD_NAMESPACE", NAMESPACE).env("POD_NAME", "phoenix");
    command.args(arguments).args([
        "--install-crds=false",
        "--listen-address=127.0.0.1",
        "--log-filter=info,kaniward_controller::identity=debug",
    ]);
    command.args(["--port", "--webhook-port"].map(|flag| format!("{flag}={}", free_port().unwrap())));
    Process::spawn(&mut command, scratch.join("leader.log")).unwrap()
}

fn await_leader(operator: &Kubectl, is_phoenix: bool) {
    operator
        .await_that("lease/kaniop-leader", |lease| (lease["spec"]["holderIdentity"] == "phoenix") == is_phoenix)
        .unwrap();
}

fn a_kill_after_every_write_loses_no_entry_or_credential_and_doubles_none() {
    open_site("crashes").alone(|site, operator| {
        let proxy = Proxy::start(operator, NAMESPACE).unwrap();
        let scratch = Scratch::new().unwrap();
        let leader = RefCell::new(None);
        let kills = RefCell::new(0);
        let restart = || {
            leader.take();
            proxy.restore();
            proxy.arm(&site.kubectl.namespace, 1, Fault::Silence);
            leader.replace(Some(spawn_phoenix(operator, &proxy, &scratch)));
        };
        let outlast = |what: &str, is_so: &dyn Fn() -> bool| {
            while !is_so() {
                until(what, || Ok(proxy.is_silent() || is_so())).unwrap();
                if proxy.is_silent() {
                    *kills.borrow_mut() += 1;
                    assert!(
                        *kills.borrow() < 200,
                        "it makes no progress: {:#?}",
                        proxy.writes_in(&site.kubectl.namespace)
                    );
                    restart();
                }
            }
        };
        while_operator_is_down(operator, || {
            restart();
            await_leader(operator, true);
        });

        let objects = [
            site.person("ada", &json!({})),
            site.group("team", &json!({"members": ["ada"]})),
            site.oauth2("app", &json!({})),
            site.robot("robot", &json!({"apiTokens": [{"label": "read"}], "generateCredentials": true})),
        ];
        let all = objects.each_ref().map(target).join(" ");
        let is_settled = || {
            let stored = site.kubectl.get(&all).unwrap();
            let is_ready = |each: &Value| {
                each["status"]["ready"] == true
                    && each["status"]["observedGeneration"] == each["metadata"]["generation"]
            };
            stored["items"].as_array().unwrap().iter().all(is_ready)
                && !stored.to_string().contains("force-secret-rotation")
        };
        let credentials = || {
            outlast("the identities", &is_settled);
            let [secret, token, password] = [
                ("app-kanidm-oauth2-credentials", "CLIENT_SECRET"),
                ("robot-read-api-token", "token"),
                ("robot-kanidm-service-account-credentials", "password"),
            ]
            .map(|(name, key)| site.secret(name, key));
            assert_eq!(site.call(Method::GET, "/v1/oauth2/app/_basic_secret", None), secret);
            let tokens = site.call(Method::GET, "/v1/service_account/robot/_api_token", None);
            assert_eq!(json!([tokens[0]["token_id"], tokens[1]]), json!([token_id(&token), null]));
            site.client(PODS[0]).unwrap().login("robot", &password).unwrap();
            [secret, token, password]
        };
        for object in &objects {
            site.kubectl.send("create", object).unwrap();
        }
        let first = credentials();
        site.kubectl.patch("person/ada", &json!({"spec": {"personAttributes": {"displayname": "Changed"}}})).unwrap();
        site.run("annotate oauth2/app kanidmsa/robot kaniop.rs/force-secret-rotation=now");
        assert!(credentials().iter().zip(&first).all(|(new, old)| new != old));
        assert_eq!(site.entry("person/ada")["displayname"], json!(["Changed"]));
        let issued = site.requests().into_iter().filter(|request| request.starts_with("PATCH /v1/oauth2/app"));
        assert_eq!(issued.count(), 1, "the client's secret was replaced once");

        site.run(&format!("delete {all} --wait=false"));
        outlast("the deletions", &|| !site.kubectl.has(&all).unwrap());
        assert!(
            ["person/ada", "group/team", "oauth2/app", "service_account/robot"]
                .iter()
                .all(|entry| site.entry(entry).is_null())
        );
        assert!(kills.take() > 15);

        let complete = |object: Value| {
            site.kubectl.send("create", &object).unwrap();
            let phase = || site.kubectl.text(&target(&object), "/status/phase").unwrap();
            outlast("its end", &|| ["Completed", "Failed"].contains(&phase().as_str()));
            site.await_end(&object, "Completed");
            assert!(kills.take() > 1);
        };
        site.create_person(PODS[0], "earlier");
        complete(Site::backup("good", &json!({})));
        site.create_person(PODS[0], "later");
        complete(site.restore("rewind", &json!({"backup": {"name": "good"}})));
        assert_eq!(["earlier", "later"].map(|name| site.has_person(PODS[0], name).unwrap()), [true, false]);
        assert_eq!(site.run("logs idm-main-0").matches("restored the database").count(), 1);
        proxy.disarm();
        leader.take();
        await_leader(operator, false);
    });
}

fn a_stale_view_undoes_nothing_and_deletes_nothing() {
    open_site("stale").alone(|site, operator| {
        let proxy = Proxy::start(operator, NAMESPACE).unwrap();
        let scratch = Scratch::new().unwrap();
        let mut leader = None;
        while_operator_is_down(operator, || {
            leader = Some(spawn_phoenix(operator, &proxy, &scratch));
            await_leader(operator, true);
        });
        for name in ["renamed", "removed", "retained"] {
            applied(&site.kubectl, &site.person(name, &json!({})));
        }
        applied(&site.kubectl, &site.robot("robot", &json!({"apiTokens": [{"label": "old"}]})));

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
            until(&format!("a stale visit to {name}"), || Ok(leader.as_ref().unwrap().output().lines().any(gave_up)))
                .unwrap();
        }
        assert_eq!(site.entry("person/renamed")["displayname"], json!(["New"]));
        assert_eq!(site.entry("person/removed"), Value::Null);
        assert_eq!(site.call(Method::GET, tokens, None).as_array().unwrap().len(), 2);

        proxy.hold_watches(false);
        until("the deletion", || Ok(!site.kubectl.has("person/retained")?)).unwrap();
        assert_eq!(site.entry("person/retained")["name"], json!(["retained"]));
        drop(leader);
        await_leader(operator, false);
    });
}
