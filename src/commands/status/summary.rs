//! What there is to say about one Kanidm. No I/O. Its fields are what `-o json` prints.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{
    KanidmStatus,
    backup::{OperationStatus, Phase},
    decode,
    identity::{KanidmKey, Kind},
    kanidm::{ReplicaStatus, Role},
};
use kaniward_index::Identity;
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;

use super::schedule::Schedule;

/// How early an expiring certificate counts as a problem. The chart's alert uses the same time.
const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);
/// How many identities that are not ready are named.
const MAX_NAMED_IDENTITIES: usize = 5;

/// The identities, backups and schedules, of any Kanidm, that the user may list.
#[derive(Default)]
pub struct Related {
    pub identities: Vec<Identity>,
    pub backups: Vec<DynamicObject>,
    pub schedules: Vec<DynamicObject>,
    /// Whether some could not be listed.
    pub is_partial: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub domain: String,
    pub ready: bool,
    pub replicas: Vec<Replica>,
    pub admin_secret: Option<String>,
    /// Absent while they are untested.
    pub admin_passwords_work: Option<bool>,
    pub tls_certificate_expiry: Option<Timestamp>,
    pub backup_schedule: Option<String>,
    pub last_scheduled_backup: Option<Timestamp>,
    /// Its KanidmBackupSchedules.
    pub schedules: Vec<Schedule>,
    /// The newest KanidmBackup that was completed.
    pub last_export: Option<Export>,
    pub identities: Vec<Count>,
    /// Whether there may be identities and exports that the user cannot list.
    pub partial: bool,
    pub problems: Vec<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    pub pod: String,
    pub role: Role,
    pub ready: bool,
    pub in_sync: Option<bool>,
    pub lag_seconds: Option<i64>,
    pub version: Option<String>,
    pub certificate_expiry: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Export {
    pub name: String,
    pub time: Timestamp,
}

#[derive(Serialize)]
pub struct Count {
    pub kind: &'static str,
    pub ready: usize,
    pub total: usize,
}

#[derive(Serialize)]
pub struct Problem {
    pub reason: String,
    pub message: String,
    /// Absent where the message says it, or nothing needs doing.
    pub remedy: Option<String>,
}

impl Summary {
    pub fn new(kanidm: &DynamicObject, related: &Related, now: Timestamp) -> Self {
        let key = KanidmKey { namespace: kanidm.namespace().unwrap_or_default(), name: kanidm.name_any() };
        let status: KanidmStatus = decode(&kanidm.data, "status").unwrap_or_default();
        let identities: Vec<_> = related.identities.iter().filter(|each| each.target.kanidm == key).collect();
        let holds = |type_: &str| {
            let condition = status.conditions.iter().find(|each| each.type_ == type_ && each.status != "Unknown");
            condition.map(|condition| condition.status == "True")
        };
        let count = |kind: Kind| {
            let all = || identities.iter().filter(|each| each.kind == kind);
            Count { kind: kind.name(), ready: all().filter(|each| each.status.ready).count(), total: all().count() }
        };
        let spec = &kanidm.data["spec"];
        let is_current = status.observed_generation == kanidm.metadata.generation;
        let mut problems = Vec::from_iter((!is_current).then(unobserved));
        problems.extend(own_problems(&key, &status, now));
        problems.extend(identity_problems(&identities));
        let schedules: Vec<_> = related.schedules.iter().filter_map(|each| Schedule::new(each, &key)).collect();
        problems.extend(schedules.iter().flat_map(Schedule::problems));
        Self {
            domain: spec["domain"].as_str().unwrap_or_default().to_owned(),
            ready: is_current && holds("Ready") == Some(true),
            replicas: status.replica_statuses.iter().map(|replica| Replica::new(replica, now)).collect(),
            admin_passwords_work: holds("AdminPasswordsValid"),
            admin_secret: status.secret_name,
            tls_certificate_expiry: status.tls_certificate_expiry.map(|time| time.0),
            backup_schedule: spec["backup"]["schedule"].as_str().map(str::to_owned),
            last_scheduled_backup: status.last_backup_time.map(|time| time.0),
            last_export: related.backups.iter().filter_map(|backup| export(backup, &key)).max_by_key(|each| each.time),
            schedules,
            identities: Kind::ALL.map(count).into(),
            partial: related.is_partial,
            problems,
            namespace: key.namespace,
            name: key.name,
        }
    }
}

impl Replica {
    fn new(status: &ReplicaStatus, now: Timestamp) -> Self {
        let lag = status.lagging_since.as_ref().map(|since| now.duration_since(since.0).as_secs().max(0));
        Self {
            pod: status.pod_name.clone(),
            role: status.role,
            ready: status.is_ready(),
            in_sync: status.in_sync,
            lag_seconds: lag.or((status.in_sync == Some(true)).then_some(0)),
            version: status.version.clone(),
            certificate_expiry: status.certificate_expiry.as_ref().map(|time| time.0),
        }
    }
}

fn export(backup: &DynamicObject, of: &KanidmKey) -> Option<Export> {
    let status: OperationStatus = decode(&backup.data, "status").ok()?;
    let is_its = backup.namespace()? == of.namespace && backup.data["spec"]["targetRef"]["name"] == of.name;
    let time = status.phase_since.filter(|_| is_its && status.phase == Phase::Completed)?.0;
    Some(Export { name: backup.name_any(), time })
}

fn unobserved() -> Problem {
    Problem {
        reason: "NotObserved".to_owned(),
        message: "Kaniward has not looked at this spec yet, so the rest may be out of date".to_owned(),
        remedy: Some(
            "If this lasts, check its pods: kubectl get pods -A -l app.kubernetes.io/name=kaniward".to_owned(),
        ),
    }
}

fn own_problems(key: &KanidmKey, status: &KanidmStatus, now: Timestamp) -> Vec<Problem> {
    let is_bad = |condition: &&Condition| match (condition.type_.as_str(), condition.reason.as_str()) {
        // These only sum up others.
        ("Available" | "Initialized", _) => false,
        ("Progressing" | "ReplicaFailure", reason) => condition.status == "True" || reason == "Paused",
        (_, reason) => condition.status == "False" || reason == "Warnings",
    };
    let mut problems: Vec<Problem> = vec![];
    for Condition { reason, message, .. } in status.conditions.iter().filter(is_bad) {
        if problems.iter().all(|known| known.reason != *reason) {
            problems.push(Problem {
                reason: reason.clone(),
                message: message.clone(),
                remedy: remedy(reason, key, status),
            });
        }
    }
    let left = status.tls_certificate_expiry.as_ref().map(|expiry| expiry.0.duration_since(now));
    if left.is_some_and(|left| left.is_positive() && left < EXPIRY_WARNING) {
        problems.push(Problem {
            reason: "CertificateExpiring".to_owned(),
            message: "The certificate in the TLS Secret expires within two weeks".to_owned(),
            remedy: remedy("TlsCertificateExpired", key, status),
        });
    }
    problems
}

/// The next step, for the reasons whose messages give only the cause.
fn remedy(reason: &str, KanidmKey { namespace, name }: &KanidmKey, status: &KanidmStatus) -> Option<String> {
    let unready = status.replica_statuses.iter().find(|replica| !replica.is_ready());
    let pod = unready.or(status.replica_statuses.first()).map_or("POD", |replica| &replica.pod_name);
    Some(match reason {
        "TlsSecretMissing" | "TlsSecretInvalid" => {
            format!("Supply it: kubectl create secret tls SECRET -n {namespace} --cert=tls.crt --key=tls.key")
        }
        "TlsCertificateExpired" => "Renew it in that Secret, and the servers take it up".to_owned(),
        "TlsCertificateWrongHost" => "Correct whatever issues that Secret".to_owned(),
        "ReplicasNotReady" | "WaitingForNodes" | "ClaimsUnasked" | "NoMember" => {
            format!("If this lasts: kubectl describe pod {pod} -n {namespace}, and kubectl logs {pod} -n {namespace}")
        }
        "BackupFailed" => format!("Check the space on its volume, and kubectl logs {pod} -n {namespace}"),
        "DiskNearlyFull" | "NoRoomToUpgrade" => {
            "Raise the storage request, or keep fewer backups with spec.backup.versions".to_owned()
        }
        "FailedCreate" | "ChildRejected" => "Change the spec, or the quota or policy that refuses it".to_owned(),
        "ScaledToZero" => "To start it, raise a group's replicas, and remove spec.replicas if that is set".to_owned(),
        "Paused" => format!("To resume: kubectl annotate kanidm {name} -n {namespace} kaniop.rs/paused-"),
        "CrdMissing" => "Install the Gateway API's CRDs, or remove spec.gateway".to_owned(),
        "LoginBlocked" => "A lock lifts by itself. Find what logs in with an old password".to_owned(),
        "StepFailed" | "ReconcileFailed" | "SnapshotFailed" | "MailSenderStarting" => {
            format!("Kaniward keeps trying. For more: kubectl events -n {namespace}")
        }
        _ => return None,
    })
}

fn identity_problems(identities: &[&Identity]) -> Vec<Problem> {
    let unready: Vec<_> = identities.iter().filter(|each| !each.status.ready).collect();
    let describe = |identity: &&&Identity| {
        let (reason, message) = identity
            .status
            .cause()
            .map_or(("NotObserved", "Kaniward has not looked at it yet"), |why| (&why.reason, &why.message));
        Problem { reason: reason.to_owned(), message: format!("{identity}: {message}"), remedy: None }
    };
    let more = unready.len().checked_sub(MAX_NAMED_IDENTITIES).filter(|more| *more > 0).map(|more| Problem {
        reason: "IdentitiesNotReady".to_owned(),
        message: format!("{more} more identities are not ready"),
        remedy: Some("List them: kubectl get kaniop -A".to_owned()),
    });
    unready.iter().take(MAX_NAMED_IDENTITIES).map(describe).chain(more).collect()
}
