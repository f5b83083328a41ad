//! Turning what a pass found into a status. No I/O.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{
    Findings,
    identity::{COMMON_STATUS_FIELDS, IdentityStatus, Kind},
};
use kaniward_directory::{Attribute, DISABLED, Desired, Entry};
use kaniward_index::Identity;
use serde_json::{Value, json};

use crate::runtime::{
    conditions::{Blocker, Conditions, KANIDM_MISSING, KANIDM_UNAVAILABLE, PAUSED},
    images::DOWNLOADING,
};

const READY: &str = "Ready";
/// The condition that says whether the resource has an entry.
pub const EXISTS: &str = "Exists";
/// The reason while an entry that the resource needs is not in Kanidm.
pub const AWAITING_ENTRIES: &str = "AwaitingEntries";
/// The reason while another resource has the entry that this one is to rename.
pub const AWAITING_RENAME: &str = "AwaitingRename";

/// What the steps of a pass have found so far.
pub struct Report {
    /// The last status, with the fields that this pass has learnt anew.
    pub status: IdentityStatus,
    /// Conditions that count towards `Ready`.
    required: Vec<(&'static str, Result<(), Blocker>)>,
    /// Conditions that do not.
    informative: Vec<(&'static str, Result<(), Blocker>)>,
    /// The reasons of conditions that hold, where that is not just their type.
    reasons: Vec<(&'static str, &'static str)>,
    /// Why the pass ended early.
    halted: Option<Blocker>,
}

impl Report {
    pub fn new(identity: &Identity) -> Self {
        Self { status: identity.status.clone(), required: vec![], informative: vec![], reasons: vec![], halted: None }
    }

    /// Notes the outcome of a step. Of several outcomes for one condition, the first failure counts.
    pub fn note(&mut self, condition: &'static str, outcome: Result<(), Blocker>) {
        match self.required.iter_mut().find(|(known, _)| *known == condition) {
            Some((_, earlier)) => *earlier = earlier.clone().and(outcome),
            None => self.required.push((condition, outcome)),
        }
    }

    /// Notes that a condition holds, and why.
    pub fn note_reason(&mut self, condition: &'static str, reason: &'static str) {
        self.note(condition, Ok(()));
        self.reasons.push((condition, reason));
    }

    /// Whether no step has failed for a condition.
    pub fn holds(&self, condition: &str) -> bool {
        self.required.iter().all(|(known, outcome)| *known != condition || outcome.is_ok())
    }

    /// Whether no step has failed at all.
    pub fn is_clear(&self) -> bool {
        self.required.iter().all(|(_, outcome)| outcome.is_ok())
    }

    /// Repeats the webhook's warnings, which users of GitOps never see.
    pub fn warn(&mut self, warnings: &Findings) {
        self.informative.extend(Blocker::joined("Warnings", warnings).map(|blocker| ("WarningFree", Err(blocker))));
    }

    /// Notes why the pass ended early.
    pub fn halt(&mut self, blocker: Blocker) {
        self.halted = Some(blocker);
    }

    /// Notes why the resource has no entry, and drops all that the last status said of one.
    pub fn no_entry(&mut self, blocker: &Blocker) {
        self.status = IdentityStatus::default();
        self.note(EXISTS, Err(blocker.clone()));
    }

    /// Adds what the entry shows of itself.
    pub fn describe_entry(
        &mut self,
        kind: Kind,
        desired: &Desired,
        entry: &Entry,
        hides_validity: bool,
        now: Timestamp,
    ) {
        self.required.insert(0, (EXISTS, Ok(())));
        self.status.uuid = Some(entry.uuid().to_owned());
        let gid = entry.first(Attribute::GidNumber).and_then(|gid| gid.parse().ok());
        self.status.gid = gid.filter(|_| kind.status_fields().contains(&"gid"));
        for (condition, class) in desired.class_conditions {
            self.informative.push((condition, check(entry.is(*class), "NotEnabled", "The entry does not have it")));
        }
        if kind == Kind::Person {
            let remedy = "Annotate with kaniop.rs/reset-link to get a link for setting one";
            self.informative.push(("Credential", check(entry.has_credential(), "NoCredential", remedy)));
            self.status.credential_state = Some(if entry.has_credential() { "present" } else { "absent" }.to_owned());
        }
        if matches!(kind, Kind::Person | Kind::ServiceAccount) {
            // A time that Kanidm hides from us is taken to be the one in the spec.
            let time = |attribute| entry.time(attribute).or_else(|| desired.time(attribute).filter(|_| hides_validity));
            self.informative.push(("Valid", check_validity(time(Attribute::ValidFrom), time(Attribute::Expire), now)));
        }
        if kind == Kind::OAuth2Client {
            let list = |attribute| Some(entry.to_vec(attribute)).filter(|values| !values.is_empty());
            self.status.origin = list(Attribute::RedirectUrl);
            self.status.claims_map = list(Attribute::ClaimMap);
            self.status.scope_map = list(Attribute::ScopeMap);
            self.status.sup_scope_map = list(Attribute::SupScopeMap);
        }
    }

    /// The status that all this amounts to. `Ready` is its first condition.
    pub fn finish(&self, identity: &Identity, now: Timestamp) -> IdentityStatus {
        let mut all = Conditions::new(&identity.status.conditions, &identity.metadata, now);
        let cause =
            self.halted.as_ref().or_else(|| self.required.iter().find_map(|(_, outcome)| outcome.as_ref().err()));
        all.good(READY, cause, READY, "The entry matches the spec");
        for (condition, outcome) in self.required.iter().chain(&self.informative) {
            let reason = self.reasons.iter().find(|(known, _)| known == condition).map_or(condition, |(_, own)| own);
            all.good(condition, outcome.as_ref().err(), reason, "");
        }
        // If the pass learnt nothing about the entry, the old conditions stay, each with the generation that it had.
        if self.halted.is_some() && self.required.iter().all(|(condition, _)| *condition != EXISTS) {
            all.keep_others();
        }
        IdentityStatus {
            observed_generation: identity.metadata.generation,
            ready: cause.is_none(),
            kanidm_ref: identity.target.kanidm.to_string(),
            conditions: all.list,
            ..self.status.clone()
        }
    }
}

fn check(holds: bool, reason: &'static str, message: &str) -> Result<(), Blocker> {
    if holds { Ok(()) } else { Err(Blocker::new(reason, message)) }
}

fn check_validity(from: Option<Timestamp>, until: Option<Timestamp>, now: Timestamp) -> Result<(), Blocker> {
    check(until != Some(DISABLED), "Disabled", "The account is disabled")?;
    check(from.is_none_or(|from| from <= now), "NotYetValid", "The account is not valid yet")?;
    check(until.is_none_or(|until| now < until), "Expired", "The account has expired")
}

/// Whether a resource's status says that all is well with its present spec.
pub fn is_settled(identity: &Identity) -> bool {
    let Identity { status, metadata, .. } = identity;
    status.ready && status.observed_generation == metadata.generation && !identity.is_terminating()
}

/// A merge patch that sets, or else removes, each field of the kind.
pub fn as_patch(kind: Kind, status: &IdentityStatus) -> Value {
    let mut status = json!(status);
    COMMON_STATUS_FIELDS.iter().chain(kind.status_fields()).map(|field| (*field, status[field].take())).collect()
}

/// The `Ready` condition, if it has a new cause that is worth an Event. A wait that ends by itself is not.
pub fn cause_for_event<'a>(old: &IdentityStatus, new: &'a IdentityStatus) -> Option<&'a Condition> {
    const WAITS: [&str; 6] =
        [AWAITING_ENTRIES, AWAITING_RENAME, DOWNLOADING, KANIDM_MISSING, KANIDM_UNAVAILABLE, PAUSED];
    let is_known = |new: &Condition| old.conditions.iter().any(|old| old.type_ == READY && old.reason == new.reason);
    new.conditions.first().filter(|ready| !new.ready && !is_known(ready) && !WAITS.contains(&ready.reason.as_str()))
}

#[cfg(test)]
mod tests {
    use kaniward_directory::Class;

    use super::*;
    use crate::identity::testing::{desired, entry, minute, resource};

    /// The status of a group that had the status `old`, after `steps`.
    fn after(old: &IdentityStatus, steps: impl FnOnce(&mut Report)) -> IdentityStatus {
        let identity = resource(Kind::Group, &json!({"status": old}));
        let mut report = Report::new(&identity);
        steps(&mut report);
        report.finish(&identity, minute(0))
    }

    fn describe(report: &mut Report) {
        let entry = entry(&[Class::PosixGroup]);
        report.describe_entry(Kind::Group, &desired(Kind::Group, &json!({})), &entry, false, minute(0));
    }

    fn reasons(status: &IdentityStatus) -> String {
        status.conditions.iter().map(|each| each.reason.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_first_failed_step_is_the_cause_and_a_missing_class_is_none() {
        let ready = after(&IdentityStatus::default(), describe);
        assert_eq!((ready.ready, reasons(&ready).as_str()), (true, "Ready Exists PosixInitialized NotEnabled"));
        let refused = after(&ready, |report| {
            for outcome in [Ok(()), Err(Blocker::new("First", "")), Err(Blocker::new("Second", "")), Ok(())] {
                report.note("Updated", outcome);
            }
            describe(report);
        });
        assert_eq!(
            (refused.ready, reasons(&refused).as_str()),
            (false, "First Exists First PosixInitialized NotEnabled")
        );
    }

    #[test]
    fn a_halt_keeps_what_was_known_of_the_entry_unless_there_is_none() {
        let ready = after(&IdentityStatus::default(), describe);
        let paused = after(&ready, |report| report.halt(Blocker::paused()));
        assert_eq!(
            (reasons(&paused).as_str(), paused.uuid),
            ("Paused Exists PosixInitialized NotEnabled", ready.uuid.clone())
        );
        let taken = after(&ready, |report| {
            report.no_entry(&Blocker::new("NameTaken", ""));
            report.halt(Blocker::new("NameTaken", ""));
        });
        assert_eq!((reasons(&taken).as_str(), taken.uuid), ("NameTaken NameTaken NameTaken", None));
    }

    #[test]
    fn only_a_new_cause_that_needs_someone_is_an_event() {
        let status = |reason: Option<&'static str>| {
            after(&IdentityStatus::default(), |report| report.halted = reason.map(|reason| Blocker::new(reason, "")))
        };
        let cases = [
            (None, Some("NameTaken"), true),
            (Some("Paused"), Some("NameTaken"), true),
            (Some("NameTaken"), Some("NameTaken"), false),
            (Some("NameTaken"), None, false),
            (None, Some(AWAITING_ENTRIES), false),
        ];
        for (old, new, is_event) in cases {
            assert_eq!(cause_for_event(&status(old), &status(new)).is_some(), is_event, "{old:?} to {new:?}");
        }
    }

    #[test]
    fn an_account_is_valid_from_its_start_until_its_expiry() {
        for (now, reason) in [(0, Some("NotYetValid")), (1, None), (2, Some("Expired"))] {
            let outcome = check_validity(Some(minute(1)), Some(minute(2)), minute(now));
            assert_eq!(outcome.err().map(|blocker| blocker.reason), reason);
        }
    }
}
