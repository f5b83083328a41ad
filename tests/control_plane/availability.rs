//! Three replicas, and what happens to the one that leads. How long each case takes is a benchmark's business.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use kaniward_harness::{
    Installation, Kubectl, LEASE, NAMESPACE, Proxy, Replica, Response, eventually, expire_lease, http_get, until,
};
use serde_json::{Value, json};

use crate::support::*;

const SHORT_LEASE: &str = "leaderElection.leaseDurationSeconds=6";

/// Waits until one of them holds the Lease, and takes it out.
fn take_leader(kubectl: &Kubectl, replicas: &mut Vec<Replica>) -> Replica {
    let find = || {
        let holder = kubectl.text(LEASE, "/spec/holderIdentity")?;
        replicas.iter().position(|replica| replica.name == holder).ok_or(anyhow::anyhow!("{holder:?} leads"))
    };
    let index = eventually("a leader", find).unwrap();
    replicas.remove(index)
}

fn three(installation: &Installation) -> Vec<Replica> {
    (0..3).map(|_| installation.start(&[]).unwrap()).collect()
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)})
}

#[test]
fn twenty_kanidms_converge_while_leaders_stop_and_die_and_one_that_fails_is_tried_until_it_works() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let operator = installation.kubectl();
    // On a busy machine, this much work makes a leader with a short Lease lose one term after another.
    let mut replicas: Vec<_> = (0..3).map(|_| installation.start(&[LONG_LEASE]).unwrap()).collect();
    let mut first = take_leader(&operator, &mut replicas);
    let kubectl = operator.new_namespace("many").unwrap();
    let await_count = |what: &str, count: usize| {
        until(what, || Ok(kubectl.list(what)?.len() == count)).unwrap();
    };
    kubectl.run("create service clusterip idm-0 --tcp=80").unwrap();

    assert!(replicas.iter().all(|follower| !follower.process.output().contains("became the leader")));
    kubectl
        .send("create", &list((0..20).map(|number| kanidm(json!({"metadata": {"name": format!("idm-{number}")}})))))
        .unwrap();
    assert!(first.process.terminate().unwrap().success() && first.process.output().contains("released the lease"));
    await_count("statefulsets", 20);

    let second = take_leader(&operator, &mut replicas);
    let name = second.name.clone();
    drop(second);
    // Nobody sees this happen, so only going over everything again finds it.
    kubectl.run("delete configmaps --all --wait=false").unwrap();
    expire_lease(&operator, &name).unwrap();
    await_count("configmaps", 20);
    kubectl.await_condition("kanidm/idm-0", "Ready", "ChildRejected").unwrap();
    kubectl.run("delete service idm-0").unwrap();
    await_count("services -l app.kubernetes.io/name=kanidm", 40);
}

#[test]
fn a_leader_that_is_cut_off_or_frozen_has_stopped_acting_when_another_leads() {
    let installation = Installation::new(PROGRAM, &[SHORT_LEASE]).unwrap();
    let operator = installation.kubectl();
    let kubectl = installation.kubectl().new_namespace("fenced").unwrap();
    let proxies = [(); 2].map(|()| Proxy::start(&operator, NAMESPACE).unwrap());
    let start = |proxy: &Proxy| installation.start_through(&proxy.kubeconfig, &[]).unwrap();
    let first = take_leader(&operator, &mut vec![start(&proxies[0])]);
    let mut waiting = vec![start(&proxies[1])];
    create(&kubectl, &kanidm(json!({})));

    proxies[0].silence();
    let second = take_leader(&operator, &mut waiting);
    assert!(first.process.output().contains("lost the lead"), "{}", first.process.output());

    second.process.freeze(true).unwrap();
    proxies[0].restore();
    let first = take_leader(&operator, &mut vec![first]);
    // With the new leader held still, the work waits for whoever would do it.
    first.process.freeze(true).unwrap();
    // Its Lease must not lapse meanwhile, or the other would be right to act again.
    operator.patch(LEASE, &json!({"spec": {"leaseDurationSeconds": 3600}})).unwrap();
    kubectl.delete("configmap/idm-server-config").unwrap();
    let before = proxies[1].writes_in("fenced");
    second.process.freeze(false).unwrap();
    let has_noticed = |log: String| log.rfind("lost the lead") > log.rfind("became the leader");
    until("it to notice", || Ok(has_noticed(second.process.output()))).unwrap();
    assert_eq!(proxies[1].writes_in("fenced"), before);
    first.process.freeze(false).unwrap();
    kubectl.await_that("configmap/idm-server-config", Value::is_object).unwrap();
}

#[test]
fn a_rolling_update_fails_no_request() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    let mut replicas = three(&installation);
    let is_done = AtomicBool::new(false);
    let batch = list(vec![kanidm(json!({})); 50]);
    thread::scope(|scope| {
        let load = || {
            let rounds = (0..10_000).take_while(|_| !is_done.load(Ordering::Relaxed));
            rounds.map(|_| assert_clean(&kubectl.offer("create --dry-run=server", &batch).unwrap())).count()
        };
        let loads = [scope.spawn(load), scope.spawn(load)];
        let roll = replicas.iter_mut().try_for_each(|old| {
            old.process.terminate()?;
            installation.start(&[]).map(|new| *old = new)
        });
        is_done.store(true, Ordering::Relaxed);
        roll.unwrap();
        assert!(loads.map(|load| load.join().unwrap()).iter().all(|rounds| *rounds > 0));
    });
}

#[test]
fn a_killed_leader_fails_only_the_requests_under_way_and_admission_needs_no_leader() {
    const CLIENTS: usize = 4;
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    let leader = take_leader(&kubectl, &mut vec![installation.start(&[LONG_LEASE]).unwrap()]);
    let _follower = installation.start(&[]).unwrap();
    let valid = kanidm(json!({}));
    let invalid = kanidm(json!({"spec": {"domain": "A"}}));
    let may_fail = AtomicBool::new(false);
    let kills = AtomicUsize::new(0);
    let rounds = AtomicUsize::new(0);
    let is_done = AtomicBool::new(false);

    let check = |object: &Value, is_right: &dyn Fn(&Response) -> bool| {
        let kills_before = kills.load(Ordering::SeqCst);
        let began_in_outage = may_fail.load(Ordering::SeqCst);
        let response = kubectl.dry_run(object).unwrap();
        let has_met_kill = began_in_outage || kills.load(Ordering::SeqCst) > kills_before;
        let has_failed_closed = response.status == 500 && response.body.to_string().contains("failed calling webhook");
        assert!(is_right(&response) || has_met_kill && has_failed_closed, "{response:#?}");
    };
    let load = || {
        while !is_done.load(Ordering::SeqCst) {
            check(&valid, &|response| response.status == 201 && response.body["spec"]["origin"].is_string());
            check(&invalid, &|response| {
                response.status == 403 && response.body.to_string().contains("[domain-invalid]")
            });
            rounds.fetch_add(1, Ordering::SeqCst);
        }
    };
    let await_rounds = || {
        let goal = rounds.load(Ordering::SeqCst) + 10 * CLIENTS;
        until("more requests", || Ok(rounds.load(Ordering::SeqCst) >= goal)).unwrap();
    };
    let kill_and_replace = || {
        await_rounds();
        let denials = "kaniop_admission_findings_total{rule=\"domain-invalid\"";
        until("the leader to take requests", || Ok(http_get(leader.probe_port, "/metrics")?.contains(denials)))
            .unwrap();
        let name = leader.name.clone();
        may_fail.store(true, Ordering::SeqCst);
        kills.fetch_add(1, Ordering::SeqCst);
        drop(leader);
        // The API server has to notice that its connections to the leader are closed.
        await_rounds();
        may_fail.store(false, Ordering::SeqCst);
        await_rounds();
        assert_eq!(kubectl.text(LEASE, "/spec/holderIdentity").unwrap(), name, "nobody has led so far");
        expire_lease(&kubectl, &name).unwrap();
        await_rounds();
    };
    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(load);
        }
        let outcome = scope.spawn(kill_and_replace).join();
        is_done.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn a_restart_of_the_api_server_needs_no_help() {
    let mut installation = Installation::new(PROGRAM, &[SHORT_LEASE]).unwrap();
    let mut replica = installation.start(&[]).unwrap();
    let kubectl = installation.kubectl();
    create(&kubectl, &kanidm(json!({})));
    installation
        .plane
        .restart(|| until("the term to end", || Ok(replica.process.output().contains("lost the lead"))))
        .unwrap();
    installation.await_admission().unwrap();
    create(&kubectl, &kanidm(json!({"spec": {"ingress": {}}})));
    assert!(kubectl.has("ingress/idm").unwrap() && replica.process.terminate().unwrap().success());
}

#[test]
fn a_panic_in_any_task_ends_the_process() {
    const NAME: &str = "availability::a_panic_in_any_task_ends_the_process";
    if std::env::var_os("KANIWARD_TEST_PANIC").is_some() {
        kaniward::exit_on_panic();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        return drop(runtime.block_on(runtime.spawn(async { panic!("in a task that nobody watches") })));
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output = again.args([NAME, "--exact", "--nocapture"]).env("KANIWARD_TEST_PANIC", "1").output().unwrap();
    assert!(
        output.status.code() == Some(70) && String::from_utf8_lossy(&output.stderr).contains("nobody watches"),
        "{output:?}"
    );
}

#[test]
#[ignore = "a benchmark; run tests/bench"]
fn bench_failover() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    let mut replicas = three(&installation);
    for how in ["stopped", "killed", "stopped", "killed", "stopped", "killed"] {
        let leader = take_leader(&kubectl, &mut replicas);
        let start = Instant::now();
        let _stopping = (how == "stopped").then(|| leader.process.ask_to_stop().map(|()| leader).unwrap());
        let next = take_leader(&kubectl, &mut replicas);
        println!("the leader is {how}: another leads after {:.1?}", start.elapsed());
        replicas.extend([next, installation.start(&[]).unwrap()]);
    }
}
