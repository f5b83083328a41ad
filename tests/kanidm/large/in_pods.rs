//! A directory that is too large for Kanidm's own refresh, on real pods.

use kaniward_harness::until;
use serde_json::json;

use super::{assert_written, await_agreement, meanwhile};
use crate::cluster::{IDM, PODS, Site, replicas};

crate::tests![
    a_large_directory_joins_heals_and_is_refreshed_under_writes,
    a_backup_that_needs_too_much_memory_spares_the_server
];

fn a_large_directory_joins_heals_and_is_refreshed_under_writes() {
    let site = Site::populated("large", &replicas(1), 10_000);
    let seeds = |pod: &str| site.run(&format!("logs {pod}")).matches("seeded the database").count();
    let check = |stem: &str, donor: &str, pod: &str, disturb: &dyn Fn()| {
        let write_on = |pod: &str, stem: &str, number| {
            site.as_admin(pod, "idm_admin", |session| session.write_something(stem, number))
        };
        let own_stem = format!("{stem}-own");
        let heal_and_write = || {
            disturb();
            site.await_ready_with(pod, "p9999");
            site.await_ready();
            (0..12).map(|number| write_on(pod, &own_stem, number)).collect::<Vec<_>>()
        };
        let (own, donors) = meanwhile(|number| write_on(donor, stem, number), heal_and_write);
        let contents = await_agreement(|| vec![site.export_by_hand(donor), site.export_by_hand(pod)]);
        assert_written(&contents, stem, &donors);
        assert_written(&contents, &own_stem, &own);
    };
    let await_progress = || {
        let says =
            |kanidm: &serde_json::Value| kanidm["status"]["conditions"][0].to_string().contains("and indexing 10");
        site.kubectl.await_that(IDM, says).unwrap();
    };

    check("joined", PODS[0], PODS[1], &|| {
        site.change(&replicas(2)["spec"]);
        await_progress();
    });
    check("healed", PODS[1], PODS[0], &|| {
        site.lose_disk(PODS[0]);
        await_progress();
    });
    check("refreshed", PODS[0], PODS[1], &|| {
        site.run(&format!("annotate {IDM} kaniop.rs/refresh={}", site.pod_uid(PODS[1])));
        await_progress();
    });
    assert_eq!([seeds(PODS[0]), seeds(PODS[1])], [1, 2]);
}

fn a_backup_that_needs_too_much_memory_spares_the_server() {
    let site = Site::populated("memory", &replicas(1), 10_000);
    let group = json!({"name": "main", "replicas": 1, "resources": {"limits": {"memory": "192Mi"}}});
    let old = site.pod_uid(PODS[0]);
    site.change(&json!({"replicaGroups": [group]}));
    until("the new pod", || Ok(site.kubectl.text("pod/idm-main-0", "/metadata/uid")? != old)).unwrap();
    site.await_ready();
    site.change(&json!({"backup": {"schedule": "@daily"}}));
    let message = site.await_condition("BackupsWorking", "BackupFailed");
    assert!(message.contains("needs more memory than the container's limit of 192.0 MiB"), "{message}");
    assert_eq!(site.run("get pod idm-main-0 -o jsonpath={.status.containerStatuses[0].restartCount}"), "0");
    assert_eq!(site.starts(PODS[0]), 1);
    site.assert_witness(PODS[0]);
}
