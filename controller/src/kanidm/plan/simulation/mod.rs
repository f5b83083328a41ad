//! The deciding functions, against thousands of random histories of a modelled cluster.
//!
//! Between the controller's looking and its acting, anything may happen, and it may crash after any
//! step. `KANIWARD_SEED=n` replays one history and prints it.

mod controller;
mod model;

use std::collections::BTreeMap;

use fastrand::Rng;
use kaniward_api::kanidm::Role;

use controller::Pass;
use model::{Cluster, Database, Group};

const HISTORIES: u64 = 2000;
const STORMY_TICKS: usize = 60;
const CALM_TICKS: usize = 400;

fn groups(rng: &mut Rng) -> Vec<Group> {
    let name = ["a", "a", "b"][rng.usize(..3)];
    let mut groups = vec![Group { name, replicas: rng.i32(1..=3), role: Role::WriteReplica }];
    if rng.u8(..4) == 0 {
        groups.push(Group { name: "ro", replicas: 1, role: Role::ReadOnlyReplica });
    }
    groups
}

/// One thing that goes wrong, or that a person does.
fn disturb(cluster: &mut Cluster, snapshots: &mut Vec<Database>, rng: &mut Rng) {
    let pod = rng.choice(cluster.pods.keys()).cloned().unwrap_or_default();
    let event = rng.u8(..14);
    cluster.log(|| format!("event {event} at {pod}"));
    match event {
        0 | 1 => cluster.lose_disk(&pod),
        2 => drop(cluster.pods.remove(&pod)),
        3 => drop(cluster.down.insert(pod)),
        4 => drop(cluster.cut.insert(pod)),
        5 => (cluster.down, cluster.cut) = Default::default(),
        6 | 7 => cluster.groups = groups(rng),
        8 => cluster.groups.iter_mut().for_each(|group| group.replicas = 0),
        9 => cluster.template += 1,
        10 => cluster.hosts += 1,
        11 => cluster.refresh = cluster.pods.get(&pod).map(|pod| pod.uid.clone()),
        12 => cluster.replace_volume = cluster.disks.get(&pod).map(|disk| disk.uid.clone()),
        _ => match rng.choice(snapshots.iter()).filter(|_| rng.bool()) {
            Some(copy) => cluster.replace_disk(&pod, copy),
            None => snapshots.extend(cluster.disks.get(&pod).and_then(|disk| disk.database.clone())),
        },
    }
}

/// Returns the reason of every step that was taken.
fn live(seed: u64, verbose: bool) -> Vec<&'static str> {
    let mut rng = Rng::with_seed(seed);
    let mut cluster = Cluster { groups: groups(&mut rng), deletes_claims: rng.bool(), verbose, ..Cluster::default() };
    cluster.is_large = rng.bool();
    let mut snapshots = vec![];
    let mut pending = None::<Pass>;
    let mut taken = vec![];
    let calm_start = rng.usize(..20);
    for tick in 0..calm_start + STORMY_TICKS {
        if tick >= calm_start && rng.u8(..5) == 0 {
            disturb(&mut cluster, &mut snapshots, &mut rng);
        }
        cluster.tick(&mut rng, true);
        let pass = pending.take().unwrap_or_else(|| Pass::observe(&cluster));
        match rng.u8(..8) {
            0 | 1 => pending = Some(pass),
            2 => taken.extend(pass.act(&mut cluster, rng.usize(..3))),
            _ => taken.extend(pass.act(&mut cluster, usize::MAX)),
        }
    }

    (cluster.down, cluster.cut) = Default::default();
    if cluster.groups.iter().all(|group| group.replicas == 0) {
        cluster.groups = groups(&mut rng);
    }
    let mut last = String::new();
    for _ in 0..CALM_TICKS {
        cluster.tick(&mut rng, false);
        let pass = Pass::observe(&cluster);
        if pass.is_settled() && cluster.agrees() {
            return taken;
        }
        pass.answer(&mut cluster);
        last = pass.holds();
        taken.extend(pass.act(&mut cluster, usize::MAX));
    }
    panic!("no convergence: {last}");
}

#[test]
fn no_history_costs_the_last_copy_and_every_one_converges() {
    if let Ok(seed) = std::env::var("KANIWARD_SEED") {
        return drop(live(seed.parse().unwrap(), true));
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for seed in 0..HISTORIES {
        let taken = std::panic::catch_unwind(|| live(seed, false));
        for reason in taken.unwrap_or_else(|_| panic!("replay this with KANIWARD_SEED={seed}")) {
            *counts.entry(reason).or_default() += 1;
        }
    }
    // Histories in which nothing dangerous is ever done would pass too.
    for reason in [
        "NodeRefreshed",
        "VolumeTrusted",
        "VolumeReplaced",
        "ClaimDeleted",
        "DomainRetired",
        "CertificateRenewed",
        "PodReplaced",
        "ServerActivated",
    ] {
        assert!(counts.get(reason) > Some(&20), "{reason} is rare: {counts:?}");
    }
}
