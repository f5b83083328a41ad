//! The chart on other kinds of cluster, as far as the lab can show their mechanisms.

use kaniward_harness::{Kubectl, NAMESPACE, eventually, until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    backups::bucket::{Bucket, NIGHTLY, schedule},
    cluster::{PODS, Site, merged, replicas},
    identities::{applied, mail::links_mailed_to},
    operator::{RESYNC, install, install_with},
};

crate::tests![;
    alone: everything_runs_under_an_assigned_user_and_with_rights_in_one_namespace,
    the_webhook_answers_from_the_hosts_network,
];

const ASSIGNED: i64 = 1_000_680_000;

/// What OpenShift's `restricted-v2` does: it gives a pod a user and an `fsGroup`, and refuses one that names others.
fn assigning_policies(namespaces: [&str; 2]) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let term = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces});
    let pods = json!({"resourceRules": [rule], "namespaceSelector": {"matchExpressions": [term]}});
    let id = |field: &str| format!("object.spec.?securityContext.?{field}.orValue({ASSIGNED})");
    let ids = format!("runAsUser: {}, fsGroup: {}", id("runAsUser"), id("fsGroup"));
    let patch = format!("Object{{spec: Object.spec{{securityContext: Object.spec.securityContext{{{ids}}}}}}}");
    let mutation = json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": patch}});
    let is_assigned = format!(
        "{} == {ASSIGNED} && {} == {ASSIGNED} && object.spec.containers.all(c, !c.?securityContext.?runAsUser.hasValue())",
        id("runAsUser"),
        id("fsGroup")
    );
    let object = |version: &str, kind: &str, spec: Value| json!({"apiVersion": format!("admissionregistration.k8s.io/{version}"), "kind": kind, "metadata": {"name": "assigned"}, "spec": spec});
    let items = [
        object(
            "v1beta1",
            "MutatingAdmissionPolicy",
            json!({"matchConstraints": pods, "reinvocationPolicy": "Never", "mutations": [mutation]}),
        ),
        object("v1beta1", "MutatingAdmissionPolicyBinding", json!({"policyName": "assigned"})),
        object(
            "v1",
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": pods, "validations": [{"expression": is_assigned}]}),
        ),
        object(
            "v1",
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": "assigned", "validationActions": ["Deny"]}),
        ),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// Runs a test on the chart with other values, and puts the usual ones back whatever happens.
fn with_values(operator: &Kubectl, values: &str, undo: impl FnOnce(), test: impl FnOnce()) {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        install_with(operator, RESYNC, &[&format!("--set={values}")]);
        eventually("admission", || operator.send("create --dry-run=server", &Site::manifest(&json!({})))).unwrap();
        test();
    }));
    undo();
    install(operator, RESYNC);
    if let Err(panic) = outcome {
        std::panic::resume_unwind(panic);
    }
}

fn everything_runs_under_an_assigned_user_and_with_rights_in_one_namespace() {
    Site::reachable("assigned").alone(|site, operator| {
        let namespace = &site.kubectl.namespace;
        let policies = assigning_policies([NAMESPACE, namespace]);
        let enforce = format!("label namespace {NAMESPACE} pod-security.kubernetes.io/enforce");
        operator.send("create", &policies).unwrap();
        operator.run(&format!("{enforce}=restricted")).unwrap();
        let undo = || {
            operator.send("delete", &policies).unwrap();
            operator.run(&format!("{enforce}-")).unwrap();
        };
        let values = format!("platformAssignsUsers=true,watchNamespaces={{{namespace}}}");
        with_values(operator, &values, undo, || run_everything(site, operator));
    });
}

fn run_everything(site: &Site, operator: &Kubectl) {
    let question = format!("auth can-i list secrets -A --as=system:serviceaccount:{NAMESPACE}:{NAMESPACE}");
    assert_eq!(operator.attempt(&question, "").unwrap().stdout.trim(), "no");

    let bucket = Bucket::start();
    let metadata = json!({"labels": {"team": "identity"}});
    site.apply_with_mail_sender(&merged(replicas(2)["spec"].take(), &json!({"podMetadata": metadata})));
    bucket.apply(site, &json!({"podMetadata": metadata}));
    site.kubectl.send("apply", &schedule(&json!({}))).unwrap();
    site.start_mail_sender();
    site.await_ready();
    let address = "assigned@example.com";
    let invited = json!({"personAttributes": {"mail": [address]}, "credentialBootstrapDelivery": "email"});
    applied(&site.kubectl, &site.person("witness", &invited));
    until("the invitation", || Ok(links_mailed_to(address).len() == 1)).unwrap();
    site.await_everywhere("witness");
    site.kubectl.await_condition(NIGHTLY, "DrillPassed", "Restored").unwrap();

    site.complete(&Site::backup("export", &json!({})));
    site.call(Method::DELETE, "/v1/person/witness", None);
    site.complete(&site.restore("rewind", &json!({"backup": {"name": "export"}})));
    site.assert_witness(PODS[1]);

    let pods = site.kubectl.list("pods").unwrap();
    for pod in pods.iter().chain(&operator.list("pods -l app.kubernetes.io/name=kaniward").unwrap()) {
        let is_leaving = pod["metadata"]["deletionTimestamp"].is_string();
        assert!(pod["spec"]["securityContext"]["runAsUser"] == ASSIGNED || is_leaving, "{}", pod["metadata"]["name"]);
    }
    assert!(pods.len() > 4 && pods.iter().all(|pod| pod["metadata"]["labels"]["team"] == "identity"));
}

fn the_webhook_answers_from_the_hosts_network() {
    Site::new("host-network").alone(|site, operator| {
        let values = "hostNetwork=true,replicas=1,webhook.port=9443,containerPorts.metrics=9080";
        with_values(
            operator,
            values,
            || (),
            || {
                let is_on_host = |pod: &Value| pod["status"]["podIP"] == pod["status"]["hostIP"];
                until("the old pods to go", || Ok(operator.list("pods")?.iter().all(is_on_host))).unwrap();
                site.apply(&json!({}));
                site.await_ready();
            },
        );
    });
}
