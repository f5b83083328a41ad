use super::*;

#[test]
fn a_new_minor_is_deployed_only_after_the_check_and_never_taken_back() {
    let gate = |nodes: &[Node], tag: &str, deployed: &str| {
        let spec = KanidmSpec { image: Some(format!("server:{tag}")), ..KanidmSpec::default() };
        match upgrade::gate(&state(Some("x"), nodes), &spec, &[&format!("server:{deployed}")]) {
            Gate::Open => "open".to_owned(),
            Gate::Ask(node) => format!("ask {node}"),
            Gate::Closed(blocker) => blocker.reason.to_owned(),
        }
    };
    assert_eq!(gate(&[silent("a-0")], "1.10.6", "1.10.5"), "open");
    assert_eq!(gate(&[member("a-0"), member("a-1")], "1.11.1", "1.10.5"), "ask a-0");
    assert_eq!(gate(&[member("a-0"), empty("a-1")], "1.11.1", "1.10.5"), "UpgradeWaiting");
    assert_eq!(gate(&[member("a-0"), member("a-1").on("1.9.4")], "1.11.1", "1.10.5"), "UpgradeWaiting");
    assert_eq!(gate(&[member("a-0"), silent("a-1")], "1.11.1", "1.11.0"), "open");
    assert_eq!(gate(&[member("a-0")], "1.9.4", "1.10.5"), "VersionIncompatible");
    assert_eq!(gate(&[member("a-0").sized(100, 152)], "1.10.6", "1.10.5"), "open");
    assert_eq!(gate(&[member("a-0").sized(100, 151)], "1.10.6", "1.10.5"), "NoRoomToUpgrade");
    assert_eq!(gate(&[member("a-0").sized(100, 151)], "1.10.5", "1.10.5"), "open");
    assert_eq!(upgrade::blocker_for(&[]), None);
    assert!(upgrade::blocker_for(&["Fail (alice)".to_owned()]).unwrap().message.contains("objects: Fail (alice)."));
}

#[test]
fn the_newest_version_is_remembered_while_its_node_is_silent() {
    let updated_history = |nodes: &[Node]| match &domain::decide(&state(Some("x"), nodes)).steps[..] {
        [Step { action: Action::Pin(pin), .. }] => pin.history.version.clone(),
        _ => None,
    };
    assert_eq!(updated_history(&[silent("a-0"), member("a-1").on("1.11.1")]).as_deref(), Some("1.11.1"));
    assert_eq!(updated_history(&[member("a-0").on("1.9.4"), silent("a-1")]), None);
}
