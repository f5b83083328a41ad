//! Many Kanidms under one operator: what they cost while idle, and whether those that hang delay the others.

use std::{
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{editor::Editor, idle, install_as_released, print_percentiles, quick_or, resident, timed};
use crate::{
    cluster::{IDM, PODS, Site},
    operator::{self, install},
};

pub fn fleet() {
    let count: u8 = quick_or(10, 50);
    let operator = Site::operator();
    install_as_released(operator);
    let first = Site::new("bench-fleet");
    let others: Vec<_> = (1..count).map(|number| first.neighbour(&format!("bench-fleet-{number}"))).collect();
    let all: Vec<_> = [&first].into_iter().chain(&others).collect();
    for some in all.chunks(5) {
        for site in some {
            site.apply(&json!({}));
        }
        for site in some {
            site.await_ready();
        }
    }
    sleep(Duration::from_secs(20));

    // A settled Kanidm has its objects read once in five minutes.
    let minutes: u8 = quick_or(1, 5);
    let (reads, writes) = idle::reads_and_writes(Duration::from_mins(minutes.into()));
    let each = reads / f64::from(count) / f64::from(minutes);
    println!("{count} idle Kanidms: {each:.1} reads a minute for each, and {writes} writes in all");
    resident::print("a follower and the leader", resident::REPLICAS);
    resident::print("the agents", resident::AGENTS);

    let client = first.client(PODS[0]).unwrap();
    let mut editor = Editor::new(&first, &client);
    measure("all answer", &first, &mut editor);
    let hanging = &others[..others.len() / 2];
    let processes: Vec<_> = hanging.iter().flat_map(processes_of).collect();
    signal("STOP", &processes);
    measure(&format!("{} hang", hanging.len()), &first, &mut editor);
    signal("CONT", &processes);
    install(operator, operator::RESYNC);
}

/// Times changes to a Kanidm and to a person in it, for two of its resyncs.
fn measure(when: &str, site: &Site, editor: &mut Editor<'_>) {
    let start = Instant::now();
    let mut passes = vec![];
    let mut edits = vec![];
    while start.elapsed() < Duration::from_secs(40) {
        passes.push(timed(|| {
            site.change(&json!({"identityPolicy": {"deletionBrake": {"count": start.elapsed().as_millis() + 1}}}));
            site.kubectl
                .await_that(IDM, |idm| idm["status"]["observedGeneration"] == idm["metadata"]["generation"])
                .unwrap();
        }));
        edits.push(editor.edit());
        sleep(Duration::from_millis(500));
    }
    print_percentiles(&format!("{when}: a change of a Kanidm"), passes);
    print_percentiles(&format!("{when}: an edit of a person"), edits);
}

/// The agent and the server of a site, which have its pod's files mounted.
fn processes_of(site: &Site) -> Vec<String> {
    let pod = site.pod_uid(PODS[0]);
    let is_in_pod = |folder: &fs::DirEntry| {
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        read("comm").starts_with("kani") && read("mountinfo").contains(&pod)
    };
    let folders = fs::read_dir("/proc").unwrap().flatten().filter(is_in_pod);
    let found: Vec<_> = folders.map(|folder| folder.file_name().into_string().unwrap()).collect();
    assert_eq!(found.len(), 2, "the processes of {}", site.kubectl.namespace);
    found
}

fn signal(name: &str, processes: &[String]) {
    assert!(Command::new("kill").args(["-s", name]).args(processes).status().unwrap().success());
}
