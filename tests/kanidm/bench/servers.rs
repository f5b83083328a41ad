//! How long servers take to start and to heal.

use kaniward_harness::until;

use super::{report, runs, timed};
use crate::cluster::{PODS, Site, replicas};

pub fn servers() {
    let run = |number: usize| {
        let form = |count: usize| {
            let site = Site::new(&format!("bench-{number}-{count}"));
            let time = timed(|| {
                site.apply(&replicas(count));
                until("the pods", || Ok(PODS[..count].iter().all(|pod| site.is_pod_ready(pod)))).unwrap();
            });
            (time, site)
        };
        let one = form(1).0;
        let (two, site) = form(2);
        site.await_ready();
        site.create_person(PODS[0], "witness");
        site.await_everywhere("witness");
        let healed = timed(|| {
            site.lose_disk(PODS[0]);
            site.await_ready_with(PODS[0], "witness");
        });
        site.await_ready();
        let old = site.password("admin").unwrap();
        site.recover_by_hand(PODS[1], "admin");
        [one, two, healed, timed(|| until("the repair", || Ok(site.password("admin")? != old)).unwrap())]
    };
    let names = ["one server is Ready", "two are Ready", "a lost disk is healed", "a changed password is repaired"];
    report(names, &(0..runs()).map(run).collect::<Vec<_>>());
}
