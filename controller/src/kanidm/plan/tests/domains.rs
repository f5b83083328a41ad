use super::*;

#[test]
fn a_domain_is_started_only_when_every_volume_was_asked_and_is_empty() {
    assert_domain(&state(None, [empty("a-0"), empty("a-1")]), "DomainFounded a-0");
    assert_domain(&state(None, [empty("a-0"), silent("a-1")]), "WaitingForNodes");
    assert_domain(&state(None, [empty("a-0"), holding("a-1", "x")]), "pin x");
    assert_domain(&state(None, [empty("a-0"), member("old-0").gone()]), "WaitingForNodes");
}

#[test]
fn differing_domains_wait_for_a_choice() {
    let differing = state(None, [holding("a-0", "x"), holding("a-1", "y")]);
    assert_domain(&differing, "DomainsDiffer");
    assert_domain(&ClusterState { chosen_domain: Some("z".to_owned()), ..differing.clone() }, "DomainsDiffer");
    assert_domain(&ClusterState { chosen_domain: Some("y".to_owned()), ..differing }, "pin y");
    assert_domain(
        &ClusterState { domain: "example.com".to_owned(), ..state(None, [holding("a-0", "x")]) },
        "DomainNameDiffers",
    );
}

#[test]
fn a_lost_domain_is_given_up_only_on_request_or_if_it_was_ephemeral() {
    let mut lost = state(Some("x"), [empty("a-0")]);
    assert_domain(&lost, "DataLost");
    assert_domain(&ClusterState { reinitialize: Some("y".to_owned()), ..lost.clone() }, "DataLost");
    assert_domain(&ClusterState { reinitialize: Some("x".to_owned()), ..lost.clone() }, "pin nothing");
    lost.pin.history.ephemeral = true;
    assert_domain(&lost, "pin nothing");
    assert_domain(&ClusterState { nodes: vec![silent("a-0")], ..lost }, "");
}

#[test]
fn a_given_up_domain_is_moved_aside_and_the_request_works_once() {
    let mut state = ClusterState { reinitialize: Some("x".to_owned()), ..state(None, [holding("a-0", "x")]) };
    state.pin.history.retired = vec!["x".to_owned()];
    assert_domain(&state, "DatabaseSetAside a-0");
    state.pin.uuid = Some("x".to_owned());
    assert_domain(&state, "");
}
