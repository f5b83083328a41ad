//! What a spec asks of its entry only because of what earlier specs put there.
//!
//! A spec alone cannot say that a member, a key or a field must go: it does not mention them. So the record on a
//! resource notes what was [`Applied`], and whatever is noted there and no longer in the spec is taken back.

mod defaults;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::Timestamp;
use kaniward_api::identity::{GroupSpec, MAX_ADDITIVE_MEMBERS, Spec, record::Applied};

use crate::{
    built_in,
    desired::{Desired, Requirement, Section},
    entry::Entry,
    kinds::LOCK_UPDATED,
    schema::{Attribute, Class},
};

/// The condition while fields that have left the spec are taken back.
pub const WITHDRAWN: &str = "Withdrawn";
const MEMBERS: &str = "members";
/// The digits at the end of a UUID that stand for a member. They are all that differs between built-in entries.
const MARK_DIGITS: usize = 12;
/// How many bytes of its own SSH keys are kept for a disabled account. They must fit into an annotation.
const MAX_SUSPENDED_BYTES: usize = 32 * 1024;

/// An entry, and how it came to be as it is.
pub struct History<'a> {
    /// The entry.
    pub entry: &'a Entry,
    /// What Kaniward has put into it.
    pub applied: &'a Applied,
    /// Whether a field that has left the spec goes back to Kanidm's default.
    pub withdraws: bool,
    /// The UUID of the entry with this name or UUID. Where entries have none, as in an offline plan, it may be empty.
    pub uuid_of: &'a dyn Fn(&str) -> Option<String>,
    /// The time.
    pub now: Timestamp,
}

/// What to note on either side of the changes, so that a crash between them forgets nothing.
#[derive(Debug)]
pub struct Ledger {
    /// Before the first change: all that is ours, or is about to be.
    pub before: Applied,
    /// Once every change is made: all that is still ours.
    pub after: Applied,
}

/// What stands for the entry with this UUID among the members that are ours.
pub fn member_mark(uuid: &str) -> Option<&str> {
    uuid.rsplit('-').next().filter(|digits| digits.len() == MARK_DIGITS)
}

/// What to note for an entry that is about to be created.
pub fn initially_applied(spec: &Spec) -> Applied {
    let is_exact = !matches!(spec, Spec::Group(group) if group.is_additive());
    let fields = spec.optional_fields().into_iter().filter(|field| *field != MEMBERS || is_exact);
    Applied {
        fields: fields.map(str::to_owned).collect(),
        ssh_tags: spec.ssh_public_keys().into_iter().flatten().map(|(tag, _)| tag.clone()).collect(),
        ..Applied::default()
    }
}

impl History<'_> {
    /// Adds to what `spec` asks for whatever must be taken back or given back.
    pub fn extend(&self, spec: &Spec, desired: &mut Desired) -> Ledger {
        let after = initially_applied(spec);
        let mut before = self.applied.clone();
        before.fields.extend(after.fields.iter().cloned());
        before.ssh_tags.extend(after.ssh_tags.iter().cloned());
        let mut ledger = Ledger { before, after };

        self.omitted_fields(desired, &mut ledger);
        match spec {
            Spec::Group(group) => self.members(group, desired, &mut ledger),
            Spec::Person(_) | Spec::ServiceAccount(_) => {
                self.lock(spec, desired, &mut ledger);
                self.ssh_keys(spec, desired, &mut ledger);
            }
            Spec::OAuth2Client(_) => {}
        }
        ledger
    }

    /// A field that is left stays noted, so that it goes if the policy changes.
    fn omitted_fields(&self, desired: &mut Desired, ledger: &mut Ledger) {
        let mut omitted = &self.applied.fields - &ledger.after.fields;
        omitted.remove(MEMBERS);
        if !self.withdraws {
            return ledger.after.fields.extend(omitted);
        }
        let defaults = omitted.iter().flat_map(|field| defaults::of(field, self.entry));
        // A lock, or the lifting of one, sees to the expiry.
        let is_locked = self.entry.is_disabled() || desired.time(Attribute::Expire).is_some();
        let defaults =
            defaults.filter(|each| !(is_locked && matches!(each, Requirement::Values(Attribute::Expire, _))));
        let (managers, others): (Vec<_>, Vec<_>) = defaults.partition(|each| defaults::needs_manager(each, self.entry));
        desired.sections.extend(Section::of(WITHDRAWN, others.into_iter().map(Some)));
        desired.sections.extend(Section::of(WITHDRAWN, managers.into_iter().map(Some)).map(Section::by_manager));
    }

    fn members(&self, group: &GroupSpec, desired: &mut Desired, ledger: &mut Ledger) {
        if group.members.is_some() && !group.is_additive() {
            return;
        }
        let has_all = self.applied.fields.contains(MEMBERS);
        let is_ours = |name: &&str| has_all || self.mark(name).is_some_and(|mark| self.applied.members.contains(&mark));
        let ours: Vec<_> = self.entry.names(Attribute::Member).filter(is_ours).map(str::to_owned).collect();
        let mut requirements = desired.sections.iter_mut().flat_map(|section| &mut section.requirements);
        let listed = requirements.find_map(|requirement| match requirement {
            Requirement::Members { present, absent } => Some((present, absent)),
            _ => None,
        });
        let marks = |names: &[String]| names.iter().filter_map(|name| self.mark(name)).collect::<BTreeSet<_>>();
        // From here on others may add members, so those that are ours must be known one by one.
        let known = if ours.len() <= MAX_ADDITIVE_MEMBERS { marks(&ours) } else { BTreeSet::new() };
        if has_all && known.len() == ours.len() {
            ledger.before.fields.remove(MEMBERS);
            ledger.before.members.clone_from(&known);
        }
        if let Some((present, absent)) = listed {
            ledger.after.members = marks(present);
            ledger.before.members.extend(marks(present));
            *absent = ours;
        } else if !self.withdraws {
            ledger.after.members = known;
        } else if !ours.is_empty() || has_all {
            let original = built_in::entries().remove(self.entry.name()).unwrap_or_default();
            let present = original.names(Attribute::Member).map(str::to_owned).collect();
            desired
                .sections
                .extend(Section::of("MembersUpdated", [Some(Requirement::Members { present, absent: ours })]));
        }
    }

    fn mark(&self, id: &str) -> Option<String> {
        Some(member_mark(&(self.uuid_of)(id)?).unwrap_or(id).to_owned())
    }

    /// Remembers the expiry that a lock replaces, and lifts a lock that the spec no longer has.
    fn lock(&self, spec: &Spec, desired: &mut Desired, ledger: &mut Ledger) {
        let entry = self.entry;
        if spec.is_disabled() {
            let is_ours = ledger.before.fields.iter().any(|field| field.ends_with(".accountExpire"));
            let is_withdrawn = is_ours && self.withdraws;
            let ahead = entry.time(Attribute::Expire).filter(|time| *time > self.now && !is_withdrawn);
            ledger.before.suspended_expiry = ahead.or(self.applied.suspended_expiry);
            ledger.after.suspended_expiry = ledger.before.suspended_expiry;
        } else if entry.is_disabled() && desired.time(Attribute::Expire).is_none() {
            let expiry = self.applied.suspended_expiry.map(|time| Requirement::Time(Attribute::Expire, time));
            let section = Section::of(LOCK_UPDATED, [expiry.or(Some(Requirement::Values(Attribute::Expire, vec![])))]);
            desired.sections.extend(section.map(|section| self.by_whoever_may(section)));
        }
    }

    /// Kanidm gives out the keys of an account that has expired, so a disabled one must have none.
    fn ssh_keys(&self, spec: &Spec, desired: &mut Desired, ledger: &mut Ledger) {
        let is_listed = spec.ssh_public_keys().is_some();
        let is_left = !is_listed && !self.withdraws;
        if is_left {
            ledger.after.ssh_tags.clone_from(&self.applied.ssh_tags);
        }
        let mut present = self.applied.suspended_ssh_keys.clone();
        let mut absent = &ledger.before.ssh_tags - &ledger.after.ssh_tags;
        if spec.is_disabled() {
            let mut room =
                MAX_SUSPENDED_BYTES.saturating_sub(present.iter().map(|(tag, key)| tag.len() + key.len()).sum());
            for (tag, key) in self.entry.ssh_keys() {
                let is_own = is_left || !ledger.before.ssh_tags.contains(tag);
                if let Some(rest) = room.checked_sub(tag.len() + key.len()).filter(|_| is_own) {
                    room = rest;
                    present.insert(tag.to_owned(), key.to_owned());
                }
                absent.insert(tag.to_owned());
            }
            ledger.after.suspended_ssh_keys = std::mem::take(&mut present);
            ledger.before.suspended_ssh_keys.clone_from(&ledger.after.suspended_ssh_keys);
        } else {
            present.extend(spec.ssh_public_keys().cloned().unwrap_or_default());
        }
        if is_listed || !present.is_empty() || !absent.is_empty() {
            desired
                .sections
                .extend(Section::of("SshPublicKeysUpdated", [Some(Requirement::SshKeys { present, absent })]));
        }
    }

    fn by_whoever_may(&self, section: Section) -> Section {
        if self.entry.is(Class::ServiceAccount) { section.by_manager() } else { section }
    }
}
