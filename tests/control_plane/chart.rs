//! The chart as it renders. The other tests here apply it.

use kaniward_harness::{render_chart, render_hooks};
use serde_json::Value;

use crate::support::*;

#[test]
fn two_renderings_are_identical_and_ask_for_two_replicas() {
    let rendering = render_chart(&[]).unwrap();
    assert_eq!(rendering, render_chart(&[]).unwrap());
    assert_eq!(shared().kubectl().get("deployment/kaniward").unwrap()["spec"]["replicas"], 2);
}

#[test]
fn rbac_has_no_wildcard_and_no_exec() {
    let roles = shared().kubectl().get("clusterrole/kaniward role/kaniward").unwrap();
    let rules: Vec<_> = roles["items"].as_array().unwrap().iter().map(|role| role["rules"].to_string()).collect();
    assert!(
        rules.iter().all(|rules| rules.contains("verbs") && !rules.contains('*') && !rules.contains("exec")),
        "{rules:?}"
    );
}

#[test]
fn a_misspelled_value_is_refused_by_name() {
    let error = render_chart(&["deleteGuard.enable=false"]).unwrap_err().to_string();
    assert!(error.contains("deleteGuard") && error.contains("enable"), "{error}");
}

#[test]
fn kaniops_values_are_taken_and_the_hooks_can_be_turned_off() {
    let kaniops = [
        "webhook.enabled=true",
        "webhook.patch.enabled=false",
        "metrics.serviceMonitor.scrapeTimeout=10s",
        "leaderElection.enabled=true",
        "dataMoverImage.tag=0.21.0",
        "crdApply.enabled=true",
        "webhook.extraArgs={--a}",
        "webhook.logging.format=json",
        "webhook.service.port=443",
        "webhook.tolerations[0].operator=Exists",
    ];
    assert_eq!(render_chart(&kaniops).unwrap(), render_chart(&[]).unwrap());

    let hooks: Vec<Value> = serde_saphyr::from_multiple(&render_hooks(&[]).unwrap()).unwrap();
    assert!(hooks.iter().all(|hook| hook["metadata"]["labels"]["app.kubernetes.io/component"] == "crd-migration"));
    let jobs = hooks.iter().filter(|hook| hook["kind"] == "Job");
    let stages: Vec<_> = jobs.map(|job| job["metadata"]["annotations"]["helm.sh/hook"].as_str().unwrap()).collect();
    assert_eq!(stages, ["post-install,post-upgrade", "pre-install,pre-upgrade"]);
    let none = render_hooks(&["crdMigration.personAccountPlural.enabled=false"]).unwrap_err().to_string();
    assert!(none.contains("could not find template"), "{none}");
}

#[test]
fn the_optional_values_render_objects_that_the_api_server_takes() {
    let values = [
        "webhook.certManager.enabled=true",
        "additionalLabels.team=platform",
        "podAnnotations.a=b",
        "imagePullSecrets[0].name=pull",
        "env[0].name=A",
        "envFrom[0].configMapRef.name=a",
        "tolerations[0].operator=Exists",
        "nodeSelector.a=b",
        "priorityClassName=high",
        "revisionHistoryLimit=3",
        "dnsConfig.searches={example.com}",
        "lifecycle.preStop.sleep.seconds=1",
        "extraArgs={--backup-discovery-stale-secs=60}",
        "hostNetwork=true",
    ];
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render_chart(&values).unwrap()).unwrap();
    let named = |kind: &str| {
        objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == "kaniward").unwrap()
    };
    let volume = &named("Deployment")["spec"]["template"]["spec"]["volumes"][0];
    assert_eq!(volume["secret"]["secretName"], named("Certificate")["spec"]["secretName"]);
    assert_eq!(named("Certificate")["spec"]["dnsNames"][0], "kaniward.kaniward.svc");
    assert_eq!(named("Issuer")["spec"]["ca"]["secretName"], "kaniward-issuer");
    assert_clean(&shared().kubectl().offer("apply --server-side --dry-run=server", named("Deployment")).unwrap());
}
