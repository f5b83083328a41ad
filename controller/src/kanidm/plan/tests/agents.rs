//! What follows from an agent's revision, and from what only newer ones report.

use kaniward_client::agent::{REVISION, ReferenceCheck};

use super::*;

fn current(name: &str) -> Node {
    member(name).reporting(|report| report.revision = REVISION)
}

fn steps(state: &ClusterState) -> String {
    outcome(&Decision { steps: decide(state).steps, blocker: None })
}

#[test]
fn a_first_agent_is_replaced_only_where_its_reload_could_halt_replication() {
    let first = |name, version| member(name).on(version).with_pod(|pod| pod.other_agent_image = true);
    let rollout = |nodes: Vec<Node>| outcome(&rollout::decide(&state(Some("x"), nodes)));
    assert_eq!(rollout(vec![first("a-0", "1.11.1"), first("a-1", "1.11.1")]), "PodReplaced a-1");
    assert_eq!(rollout(vec![first("a-0", "1.10.5"), first("a-1", "1.10.5")]), "");
    assert_eq!(rollout(vec![first("a-0", "1.11.1")]), "");
    assert_eq!(rollout(vec![first("a-0", "1.11.1").ephemeral(), member("a-1").on("1.11.1")]), "");
}

#[test]
fn servers_that_cannot_reload_their_certificate_restart_one_at_a_time() {
    let stale = |name| current(name).reporting(|report| report.stale_certificate = true);
    assert_eq!(steps(&state(Some("x"), [stale("a-0"), stale("a-1")])), "ServerRestarted a-1");
}

#[test]
fn references_are_checked_after_a_failed_refresh_and_again_while_one_dangles() {
    let failed = || empty("a-1").reporting(|report| report.last_failure = Some("no".to_owned()));
    let checked = |minutes_ago, dangling: &[&str]| {
        let at = Timestamp::UNIX_EPOCH - SignedDuration::from_mins(minutes_ago);
        let dangling = dangling.iter().map(ToString::to_string).collect();
        current("a-0").reporting(|report| report.references = Some(ReferenceCheck { at, dangling }))
    };
    let cases = [
        (vec![current("a-0")], ""),
        (vec![current("a-0"), failed()], "ReferencesChecked a-0"),
        (vec![member("a-0"), failed()], ""),
        (vec![checked(59, &[]), failed()], ""),
        (vec![checked(60, &[]), failed()], "ReferencesChecked a-0"),
        (vec![checked(9, &["ada"])], ""),
        (vec![checked(10, &["ada"])], "ReferencesChecked a-0"),
        (vec![checked(10, &["ada"]), current("a-1")], "ReferencesChecked a-1"),
        (vec![checked(10, &["ada"]).reporting(|report| report.references_asked = Some(Timestamp::UNIX_EPOCH))], ""),
    ];
    for (index, (nodes, expected)) in cases.into_iter().enumerate() {
        assert_eq!(steps(&state(Some("x"), nodes)), expected, "case {index}");
    }
}
