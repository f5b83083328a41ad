use kaniward_api::{kanidm::Routing, layout::BIN_DIR};

use serde_json::Value;

use super::*;

fn sample(name: &str) -> Kanidm {
    let path = format!("{}/../tests/samples/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    let mut kanidm: Kanidm = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    kanidm.metadata.uid = Some("uid".to_owned());
    kanidm
}

pub fn settings(agent_image: &str) -> Settings {
    Settings {
        namespace: String::new(),
        scope: <_>::default(),
        pending_crds: <_>::default(),
        platform_assigns_users: false,
        ip_family: <_>::default(),
        agent_image: agent_image.to_owned(),
        agent_image_pull_policy: None,
        cluster_domain: "cluster.local".to_owned(),
        kanidm_resync: std::time::Duration::ZERO,
        identity_resync: std::time::Duration::ZERO,
        max_identities: 1000,
        revive_window: std::time::Duration::ZERO,
        allow_private_external_hosts: false,
        images: crate::Images::new(&[], false).unwrap(),
    }
}

fn rendered(kanidm: &Kanidm, kinds: &[&str]) -> Vec<Value> {
    let endpoints = match kanidm.spec.routing() {
        Routing::Active => Endpoints::Pod(kanidm.names().pod(&kanidm.spec.replica_groups[0].name, 0)),
        Routing::Affinity => Endpoints::All,
    };
    let all = children(kanidm, &settings("kaniward:1"), &kanidm.spec.replica_groups, &Map::new(), &endpoints);
    all.into_iter().filter(|child| kinds.contains(&child.kind)).map(|child| child.object).collect()
}

fn template(kanidm: &Kanidm, agent_image: &str) -> Value {
    stateful_set::stateful_set(
        kanidm,
        &settings(agent_image),
        &kanidm.spec.replica_groups[0],
    )
    .object["spec"]["template"]
        .take()
}

#[test]
fn every_pod_option() {
    let kanidm = sample("02-kanidm-pod-options");
    insta::assert_snapshot!(serde_saphyr::to_string(&rendered(&kanidm, &["StatefulSet"])).unwrap());
}

#[test]
fn services_and_ingresses() {
    insta::assert_snapshot!(
        serde_saphyr::to_string(&rendered(&sample("03-kanidm-ingress"), &["Service", "Ingress"])).unwrap()
    );
}

#[test]
fn pod_services_and_the_disruption_budget() {
    let objects = rendered(&sample("06-kanidm-external-peers"), &["Service", "PodDisruptionBudget"]);
    insta::assert_snapshot!(serde_saphyr::to_string(&objects[3..].to_vec()).unwrap());
}

#[test]
fn gateway_objects() {
    let objects = rendered(&sample("04-kanidm-gateway-mail"), &["HTTPRoute", "BackendTLSPolicy"]);
    insta::assert_snapshot!(serde_saphyr::to_string(&objects).unwrap());
}

#[test]
fn a_new_agent_image_is_no_reason_to_replace_a_pod_but_a_new_server_image_is() {
    let mut kanidm = sample("01-kanidm-minimal");
    let hash = |template: Value| template["metadata"]["annotations"][POD_HASH].as_str().unwrap().to_owned();
    let before = hash(template(&kanidm, "kaniward:1"));
    assert_eq!(hash(template(&kanidm, "kaniward:2")), before);
    kanidm.spec.image = Some("kanidm/server:1.10.4".to_owned());
    assert_ne!(hash(template(&kanidm, "kaniward:1")), before);
}

#[test]
fn an_override_cannot_remove_the_agent_or_its_probes() {
    let mut kanidm = sample("01-kanidm-minimal");
    let plain = template(&kanidm, "kaniward:1")["spec"]["containers"][0].take();
    let patch = json!({
        "name": "kanidm",
        "command": ["kanidmd"],
        "args": ["server"],
        "env": [{"name": "KANIDM_DB_PATH", "value": "/tmp/db"}, {"name": "TZ", "value": "UTC"}],
        "volumeMounts": [{"name": "kanidm-data", "mountPath": "/data/", "subPath": "elsewhere"}],
        "readinessProbe": {"tcpSocket": {"port": 8443}, "periodSeconds": 7},
    });
    kanidm.spec.containers = Some(vec![serde_json::from_value(patch).unwrap()]);

    let mut expected = plain;
    expected["env"].as_array_mut().unwrap().push(json!({"name": "TZ", "value": "UTC"}));
    expected["readinessProbe"]["periodSeconds"] = json!(7);
    assert_eq!(expected["command"], json!([format!("{BIN_DIR}/kaniward")]));
    assert_eq!(template(&kanidm, "kaniward:1")["spec"]["containers"], json!([expected]));
}

#[test]
fn no_text_breaks_out_of_its_toml_value() {
    let mut spec = sample("04-kanidm-gateway-mail").spec;
    let mut mail = spec.mail_sender.clone().unwrap();
    let mut files = |text: &str| {
        spec.domain = text.to_owned();
        spec.origin = Some(text.to_owned());
        mail.from_address = text.to_owned();
        let server = server_config(&spec, kaniward_api::kanidm::Role::WriteReplica, text, <_>::default()).unwrap();
        let sender = mail_config(&spec, &mail, &text.into(), &[text, text].map(Into::into), None).unwrap().remove(0).1;
        [server.as_str(), secrecy::ExposeSecret::expose_secret(&sender)]
            .map(|file| file.parse::<toml::Table>().unwrap())
    };
    let keys = |files: &[toml::Table; 2]| {
        [&files[0], files[0]["replication"].as_table().unwrap(), &files[1]]
            .map(|table| table.keys().cloned().collect::<Vec<_>>())
    };
    let harmless = keys(&files("a"));
    for text in crate::testing::hostile::texts() {
        let files @ [server, sender] = &files(&text);
        assert_eq!(keys(files), harmless, "{text:?}");
        let values = [&server["domain"], &server["origin"], &sender["mail_from_address"], &sender["mail_password"]];
        assert_eq!(values.map(toml::Value::as_str), [Some(text.as_str()); 4]);
    }
}
