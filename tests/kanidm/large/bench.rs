//! What healing and backups cost at company size, against Kanidm's own restore of the same database.
//!
//! `KANIWARD_BENCH_PERSONS` lists the sizes. Kanidm's restore grows with their square, so 100,000 takes hours.

use std::{
    fs,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use kaniward_harness::Scratch;
use serde_json::json;

use super::meanwhile;
use crate::{
    cluster::{IDM, PODS, Site, replicas},
    identities::target,
};

crate::tests![healing];

/// Longer than any step takes on a slow machine.
const PATIENCE: Duration = Duration::from_hours(6);

fn wait(is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE);
        sleep(Duration::from_millis(500));
    }
}

/// A figure from `/proc/<pid>/status`, in MiB.
fn memory(pid: &str, key: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()? >> 10)
}

/// The same for the largest of the processes whose command line has these words.
fn memory_of(words: &str, key: &str) -> u64 {
    let pids = String::from_utf8(Command::new("pgrep").args(["-f", words]).output().unwrap().stdout).unwrap();
    pids.lines().filter_map(|pid| memory(pid, key)).max().unwrap_or(0)
}

/// The time and the peak memory of `kanidmd database restore`.
fn own_restore(file: &[u8]) -> (Duration, u64) {
    let scratch = Scratch::new().unwrap();
    let config = json!({
        "version": "2", "domain": "idm.example.com", "origin": "https://idm.example.com",
        "db_path": scratch.join("kanidm.db"), "tls_chain": "/dev/null", "tls_key": "/dev/null",
    });
    scratch.write("server.toml", toml::to_string(&config).unwrap()).unwrap();
    scratch.write("backup.json.gz", file).unwrap();
    let mut command = Command::new(std::env::var_os("KANIDMD").unwrap());
    command.args(["database", "restore"]).arg(scratch.join("backup.json.gz"));
    command.env("KANIDM_CONFIG", scratch.join("server.toml")).stdout(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let mut child = command.spawn().unwrap();
    let pid = child.id().to_string();
    let (time, peaks) = meanwhile(
        |_| memory(&pid, "VmHWM:"),
        || {
            assert!(child.wait().unwrap().success());
            start.elapsed()
        },
    );
    (time, peaks.into_iter().flatten().max().unwrap_or(0))
}

/// The longest time between two attempts that worked.
fn longest_gap(attempts: Vec<Option<Instant>>) -> Duration {
    let successes: Vec<_> = attempts.into_iter().flatten().collect();
    successes.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}

/// Makes a scheduled backup, and prints what it costs. Returns its name.
fn measure_backup(site: &Site) -> String {
    let volume = site.volume("kanidm-data-idm-main-0");
    let made = || {
        let mut files = fs::read_dir(volume.join("backups")).ok()?.flatten();
        files.find(|file| file.path().extension().is_some_and(|extension| extension == "gz"))
    };
    let server = memory_of("kanidmd server$", "RssAnon:");
    let probe = |number| {
        let write = site.as_admin(PODS[0], "idm_admin", |session| {
            let body = json!({"attrs": {"displayname": [format!("{number}")]}});
            session.call(reqwest::Method::PATCH, "/v1/person/witness", Some(body))
        });
        let peak = memory_of("kanidmd scripting backup", "VmHWM:");
        (write.ok().map(|_| Instant::now()), peak, site.is_pod_ready(PODS[0]))
    };
    let (time, probes) = meanwhile(probe, || {
        sleep(Duration::from_secs(1));
        let start = Instant::now();
        site.change(&json!({"backup": {"schedule": "@daily"}}));
        wait(|| made().is_some());
        start.elapsed()
    });
    site.change(&json!({"backup": null}));
    let file = made().unwrap();
    println!(
        "  database {} MiB, file {} KiB, server {server} MiB; a backup takes {time:.1?} and {} MiB, and the agent {} MiB",
        fs::metadata(volume.join("kanidm.db")).unwrap().len() >> 20,
        file.metadata().unwrap().len() >> 10,
        probes.iter().map(|(_, peak, _)| peak).max().unwrap(),
        memory_of("kaniward-agent", "VmHWM:"),
    );
    println!(
        "  meanwhile writes pause for up to {:.1?}, {} of {} fail, and the pod is unready at {} probes",
        longest_gap(probes.iter().map(|(written, ..)| *written).collect()),
        probes.iter().filter(|(written, ..)| written.is_none()).count(),
        probes.len(),
        probes.iter().filter(|(.., is_ready)| !is_ready).count(),
    );
    file.file_name().into_string().unwrap()
}

fn measure(persons: usize) {
    let site = Site::populated(&format!("bench-{persons}"), &replicas(1), persons);
    println!("{persons} persons");
    let name = measure_backup(&site);
    let file = fs::read(site.volume("kanidm-data-idm-main-0").join("backups").join(&name)).unwrap();

    let time = |work: &dyn Fn()| {
        let start = Instant::now();
        work();
        let time = start.elapsed();
        wait(|| site.kubectl.get(IDM).unwrap()["status"]["conditions"][0]["reason"] == "Ready");
        time
    };
    let answers = |_| {
        let is_up = site.is_pod_ready(PODS[0]) && site.client(PODS[0]).and_then(|client| client.ping()).is_ok();
        is_up.then(Instant::now)
    };
    let join = || {
        site.change(&replicas(2)["spec"]);
        wait(|| site.is_pod_ready(PODS[1]));
    };
    let (joining, attempts) = meanwhile(answers, || time(&join));
    assert!(site.has_person(PODS[1], &format!("p{}", persons - 1)).unwrap());
    println!("  a second server joins in {joining:.1?}, and the first is away for {:.1?}", longest_gap(attempts));

    let (baseline, peak) = own_restore(&file);
    let allowed = baseline * 2 + Duration::from_secs(30);
    println!("  Kanidm's own restore takes {baseline:.1?} and {peak} MiB, so the target is {allowed:.1?}");
    let report = |what: &str, time: Duration| {
        println!("  {what:<20} {time:6.1?}, {:.2} of the target", time.div_duration_f64(allowed));
    };
    report("joining", joining);
    let heal = || {
        site.lose_disk(PODS[1]);
        wait(|| site.is_pod_ready(PODS[1]));
    };
    report("healing a lost disk", time(&heal));
    assert!(site.has_person(PODS[1], &format!("p{}", persons - 1)).unwrap());

    let restore = site.restore("rewind", &json!({"local": {"fileName": name}}));
    let phase = || site.kubectl.text(&target(&restore), "/status/phase").unwrap_or_default();
    let start = Instant::now();
    site.kubectl.create(&restore).unwrap();
    wait(|| ["RebuildingReplicas", "Failed"].contains(&phase().as_str()));
    wait(|| site.is_pod_ready(PODS[0]));
    report("restoring one server", start.elapsed());
    wait(|| ["Completed", "Failed"].contains(&phase().as_str()));
    site.await_end(&restore, "Completed");
    report("restoring both", start.elapsed());
    site.delete();
}

fn healing() {
    let sizes = std::env::var("KANIWARD_BENCH_PERSONS").unwrap_or_else(|_| "1000,10000".to_owned());
    sizes.split(',').for_each(|persons| measure(persons.parse().unwrap()));
}
