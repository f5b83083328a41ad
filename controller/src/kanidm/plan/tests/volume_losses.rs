use super::*;

const REPLACED: &str = "VolumeReplaced a-0";

/// Its pod has been unable to mount its claim for this many seconds.
fn lost(name: &str, seconds: i64) -> Node {
    silent(name).with_pod(|pod| {
        pod.scheduled = true;
        pod.volume_fault = Some("no such disk".to_owned());
        pod.unready_for = SignedDuration::from_secs(seconds);
    })
}

fn asked(nodes: &[Node]) -> ClusterState {
    ClusterState { replace_volume: Some("claim of a-0".to_owned()), ..state(Some("x"), nodes) }
}

#[test]
fn status_names_the_claim_the_cause_and_the_cure() {
    let message = |nodes: &[Node]| volumes::decide(&state(Some("x"), nodes)).blocker.unwrap().message;
    assert_eq!(
        message(&[lost("a-0", 9999), member("a-1")]),
        "a-0 cannot use claim kanidm-data-a-0: no such disk. If the volume is gone for good, annotate with \
         kaniop.rs/replace-volume: claim of a-0"
    );
    assert!(message(&[lost("a-0", 0)]).ends_with("may hold the only copy: no other server is Ready with the data"));
    assert_eq!(volumes::decide(&state(Some("x"), [silent("a-0"), member("a-1")])), Decision::default());
}

#[test]
fn a_claim_is_never_replaced_while_it_may_hold_the_only_copy() {
    let beating = |node: Node, beat| node.reporting(|report| report.beats = [("a-0".to_owned(), beat)].into());
    let doomed = Node { claim: None, terminating_claim: Some("another".to_owned()), ..member("a-1") };
    let cases: [(&[Node], &str); 15] = [
        (&[silent("a-0"), member("a-1")], volumes::REFUSED),
        (&[member("a-0"), beating(member("a-1"), 5)], volumes::REFUSED),
        (
            &[
                member("a-0").unready().reporting(|report| (report.database, report.failing) = (None, true)),
                member("a-1"),
            ],
            REPLACED,
        ),
        (&[lost("a-0", 0), member("a-1")], REPLACED),
        (&[lost("a-0", 0), member("ro-0")], REPLACED),
        (&[empty("a-0")], REPLACED),
        (&[beating(member("a-0"), 5), beating(member("a-1"), 5)], REPLACED),
        (&[beating(member("a-0"), 6), beating(member("a-1"), 5)], volumes::REFUSED),
        (&[holding("a-0", "y").unready(), member("a-1")], volumes::REFUSED),
        (&[lost("a-0", 0)], volumes::REFUSED),
        (&[lost("a-0", 0), empty("a-1")], volumes::REFUSED),
        (&[lost("a-0", 0), copy("a-1", 0)], volumes::REFUSED),
        (&[lost("a-0", 0), member("a-1").unready()], volumes::REFUSED),
        (&[lost("a-0", 0), member("a-1").leaving()], volumes::REFUSED),
        (&[lost("a-0", 0), doomed], volumes::REFUSED),
    ];
    for (index, (nodes, expected)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(&volumes::decide(&asked(nodes))), expected, "case {index}");
    }
}

#[test]
fn a_replacement_that_was_cut_short_is_finished_and_the_next_claim_is_left_alone() {
    let half_done = Node { claim: None, terminating_claim: Some("claim of a-0".to_owned()), ..lost("a-0", 0) };
    let successor = Node { claim: Some(Claim { uid: "new".to_owned(), ..Claim::default() }), ..empty("a-0") };
    let cases = [
        (half_done.clone(), REPLACED),
        (half_done.clone().with_pod(|pod| pod.terminating = true), ""),
        (half_done.clone().with_pod(|pod| pod.terminating = true).with_pod(|pod| pod.stranded = true), REPLACED),
        (half_done.with_pod(|pod| pod.scheduled = false), ""),
        (successor, ""),
    ];
    for (index, (node, expected)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(&volumes::decide(&asked(&[node, member("a-1")]))), expected, "case {index}");
    }
}

#[test]
fn with_the_opt_in_one_lost_volume_at_a_time_is_replaced_after_the_wait() {
    let only_down = silent("a-0").with_pod(|pod| pod.unready_for = SignedDuration::from_hours(1));
    let cases: [(&[Node], &str); 5] = [
        (&[lost("a-0", 599), member("a-1")], volumes::UNAVAILABLE),
        (&[lost("a-0", 600), member("a-1")], REPLACED),
        (&[lost("a-0", 600), lost("a-1", 600), member("a-2")], REPLACED),
        (&[lost("a-0", 600), lost("a-1", 600)], volumes::UNAVAILABLE),
        (&[only_down, member("a-1")], ""),
    ];
    for (index, (nodes, expected)) in cases.into_iter().enumerate() {
        let state =
            ClusterState { replace_volume_after: Some(SignedDuration::from_mins(10)), ..state(Some("x"), nodes) };
        assert_eq!(outcome(&volumes::decide(&state)), expected, "case {index}");
    }
}

#[test]
fn space_is_unknown_until_an_agent_has_measured_it() {
    let reason = |nodes: &[Node]| volumes::low_space(&state(Some("x"), nodes)).map(|blocker| blocker.reason);
    assert_eq!(reason(&[silent("a-0")]), Some("Untested"));
    assert_eq!(reason(&[silent("a-0"), member("a-1").sized(10, 500)]), None);
    assert_eq!(reason(&[member("a-0").sized(10, 100), member("a-1").sized(10, 500)]), Some("DiskNearlyFull"));
}

#[test]
fn the_server_that_keeps_the_data_is_not_stopped_in_the_same_pass() {
    for holder in [member("a-1").misconfigured(), member("a-1").outdated()] {
        let steps = decide(&asked(&[lost("a-0", 0), holder])).steps;
        assert_eq!(outcome(&Decision { steps, blocker: None }), REPLACED);
    }
}
