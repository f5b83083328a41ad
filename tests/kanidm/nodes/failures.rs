//! Drains, dead nodes and a split network.

use std::time::Instant;

use kaniward_harness::{eventually, until};
use serde_json::json;

use super::{Cluster, WORKERS, on_worker, on_workers};
use crate::{
    cluster::PODS,
    large::{await_agreement, meanwhile},
};

crate::tests![
    ; alone: each_node_is_drained_under_a_stream_of_logins,
    logins_return_before_a_dead_node_is_noticed_and_its_old_pod_changes_nothing,
    both_sides_of_a_split_keep_their_writes,
    a_server_that_was_replaced_while_its_node_was_away_never_writes_again,
];

impl Cluster<'_> {
    fn activate(&self, pod: &str) {
        let patch = json!({"spec": {"selector": {"statefulset.kubernetes.io/pod-name": pod}}});
        self.site.kubectl.patch("service/idm", &patch).unwrap();
        until("the endpoints", || Ok(self.site.endpoints() == [pod])).unwrap();
    }

    fn await_agreement(&self) {
        await_agreement(|| PODS.iter().map(|pod| self.site.export_by_hand(pod)).collect());
    }
}

fn each_node_is_drained_under_a_stream_of_logins() {
    on_workers("drained", |cluster| {
        // Returns the numbers of the logins that failed.
        let drain = |worker: &str, marker: &str, prepare: &dyn Fn()| {
            let drain_and_return = || {
                prepare();
                cluster.drain(worker);
                cluster.site.run(&format!("uncordon {worker}"));
                cluster.await_whole(marker);
            };
            let ((), logins) = meanwhile(|_| cluster.log_in(), drain_and_return);
            let failed: Vec<_> = (0..logins.len()).filter(|number| logins[*number].is_err()).collect();
            eprintln!("draining {worker}: {} of {} logins failed", failed.len(), logins.len());
            assert!(logins.last().unwrap().is_ok());
            failed
        };
        for worker in WORKERS {
            let has_clients = cluster.node_of(&cluster.active()) == worker;
            let failed = drain(worker, worker, &|| {});
            // The eviction can come before the switch, and Traefik then has no server until it takes up the next change.
            assert!(has_clients || failed.is_empty(), "{failed:?}");
            assert!(failed.windows(2).all(|pair| pair[1] == pair[0] + 1), "one failed after the switch: {failed:?}");
        }

        let active = cluster.active();
        let worker = cluster.node_of(&active);
        let cordon_first = || {
            cluster.site.run(&format!("cordon {worker}"));
            until("the switch", || Ok(cluster.active() != active)).unwrap();
            let logins =
                || cluster.site.requests_to(&cluster.active()).iter().filter(|each| *each == "POST /v1/auth").count();
            let before = logins();
            until("the proxy to follow", || Ok(logins() > before + 12)).unwrap();
        };
        // A login lives in one server's memory, so the one that is under way as the proxy switches may fail.
        assert!(drain(&worker, "cordoned", &cordon_first).len() <= 1);
    });
}

fn logins_return_before_a_dead_node_is_noticed_and_its_old_pod_changes_nothing() {
    on_workers("dead", |cluster| {
        let site = cluster.site;
        for has_leader in [false, true] {
            let leaders_node = cluster.operator.text(&format!("pod/{}", cluster.leader()), "/spec/nodeName").unwrap();
            let pod = PODS.into_iter().find(|pod| (cluster.node_of(pod) == leaders_node) == has_leader).unwrap();
            let worker = cluster.node_of(pod);
            let uid = site.pod_uid(pod);
            cluster.activate(pod);
            eventually("a login", || cluster.log_in()).unwrap();

            on_worker("kill", &worker);
            let killed = Instant::now();
            until("the switch", || Ok(cluster.active() != pod)).unwrap();
            eventually("a login", || cluster.try_to_log_in()).unwrap();
            eprintln!("a login worked {:.1?} after the node died; with the leader: {has_leader}", killed.elapsed());
            assert!(cluster.is_node_ready(&worker), "Kubernetes noticed first");

            let successor = cluster.active();
            let marker = format!("meanwhile-{has_leader}");
            site.create_person(&successor, &marker);
            until("Kubernetes to notice", || Ok(!site.is_pod_ready(pod))).unwrap();
            on_worker("start", &worker);
            site.await_ready_with(pod, &marker);
            cluster.await_whole(&format!("back-{has_leader}"));
            assert_eq!(site.pod_uid(pod), uid);
            assert_eq!(site.endpoints(), [successor]);
            super::spread_operator(cluster.operator);
        }
        cluster.await_agreement();
        assert_eq!(
            site.events("NodeRefreshed").matches("as it is empty").count(),
            site.events("NodeRefreshed").matches("Refreshing").count()
        );
    });
}

fn both_sides_of_a_split_keep_their_writes() {
    on_workers("split", |cluster| {
        let site = cluster.site;
        let cut_off = cluster.active();
        let worker = cluster.node_of(&cut_off);
        let refreshes = || site.events("NodeRefreshed") + &site.events("DatabaseSetAside");
        let before = refreshes();
        on_worker("isolate", &worker);
        until("the switch", || Ok(cluster.active() != cut_off)).unwrap();
        let write_on_both = |round: &str| {
            site.create_person(&cut_off, &format!("minority-{round}"));
            site.create_person(&cluster.active(), &format!("majority-{round}"));
        };
        write_on_both("early");
        // By then each side has written heartbeats that the other lacks.
        until("Kubernetes to notice", || Ok(!cluster.is_node_ready(&worker))).unwrap();
        write_on_both("late");
        assert!(!site.has_person(&cut_off, "majority-early").unwrap(), "the network is not split");

        on_worker("reconnect", &worker);
        cluster.await_whole("healed");
        for name in ["minority-early", "minority-late", "majority-early", "majority-late"] {
            site.await_everywhere(name);
        }
        cluster.await_agreement();
        assert_eq!(refreshes(), before);
        assert!(!site.run(&format!("logs {cut_off}")).contains("may have diverged"));
    });
}

fn a_server_that_was_replaced_while_its_node_was_away_never_writes_again() {
    on_workers("returning", |cluster| {
        let site = cluster.site;
        let pod = cluster.active();
        let worker = cluster.node_of(&pod);
        let claim = site.claim_uid(&pod);
        let old = site.client(&pod).unwrap();
        on_worker("isolate", &worker);
        let message = site.await_condition("Ready", "VolumeUnavailable");
        assert!(
            message.contains(&format!("its node {worker} does not answer")) && message.contains(&claim),
            "{message}"
        );

        site.ask_to_replace_volume(&claim);
        site.kubectl.await_that(&format!("pvc/kanidm-data-{pod}"), |new| new["metadata"]["uid"] != *claim).unwrap();
        site.create_person(&cluster.active(), "meanwhile");
        site.await_ready_with(&pod, "meanwhile");
        site.await_ready();
        assert_ne!(cluster.node_of(&pod), worker);
        // The old pod still runs, under the same name, and someone who reaches it changes what it has.
        let session = old.login("idm_admin", &site.password("idm_admin").unwrap()).unwrap();
        session.call(reqwest::Method::DELETE, "/v1/person/witness", None).unwrap();

        on_worker("reconnect", &worker);
        until("the old pod to end", || Ok(old.ping().is_err())).unwrap();
        cluster.await_whole("back");
        for pod in PODS {
            site.assert_witness(pod);
        }
        cluster.await_agreement();
    });
}
