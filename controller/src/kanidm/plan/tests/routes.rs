use super::*;
use routing::Endpoints;

fn steps(active: &str, nodes: impl Into<Vec<Node>>) -> String {
    let state = ClusterState { has_active_routing: true, active: Some(active.to_owned()), ..state(Some("x"), nodes) };
    outcome(&Decision { steps: decide(&state).steps, blocker: None })
}

#[test]
fn clients_stay_with_a_ready_server_and_leave_any_other() {
    assert_eq!(steps("a-1", [member("a-0"), member("a-1")]), "");
    assert_eq!(steps("a-1", [member("a-0"), member("a-1").unready()]), "ServerActivated a-0");
    assert_eq!(
        steps("a-1", [member("a-0"), member("a-1").with_pod(|pod| pod.terminating = true)]),
        "ServerActivated a-0"
    );
    assert_eq!(steps("gone-0", [member("a-0").unready()]), "ServerActivated a-0");
    assert_eq!(steps("a-1", [member("a-0").unready(), member("a-1").unready()]), "");
}

#[test]
fn a_pod_that_is_ready_and_silent_keeps_its_clients_and_gets_no_others() {
    let unheard = |name| Node { report: Err("timed out".to_owned()), ..member(name) };
    assert_eq!(steps("a-0", [unheard("a-0"), member("a-1")]), "");
    assert_eq!(steps("a-0", [member("a-0").unready(), unheard("a-1"), member("a-2")]), "ServerActivated a-2");
}

#[test]
fn clients_move_before_their_server_is_stopped_which_is_last() {
    assert_eq!(steps("a-1", [member("a-0").outdated(), member("a-1").outdated()]), "PodReplaced a-0");
    assert_eq!(steps("a-1", [member("a-0"), member("a-1").outdated()]), "ServerActivated a-0, PodReplaced a-1");
    assert_eq!(
        steps("a-0", [member("a-0").misconfigured(), member("a-1")]),
        "ServerActivated a-1, ServerRestarted a-0"
    );
    assert_eq!(steps("a-1", [member("a-0"), member("a-1").leaving()]), "ServerActivated a-0");
    assert_eq!(steps("a-0", [member("a-0").with_pod(|pod| pod.cordoned = true), member("a-1")]), "ServerActivated a-1");
    assert_eq!(steps("a-0", [member("a-0").outdated()]), "PodReplaced a-0");
}

#[test]
fn a_server_without_pages_stands_in_only_while_it_must() {
    let pageless = || Node { role: Role::WriteReplicaNoUi, ..member("a-1") };
    assert_eq!(steps("a-0", [member("a-0").unready(), pageless()]), "ServerActivated a-1");
    assert_eq!(steps("a-1", [member("a-0"), pageless()]), "ServerActivated a-0");
}

#[test]
fn a_read_only_server_gets_no_clients_while_the_spec_has_another_kind() {
    assert_eq!(steps("a-0", [member("a-0").unready(), member("ro-0")]), "");
    assert_eq!(steps("ro-0", [member("a-0").unready(), member("ro-0")]), "ServerActivated a-0");

    let labelled = |name| member(name).with_pod(|pod| pod.labelled_writable = true);
    let spread = |nodes: Vec<Node>| routing::endpoints(&state(Some("x"), nodes));
    assert_eq!(spread(vec![member("a-0"), member("b-0")]), Endpoints::All);
    assert_eq!(spread(vec![member("ro-0"), member("ro-1")]), Endpoints::All);
    assert_eq!(spread(vec![labelled("a-0"), labelled("b-0"), member("ro-0")]), Endpoints::Writable);
    assert_eq!(spread(vec![member("a-0"), member("ro-0")]), Endpoints::Group("a".to_owned()));
    assert_eq!(spread(vec![labelled("a-0"), labelled("ro-0")]), Endpoints::Group("a".to_owned()));
}

#[test]
fn a_service_that_selected_every_pod_starts_with_one_that_is_ready() {
    let state = ClusterState { has_active_routing: true, ..state(Some("x"), [member("a-0").unready(), member("a-1")]) };
    assert_eq!(routing::endpoints(&state), Endpoints::Pod("a-1".to_owned()));
}
