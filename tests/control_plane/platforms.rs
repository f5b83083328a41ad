//! The chart for other kinds of cluster, and for a team that has only some namespaces.

use kaniward_harness::{Installation, NAMESPACE, render_chart, render_hooks, repository};
use serde_json::{Value, json};

use crate::support::*;

fn pod_spec(values: &[&str]) -> Value {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render_chart(values).unwrap()).unwrap();
    let mut deployment = objects.into_iter().find(|object| object["kind"] == "Deployment").unwrap();
    assert!(shared().kubectl().offer("apply --server-side --dry-run=server", &deployment).unwrap().ok);
    deployment["spec"]["template"]["spec"].take()
}

#[test]
fn on_openshift_no_pod_of_the_chart_names_a_user() {
    let openshift = "--api-versions=security.openshift.io/v1";
    let names_one = |values: &[&str]| {
        [render_chart(values), render_hooks(values)].map(|rendering| rendering.unwrap().contains("runAsUser"))
    };
    assert_eq!(names_one(&[]), [true; 2]);
    assert_eq!(names_one(&[openshift]), [false; 2]);
    assert_eq!(names_one(&[openshift, "platformAssignsUsers=false"]), [true; 2]);
    assert!(pod_spec(&[openshift]).to_string().contains("--platform-assigns-users=true"));
}

#[test]
fn the_values_for_high_availability_take_any_value_of_the_control_plane_label() {
    let pod = pod_spec(&[&format!("--values={}", repository("charts/kaniward/values-ha.yaml").display())]);
    let terms = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    assert_eq!(
        terms[0]["matchExpressions"],
        json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}])
    );
    assert!(pod["nodeSelector"].is_null() && pod["affinity"]["podAntiAffinity"].is_object(), "{pod:#}");
}

#[test]
fn with_some_namespaces_it_has_no_rights_elsewhere_and_outlives_the_loss_of_one() {
    let installation = Installation::new(PROGRAM, &["watchNamespaces={team,tenant,lost}"]).unwrap();
    let operator = installation.kubectl();
    let team = operator.within("team");
    let other = operator.new_namespace("other").unwrap();
    operator.within("lost").run("delete rolebinding kaniward-resources").unwrap();
    let _replica = installation.start(&["--backup-job-volume-size=10Gi", "--pod-ip=fd00::1"]).unwrap();
    for question in ["get secrets -n other", "list secrets -A", "list pods -A"] {
        let reply =
            operator.attempt(&format!("auth can-i {question} --as=system:serviceaccount:{NAMESPACE}:{NAMESPACE}"), "");
        assert_eq!(reply.unwrap().stdout.trim(), "no", "{question}");
    }

    let invalid = kanidm(json!({"spec": {"domain": "not a domain"}}));
    assert_denied(&team.offer("create", &invalid).unwrap(), "spec.domain", "domain-invalid");
    assert_clean(&other.offer("create", &invalid).unwrap());
    create(&team, &kanidm(json!({"spec": {"groupNamespaceSelector": {}}})));
    let spec = json!({"kanidmRef": {"name": "idm", "namespace": "team"}});
    let group =
        json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "KanidmGroup", "metadata": {"name": "a"}, "spec": spec});
    operator.within("tenant").create(&group).unwrap();
    operator.within("tenant").await_condition("kg/a", "Ready", "KanidmUnavailable").unwrap();
    assert_eq!(other.get(IDM).unwrap()["status"], json!({"observedGeneration": -1}));

    // Its servers listen in the family of Kaniward's own address.
    let settings = team.text("configmap/idm-server-config", "/data/idm-main-0.toml").unwrap();
    assert!(settings.contains("[::]:8443") && !settings.contains("0.0.0.0"), "{settings}");

    // A namespace that is being deleted loses its Role along with everything else.
    team.create(&patched(
        group,
        json!({"metadata": {"name": "b", "finalizers": ["kanidmgroups.kaniop.rs/finalizer"]}}),
    ))
    .unwrap();
    team.patch(IDM, &annotated("kaniop.rs/allow-delete", "true")).unwrap();
    team.delete("namespace/team").unwrap();
    team.run("delete rolebinding kaniward-resources").unwrap();
    team.run("delete kanidm/idm kg/b --timeout=3m").unwrap();
}
