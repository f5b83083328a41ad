//! Disks that fail as real ones do: gone for good, or full.

use std::fs;

use kaniward_harness::until;
use serde_json::json;

use crate::cluster::{IDM, PODS, Site, replicas};

crate::tests![
    a_volume_that_is_gone_is_named_and_replaced_on_request_unless_it_is_the_last,
    a_volume_that_is_gone_is_replaced_unasked_after_the_set_time,
    a_disk_that_fills_is_named_and_our_backups_leave_it_room,
];

impl Site {
    pub fn claim_uid(&self, pod: &str) -> String {
        self.kubectl.text(&format!("pvc/kanidm-data-{pod}"), "/metadata/uid").unwrap()
    }

    /// Takes a volume's folder away, so that the next pod cannot mount it.
    fn destroy_volume(&self, pod: &str) {
        let folder = self.volume(&format!("kanidm-data-{pod}"));
        self.hold(pod);
        fs::remove_dir_all(folder).unwrap();
        self.release(pod);
    }

    pub fn ask_to_replace_volume(&self, uid: &str) {
        let patch = json!({"metadata": {"annotations": {"kaniop.rs/replace-volume": uid}}});
        kaniward_harness::eventually("the annotation", || self.kubectl.patch(IDM, &patch)).unwrap();
    }
}

fn a_volume_that_is_gone_is_named_and_replaced_on_request_unless_it_is_the_last() {
    let site = Site::running("gone", &replicas(2));
    let uid = site.claim_uid(PODS[0]);
    site.destroy_volume(PODS[0]);
    let message = site.await_condition("Ready", "VolumeUnavailable");
    for part in ["claim kanidm-data-idm-main-0", "does not exist", &format!("kaniop.rs/replace-volume: {uid}")] {
        assert!(message.contains(part), "{message}");
    }

    site.hold(PODS[1]);
    site.ask_to_replace_volume(&uid);
    let message = site.await_condition("VolumesAvailable", "ReplacementRefused");
    assert!(message.ends_with("no other server is Ready with the data"), "{message}");
    assert_eq!(site.claim_uid(PODS[0]), uid);

    site.release(PODS[1]);
    site.await_ready_with(PODS[0], "witness");
    site.await_ready();
    let successor = site.claim_uid(PODS[0]);
    site.await_passes(2);
    assert!(successor != uid && successor == site.claim_uid(PODS[0]));
    site.assert_replicates("from");
}

fn a_volume_that_is_gone_is_replaced_unasked_after_the_set_time() {
    let site = Site::running("unasked", &replicas(2));
    site.change(&json!({"replaceLostVolumeAfterSeconds": 60}));
    site.destroy_volume(PODS[1]);
    site.await_condition("Ready", "VolumeUnavailable");
    site.await_ready_with(PODS[1], "witness");
    assert!(site.events("VolumeReplaced").contains("unavailable for 60 s"));
}

fn a_disk_that_fills_is_named_and_our_backups_leave_it_room() {
    let site = Site::running(
        "full",
        &json!({"spec": {"storage": {"volumeClaimTemplate": {"spec": {"storageClassName": "small"}}}}}),
    );
    site.await_condition("DiskSpace", "Enough");
    let volume = site.volume("kanidm-data-idm-main-0");
    let leave_free = |mebibytes: f64| {
        let free = site.metric("kaniop_replica_disk_available_bytes", PODS[0]);
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is a small number of bytes")]
        let size = (free - mebibytes * f64::from(1 << 20)) as usize;
        fs::write(volume.join(format!("filler-{mebibytes}")), vec![1; size]).unwrap();
    };

    leave_free(28.0);
    let message = site.await_condition("DiskSpace", "DiskNearlyFull");
    assert!(message.contains("of 100.0 MiB are free; the database has"), "{message}");
    assert!(site.metric("kaniop_replica_disk_low", PODS[0]) > 0.0);
    site.await_ready();

    leave_free(12.0);
    site.change(&json!({"backup": {"schedule": "@daily"}}));
    let message = site.await_condition("BackupsWorking", "BackupFailed");
    assert!(message.contains("16.0 MiB must stay free"), "{message}");
    site.create_person(PODS[0], "later");

    for filler in ["filler-28", "filler-12"] {
        fs::remove_file(volume.join(filler)).unwrap();
    }
    site.await_condition("DiskSpace", "Enough");
    until("the backup", || Ok(site.run("logs idm-main-0").contains("made a backup"))).unwrap();
}
