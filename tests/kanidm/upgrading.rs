//! From the previous minor version of Kanidm to the tested one.

use serde_json::json;

use crate::cluster::{IDM, IMAGE, PODS, Site, merged, minor, replicas};

crate::tests![a_failed_roll_halts_and_is_reverted_and_a_good_one_cannot_be];

/// Names an image of the previous minor version.
pub const OLDER_IMAGE: &str = "KANIWARD_E2E_OLDER_IMAGE";

fn a_failed_roll_halts_and_is_reverted_and_a_good_one_cannot_be() {
    let older = std::env::var(OLDER_IMAGE).unwrap();
    let site = Site::running("upgrade", &merged(replicas(2), &json!({"spec": {"image": older}})));
    let assert_denied = |image: &str, rule: &str| {
        let reply = site.kubectl.offer_patch(IDM, &json!({"spec": {"image": image}})).unwrap();
        assert!(!reply.ok && reply.stderr.contains(&format!("[{rule}]")), "{reply:?}");
    };
    assert_denied(&format!("kanidm/server:{}.0", minor().next()), "version-skipped");

    let writer = site.pod_uid(PODS[0]);
    let absent = IMAGE.replace("/server", "/absent");
    site.change(&json!({"image": absent}));
    site.await_replica_message(PODS[1], &absent);
    assert!(site.await_condition("Progressing", "RollingOut").contains("No Ready pod is replaced"));
    site.change(&json!({"image": older}));
    site.await_ready();
    assert_eq!(site.pod_uid(PODS[0]), writer);

    site.change(&json!({"image": *IMAGE}));
    site.await_ready();
    assert!(site.events("UpgradeStarted").contains(&*IMAGE));
    for pod in &PODS[..2] {
        assert!(site.run(&format!("logs {pod}")).contains("/before-upgrade-"));
    }
    site.await_everywhere("witness");
    site.assert_replicates("from");
    assert_denied(&older, "version-downgrade");
}
