//! Each step of a backup, on states built by hand.

use kaniward_api::{
    backup::{Export, Run},
    decode,
};
use serde_json::{Value, json};

use super::plan;
use crate::{
    kanidm::{
        jobs::JobState,
        plan::tests::{empty, member, state},
        state::Node,
    },
    operation::{
        Verdict, copies,
        plan::Planner,
        testing::{Resources, describe, operation},
    },
    testing::{kanidm, patched},
};

fn step(spec: &Value, phase: &str, node: Node, resources: &Resources) -> String {
    let status = json!({"phase": phase, "podName": "a-0", "claimName": "files", "file": "f.json.gz"});
    let spec = patched(json!({"targetRef": {"name": "idm"}}), spec.clone());
    let operation = operation(json!({"spec": spec, "status": status}));
    let kanidm = kanidm(json!({}));
    let mut planner = Planner::new(&operation, &kanidm, resources);
    let verdict =
        plan::decide(&mut planner, &decode(&operation.object.data, "spec").unwrap(), &state(Some("x"), [node]));
    describe(&planner.plan, verdict)
}

#[test]
fn it_begins_with_a_ready_server_and_a_claim_that_is_meant_for_it() {
    let plain = json!({});
    let named = json!({"claimName": "files"});
    let cloning = json!({"volumeSnapshotClassName": "csi"});
    let cases = [
        (&plain, empty("a-0"), Resources::none(), "Pending: Waiting for a Ready server"),
        (&plain, member("a-0"), Resources::none(), "[claim op-backup] Exporting: Backing a-0 up"),
        (&plain, member("a-0"), Resources::claim("op-backup", Some("earlier")), "Exporting"),
        (
            &plain,
            member("a-0"),
            Resources::claim("op-backup", None),
            "Error: Claim op-backup exists, and no backup made it",
        ),
        (&named, member("a-0"), Resources::none(), "Pending: Waiting for claim files"),
        (&named, member("a-0"), Resources::claim("files", None), "Exporting"),
        (&cloning, member("a-0"), Resources::none(), "[claim op-backup] Snapshotting"),
        (&cloning, member("a-0").ephemeral(), Resources::none(), "Failed: Ephemeral storage has no snapshots"),
    ];
    for (spec, node, resources, expected) in cases {
        let found = step(spec, "Pending", node, &resources);
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn a_clone_is_made_only_from_its_own_snapshot_once_that_is_ready() {
    let cases = [
        (Resources { snapshots: None, ..Resources::none() }, "Failed: The cluster has no CRD for VolumeSnapshot"),
        (Resources::none(), "[snapshot of kanidm-data-a-0] Snapshotting"),
        (Resources::snapshot("op-clone", "op-uid", false), "Snapshotting: Waiting for VolumeSnapshot op-clone"),
        (Resources::snapshot("op-clone", "op-uid", true), "[claim op-clone] Exporting"),
        (
            Resources::snapshot("op-clone", "other", true),
            "Error: VolumeSnapshot op-clone exists, and was not made for this",
        ),
    ];
    for (resources, expected) in cases {
        let found = step(&json!({"volumeSnapshotClassName": "csi"}), "Snapshotting", member("a-0"), &resources);
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn the_export_is_one_job_whose_end_is_the_backups() {
    let cases = [
        ("a-0", JobState::Absent, "[job from Server(a-0:"),
        ("a-0", JobState::Pending("why".into()), "Exporting: why"),
        ("a-0", JobState::Failed("why".into()), "Failed: why"),
        ("a-0", JobState::Succeeded("{}".into()), "Completed: f.json.gz is on claim files"),
        ("a-0", JobState::NotOurs, "Error: Job op-op-uid exists, and was not made for this"),
        ("b-0", JobState::Absent, "Failed: a-0 has gone"),
    ];
    for (pod, job, expected) in cases {
        let found = step(&json!({}), "Exporting", member(pod), &Resources::job(job));
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn a_copy_leads_to_the_originals_file_and_stays_a_copy() {
    let export = |file: &str| Export { claim_name: "files".to_owned(), file: file.to_owned(), ..Export::default() };
    let copy = |export| {
        let run = json!(Run { uid: "original".to_owned(), export }).to_string();
        operation(json!({"metadata": {"annotations": {"kaniop.rs/run": run}}}))
    };
    let end = |export| plan::end_copy_by_annotation(&mut copy(export)).unwrap();
    assert!(
        matches!(end(Some(export("f.json.gz"))), Verdict::At(_, why) if why.ends_with("wrote f.json.gz to claim files"))
    );
    for unusable in [None, Some(export("../f.json.gz"))] {
        assert!(matches!(end(unusable), Verdict::Failed(why) if why.contains("had not completed")));
    }
    assert_eq!(copies::run_to_note(&copy(None), None), None);
    assert_eq!(copies::run_to_note(&copy(None), Some(export("f.json.gz"))).unwrap().uid, "original");
    assert_eq!(copies::run_to_note(&operation(json!({})), None).unwrap().uid, "op-uid");
}
