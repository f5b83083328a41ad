//! What a thousand persons cost as resources, beside a loop that sends Kanidm one request for each.

use std::{thread::sleep, time::Duration};

use kaniward_api::identity::Kind;
use kaniward_harness::Kubectl;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;

use super::{idle, install_as_released, load, report, runs, timed};
use crate::{
    client::block_on,
    cluster::{PODS, Site},
    identities::open_site,
    operator::{self, install},
};

const COUNT: usize = 1000;

pub fn persons() {
    let operator = Site::operator();
    install_as_released(operator);
    // Each starts from an empty directory.
    let run = |number: usize| {
        let site = open_site(&format!("bench-loop-{number}"));
        let client = site.client(PODS[0]).unwrap();
        let session = client.login("idm_admin", &site.password("idm_admin").unwrap()).unwrap();
        let looped = timed(|| (0..COUNT).for_each(|number| session.create_person(&format!("p{number}")).unwrap()));

        let ours = open_site(&format!("bench-ours-{number}"));
        let patches = idle::patches(operator);
        let managed = timed(|| load::create_persons(&ours, "p", COUNT));
        println!("{} patches of resources for {COUNT} persons", idle::patches(operator) - patches);

        // They all stay until the end, since their deletion would compete with the next run.
        ([looped, managed, store_unmanaged(&site, operator)], [ours, site])
    };
    let (runs, _sites): (Vec<_>, Vec<_>) = (0..runs()).map(run).unzip();
    report(["1,000 persons, one request each", "as resources, until ready", "as resources, only stored"], &runs);
    install(operator, operator::RESYNC);
}

/// Times the storing of persons while no replica leads. Admission goes on.
fn store_unmanaged(site: &Site, operator: &Kubectl) -> Duration {
    let hand_over = |holder: &str, seconds: u32| {
        let lease = json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds}});
        operator.patch("lease/kaniop-leader", &lease).unwrap();
    };
    hand_over("nobody", 3600);
    // The leader notices when it next renews the Lease.
    sleep(Duration::from_secs(15));
    let persons = load::persons(site, "q", COUNT);
    let api = block_on(load::api(site, &Kind::Person.resource()));
    let stored = timed(|| block_on(load::create(&api, persons.into_iter())));
    assert!(site.kubectl.get("person/q0").unwrap()["status"]["conditions"].is_null(), "a replica still leads");
    block_on(api.delete_collection(&DeleteParams::default(), &ListParams::default())).unwrap();
    hand_over("", 15);
    stored
}
