use kaniward_api::{
    backup::Contents,
    task::{StoredBackup, TaskResult},
};

use super::*;

fn found() -> TaskResult {
    let contents = Contents { domain_uuid: "x".to_owned(), checksum: "sum".to_owned(), ..Contents::default() };
    TaskResult { contents, stored: Some(StoredBackup::default()), ..TaskResult::default() }
}

fn with_answer<const N: usize>(
    pin: Option<&str>,
    nodes: [Node; N],
    answer: Result<TaskResult, Blocker>,
) -> ClusterState {
    ClusterState { repository: Some(answer), ..state(pin, nodes) }
}

/// The reasons of the steps, or else that of what holds the domain up.
fn next(state: &ClusterState) -> String {
    let plan = decide(state);
    let reasons: Vec<_> = plan.steps.iter().map(|step| step.reason).collect();
    if reasons.is_empty() {
        format!("[{}]", plan.domain.map_or("", |blocker| blocker.reason))
    } else {
        reasons.join(" ")
    }
}

#[test]
fn the_repository_is_asked_only_when_every_volume_has_said_that_it_has_no_data() {
    for (pin, other, is_asked) in [
        (None, empty("a-1"), true),
        (Some("x"), empty("a-1"), true),
        (None, silent("a-1"), false),
        (Some("x"), silent("a-1"), false),
        (None, member("a-1"), false),
        (Some("x"), member("a-1"), false),
        (Some("x"), copy("a-1", 0), false),
        (Some("x"), holding("a-1", "another"), false),
    ] {
        let asking = with_answer(pin, [empty("a-0"), other], Err(bootstrap::looking()));
        assert_eq!(bootstrap::waiting_node(&asking).is_some(), is_asked, "{pin:?} {:?}", asking.nodes[1].report);
        let answered = ClusterState { repository: Some(Ok(found())), ..asking };
        assert_eq!(next(&answered) == "Bootstrapping", is_asked);
    }
}

#[test]
fn a_domain_starts_empty_only_if_the_repository_has_nothing_and_none_was_pinned() {
    let blocked = || Err(Blocker::new(bootstrap::BLOCKED, "forbidden"));
    for (pin, answer, expected) in [
        (None, Err(bootstrap::looking()), "[Bootstrapping]"),
        (None, blocked(), "[BootstrapBlocked]"),
        (None, Ok(TaskResult::default()), "DomainFounded"),
        (Some("x"), blocked(), "[BootstrapBlocked]"),
        (Some("x"), Ok(TaskResult::default()), "[DataLost]"),
    ] {
        assert_eq!(next(&with_answer(pin, [empty("a-0")], answer)), expected);
    }
}

#[test]
fn a_restore_that_fails_is_given_up_in_an_epoch_of_its_own_and_its_cause_stays_in_sight() {
    let pin_after = |state: &ClusterState| match decide(state).steps.remove(0).action {
        Action::Pin(pin) => pin,
        other => panic!("{other:?}"),
    };
    let committed = pin_after(&with_answer(None, [empty("a-0")], Ok(found())));
    assert_eq!(committed.history.restore.as_ref().unwrap().checksum, "sum");
    assert_eq!(bootstrap::outcome(&committed), None);

    let failing = empty("a-0").reporting(|report| report.last_failure = Some("no room".to_owned()));
    let mut state = ClusterState { pin: committed.clone(), ..with_answer(None, [failing], Ok(found())) };
    state.pin = pin_after(&state);
    assert_eq!((&state.pin.history.restore, &state.pin.history.epoch), (&None, &committed.history.epoch));
    assert_eq!(decide(&state).domain.unwrap().message, "a-0 cannot restore the backup: no room");
}

#[test]
fn consent_works_once_and_a_file_gets_a_trial_only_after_a_failure() {
    let mut state = with_answer(None, [empty("a-0")], Ok(found()));
    let ask = |state: &ClusterState, uid: &str, value: &str| {
        bootstrap::request(state, &state.nodes[0], uid.to_owned(), Some(value))
    };
    let consent = format!("other/{}", ask(&state, "own", "").consent_code);
    let chosen = |state: &ClusterState, uid: &str, value: &str| ask(state, uid, value).wanted.writer_uid;
    assert_eq!(chosen(&state, "own", &consent).as_deref(), Some("other"));
    assert_eq!([chosen(&state, "own", "other"), chosen(&state, "successor", &consent)], [None, None]);
    assert!(!ask(&state, "own", "").needs_trial);

    let Action::Pin(committed) = decide(&state).steps.remove(0).action else { panic!() };
    state.pin = committed;
    assert_eq!(chosen(&state, "own", &consent), None);
    state.nodes[0] = empty("a-0").outdated();
    let Action::Pin(given_up) = decide(&state).steps.remove(0).action else { panic!() };
    state.pin = given_up;
    assert_eq!(next(&state), "PodReplaced");
    assert!(chosen(&state, "own", &consent).is_none() && ask(&state, "own", "").needs_trial);
}
