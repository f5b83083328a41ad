//! Starting: the CRDs.

use std::process::Command;

use kaniward_api::crd::{RELEASE, RELEASE_ANNOTATION};
use kaniward_harness::Installation;
use serde_json::json;

use crate::support::*;

const CRD: &str = "crd/kanidms.kaniop.rs";

#[test]
fn crds_are_updated_at_start_but_never_over_a_newer_release() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    for (found, expected) in [("0.0.1", RELEASE), ("99.0.0", "99.0.0")] {
        let mut crd = serde_json::to_value(&kaniward_api::crd::all()[0]).unwrap();
        crd = patched(
            crd,
            patched(annotated(RELEASE_ANNOTATION, found), json!({"spec": {"names": {"shortNames": ["other"]}}})),
        );
        kubectl.send("apply --server-side --force-conflicts", &crd).unwrap();

        installation.start(&[]).unwrap();
        let stored = kubectl.get(CRD).unwrap();
        assert_eq!(stored["metadata"]["annotations"][RELEASE_ANNOTATION], expected);
        assert_eq!(stored["spec"]["names"]["shortNames"] == json!(["idm"]), expected == RELEASE);
    }
}

#[test]
fn printed_crds_serve_an_installation_that_may_not_write_them() {
    let installation = Installation::new(PROGRAM, &["crds.install=false"]).unwrap();
    let kubectl = installation.kubectl();
    let mut replica = installation.spawn(&[]).unwrap();
    replica.process.await_ready(|| kaniward_harness::http_get(replica.probe_port, "/readyz")).unwrap();
    assert!(!kubectl.has(CRD).unwrap());

    let printed = Command::new(PROGRAM).arg("crds").output().unwrap().stdout;
    kubectl.feed("apply -f -", &String::from_utf8(printed).unwrap()).unwrap();
    installation.await_admission().unwrap();
    create(&kubectl, &kanidm(json!({})));
    let explained =
        kaniward_harness::eventually("the schema to be published", || kubectl.run("explain kanidm.spec.domain"))
            .unwrap();
    assert!(explained.contains("It cannot be changed"), "{explained}");
}
