//! A real admission policy that refuses Kaniward's writes, while a server fails.

use kaniward_harness::{NAMESPACE, until};
use serde_json::json;

use crate::{
    cluster::{PODS, Site, replicas},
    identities::applied,
};

crate::tests![the_writer_fails_over_although_every_other_write_is_refused];

const REFUSAL: &str = "operators may not touch this";

/// Refuses whatever Kaniward writes in the site's namespace, apart from its own kinds and Events.
fn forbid_writes(site: &Site) {
    let name = &site.kubectl.namespace;
    let rule = json!({
        "apiGroups": ["", "apps", "policy"], "apiVersions": ["*"], "operations": ["*"],
        "resources": ["pods", "services", "configmaps", "secrets", "persistentvolumeclaims", "statefulsets", "poddisruptionbudgets"],
    });
    let expression = format!("request.userInfo.username != 'system:serviceaccount:{NAMESPACE}:{NAMESPACE}'");
    let constraints =
        json!({"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let specs = [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": constraints, "validations": [{"expression": expression, "message": REFUSAL}]}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
    ];
    for (kind, spec) in specs {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        site.kubectl.send("create", &object).unwrap();
    }
    let trial = format!("create configmap trial --dry-run=server --as=system:serviceaccount:{NAMESPACE}:{NAMESPACE}");
    until("the policy", || Ok(site.kubectl.attempt(&trial, "")?.stderr.contains(REFUSAL))).unwrap();
}

fn the_writer_fails_over_although_every_other_write_is_refused() {
    let site = Site::running("refused", &replicas(2));
    site.change(&json!({"service": {"routing": "Active"}}));
    site.await_ready();
    forbid_writes(&site);

    // The pods must be annotated for a new certificate, the Service moved for a lost server, and the ConfigMap changed
    // for another setting.
    let renewed = json!({"tls.crt": format!("{}\n", site.tls.certificate), "tls.key": site.tls.key});
    site.kubectl.put_secret("idm-tls", &renewed).unwrap();
    site.change(&json!({"logLevel": "debug"}));
    site.hold(PODS[0]);
    let names_both = || {
        let message = site.await_condition("Reconciled", "StepFailed");
        Ok(["Annotating idm-main-1", "Sending clients to idm-main-1", REFUSAL]
            .iter()
            .all(|part| message.contains(part)))
    };
    until("status to name the refusals", names_both).unwrap();
    assert!(site.await_condition("ChildrenApplied", "ChildRejected").contains(REFUSAL));

    applied(&site.kubectl, &site.person("ada", &json!({})));
    assert!(site.has_person(PODS[1], "ada").unwrap());

    site.run(&format!("delete validatingadmissionpolicybinding,validatingadmissionpolicy {}", site.kubectl.namespace));
    site.release(PODS[0]);
    site.await_ready();
    site.await_condition("Reconciled", "Reconciled");
    site.await_everywhere("ada");
}
