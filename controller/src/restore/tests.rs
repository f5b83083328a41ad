//! Each step of a restore, on states built by hand.

use kaniward_api::decode;
use serde_json::{Value, json};

use super::{
    observe::Related,
    plan::{self, Step},
    progress::progress,
};
use crate::{
    kanidm::{
        jobs::JobState,
        plan::tests::{empty, member, silent, state},
        state::{ClusterState, Node, Restore},
    },
    operation::{
        Operation, Verdict,
        plan::Planner,
        testing::{Resources, describe, operation},
    },
    testing::{from_json, kanidm, second},
};

fn restore(phase: &str) -> Operation {
    let spec = json!({"targetRef": {"name": "idm", "uid": "idm-uid"}, "source": {"backup": {"name": "good"}}});
    operation(json!({"spec": spec, "status": {"phase": phase, "podName": "a-0", "claimName": "files", "file": "f"}}))
}

fn step(phase: &str, state: &ClusterState, resources: &Resources, related: &Related) -> String {
    step_of(&restore(phase), state, resources, related)
}

fn step_of(operation: &Operation, state: &ClusterState, resources: &Resources, related: &Related) -> String {
    let kanidm = kanidm(json!({}));
    let mut planner = Planner::new(operation, &kanidm, resources);
    let decision = plan::decide(&mut planner, &decode(&operation.object.data, "spec").unwrap(), state, related);
    let step = match &decision {
        Ok((_, Some(Step::AddFinalizer))) => "[finalizer] ".to_owned(),
        Ok((_, Some(Step::BackUp { node, .. }))) => format!("[back {node} up] "),
        Ok((_, Some(Step::Commit(pin)))) => {
            format!("[commit after {:?}] ", pin.history.restore.as_ref().unwrap().earlier_epoch)
        }
        _ => String::new(),
    };
    step + &describe(&planner.plan, decision.map(|(verdict, _)| verdict))
}

/// These nodes, in an epoch whose restore is or is not still under way.
fn in_epoch(epoch: &str, is_under_way: bool, nodes: Vec<Node>) -> ClusterState {
    let mut state = state(Some("x"), nodes);
    state.pin.history.epoch = Some(epoch.to_owned());
    state.pin.history.restore = is_under_way.then(Restore::default);
    state
}

#[test]
fn it_begins_when_its_file_exists_no_other_is_ahead_and_every_server_can_be_told() {
    let backup = |phase: &str| Related {
        backup: Some(from_json(json!({"phase": phase, "claimName": "files", "file": "f", "message": "why"}))),
        ..Related::default()
    };
    let beside = |created: i64, phase: &str| {
        let mut other = restore(phase).object;
        other.metadata = from_json(json!({"name": "other", "creationTimestamp": second(created)}));
        Related { restores: vec![other], ..backup("Completed") }
    };
    let begins = "[finalizer] Validating";
    let cases = vec![
        (Related::default(), "files", member("a-1"), "Failed: KanidmBackup \"good\" does not exist"),
        (backup("Exporting"), "files", member("a-1"), "Pending: Waiting for KanidmBackup good to complete"),
        (backup("Failed"), "files", member("a-1"), "Failed: KanidmBackup good has failed: why"),
        (backup("Completed"), "other", member("a-1"), "Failed: Claim \"files\" does not exist"),
        (backup("Completed"), "files", silent("a-1"), "Pending: Waiting for a-1: unreachable"),
        (backup("Completed"), "files", empty("a-1"), begins),
        (beside(1, "Pending"), "files", member("a-1"), begins),
        (beside(-1, "Completed"), "files", member("a-1"), begins),
        (beside(-1, "Pending"), "files", member("a-1"), "Failed: spec.targetRef"),
        (beside(1, "Validating"), "files", member("a-1"), "Failed: spec.targetRef"),
    ];
    for (related, claim, peer, expected) in cases {
        let found = step("Pending", &state(Some("x"), [empty("a-0"), peer]), &Resources::claim(claim, None), &related);
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn the_servers_are_stopped_only_after_the_file_is_proven_and_their_data_backed_up() {
    let made_by = |version: &str| JobState::Succeeded(json!({"kanidmVersion": version}).to_string());
    let cases = [
        (JobState::Absent, vec![member("a-0")], "[job from File(f)] Validating"),
        (JobState::Failed("damaged".into()), vec![member("a-0")], "Failed: damaged"),
        (made_by("1.11.1"), vec![member("a-0")], "Failed: Kanidm 1.11.1 made the backup, and a-0 still runs 1.10"),
        (made_by("1.10.5"), vec![member("a-0"), silent("a-1")], "Validating: Waiting for a-1"),
        (made_by("1.10.5"), vec![member("b-0")], "Failed: The server that was chosen has been scaled away"),
        (made_by("1.10.5"), vec![empty("a-0"), member("a-1")], "[back a-1 up] Quiescing"),
        (made_by("1.10.5"), vec![empty("a-0")], "Quiescing"),
    ];
    for (job, nodes, expected) in cases {
        let found = step("Validating", &state(Some("x"), nodes), &Resources::job(job), &Related::default());
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn it_is_written_into_the_pin_once_and_withdrawn_only_while_under_way() {
    let own = plan::epoch(&restore("Quiescing"));
    let cases = [
        ("Quiescing", "earlier", false, "[commit after \"earlier\"] Quiescing: Waiting for a-0 to stop serving", false),
        ("Quiescing", "earlier", true, "Error: Another restore is under way", false),
        ("Quiescing", &own, true, "Quiescing", true),
        ("Resuming", &own, false, "Failed: The restored server lost its volume", false),
        ("Resuming", "later", false, "Failed: The Kanidm has given up its pin, or begun another restore", false),
    ];
    for (phase, epoch, is_under_way, expected, is_withdrawn) in cases {
        let state = in_epoch(epoch, is_under_way, vec![member("a-0")]);
        let found = step(phase, &state, &Resources::none(), &Related::default());
        assert!(found.starts_with(expected), "{found}");
        let withdrawn = plan::withdrawal(&restore(phase), &state.pin);
        assert_eq!(withdrawn.is_some_and(|pin| pin.history.restore.unwrap().withdrawn), is_withdrawn, "{found}");
    }
}

#[test]
fn its_phase_follows_the_servers() {
    let restored = || member("a-0").reporting(|report| report.ticket = Some("e".to_owned()));
    let stopped = member("a-0").with_pod(|pod| pod.started = false);
    let cases = [
        (true, vec![stopped], "False", "RestoringPrimary"),
        (true, vec![restored()], "False", "Verifying"),
        (false, vec![restored(), empty("a-1")], "False", "RebuildingReplicas"),
        (false, vec![restored(), member("a-1")], "False", "Resuming"),
        (false, vec![restored(), member("a-1")], "True", "Completed"),
    ];
    for (is_under_way, nodes, ready, expected) in cases {
        let ready = from_json(json!({"type": "Ready", "status": ready, "lastTransitionTime": second(0)}));
        let verdict = progress(&in_epoch("e", is_under_way, nodes), "e", &[ready]);
        assert!(matches!(&verdict, Verdict::At(phase, _) if format!("{phase:?}") == expected), "{verdict:?}");
    }
}

#[test]
fn it_waits_for_a_paused_kanidm_and_never_goes_on_with_another() {
    let check = |phase: &str, metadata: Value| {
        let operation = restore(phase);
        let target = from_json(json!(kanidm(json!({"metadata": metadata}))));
        plan::check_target(&operation, &decode(&operation.object.data, "spec").unwrap(), &target)
    };
    assert_eq!(check("Pending", json!({})), None);
    assert_eq!(check("Quiescing", json!({"annotations": {"kaniop.rs/paused": "true"}})), Some(Verdict::Paused));
    for phase in ["Pending", "Resuming"] {
        assert!(
            matches!(check(phase, json!({"uid": "new"})), Some(Verdict::Failed(why)) if why.contains("has the uid new"))
        );
    }
}

#[test]
fn a_restore_to_a_snapshot_takes_no_step_on_a_server() {
    let restored =
        Resources { job: JobState::Succeeded("{}".into()), ..Resources::claim("op-restored", Some("op-uid")) };
    let cases = [
        ("Validating", Resources::none(), "[claim op-restored] [job from File(f)] Validating"),
        (
            "Validating",
            Resources::claim("op-restored", None),
            "Error: Claim op-restored exists, and was not made for this",
        ),
        ("Validating", restored, "Snapshotting: The file is restored on claim op-restored"),
        ("Snapshotting", Resources::none(), "[snapshot of op-restored] Snapshotting"),
        ("Snapshotting", Resources::snapshot("seed", "op-uid", true), "Completed: VolumeSnapshot seed is ready"),
    ];
    for (phase, resources, expected) in cases {
        let mut operation = restore(phase);
        operation.object.data["spec"]["toSnapshot"] = json!({"name": "seed"});
        let found = step_of(&operation, &state(Some("x"), [member("a-0")]), &resources, &Related::default());
        assert!(found.starts_with(expected), "{found}");
    }
}
