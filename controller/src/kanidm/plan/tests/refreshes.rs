use super::*;

#[track_caller]
fn assert_refresh(state: &ClusterState, expected: &str) {
    assert_eq!(outcome(&refresh::decide(state)), expected);
}

#[test]
fn a_node_is_refreshed_only_from_a_ready_member_that_knows_it() {
    let cases: [(&[Node], &str); 8] = [
        (&[empty("a-0"), empty("a-1"), member("a-2")], "a-0 from a-2, a-1 from a-2"),
        (&[holding("a-0", "y").unready(), member("a-1")], "a-0 from a-1"),
        (&[empty("a-0"), holding("a-1", "y")], "WaitingToRefresh"),
        (&[empty("a-0"), member("a-1").unready()], "WaitingToRefresh"),
        (&[empty("a-0"), member("a-1").misconfigured()], "WaitingToRefresh"),
        (&[empty("a-0"), member("a-1").on("1.9.4")], "WaitingToRefresh"),
        (&[empty("a-0"), silent("a-1"), member("ro-0")], "WaitingToRefresh"),
        (&[empty("a-0"), member("ro-0")], "a-0 from ro-0"),
    ];
    for (nodes, expected) in cases {
        assert_refresh(&state(Some("x"), nodes), expected);
    }
}

#[test]
fn a_copy_is_refreshed_unless_it_is_the_newest_there_is() {
    let beating = |node: Node, beat| node.reporting(|report| report.beats = [("a-0".to_owned(), beat)].into());
    let cases: [(&[Node], &str); 5] = [
        (&[beating(copy("a-0", 9), 5), beating(member("a-1"), 5)], "a-0 from a-1"),
        (&[beating(copy("a-0", 9), 6), beating(member("a-1"), 5)], "VolumeTrusted a-0"),
        (&[beating(copy("a-0", 9), 6), beating(member("a-1"), 5), silent("a-2")], "WaitingToRefresh"),
        (&[copy("a-0", 1), copy("a-1", 3), copy("a-2", 2)], "VolumeTrusted a-1"),
        (&[copy("a-0", 1), silent("a-1")], "WaitingToRefresh"),
    ];
    for (nodes, expected) in cases {
        assert_refresh(&state(Some("x"), nodes), expected);
    }
}

#[test]
fn a_node_that_has_been_apart_for_over_a_week_is_refreshed() {
    let apart = member("a-0").unready().reporting(|report| {
        report.in_sync = Some(false);
        report.lag_seconds = 60;
        report.last_served = Some(Timestamp::UNIX_EPOCH);
    });
    let after = |days: i64| ClusterState {
        now: Timestamp::from_second(days * 86_400).unwrap(),
        ..state(Some("x"), [apart.clone(), member("a-1")])
    };
    assert_refresh(&after(6), "");
    assert_refresh(&after(8), "a-0 from a-1");
}

#[test]
fn a_request_to_refresh_works_once_and_needs_a_source() {
    let asked = |nodes: &[Node]| ClusterState { refresh: Some("a-0".to_owned()), ..state(Some("x"), nodes) };
    let failing = member("a-0").unready().reporting(|report| (report.database, report.failing) = (None, true));
    assert_refresh(&asked(&[member("a-0"), member("a-1")]), "a-0 from a-1");
    assert_refresh(
        &asked(&[member("a-0").reporting(|report| report.ticket = Some("a-0".to_owned())), member("a-1")]),
        "",
    );
    assert_refresh(&asked(&[failing.clone(), member("a-1")]), "DatabaseSetAside a-0");
    assert_refresh(&asked(&[failing, empty("a-1")]), "WaitingToRefresh");
    assert_refresh(&state(Some("x"), [member("a-0")]), "");
}

#[test]
fn a_cluster_joins_through_one_node_and_never_over_its_own_data() {
    assert_domain(&joining(state(None, [empty("a-0"), empty("a-1")])), "a-0 from north");
    assert_domain(&joining(state(None, [empty("a-0"), member("a-1")])), "pin x");
    assert_domain(&ClusterState { external: vec![], ..joining(state(None, [empty("a-0")])) }, "WaitingForNodes");
    assert_refresh(&joining(state(Some("x"), [empty("a-0")])), "a-0 from north");
    assert_refresh(&joining(state(Some("x"), [empty("a-0"), silent("a-1")])), "WaitingToRefresh");

    let retiring = |node: Node| {
        let mut state = joining(state(None, [node]));
        state.pin.history.retired = vec!["x".to_owned()];
        state
    };
    assert_domain(
        &retiring(member("a-0").reporting(|report| report.ticket = Some("join-".to_owned()))),
        "a-0 from north",
    );
    assert_domain(&retiring(member("a-0").reporting(|report| report.ticket = Some("join-x".to_owned()))), "pin x");
}

#[test]
fn a_copy_that_cannot_start_makes_way() {
    let damaged = copy("a-1", 0).reporting(|report| (report.database, report.failing) = (None, true));
    assert_refresh(&state(Some("x"), [member("a-0"), damaged]), "DatabaseSetAside a-1");
}

#[test]
fn a_read_only_node_is_the_source_once_no_writer_can_turn_up() {
    let with = |writer: Node| state(Some("x"), [empty("a-0"), writer, member("ro-0")]);
    assert_refresh(&with(silent("a-1")), "WaitingToRefresh");
    assert_refresh(&with(silent("a-1").leaving()), "a-0 from ro-0");
    assert_refresh(&with(Node { claim: Some(Claim::default()), ..silent("a-1") }), "a-0 from ro-0");
}

#[test]
fn a_backup_is_the_seed_where_kanidms_own_refresh_cannot_work() {
    let new = || empty("a-0").reporting(|report| report.revision = kaniward_client::agent::SEEDS_SINCE);
    let failed = || new().reporting(|report| report.has_failed_refresh = true);
    let cases = [
        (new(), member("a-1").sized(32, 500), "a-0 from a-1"),
        (new(), member("a-1").sized(33, 500), "a-0 from a backup of a-1"),
        (failed(), member("a-1"), "a-0 from a backup of a-1"),
        (failed(), member("a-1").unready(), "WaitingToRefresh"),
        (empty("a-0"), member("a-1").sized(33, 500), "a-0 from a-1"),
        (Node { seed_failure: Some(String::new()), ..failed() }, member("a-1"), "RefreshFailed"),
    ];
    for (node, source, expected) in cases {
        assert_refresh(&state(Some("x"), [node, source]), expected);
    }
    assert_refresh(&joining(state(Some("x"), [failed()])), "a-0 from north");
}

#[test]
fn a_node_with_an_order_under_way_gets_no_other_and_status_says_how_far_it_is() {
    let awaiting = Node { pending_order: Some(PendingOrder::Seed("a-1".to_owned())), ..empty("a-0") };
    let of_an_earlier_leader = empty("a-0").reporting(|report| report.activity = Some("restoring".to_owned()));
    for (node, progress) in [(awaiting, "waiting for a backup of a-1"), (of_an_earlier_leader, "restoring")] {
        let plan = decide(&state(Some("x"), [node.misconfigured(), member("a-1")]));
        assert_eq!(plan.steps, []);
        assert_eq!(plan.refresh.unwrap().message, format!("a-0 is being refreshed: {progress}"));
    }
}

#[test]
fn a_server_that_has_been_told_to_stop_counts_as_stopped() {
    let told = Node { pending_order: Some(PendingOrder::Other), ..member("a-1").misconfigured() };
    for other in [member("a-0").misconfigured(), member("a-0").outdated()] {
        assert_eq!(decide(&state(Some("x"), [other, told.clone()])).steps, []);
    }
}

#[test]
fn a_note_in_the_pin_does_not_hold_a_refresh_up() {
    let plan = decide(&state(Some("x"), [empty("a-0").on("1.10.6"), member("a-1").on("1.10.6")]));
    assert_eq!(outcome(&Decision { steps: plan.steps, blocker: None }), "pin x, a-0 from a-1");
    let plan = decide(&state(Some("x"), [empty("a-0").on("1.10.6"), member("a-1").on("1.10.6").misconfigured()]));
    assert_eq!(outcome(&Decision { steps: plan.steps, blocker: None }), "pin x, ServerRestarted a-1");
}

#[test]
fn a_server_that_awaits_its_seed_gets_neither_writes_nor_clients() {
    let awaiting = Node { pending_order: Some(PendingOrder::Seed("a-1".to_owned())), ..member("a-0") };
    let nodes = [awaiting, member("a-1").with_pod(|pod| pod.cordoned = true)];
    let state = ClusterState { has_active_routing: true, active: Some("a-1".to_owned()), ..state(Some("x"), nodes) };
    assert_eq!(state.writer().unwrap().name, "a-1");
    assert_eq!(decide(&state).steps, []);
}
