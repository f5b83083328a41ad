//! Causes, and the conditions that report them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kaniward_api::{annotations, identity::KanidmKey};
use kube::api::ObjectMeta;

/// The reason of a blocker that makes its condition Unknown rather than False.
pub const UNTESTED: &str = "Untested";
/// The reason of an identity's blocker while its Kanidm cannot be used.
pub const KANIDM_UNAVAILABLE: &str = "KanidmUnavailable";
/// The reason while a resource's Kanidm does not exist.
pub const KANIDM_MISSING: &str = "KanidmMissing";
/// The reason while `kaniop.rs/paused` is set.
pub const PAUSED: &str = "Paused";
/// The condition by which Flux and other users of kstatus stop waiting. It is absent unless it is True.
pub const STALLED: &str = "Stalled";

/// The reasons of `Ready` that no retry and no other object of the same sync will cure.
const NEEDS_A_PERSON: [&str; 25] = [
    "AdminSecretExists",
    "AdminSecretManagedElsewhere",
    "AwaitingRevive",
    "BackupDamaged",
    "ClaimsUnasked",
    "DataLost",
    "DomainMismatch",
    "DomainNameDiffers",
    "DomainsDiffer",
    "EntryBuiltIn",
    "EntryExists",
    "EntryReserved",
    "Failed",
    "ImageRequired",
    "InvalidSpec",
    "NameTaken",
    "NotEntryManager",
    "RenameSourceWrong",
    "ResourceNotWatched",
    "RestoreUnfinished",
    "RightsMissing",
    "SecretNotOurs",
    "TokenExpired",
    "UpgradeCheckFailed",
    "VersionIncompatible",
];

const MAX_MESSAGE: usize = 4096;

/// Why something is not as it should be: the reason and the message of a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub reason: &'static str,
    pub message: String,
}

impl Blocker {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// The state of whatever no server has been asked about.
    pub fn untested() -> Self {
        Self::new(UNTESTED, "Waiting for a Ready server to test on")
    }

    pub fn paused() -> Self {
        Self::new(PAUSED, format!("Nothing is changed while the annotation {} is set", annotations::PAUSED))
    }

    /// What a resource says while its Kanidm does not exist.
    pub fn kanidm_missing(kanidm: &KanidmKey) -> Self {
        Self::new(KANIDM_MISSING, format!("Waiting for Kanidm {kanidm} to exist"))
    }

    /// What an identity says while it cannot use its Kanidm.
    pub fn kanidm_unavailable(kanidm: &KanidmKey, why: &str) -> Self {
        Self::new(KANIDM_UNAVAILABLE, format!("Waiting for Kanidm {kanidm}: {why}"))
    }

    /// One blocker for several faults, if there is any.
    pub fn joined(reason: &'static str, parts: impl IntoIterator<Item = impl ToString>) -> Option<Self> {
        let parts: Vec<_> = parts.into_iter().map(|part| part.to_string()).collect();
        (!parts.is_empty()).then(|| Self::new(reason, parts.join("; ")))
    }
}

/// Builds conditions, keeping the time of each that has not changed.
pub struct Conditions<'a> {
    stored: &'a [Condition],
    generation: Option<i64>,
    now: Timestamp,
    pub list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn new(stored: &'a [Condition], meta: &ObjectMeta, now: Timestamp) -> Self {
        Self { stored, generation: meta.generation, now, list: vec![] }
    }

    pub fn set(&mut self, type_: &str, status: &str, reason: &str, message: &str) {
        let unchanged = self.stored.iter().find(|old| old.type_ == type_ && old.status == status);
        self.list.push(Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE)].to_owned(),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or(Time(self.now), |old| old.last_transition_time.clone()),
        });
        if type_ == "Ready" && status == "False" && NEEDS_A_PERSON.contains(&reason) {
            self.set(STALLED, "True", reason, message);
        }
    }

    /// Keeps the stored conditions that have not been set anew, each with the generation that it had.
    pub fn keep_others(&mut self) {
        let is_kept = |old: &&Condition| old.type_ != STALLED && self.list.iter().all(|new| new.type_ != old.type_);
        let kept: Vec<_> = self.stored.iter().filter(is_kept).cloned().collect();
        self.list.extend(kept);
    }

    /// True unless there is a blocker.
    pub fn good(&mut self, type_: &str, blocker: Option<&Blocker>, reason: &str, message: &str) {
        match blocker {
            Some(blocker) if blocker.reason == UNTESTED => self.set(type_, "Unknown", blocker.reason, &blocker.message),
            Some(blocker) => self.set(type_, "False", blocker.reason, &blocker.message),
            None => self.set(type_, "True", reason, message),
        }
    }

    /// False unless there is a blocker.
    pub fn bad(&mut self, type_: &str, blocker: Option<&Blocker>, reason: &str, message: &str) {
        match blocker {
            Some(blocker) => self.set(type_, "True", blocker.reason, &blocker.message),
            None => self.set(type_, "False", reason, message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(stored: &[Condition], reason: &'static str) -> Vec<Condition> {
        let mut conditions = Conditions::new(stored, &ObjectMeta::default(), Timestamp::UNIX_EPOCH);
        conditions.good("Ready", Some(&Blocker::new(reason, "why")), "", "");
        conditions.keep_others();
        conditions.list
    }

    #[test]
    fn stalled_comes_and_goes_with_a_cause_that_needs_a_person() {
        let types = |conditions: &[Condition]| conditions.iter().map(|each| each.type_.clone()).collect::<Vec<_>>();
        let lost = after(&[], "DataLost");
        assert_eq!(types(&lost), ["Ready", STALLED]);
        assert_eq!(types(&after(&lost, "InvalidSpec")), ["Ready", STALLED]);
        assert_eq!(types(&after(&lost, "RollingOut")), ["Ready"]);
    }
}
