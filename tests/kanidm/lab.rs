//! Faults that take the node's own firewall and disks: cut replication, and copied volumes.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use kaniward_harness::{Scratch, until};
use serde_json::json;

use crate::cluster::{IDM, PODS, Site, adopting, merged, replicas};

crate::tests![
    a_server_that_is_cut_off_leaves_the_service_until_it_has_caught_up,
    a_clone_or_an_older_copy_is_refreshed_before_it_serves,
    when_every_volume_is_a_copy_the_newest_is_the_source,
];

/// Set when the tests run as root on the lab's network.
pub const VARIABLE: &str = "KANIWARD_E2E_LAB";

fn execute(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Adds (`-I`) or deletes (`-D`) the rules that cut replication to and from an address.
fn firewall(action: &str, address: &str) {
    for side in ["-s", "-d"] {
        let rule = format!("-w {action} FORWARD {side} {address} -p tcp --dport 8444 -j REJECT");
        execute(Command::new("iptables").args(rule.split(' ')));
    }
}

fn folder(site: &Site, pod: &str) -> PathBuf {
    site.volume(&format!("kanidm-data-{pod}"))
}

/// Makes `to` hold what `from` does. Files that exist are written over, and so keep their times of creation.
fn overwrite(from: &Path, to: &Path) {
    for log in ["kanidm.db-wal", "kanidm.db-shm"] {
        fs::remove_file(to.join(log)).ok();
    }
    execute(Command::new("cp").arg("-aT").args([from, to]));
}

fn while_stopped(site: &Site, pod: &str, act: impl FnOnce(&Path)) {
    site.hold(pod);
    act(&folder(site, pod));
    site.release(pod);
}

fn a_server_that_is_cut_off_leaves_the_service_until_it_has_caught_up() {
    let site = Site::running("cut", &replicas(3));
    let address = site.run("get pod idm-main-0 -o jsonpath={.status.podIP}");
    let survivors_serve = || assert!(site.is_pod_ready(PODS[1]) && site.is_pod_ready(PODS[2]));
    firewall("-I", &address);
    site.create_person(PODS[1], "meanwhile");
    site.create_person(PODS[0], "stranded");
    until("it to leave the Service", || Ok(!site.is_pod_ready(PODS[0]))).unwrap();
    site.await_replica_message(PODS[0], "out of sync");
    assert_eq!(site.kubectl.get(IDM).unwrap()["status"]["replicaStatuses"][0]["inSync"], false);
    assert!(site.metric("kaniop_replica_lag_seconds", PODS[0]) >= 20.0);
    survivors_serve();

    firewall("-D", &address);
    site.await_ready_with(PODS[0], "meanwhile");
    site.await_everywhere("stranded");

    site.hold(PODS[0]);
    // Two beats of a survivor are further apart than the grace after the first.
    let beats = || site.requests_to(PODS[1]).iter().filter(|request| request.starts_with("PUT /v1/group/")).count();
    let before = beats();
    until("two beats", || {
        survivors_serve();
        std::thread::sleep(std::time::Duration::from_secs(1));
        Ok(beats() >= before + 2)
    })
    .unwrap();
    site.release(PODS[0]);
}

fn a_clone_or_an_older_copy_is_refreshed_before_it_serves() {
    let site = Site::running("copies", &replicas(2));
    let scratch = Scratch::new().unwrap();
    let assert_healed = |pod: &str, name: &str, why: &str| {
        site.await_ready_with(pod, name);
        site.await_ready();
        assert!(site.events("NodeRefreshed").contains(why), "{}", site.events("NodeRefreshed"));
    };
    let older = scratch.join("older");
    while_stopped(&site, PODS[0], |volume| overwrite(volume, &older));
    site.await_ready_with(PODS[0], "witness");
    // Kanidm never gives a node back what the node itself wrote.
    site.create_person(PODS[0], "later");
    site.await_everywhere("later");

    while_stopped(&site, PODS[0], |volume| overwrite(&older, volume));
    assert_healed(PODS[0], "later", "idm-main-1 has changes that it made and has since lost");

    while_stopped(&site, PODS[1], |volume| overwrite(&older, volume));
    assert_healed(PODS[1], "later", "its volume is a clone of that of idm-main-0");
    site.assert_replicates("from");
}

fn when_every_volume_is_a_copy_the_newest_is_the_source() {
    let site = Site::running("velero", &replicas(2));
    let scratch = Scratch::new().unwrap();
    let domain = site.domain();
    let volumes = [PODS[0], PODS[1]].map(|pod| folder(&site, pod));
    while_stopped(&site, PODS[0], |volume| overwrite(volume, &scratch.join(PODS[0])));
    site.await_ready_with(PODS[0], "witness");
    site.create_person(PODS[0], "later");
    site.await_everywhere("later");
    while_stopped(&site, PODS[1], |volume| overwrite(volume, &scratch.join(PODS[1])));

    let mut claims = site.kubectl.get("pvc").unwrap();
    site.delete();
    site.run("delete pvc --all");
    for ((claim, volume), pod) in claims["items"].as_array_mut().unwrap().iter_mut().zip(volumes).zip(PODS) {
        let name = claim["spec"]["volumeName"].as_str().unwrap();
        site.kubectl.patch(&format!("pv/{name}"), &json!({"spec": {"claimRef": {"uid": null}}})).unwrap();
        overwrite(&scratch.join(pod), &volume);
        let metadata = json!({"uid": null, "resourceVersion": null, "annotations": null});
        json_patch::merge(claim, &json!({"metadata": metadata, "status": null}));
    }
    site.kubectl.send("create", &claims).unwrap();
    site.apply(&merged(replicas(2), &adopting()));

    site.await_ready_with(PODS[0], "later");
    site.await_ready();
    assert_eq!(site.domain(), domain);
    assert!(site.events("VolumeTrusted").starts_with("Accepting the volume of idm-main-1"));
    site.assert_replicates("from");
}
