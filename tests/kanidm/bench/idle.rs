//! Counting the requests that reach Kanidm and the API server.

use std::{thread::sleep, time::Duration};

use kaniward_api::identity::Kind;
use kaniward_harness::Kubectl;

use super::RESYNC;
use crate::cluster::Site;

/// Prints what the time from one resync to the next costs.
pub fn print_resync(site: &Site) {
    let operator = Site::operator();
    let before = [patches(operator), reads(operator)];
    sleep(RESYNC);
    let requests = site.requests_within(RESYNC).into_iter().filter(|request| request != "GET /status").count();
    let patches = patches(operator) - before[0];
    let reads = reads(operator) - before[1];
    println!("idle, in a minute: {requests} requests to Kanidm, {patches} patches, {reads} reads of the API server");
}

/// Waits, and returns how many reads and writes the API server had meanwhile.
pub fn reads_and_writes(time: Duration) -> (f64, f64) {
    let operator = Site::operator();
    let before = [reads(operator), writes(operator)];
    sleep(time);
    (reads(operator) - before[0], writes(operator) - before[1])
}

/// How often identity resources have been patched since the API server started.
pub fn patches(kubectl: &Kubectl) -> f64 {
    count(kubectl, &["PATCH"], |line| Kind::ALL.iter().any(|kind| line.contains(&kind.resource().plural)))
}

fn reads(kubectl: &Kubectl) -> f64 {
    count(kubectl, &["GET", "LIST"], is_about_a_kanidm)
}

fn writes(kubectl: &Kubectl) -> f64 {
    count(kubectl, &["POST", "PUT", "PATCH", "APPLY", "DELETE"], is_about_a_kanidm)
}

/// The metrics name no client. So this leaves out what the cluster itself reads and writes while it is idle.
fn is_about_a_kanidm(line: &str) -> bool {
    let own = ["leases", "nodes", "endpoints", "endpointslices", "servicecidrs", "serviceaccounts"];
    !line.contains(r#",resource="""#)
        && own.iter().all(|resource| !line.contains(&format!(r#",resource="{resource}""#)))
}

fn count(kubectl: &Kubectl, verbs: &[&str], is_counted: impl Fn(&str) -> bool) -> f64 {
    let metrics = kubectl.run("get --raw /metrics").unwrap();
    let has_verb = |line: &&str| verbs.iter().any(|verb| line.contains(&format!(r#"verb="{verb}""#)));
    let lines = metrics.lines().filter(|line| line.starts_with("apiserver_request_total")).filter(has_verb);
    lines.filter(|line| is_counted(line)).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}
