//! A large directory from Git: its import, one edit meanwhile and afterwards, an idle resync, and a new leader.
//!
//! `KANIWARD_BENCH_PERSONS` is its size. The baseline is the same directory with 1,000 persons.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use kaniward_api::identity::Kind;
use kaniward_harness::Kubectl;
use reqwest::Method;
use serde_json::json;

use super::{RESYNC, editor::Editor, idle, install_as_released, load, quick_or, resident, timed};
use crate::{
    client::block_on,
    cluster::{PODS, Site},
    identities::open_site,
};

const BASELINE: usize = 1000;
const GROUP_SIZE: usize = 100;

pub fn directory() {
    let size = std::env::var("KANIWARD_BENCH_PERSONS").map_or(quick_or(5000, 100_000), |size| size.parse().unwrap());
    let operator = Site::operator();
    install_as_released(operator);
    let site = measure_import(size);
    let client = site.client(PODS[0]).unwrap();
    let mut editor = Editor::new(&site, &client);

    thread::scope(|scope| {
        let drifter = scope.spawn(|| drift(&site));
        let start = Instant::now();
        editor.measure("an edit, through a resync", || start.elapsed() > quick_or(RESYNC, 3 * RESYNC));
        println!("a change made in Kanidm is undone after  {:.0?}", drifter.join().unwrap());
    });
    resident::watch("during an idle resync", || idle::print_resync(&site));
    resident::print("after it", resident::REPLICAS);
    resident::print("the agents", resident::AGENTS);
    thread::scope(|scope| {
        let importer = scope.spawn(|| timed(|| load::create_persons(&site, "more", size / 25)));
        editor.measure(&format!("an edit while {} more come", size / 25), || importer.is_finished());
        println!("they are ready after                     {:.0?}", importer.join().unwrap());
    });
    change_leader(operator, &mut editor);
    // Deleting it would take as long as the import, and the lab is about to be stopped.
    site.keep();
}

fn measure_import(size: usize) -> Site {
    let small = open_site("bench-baseline");
    let baseline = timed(|| import(&small, BASELINE)).div_f64(float(BASELINE));
    println!("a person among {BASELINE:<25} {baseline:.1?}");
    let site = open_site("bench-directory");
    let each = resident::watch("during the import", || timed(|| import(&site, size)).div_f64(float(size)));
    println!("a person among {size:<25} {each:.1?}  {:.2}x", each.div_duration_f64(baseline));
    site
}

fn float(count: usize) -> f64 {
    u32::try_from(count).unwrap().into()
}

/// Applies persons, a group for every hundred and one with everybody, all at once, and waits until they are ready.
fn import(site: &Site, size: usize) {
    let group = |name: &str, step: usize, first: usize| {
        let members: Vec<_> = (first..size).step_by(step).map(|number| format!("p{number}")).collect();
        site.group(name, &json!({"members": members}))
    };
    let count = size / GROUP_SIZE;
    let teams = (0..count).map(|number| group(&format!("g{number}"), count, number));
    let groups = teams.chain([group("everybody", 1, 0)]).collect();
    let persons = load::persons(site, "p", size);
    block_on(async {
        tokio::join!(load::create_ready(site, Kind::Group, groups), load::create_ready(site, Kind::Person, persons));
    });
}

/// Changes a person in Kanidm, and returns how soon that is undone.
fn drift(site: &Site) -> Duration {
    site.call(Method::PUT, "/v1/person/p1/_attr/displayname", Some(json!(["Drift"])));
    timed(|| {
        while site.entry("person/p1")["displayname"][0] != "p1" {
            sleep(Duration::from_millis(500));
        }
    })
}

fn change_leader(operator: &Kubectl, editor: &mut Editor<'_>) {
    let leader = operator.text("lease/kaniop-leader", "/spec/holderIdentity").unwrap();
    let patches = idle::patches(operator);
    operator.run(&format!("delete pod {leader} --wait=false")).unwrap();
    while operator.text("lease/kaniop-leader", "/spec/holderIdentity").is_ok_and(|holder| holder == leader) {
        sleep(Duration::from_millis(50));
    }
    println!("an edit as the leader stops              {:.2?}", editor.edit());
    resident::watch("as it reads everything", || sleep(quick_or(RESYNC / 4, RESYNC)));
    println!("patches since, with those of that edit   {}", idle::patches(operator) - patches);
}
