//! Turning what a visit found into a status. No I/O.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{
    Findings,
    identity::{COMMON_STATUS_FIELDS, IdentityStatus, Kind},
};
use kaniward_client::kanidm::Entry;
use kaniward_index::Identity;
use serde_json::{Value, json};

use super::{
    describe::{Description, EXPIRE, VALID_FROM, Want},
    entry::AWAITING_ENTRIES,
    visit::KANIDM_MISSING,
};
use crate::runtime::{
    conditions::{Blocker, Conditions, KANIDM_UNAVAILABLE},
    images::DOWNLOADING,
};

const READY: &str = "Ready";
const EXISTS: &str = "Exists";

pub struct Report {
    /// The last status, with the fields that this visit has learnt anew.
    pub status: IdentityStatus,
    /// Conditions that count towards `Ready`.
    required: Vec<(&'static str, Result<(), Blocker>)>,
    informative: Vec<(&'static str, Result<(), Blocker>)>,
    /// Why the visit ended early.
    halted: Option<Blocker>,
}

impl Report {
    pub fn new(identity: &Identity) -> Self {
        Self { status: identity.status.clone(), required: vec![], informative: vec![], halted: None }
    }

    /// Of several outcomes for one condition, the first failure counts.
    pub fn note(&mut self, condition: &'static str, outcome: Result<(), Blocker>) {
        match self.required.iter_mut().find(|(known, _)| *known == condition) {
            Some((_, earlier)) => *earlier = earlier.clone().and(outcome),
            None => self.required.push((condition, outcome)),
        }
    }

    /// GitOps users never see the webhook's warnings, so they are repeated.
    pub fn warn(&mut self, warnings: &Findings) {
        self.informative.extend(Blocker::joined("Warnings", warnings).map(|blocker| ("WarningFree", Err(blocker))));
    }

    pub fn halt(&mut self, blocker: Blocker) {
        self.halted = Some(blocker);
    }

    /// The resource has no entry.
    pub fn absent(&mut self, blocker: &Blocker) {
        self.status = IdentityStatus::default();
        self.note(EXISTS, Err(blocker.clone()));
    }

    /// Adds what the entry shows of itself.
    pub fn describe(
        &mut self,
        identity: &Identity,
        description: &Description,
        entry: &Entry,
        hides_validity: bool,
        now: Timestamp,
    ) {
        self.required.insert(0, (EXISTS, Ok(())));
        let fields = identity.kind.status_fields();
        self.status.uuid = Some(entry.uuid().to_owned());
        self.status.gid = entry.first("gidnumber").and_then(|gid| gid.parse().ok()).filter(|_| fields.contains(&"gid"));
        let check =
            |holds: bool, reason, message: &str| if holds { Ok(()) } else { Err(Blocker::new(reason, message)) };
        for (condition, class) in &description.markers {
            self.informative
                .push((condition, check(entry.has("class", class), "NotEnabled", "The entry does not have it")));
        }
        if identity.kind == Kind::Person {
            let has_any =
                ["primary_credential", "passkeys", "attested_passkeys"].iter().any(|kind| entry.first(kind).is_some());
            let remedy = "Annotate with kaniop.rs/reset-link to get a link for setting one";
            self.informative.push(("Credential", check(has_any, "NoCredential", remedy)));
        }
        if matches!(identity.kind, Kind::Person | Kind::ServiceAccount) {
            let wanted = |name| {
                description.wants().find_map(|want| {
                    if let Want::Time(own, time) = want { (*own == name).then_some(*time) } else { None }
                })
            };
            let time = |name| entry.time(name).or_else(|| wanted(name).filter(|_| hides_validity));
            let started =
                check(time(VALID_FROM).is_none_or(|from| from <= now), "NotYetValid", "The account is not valid yet");
            let unexpired = check(time(EXPIRE).is_none_or(|until| now < until), "Expired", "The account has expired");
            self.informative.push(("Valid", started.and(unexpired)));
        }
        if identity.kind == Kind::OAuth2Client {
            let list = |attribute| Some(entry.all(attribute).to_vec()).filter(|values| !values.is_empty());
            self.status.origin = list("oauth2_rs_origin");
            self.status.claims_map = list("oauth2_rs_claim_map");
            self.status.scope_map = list("oauth2_rs_scope_map");
            self.status.sup_scope_map = list("oauth2_rs_sup_scope_map");
        }
    }

    pub fn finish(&self, identity: &Identity, now: Timestamp) -> IdentityStatus {
        let mut all = Conditions::new(&identity.status.conditions, &identity.metadata, now);
        let cause =
            self.halted.as_ref().or_else(|| self.required.iter().find_map(|(_, outcome)| outcome.as_ref().err()));
        all.good(READY, cause, READY, "The entry matches the spec");
        for (condition, outcome) in self.required.iter().chain(&self.informative) {
            all.good(condition, outcome.as_ref().err(), condition, "");
        }
        // Where nothing was learnt about the entry, what was last known stands, under its own generation.
        if self.halted.is_some() && self.required.iter().all(|(condition, _)| *condition != EXISTS) {
            let is_unset = |old: &&Condition| all.list.iter().all(|new| new.type_ != old.type_);
            let kept: Vec<_> = identity.status.conditions.iter().filter(is_unset).cloned().collect();
            all.list.extend(kept);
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

/// A merge patch that sets, or else removes, each field of the kind.
pub fn as_patch(kind: Kind, status: &IdentityStatus) -> Value {
    let mut status = json!(status);
    COMMON_STATUS_FIELDS.iter().chain(kind.status_fields()).map(|field| (*field, status[field].take())).collect()
}

/// A new cause that is worth an Event. Waits that end by themselves are not.
pub fn news<'a>(old: &IdentityStatus, new: &'a IdentityStatus) -> Option<&'a Condition> {
    const IN_PASSING: [&str; 5] = [AWAITING_ENTRIES, DOWNLOADING, KANIDM_MISSING, KANIDM_UNAVAILABLE, "Paused"];
    let is_known = |new: &Condition| old.conditions.iter().any(|old| old.type_ == READY && old.reason == new.reason);
    new.conditions
        .first()
        .filter(|ready| !new.ready && !is_known(ready) && !IN_PASSING.contains(&ready.reason.as_str()))
}
