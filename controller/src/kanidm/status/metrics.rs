//! A Kanidm's state as metrics. They follow its status, so that an alert and `kubectl` never disagree.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kaniward_api::{KanidmStatus, identity::KanidmKey};
use kaniward_metrics::{METRICS, Reading};

use super::conditions::{DIRECTORY_SYNCED, TLS_SECRET_READY};
use crate::kanidm::{brake::DELETIONS_ALLOWED, secrets::tls::WRONG_HOST, state::ClusterState};

fn labels(key: &KanidmKey) -> [(&'static str, &str); 2] {
    [("namespace", &key.namespace), ("kanidm", &key.name)]
}

fn pod_labels<'a>(key: &'a KanidmKey, pod: &'a str) -> Vec<(&'static str, &'a str)> {
    labels(key).into_iter().chain([("pod", pod)]).collect()
}

pub fn of_status(key: &KanidmKey, status: &KanidmStatus, has_backups: bool) -> Vec<Reading> {
    let own = labels(key);
    let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.0.as_second());
    let condition = |type_: &str| status.conditions.iter().find(|condition| condition.type_ == type_);
    let is_ready = condition("Ready").is_some_and(|ready| ready.status == "True");
    let mut all = vec![METRICS.kanidm_ready.reading(&own, is_ready.into())];
    let synced = condition(DIRECTORY_SYNCED).filter(|synced| synced.status != "Unknown");
    all.extend(synced.map(|synced| METRICS.directory_synced.reading(&own, (synced.status == "True").into())));
    let allowed = condition(DELETIONS_ALLOWED);
    all.extend(allowed.map(|allowed| METRICS.deletions_held.reading(&own, (allowed.status == "False").into())));
    if condition(TLS_SECRET_READY).is_some_and(|tls| tls.reason == WRONG_HOST) {
        let host = status.tls_certificate_hosts.iter().flatten().next().map_or("", String::as_str);
        all.push(METRICS.tls_certificate_wrong_host.reading(&[own[0], own[1], ("host", host)], 1));
    }
    let tls = seconds(&status.tls_certificate_expiry);
    all.extend(tls.map(|time| METRICS.tls_certificate_expiry_timestamp_seconds.reading(&own, time)));
    let backup = has_backups.then(|| seconds(&status.last_backup_time).unwrap_or(0));
    all.extend(backup.map(|time| METRICS.backup_last_success_timestamp_seconds.reading(&own, time)));
    for replica in &status.replica_statuses {
        let own = pod_labels(key, &replica.pod_name);
        let expiry = seconds(&replica.certificate_expiry);
        all.push(METRICS.replica_ready.reading(&own, replica.is_ready().into()));
        all.extend(expiry.map(|time| METRICS.replica_certificate_expiry_timestamp_seconds.reading(&own, time)));
    }
    all
}

/// These are in no status, since it would have to be written at every pass.
pub fn of_reports(key: &KanidmKey, state: &ClusterState) -> Vec<Reading> {
    let mut all = vec![];
    for (pod, report) in state.nodes.iter().filter_map(|node| Some((&node.name, node.report.as_ref().ok()?))) {
        let own = pod_labels(key, pod);
        all.extend(report.in_sync.map(|_| METRICS.replica_lag_seconds.reading(&own, report.lag_seconds.cast_signed())));
        if let Some(disk) = &report.disk {
            all.push(METRICS.replica_disk_available_bytes.reading(&own, disk.available.cast_signed()));
            all.push(METRICS.replica_disk_capacity_bytes.reading(&own, disk.capacity.cast_signed()));
            all.push(METRICS.replica_disk_low.reading(&own, disk.is_low().into()));
        }
    }
    all
}
