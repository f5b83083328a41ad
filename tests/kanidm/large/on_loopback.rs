//! Seeding, and backups that take a while, by agents on loopback.

use std::{fs, process::Command, thread, time::Duration};

use kaniward_certs::sha256;
use kaniward_client::agent::{Order, Seed};
use kaniward_harness::until;

use super::{assert_written, await_agreement, meanwhile};
use crate::{client::block_on, node::Node};

crate::tests![
    a_seeded_server_catches_up_and_agrees_with_its_donor_on_every_entry,
    a_seed_of_another_domain_or_epoch_changes_nothing,
    the_agent_stays_at_work_while_a_backup_hangs,
    a_refresh_that_outlasts_kanidms_patience_is_kept,
];

impl Node {
    fn backup(&self) -> Vec<u8> {
        block_on(self.agent().export(&self.domain())).unwrap()
    }

    fn seed(&self, file: &[u8], domain_uuid: String, epoch: Option<&str>) -> Result<(), String> {
        let database = self.await_report(|report| report.database.is_some()).database.unwrap();
        block_on(self.agent().stage_seed(file.to_vec())).unwrap();
        let seed = Seed { domain_uuid, epoch: epoch.map(str::to_owned), checksum: sha256(file) };
        self.order(&Order::Seed { database, seed, ticket: Some("once".to_owned()) }).map(drop)
    }

    /// The id of the agent's child whose command line has this word.
    fn child(&self, word: &str) -> Option<String> {
        let output = Command::new("pgrep").args(["-P", &self.process.id().to_string(), "-f", word]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().next().map(str::to_owned)
    }
}

fn signal(name: &str, pid: &str) {
    assert!(Command::new("kill").args([name, pid]).status().unwrap().success());
}

/// The user time of a process, in hundredths of a second.
fn cpu_ticks(pid: &str) -> u64 {
    fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().split(' ').nth(13).unwrap().parse().unwrap()
}

/// For a moment that [`until`] could miss.
fn poll_closely(is_so: impl Fn() -> bool) {
    let is_met = (0..18_000).inspect(|_| thread::sleep(Duration::from_millis(10))).any(|_| is_so());
    assert!(is_met, "the moment never came");
}

/// A Ready node with this many persons, and the password of `idm_admin`.
fn donor(persons: usize) -> (Node, String) {
    let node = Node::start();
    let password = node.recover();
    node.pin();
    node.client().login("idm_admin", &password).unwrap().create_persons(persons).unwrap();
    (node, password)
}

fn a_seeded_server_catches_up_and_agrees_with_its_donor_on_every_entry() {
    let (donor, password) = donor(1000);
    let node = Node::start();
    let certificate = node.link().certificate;
    donor.replicate_with(&node);
    node.replicate_with(&donor);
    let clients = [donor.client(), node.client()];
    let on_donor = clients[0].login("idm_admin", &password).unwrap();

    // The second time it holds the domain already, with changes of its own under the id that it gives up.
    for round in ["a", "b"] {
        let stems = [format!("donor-{round}"), format!("seeded-{round}")];
        let seed_and_write = || {
            node.seed(&donor.backup(), donor.domain(), None).unwrap();
            node.pin();
            let on_node = clients[1].login("idm_admin", &password).unwrap();
            (0..12).map(|number| on_node.write_something(&stems[1], number)).collect::<Vec<_>>()
        };
        let (own, donors) = meanwhile(|number| on_donor.write_something(&stems[0], number), seed_and_write);
        let contents = await_agreement(|| vec![donor.backup(), node.backup()]);
        assert!(contents.has_person("p999"));
        assert_written(&contents, &stems[0], &donors);
        assert_written(&contents, &stems[1], &own);
    }
    assert_eq!(node.link().certificate, certificate);
    assert_eq!(node.kept(), ["before-refresh"]);
    assert_eq!(node.await_report(|_| true).ticket.as_deref(), Some("once"));
}

fn a_seed_of_another_domain_or_epoch_changes_nothing() {
    let (donor, _) = donor(0);
    let (node, password) = self::donor(0);
    let domain = node.domain();
    let file = donor.backup();
    let cases = [
        (&file[..], domain.clone(), None, "the backup is of domain"),
        (&file[..], donor.domain(), Some("withdrawn"), "a restore has begun, or has been withdrawn"),
        (&file[..file.len() / 2], donor.domain(), None, "it is truncated"),
    ];
    for (file, domain_uuid, epoch, reason) in cases {
        let refusal = node.seed(file, domain_uuid, epoch).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert_eq!(node.domain(), domain);
    assert_eq!(node.starts(), 1);
    node.client().login("idm_admin", &password).unwrap();
    assert!(!node.scratch.join("data/kaniward/staged-seed").exists());
}

fn the_agent_stays_at_work_while_a_backup_hangs() {
    let node = Node::start_with_program(|kanidmd| {
        format!("[ \"$2\" != backup ] || until [ -e \"$0.go\" ]; do sleep 0.1; done\nexec {kanidmd} \"$@\"")
    });
    node.recover();
    node.pin();
    thread::scope(|scope| {
        let backup = scope.spawn(|| node.backup());
        until("the backup to start", || Ok(node.child("backup").is_some())).unwrap();
        // Only the loop that writes the heartbeats can take an order.
        node.recover();
        assert!(!backup.is_finished());
        fs::write(node.scratch.join("kanidmd.go"), "").unwrap();
        kaniward_archive::Backup::read(&backup.join().unwrap()).unwrap();
    });
}

fn a_refresh_that_outlasts_kanidms_patience_is_kept() {
    let (supplier, password) = donor(2000);
    let node = Node::start();
    supplier.supply(&node);
    // First the domain changes, and then it stays the same.
    for round in 1..=2 {
        let witness = format!("witness{round}");
        supplier.client().login("idm_admin", &password).unwrap().create_person(&witness).unwrap();
        let database = node.await_report(|report| report.database.is_some()).database.unwrap();
        let order =
            Order::Refresh { database, supplier: supplier.link(), domain_uuid: Some(supplier.domain()), ticket: None };
        thread::scope(|scope| {
            let refresh = scope.spawn(|| node.order(&order).map(drop));
            // Receiving takes the server next to no CPU time, so once it has used some it is applying the refresh.
            poll_closely(|| node.process.output().matches("receiving the database").count() == round);
            let server = node.child("server").unwrap();
            let before = cpu_ticks(&server);
            poll_closely(|| cpu_ticks(&server) > before + 20);
            signal("-STOP", &server);
            node.await_report(|report| report.activity.as_ref().is_some_and(|each| each.starts_with("applying")));
            signal("-CONT", &server);
            refresh.join().unwrap().unwrap();
        });
        assert_eq!(node.domain(), supplier.domain());
        assert!(node.client().login("idm_admin", &password).unwrap().has_person(&witness).unwrap());
        assert_eq!(node.process.output().matches("although Kanidm did not confirm it").count(), round);
    }
}
