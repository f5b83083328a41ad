//! Tests on a real Kanidm server: beside an agent on loopback, and end to end in a cluster.
//!
//! No package registry has that server. A test that lacks what it needs is reported as skipped.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a failed test should stop")]

mod agent;
mod backups;
mod bench;
mod browser;
mod client;
mod cluster;
mod disks;
mod forming;
mod hand_made;
mod healing;
mod identities;
mod joining;
mod lab;
mod large;
mod lifecycle;
mod node;
mod nodes;
mod operating;
mod operator;
mod platforms;
mod proxied;
mod radius;
mod refusals;
mod release;
mod reviewing;
mod scaling;
mod single;
mod surviving;
mod takeover;
mod traefik;
mod upgrading;

use std::time::Instant;

use libtest_mimic::{Arguments, Completion, Trial};

/// Names each function of a module as a test. Those after `alone:` take the operator for themselves.
macro_rules! tests {
    ($($test:ident),* $(,)? $(; alone: $($alone:ident),* $(,)?)?) => {
        pub const TESTS: &[crate::Test] = &[
            $(crate::Test { name: stringify!($test), run: $test, is_alone: false },)*
            $($(crate::Test { name: stringify!($alone), run: $alone, is_alone: true },)*)?
        ];
    };
}
use tests;

/// One function of a suite.
pub struct Test {
    name: &'static str,
    run: fn(),
    is_alone: bool,
}

/// The tests mostly wait, so more run at once than there are cores. This runner ignores `RUST_TEST_THREADS`.
const THREADS: usize = 5;

/// Those that wait out a fixed time, or repeat a fault many times. `tests/lab/e2e soak::` runs them.
const SOAKS: [&str; 11] = [
    "a_large_directory_joins_heals_and_is_refreshed_under_writes",
    "a_backup_that_needs_too_much_memory_spares_the_server",
    "a_volume_that_is_gone_is_replaced_unasked_after_the_set_time",
    "a_server_that_is_cut_off_leaves_the_service_until_it_has_caught_up",
    "a_cluster_rolls_back_to_its_latest_snapshot",
    "a_restore_that_is_stuck_is_withdrawn",
    "a_restore_outlives_its_operator",
    "an_unreachable_server_leaves_and_keeps_its_claim",
    "a_kill_after_every_write_loses_no_entry_or_credential_and_doubles_none",
    "a_failure_of_every_write_loses_no_entry_or_credential_and_doubles_none",
    "any_sequence_of_restores_ends_where_the_last_alone_would",
];

fn main() {
    let server = ("KANIDMD", "set KANIDMD to a Kanidm server binary");
    let cluster = (operator::KUBECONFIG, "needs a cluster with a node; run tests/lab/e2e");
    let lab = (lab::VARIABLE, "needs the lab's network and volumes; run tests/lab/e2e");
    let older = (upgrading::OLDER_IMAGE, "needs the previous minor of Kanidm; run tests/lab/e2e with KANIDMD_OLDER");
    let ldap = (backups::ldif::LDAPMODIFY, "needs the lab and OpenLDAP's ldapmodify; run tests/lab/e2e");
    let traefik = (traefik::VARIABLE, "needs the lab and Traefik; run tests/lab/e2e");
    let mail = (identities::mail::VARIABLE, "needs the lab and kanidm-mail-sender; run tests/lab/e2e");
    let apps = (lifecycle::apps::VARIABLE, "needs the lab and oauth2-proxy; run tests/lab/e2e");
    let radius = (radius::VARIABLE, "needs the lab, eapol_test and Kanidm's RADIUS image; run tests/lab/e2e");
    let release = (release::SOURCE, "needs the lab, this repository's history and Kanidm 1.10.5; run tests/lab/e2e");
    // The longest come first, so that none is left to run by itself.
    let suites = [
        ("release", release::TESTS, release),
        ("e2e::backups::coming_back", backups::coming_back::TESTS, lab),
        ("e2e::backups::repositories", backups::repositories::TESTS, lab),
        ("e2e::radius", radius::TESTS, radius),
        ("e2e::hand_made", hand_made::TESTS, lab),
        ("e2e::platforms", platforms::TESTS, mail),
        ("e2e::reviewing::proof", reviewing::proof::TESTS, cluster),
        ("e2e::reviewing::existing", reviewing::existing::TESTS, cluster),
        ("e2e::lifecycle::story", lifecycle::story::TESTS, mail),
        ("e2e::lifecycle::withdrawal", lifecycle::withdrawal::TESTS, ldap),
        ("e2e::lifecycle::renames", lifecycle::renames::TESTS, cluster),
        ("e2e::lifecycle::leavers", lifecycle::leavers::TESTS, lab),
        ("e2e::lifecycle::apps", lifecycle::apps::TESTS, apps),
        ("e2e::lifecycle::brake", lifecycle::brake::TESTS, cluster),
        ("e2e::lab", lab::TESTS, lab),
        ("e2e::large", large::in_pods::TESTS, lab),
        ("e2e::disks", disks::TESTS, lab),
        ("e2e::backups::snapshots", backups::snapshots::TESTS, lab),
        ("e2e::backups::restoring", backups::restoring::TESTS, lab),
        ("e2e::proxied", proxied::TESTS, traefik),
        ("e2e::takeover", takeover::TESTS, lab),
        ("e2e::upgrading", upgrading::TESTS, older),
        ("e2e::joining", joining::TESTS, cluster),
        ("e2e::forming", forming::TESTS, cluster),
        ("e2e::healing", healing::TESTS, cluster),
        ("e2e::refusals", refusals::TESTS, cluster),
        ("e2e::scaling", scaling::TESTS, cluster),
        ("e2e::single", single::TESTS, cluster),
        ("e2e::identities::entries", identities::entries::TESTS, cluster),
        ("e2e::identities::crowds", identities::crowds::TESTS, cluster),
        ("e2e::identities::credentials", identities::credentials::TESTS, cluster),
        ("e2e::identities::sequences", identities::sequences::TESTS, cluster),
        ("e2e::identities::ownership", identities::ownership::TESTS, cluster),
        ("e2e::identities::policies", identities::policies::TESTS, cluster),
        ("e2e::identities::logos", identities::logos::TESTS, lab),
        ("e2e::identities::mail", identities::mail::TESTS, mail),
        ("e2e::backups::ldif", backups::ldif::TESTS, ldap),
        ("e2e::operating", operating::TESTS, cluster),
        ("e2e::surviving", surviving::TESTS, lab),
        ("nodes", nodes::failures::TESTS, traefik),
        ("chaos", nodes::chaos::TESTS, traefik),
        ("agent::large", large::on_loopback::TESTS, server),
        ("agent", agent::TESTS, server),
        ("agent::backups", backups::on_loopback::TESTS, server),
        ("bench", bench::TESTS, lab),
        ("bench::disaster", backups::bench::TESTS, lab),
        ("bench::large", large::bench::TESTS, lab),
    ];

    let mut tests: Vec<_> =
        suites.iter().flat_map(|(suite, tests, needs)| tests.iter().map(move |test| (suite, test, *needs))).collect();
    // Each of these waits for all others to end, which is cheapest at the end.
    tests.sort_by_key(|(_, test, _)| test.is_alone);
    let trials = tests.into_iter().map(|(suite, test, (variable, reason))| {
        let suite = if SOAKS.contains(&test.name) { &suite.replace("e2e::", "soak::") } else { *suite };
        let name = format!("{suite}::{}", test.name);
        Trial::ignorable_test(name.clone(), move || {
            if std::env::var_os(variable).is_none() {
                return Ok(Completion::ignored_with(reason));
            }
            let start = Instant::now();
            (test.run)();
            eprintln!("{name} took {} s", start.elapsed().as_secs());
            Ok(Completion::Completed)
        })
    });
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    cluster::remove_shared_kanidm();
    conclusion.exit();
}
