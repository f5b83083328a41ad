//! How much memory the replicas and the agent need, idle and while identities come and go.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::json;

use super::{
    install_as_released, load, quick_or,
    resident::{self, AGENTS, REPLICAS},
};
use crate::{
    client::block_on,
    cluster::Site,
    identities::open_site,
    operator::{self, install},
};

pub fn memory() {
    let count = quick_or(2000, 10_000);
    let operator = Site::operator();
    install_as_released(operator);
    operator.run("rollout restart deployment/kaniward").unwrap();
    operator.run("rollout status deployment/kaniward").unwrap();
    let site = open_site("bench-memory");
    sleep(Duration::from_secs(30));
    resident::print("idle, a follower and the leader", REPLICAS);
    resident::print("the agent", AGENTS);

    let secret = |number| json!({"metadata": {"name": format!("s{number}")}, "stringData": {"a": "b".repeat(1000)}});
    let secrets = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Secret"));
    block_on(async { load::create(&load::api(&site, &secrets).await, (0..count).map(secret)).await });
    resident::print(&format!("{count} unrelated Secrets"), REPLICAS);
    load::create_persons(&site, "p", count);
    resident::print(&format!("and {count} persons"), REPLICAS);

    let start = Instant::now();
    for minutes in quick_or(vec![1], vec![10, 20, 30]) {
        resident::watch(&format!("churn, until minute {minutes}"), || {
            while start.elapsed() < Duration::from_mins(minutes) {
                churn(&site, &format!("c{}-", start.elapsed().as_secs()));
            }
        });
    }
    install(operator, operator::RESYNC);
}

fn churn(site: &Site, stem: &str) {
    const COUNT: usize = 50;
    load::create_persons(site, stem, COUNT);
    let names: Vec<_> = (0..COUNT).map(|number| format!("{stem}{number}")).collect();
    site.run(&format!("delete person {}", names.join(" ")));
    sleep(Duration::from_secs(5));
}
