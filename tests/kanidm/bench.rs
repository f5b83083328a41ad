//! How long things take on real pods. Nothing here fails for being slow.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use kaniward_api::identity::Kind;
use kaniward_harness::{Kubectl, until};
use kube::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams, WatchEvent, WatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;

use crate::{
    client::block_on,
    cluster::{KUBECONFIG, PODS, RESYNC, Site, install, replicas},
    identities::open_site,
};

crate::tests![replication, persons, memory];

const RUNS: usize = 3;

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Prints the median and the range of each series, and its ratio to the first.
pub fn report<const N: usize>(names: [&str; N], runs: &[[Duration; N]]) {
    let series = |index: usize| {
        let mut seconds: Vec<_> = runs.iter().map(|run| run[index].as_secs_f64()).collect();
        seconds.sort_by(f64::total_cmp);
        (seconds[seconds.len() / 2], seconds[0], seconds[seconds.len() - 1])
    };
    for (index, name) in names.into_iter().enumerate() {
        let (median, least, most) = series(index);
        println!("{name:<40} {median:5.1} s ({least:.1} to {most:.1})  {:.1}x", median / series(0).0);
    }
}

fn replication() {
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
    report(names, &(0..RUNS).map(run).collect::<Vec<_>>());
}

async fn api(site: &Site, resource: &ApiResource) -> Api<DynamicObject> {
    let kubeconfig = Kubeconfig::read_from(std::env::var(KUBECONFIG).unwrap()).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    Api::namespaced_with(Client::try_from(config).unwrap(), &site.kubectl.namespace, resource)
}

/// Creates persons, eight at a time, and waits until each is ready.
fn create_persons(site: &Site, stem: &str, count: usize) {
    block_on(async {
        let api = api(site, &Kind::Person.resource()).await;
        let mut version = api.list(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
        let create = async |number| {
            let person = serde_json::from_value(site.person(&format!("{stem}{number}"), &json!({}))).unwrap();
            api.create(&PostParams::default(), &person).await.unwrap();
        };
        let await_all = async {
            let mut ready = std::collections::HashSet::new();
            while ready.len() < count {
                let mut events = api.watch(&WatchParams::default(), &version).await.unwrap().boxed();
                while ready.len() < count
                    && let Some(event) = events.try_next().await.unwrap()
                {
                    if let WatchEvent::Modified(person) = event {
                        version = person.metadata.resource_version.unwrap();
                        ready.extend(person.metadata.name.filter(|_| person.data["status"]["ready"] == true));
                    }
                }
            }
        };
        tokio::join!(stream::iter(0..count).for_each_concurrent(8, create), await_all);
    });
}

/// Prints what two idle minutes cost.
fn idle(site: &Site, operator: &Kubectl, persons: usize) {
    let writes = || -> f64 {
        let metrics = operator.run("get --raw /metrics").unwrap();
        let is_write = |line: &&str| {
            line.starts_with("apiserver_request_total") && line.contains("kaniop.rs") && line.contains("PATCH")
        };
        metrics.lines().filter(is_write).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let seen = site.requests().len();
    let written = writes();
    std::thread::sleep(Duration::from_mins(2));
    let requests = site.requests().into_iter().skip(seen).filter(|request| request != "GET /status").count();
    println!(
        "idle with {persons} persons: {} Kanidm requests a minute, {} writes to resources",
        requests / 2,
        writes() - written
    );
}

fn persons() {
    let operator = Site::operator();
    install(operator, Duration::from_mins(1));
    let run = |number: usize| {
        // Each starts from an empty directory.
        let site = open_site(&format!("bench-loop-{number}"));
        let address = site.run("get pod idm-main-0 -o jsonpath={.status.podIP}:8443").parse().unwrap();
        let client = crate::client::Client::new(address, &site.tls, None).unwrap();
        let session = client.login("idm_admin", &site.password("idm_admin").unwrap()).unwrap();
        let looped = timed(|| (0..1000).for_each(|number| session.create_person(&format!("p{number}")).unwrap()));
        let ours = open_site(&format!("bench-ours-{number}"));
        // Both stay, since the writes of a deletion would count as idle ones.
        ([looped, timed(|| create_persons(&ours, "p", 1000))], [ours, site])
    };
    let (runs, sites): (Vec<_>, Vec<_>) = (0..RUNS).map(run).unzip();
    report(["1,000 persons, one request each", "1,000 persons as resources, ready"], &runs);
    let [site, _] = &sites[0];
    idle(site, operator, 1000);
    println!("9,000 more: {:.0?}", timed(|| create_persons(site, "q", 9000)));
    idle(site, operator, 10_000);
    install(operator, RESYNC);
}

/// Prints the resident memory of each of the lab's processes whose command line has these words, and how much of it
/// is data. The rest is code, which processes share and the kernel can take back.
fn resident(what: &str, words: &str) {
    let size = |folder: std::fs::DirEntry| {
        let read = |name| std::fs::read_to_string(folder.path().join(name)).ok();
        read("cmdline")?.replace('\0', " ").find(words)?;
        let status = read("status")?;
        let mebibytes =
            |key| Some((status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()? + 512) >> 10);
        mebibytes("VmRSS:").zip(mebibytes("RssAnon:"))
    };
    let mut sizes: Vec<_> = std::fs::read_dir("/proc").unwrap().flatten().filter_map(size).collect();
    sizes.sort_unstable();
    println!("{what:<40} {sizes:?} MiB (resident, data)");
}

fn memory() {
    const REPLICAS: &str = "/usr/local/bin/kaniward run";
    let operator = Site::operator();
    install(operator, Duration::from_mins(1));
    operator.run("rollout restart deployment/kaniward").unwrap();
    operator.run("rollout status deployment/kaniward").unwrap();
    let site = open_site("bench-memory");
    std::thread::sleep(Duration::from_secs(30));
    resident("idle, a follower and the leader", REPLICAS);
    resident("the agent", "kaniward agent run");

    block_on(async {
        let api = api(&site, &ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Secret"))).await;
        let create = async |number| {
            let secret = json!({"metadata": {"name": format!("s{number}")}, "stringData": {"a": "b".repeat(1000)}});
            api.create(&PostParams::default(), &serde_json::from_value(secret).unwrap()).await.unwrap();
        };
        stream::iter(0..10_000).for_each_concurrent(8, create).await;
    });
    resident("10,000 unrelated Secrets", REPLICAS);
    create_persons(&site, "p", 10_000);
    resident("and 10,000 persons", REPLICAS);

    let start = Instant::now();
    for minutes in [5, 10, 15] {
        while start.elapsed() < Duration::from_mins(minutes) {
            let stem = format!("c{}-", start.elapsed().as_secs());
            create_persons(&site, &stem, 50);
            site.run(&format!(
                "delete person {}",
                (0..50).map(|number| format!("{stem}{number}")).collect::<Vec<_>>().join(" ")
            ));
            std::thread::sleep(Duration::from_secs(5));
        }
        resident(&format!("after {minutes} minutes of churn"), REPLICAS);
    }
    install(operator, RESYNC);
}
