use super::*;

#[track_caller]
fn assert_rollout(nodes: impl Into<Vec<Node>>, expected: &str) {
    assert_eq!(outcome(&rollout::decide(&state(Some("x"), nodes))), expected);
}

#[test]
fn a_ready_pod_goes_only_while_every_updated_one_is_ready() {
    let old = |name| holding(name, "x").outdated();
    assert_rollout([old("a-0"), old("a-1")], "PodReplaced a-1");
    assert_rollout([old("a-0"), holding("a-1", "x")], "PodReplaced a-0");
    assert_rollout([old("a-0"), silent("a-1")], "RollingOut");
    assert_rollout(
        [old("a-0"), silent("a-1").outdated(), silent("a-2").outdated()],
        "PodReplaced a-1, PodReplaced a-2",
    );
    assert_rollout([silent("a-0")], "");
}

#[test]
fn a_pod_that_may_hold_ephemeral_data_stays() {
    assert_rollout([holding("a-0", "x").ephemeral().outdated()], "ChangeWaiting");
    assert_rollout([silent("a-0").ephemeral().outdated()], "ChangeWaiting");
    assert_rollout([silent("a-0").ephemeral().outdated().with_pod(|pod| pod.started = false)], "PodReplaced a-0");
    assert_rollout([empty("a-0").ephemeral().outdated()], "PodReplaced a-0");
}

#[test]
fn a_working_pod_stays_while_its_successor_could_not_start() {
    let blocked = ClusterState {
        roll_blocker: Some(Blocker::new("TlsSecretMissing", "")),
        ..state(Some("x"), [holding("a-0", "x").outdated()])
    };
    assert_eq!(outcome(&rollout::decide(&blocked)), "TlsSecretMissing");
}

#[test]
fn a_server_restarts_once_its_new_configuration_has_arrived() {
    let waiting = member("a-0").misconfigured();
    assert_rollout([waiting.clone().reporting(|report| report.mounted_config = Some("old".to_owned()))], "RollingOut");
    assert_rollout([waiting], "ServerRestarted a-0");
}

#[test]
fn restarts_go_one_at_a_time_and_wait_only_for_each_other() {
    let old = |name| member(name).misconfigured();
    let resuming = member("a-1").unready().reporting(|report| report.resuming = true);
    assert_rollout([old("a-0"), old("a-1")], "ServerRestarted a-1");
    assert_rollout([old("a-0"), resuming.clone()], "RollingOut");
    assert_rollout([old("a-0"), silent("a-1")], "ServerRestarted a-0");
    assert_rollout([old("a-0").outdated(), empty("a-1")], "ServerRestarted a-0");
    assert_rollout([silent("a-0"), resuming.outdated()], "RollingOut");
}

#[test]
fn a_certificate_is_renewed_a_month_before_its_end_or_for_a_new_host() {
    let expiring = |days: i64| {
        let mut node = member("a-0");
        node.certificate.as_mut().unwrap().not_after = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(days * 24);
        node
    };
    assert_rollout([expiring(31)], "");
    assert_rollout([expiring(29), member("a-1").misconfigured()], "CertificateRenewed a-0");
    assert_rollout([Node { host: "new".to_owned(), ..member("a-0") }], "CertificateRenewed a-0");
}

#[test]
fn settings_that_stop_one_server_are_kept_from_the_next() {
    let broken = member("a-1")
        .unready()
        .reporting(|report| (report.database, report.resuming, report.failing) = (None, true, true));
    assert_rollout([member("a-0").misconfigured(), broken.clone()], "RollingOut");
    assert_rollout([member("a-0"), broken.outdated()], "PodReplaced a-1");
}

#[test]
fn a_takeover_goes_on_past_a_server_that_answers_and_cannot_catch_up() {
    let replaced = |agentless: bool, other: Node, seconds| {
        let first = member("a-0").outdated().with_pod(|pod| pod.agentless = agentless);
        let other = other.with_pod(|pod| {
            pod.available = false;
            pod.unready_for = SignedDuration::MAX;
            pod.running_for = SignedDuration::from_secs(seconds);
        });
        let steps = rollout::decide(&state(Some("x"), [first, other])).steps;
        steps.iter().any(|step| step.action == Action::Replace { node: "a-0".to_owned() })
    };
    assert!(replaced(true, member("a-1").unready(), 45) && replaced(true, empty("a-1"), 45));
    assert!(!replaced(true, member("a-1").unready(), 44), "it may yet catch up");
    assert!(!replaced(true, silent("a-1"), 600), "the new pod does not work");
    assert!(!replaced(false, member("a-1").unready(), 600), "an ordinary roll halts");
}
