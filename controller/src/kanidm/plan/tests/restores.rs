use super::*;

#[test]
fn a_restore_waits_for_every_server_to_be_quiet_and_pins_what_arrived() {
    let epoch = || Some("new".to_owned());
    let quiet = |name| copy(name, 0).reporting(|report| (report.quiet, report.epoch) = (true, epoch()));
    let actions = |nodes: [Node; 2]| {
        let mut state = state(Some("x"), nodes);
        let restore =
            crate::kanidm::state::Restore { node: "a-0".to_owned(), domain_uuid: "y".to_owned(), ..Default::default() };
        state.pin.history.epoch = epoch();
        state.pin.history.restore = Some(restore);
        decide(&state).steps.into_iter().map(|step| step.action).collect::<Vec<_>>()
    };
    for other in [member("a-1"), silent("a-1"), quiet("a-1").reporting(|report| report.epoch = None)] {
        assert_eq!(actions([quiet("a-0"), other.outdated()]), []);
    }
    assert!(matches!(
        &actions([quiet("a-0"), quiet("a-1")])[..],
        [Action::Order { order: kaniward_client::agent::Order::Restore { .. }, .. }]
    ));
    let restored = holding("a-0", "y").reporting(|report| report.ticket = epoch());
    assert!(
        matches!(&actions([restored, quiet("a-1")])[..], [Action::Pin(pin)] if pin.uuid.as_deref() == Some("y") && pin.history.restore.is_none())
    );
}

#[test]
fn data_from_before_a_restore_loses_to_the_restored_however_new_it_is() {
    let beats = |own: i64| [("a-1".to_owned(), own)].into();
    let old = copy("a-1", 9).reporting(|report| (report.superseded, report.beats) = (true, beats(9)));
    let reasons = |first: Node| {
        let steps =
            refresh::decide(&state(Some("x"), [first.reporting(|report| report.beats = beats(1)), old.clone()])).steps;
        steps.iter().map(|step| format!("{} {}", step.reason, step.action.node().unwrap())).collect::<Vec<_>>()
    };
    assert_eq!(reasons(member("a-0")), ["NodeRefreshed a-1"]);
    assert_eq!(reasons(copy("a-0", 1)), ["VolumeTrusted a-0"]);
}
