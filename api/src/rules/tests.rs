//! The rules on a Kanidm, against the table of faults in `tests/samples`.

use serde_json::{Value, json};

use super::*;
use crate::{Finding, Rule, decode};

fn table() -> (Value, Vec<Value>) {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../../tests/samples/faults.yaml")).unwrap();
    (documents[0].clone(), documents[1].as_array().unwrap().clone())
}

fn patched(patch: &Value) -> Value {
    let mut spec = table().0;
    if !patch.is_null() {
        json_patch::merge(&mut spec, patch);
    }
    spec
}

fn findings(name: &str, patch: &Value) -> Findings {
    match decode(&json!({"spec": patched(patch)}), "spec") {
        Ok(spec) => check_kanidm(name, &spec),
        Err(error) => vec![error.into()],
    }
}

fn located(findings: &[Finding]) -> Vec<(&str, &str)> {
    findings.iter().map(|finding| (finding.rule.id(), finding.field.as_str())).collect()
}

#[test]
fn each_fault_breaks_exactly_its_rule() {
    for case in table().1 {
        let mut found = findings(case["name"].as_str().unwrap_or("idm"), &case["spec"]);
        found.retain(Finding::is_error);
        let expected = (case["rule"].as_str().unwrap(), case["field"].as_str().unwrap());
        assert_eq!(located(&found), [expected], "{case}");
    }
}

#[test]
fn values_at_the_edge_of_a_rule_pass() {
    let backup = |schedule| json!({"backup": {"schedule": schedule}});
    let sender = |address| json!({"mailSender": {"relay": "smtp://a.example.com", "fromAddress": address, "credentialsSecret": {"name": "a"}}});
    let consumer = json!({
        "name": "a", "hostname": "fd00::1", "port": 1, "type": "allow-pull", "certificate": {"name": "a", "key": "a"},
    });
    for patch in [
        json!({"origin": "https://eu.IDM.example.com:9443/"}),
        json!({"replicaGroups": [{"name": "a", "replicas": 0}]}),
        json!({"replicaGroups": [{"name": "a".repeat(48), "replicas": 1}]}),
        json!({"ingress": {"extraTlsHosts": ["*.example.com"]}}),
        json!({"image": "registry.example.com:5000/kanidm/server@sha256:0123abcd"}),
        json!({"storage": {"volumeClaimTemplate": {"spec": {"storageClassName": ""}}}}),
        json!({"containers": [{"name": "kanidm", "volumeMounts": [{"name": "kanidm-data", "mountPath": "/data"}]}]}),
        backup("0 0 3 * * Mon-Fri *"),
        backup("0/15 * * * *"),
        backup("0 3 29 2 *"),
        backup("@weekly"),
        json!({"domain": format!("{}.example.com", "a".repeat(52))}),
        json!({"domain": "example.com", "origin": "https://10-0-0-1.example.com"}),
        json!({"externalReplicationNodes": [consumer]}),
        json!({"trustedProxies": {"https": {"protocol": "XForwardedFor", "cidrs": ["0.0.0.0/0", "fd00::1"]}}}),
        sender("o'neil+idm@bücher.example"),
    ] {
        assert_eq!(findings("idm", &patch), [], "{patch}");
    }
}

#[test]
fn what_has_no_effect_or_loses_data_warns() {
    let found = findings(
        "idm",
        &json!({
            "storage": null,
            "hostNetwork": true,
            "env": [{"name": "KANIDM_DB_PATH", "value": "/tmp/db"}],
            "containers": [{"name": "kanidm", "command": ["kanidmd"], "readinessProbe": {"tcpSocket": {"port": 1}}}],
            "initContainers": [{"name": "kanidm-generate-replication-config"}],
        }),
    );
    assert!(!found.iter().any(Finding::is_error));
    let ignored = [
        "spec.hostNetwork",
        "spec.env[0]",
        "spec.containers[0].command",
        "spec.containers[0].readinessProbe",
        "spec.initContainers[0]",
    ];
    assert_eq!(located(&found)[0], ("storage-ephemeral", "spec.storage"));
    assert_eq!(located(&found)[1..], ignored.map(|field| ("value-ignored", field)));
}

#[test]
fn a_variable_that_the_version_does_not_read_warns_and_names_what_to_use() {
    for (version, name, expected) in [
        ("1.11.1", "KANIDM_TRUST_X_FORWARD_FOR", Some("Use spec.trustedProxies")),
        ("1.11.1", "KANIDM_OTEL_GRPC_URL", Some("Use KANIDM_OTEL_GRPC_ENDPOINT")),
        ("1.10.5", "KANIDM_OTEL_GRPC_ENDPOINT", Some("Use KANIDM_OTEL_GRPC_URL")),
        ("1.10.5", "KANIDM_DB_ARCSIZE", Some("Correct its spelling, or remove it")),
        ("1.10.5", "KANIDM_OTEL_GRPC_URL", None),
        ("latest", "KANIDM_OTEL_GRPC_URL", None),
        ("1.11.1", "KANIDM_TRUST_X_FORWARDED_FOR", None),
        ("1.11.1", "TZ", None),
    ] {
        let found = findings("idm", &json!({"image": format!("kanidm/server:{version}"), "env": [{"name": name}]}));
        let remedies: Vec<_> = found.iter().map(|finding| (finding.is_error(), finding.remedy.as_str())).collect();
        assert_eq!(remedies, Vec::from_iter(expected.map(|remedy| (false, remedy))), "{name} on {version}");
    }
}

#[test]
fn a_scale_warns_only_while_it_disagrees_with_the_group() {
    assert_eq!(findings("idm", &json!({"replicas": 1})), []);
    let found = findings("idm", &json!({"replicas": 3}));
    assert_eq!(located(&found), [("value-ignored", "spec.replicaGroups[0].replicas")]);
    assert_eq!(found[0].problem, "1 has no effect while spec.replicas is 3");
}

fn transition(old: &Value, new: &Value) -> Vec<Rule> {
    let new = serde_json::from_value(patched(new)).unwrap();
    check_transition(&patched(old), &new).iter().map(|finding| finding.rule).collect()
}

#[test]
fn the_domain_stays_unless_it_never_worked() {
    assert_eq!(transition(&json!({"domain": "old.example.com"}), &json!({})), [Rule::DomainChanged]);
    assert_eq!(transition(&json!({"domain": "Not a domain"}), &json!({})), []);
    assert_eq!(transition(&json!({"domain": "10-0-0-1.example.com"}), &json!({})), []);
}

#[test]
fn persistent_storage_can_be_entered_but_not_left() {
    assert_eq!(transition(&json!({"storage": null}), &json!({})), []);
    assert_eq!(transition(&json!({}), &json!({"storage": null})), [Rule::StorageAbandoned]);
    assert_eq!(transition(&json!({}), &json!({"storage": {"emptyDir": {}}})), [Rule::StorageAbandoned]);
    assert_eq!(transition(&json!({"logLevel": 7}), &json!({"storage": null})), [Rule::StorageAbandoned]);
}

#[test]
fn every_rule_is_documented() {
    let page = include_str!("../../../docs/admission.md");
    for rule in Rule::ALL {
        assert!(page.contains(&format!("`{}`", rule.id())), "{} is not in docs/admission.md", rule.id());
    }
}
