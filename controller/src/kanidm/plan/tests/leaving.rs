use super::*;

#[test]
fn a_node_leaves_only_once_nothing_depends_on_it() {
    let old = || member("old-0").leaving();
    let handing = |handover| old().reporting(|report| report.handover = Some(handover));
    let long_silent = silent("old-0").leaving().with_pod(|pod| pod.unready_for = SignedDuration::from_mins(1));
    let cases = vec![
        (empty("a-0"), old(), true),
        (empty("a-0"), long_silent.clone(), true),
        (empty("a-0"), old().gone(), true),
        (empty("a-0"), Node { claim: Some(Claim::default()), ..long_silent.clone() }, false),
        (silent("a-0"), old().gone(), false),
        (member("a-0"), old(), true),
        (member("a-0"), handing(Handover::Pending), true),
        (member("a-0"), handing(Handover::Done), false),
        (member("a-0"), handing(Handover::Abandoned), false),
        (member("a-0"), silent("old-0").leaving(), true),
        (member("a-0"), long_silent, false),
        (member("a-0"), member("ro-0").leaving(), false),
        (member("a-0").leaving(), old(), false),
    ];
    for (index, (first, second, stays)) in cases.into_iter().enumerate() {
        assert_eq!(state(Some("x"), [first, second]).nodes.iter().any(|node| !node.wanted), stays, "case {index}");
    }
}

#[test]
fn a_claim_is_deleted_only_after_a_handover_and_while_a_member_is_ready() {
    let decided = |nodes: &[Node]| {
        let state = ClusterState { deletes_claims: true, nodes: nodes.into(), ..state(Some("x"), []) };
        outcome(&scale::decide(&configure(state)))
    };
    let handing = |handover| member("a-1").leaving().reporting(|report| report.handover = Some(handover));
    let released = |node: Node| Node {
        claim: Some(Claim { bound: true, released: Some("x".to_owned()), ..Claim::default() }),
        ..node
    };
    assert_eq!(decided(&[member("a-0"), handing(Handover::Done)]), "ClaimReleased a-1");
    assert_eq!(decided(&[member("a-0"), handing(Handover::Abandoned)]), "");
    assert_eq!(decided(&[member("a-0"), released(member("a-1").gone())]), "ClaimDeleted a-1");
    assert_eq!(decided(&[member("a-0"), member("a-1").gone()]), "");
    assert_eq!(decided(&[silent("a-0"), released(member("a-1").gone())]), "");
    assert_eq!(decided(&[member("a-0"), released(member("a-1"))]), "ClaimRetained a-1");
}
