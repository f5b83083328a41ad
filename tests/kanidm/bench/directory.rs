//! A large directory from Git: its import, one edit meanwhile and afterwards, an idle resync, and a new leader.
//!
//! `KANIWARD_BENCH_PERSONS` is its size. The baseline is the same directory with 1,000 persons.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use kaniward_api::identity::Kind;
use kaniward_harness::Kubectl;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use reqwest::Method;
use serde_json::json;

use super::{RESYNC, load, quick_or, resident, timed};
use crate::{
    client::{Session, block_on},
    cluster::{self, PODS, Site, install},
    identities::{applied, open_site},
};

const BASELINE: usize = 1000;
const GROUP_SIZE: usize = 100;
/// The person that is edited.
const PROBE: &str = "probe";

pub fn directory() {
    let size = std::env::var("KANIWARD_BENCH_PERSONS").map_or(quick_or(5000, 100_000), |size| size.parse().unwrap());
    let operator = Site::operator();
    install(operator, RESYNC);
    let small = open_site("bench-baseline");
    let baseline = timed(|| import(&small, BASELINE)).div_f64(float(BASELINE));
    println!("a person among {BASELINE:<25} {baseline:.1?}");

    let site = open_site("bench-directory");
    applied(&site.kubectl, &site.person(PROBE, &json!({})));
    let client = site.client(PODS[0]).unwrap();
    let session = client.login("idm_admin", &site.password("idm_admin").unwrap()).unwrap();
    let mut editor = Editor { api: block_on(load::api(&site, &Kind::Person.resource())), session, edits: 0 };

    let each = resident::watch("during the import", || {
        thread::scope(|scope| {
            let importer = scope.spawn(|| timed(|| import(&site, size)));
            editor.measure("an edit during the import", || importer.is_finished());
            importer.join().unwrap().div_f64(float(size))
        })
    });
    println!("a person among {size:<25} {each:.1?}  {:.2}x", each.div_duration_f64(baseline));

    resident::watch("during an idle resync", || idle(&site, operator));
    let start = Instant::now();
    editor.measure("an edit, through a resync", || start.elapsed() > RESYNC);
    change_leader(operator, &mut editor);
    install(operator, cluster::RESYNC);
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

/// Prints what the time from one resync to the next costs.
fn idle(site: &Site, operator: &Kubectl) {
    let seen = site.requests().len();
    let patches = load::patches(operator);
    sleep(RESYNC);
    let requests = site.requests().into_iter().skip(seen).filter(|request| request != "GET /status").count();
    println!("idle: {requests} requests to Kanidm a minute, {} patches", load::patches(operator) - patches);
}

fn change_leader(operator: &Kubectl, editor: &mut Editor<'_>) {
    let leader = operator.text("lease/kaniop-leader", "/spec/holderIdentity").unwrap();
    let patches = load::patches(operator);
    operator.run(&format!("delete pod {leader} --wait=false")).unwrap();
    while operator.text("lease/kaniop-leader", "/spec/holderIdentity").is_ok_and(|holder| holder == leader) {
        sleep(Duration::from_millis(50));
    }
    println!("an edit as the leader stops              {:.2?}", editor.edit());
    sleep(Duration::from_secs(20));
    println!("patches since, with those of that edit   {}", load::patches(operator) - patches);
}

struct Editor<'a> {
    api: Api<DynamicObject>,
    session: Session<'a>,
    edits: usize,
}

impl Editor<'_> {
    /// The time from sending one edit to the API server until Kanidm has it.
    fn edit(&mut self) -> Duration {
        self.edits += 1;
        let name = format!("Edit {}", self.edits);
        let patch = Patch::Merge(json!({"spec": {"personAttributes": {"displayname": name}}}));
        let entry = || self.session.call(Method::GET, &format!("/v1/person/{PROBE}"), None).unwrap();
        timed(|| {
            block_on(self.api.patch(PROBE, &PatchParams::default(), &patch)).unwrap();
            while entry()["attrs"]["displayname"][0] != name {
                sleep(Duration::from_millis(20));
            }
        })
    }

    /// Edits twice a second, and prints how long the edits took.
    fn measure(&mut self, what: &str, is_over: impl Fn() -> bool) {
        let mut times = vec![self.edit()];
        while !is_over() {
            sleep(Duration::from_millis(500));
            times.push(self.edit());
        }
        times.sort_unstable();
        let [median, p99, most] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
        println!("{what:<40} p50 {median:.2?}, p99 {p99:.2?}, at most {most:.2?}, of {}", times.len());
    }
}
