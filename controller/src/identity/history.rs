//! Completing what a spec asks for with what only a pass knows: the entry's past, and the names of other entries.

use kaniward_api::identity::{Spec, Target, record::Applied};
use kaniward_client::kanidm::builtin::IDM_ADMINS;
use kaniward_directory::{Attribute, Class, Entry, History, Ledger, Requirement, Section, member_mark};

use super::{attributes, cache::Directory, managed::Managed, pass::Pass, record::RecordKey, triggers::Trigger};
use crate::runtime::failure::{Failure, unless_transient};

/// Extends `managed.desired`, and notes all that is about to become ours. Returns what to note once it is applied.
pub async fn begin(managed: &mut Managed<'_>, spec: &Spec) -> Result<Applied, Failure> {
    if managed.entry.is(Class::ServiceAccount) && (spec.is_disabled() || managed.entry.is_disabled()) {
        become_manager(managed).await?;
    }
    let Ledger { before, after } = extend(managed, spec);
    managed.edit_record(|record| record.applied = before).await?;
    Ok(after)
}

fn extend(managed: &mut Managed<'_>, spec: &Spec) -> Ledger {
    let Managed { pass, directory, key, desired, entry, .. } = managed;
    desired.follow_renames(|name| current_name(pass, directory, key, entry, name));

    let mut applied = key.record_of(&pass.identity).unwrap_or_default().applied;
    // Kaniop notes its keys only there.
    applied.ssh_tags.extend(pass.identity.status.managed_ssh_public_key_tags.iter().flatten().cloned());
    let history = History {
        entry,
        applied: &applied,
        withdraws: pass.controller.index.policy(&directory.kanidm).withdraws(),
        uuid_of: &|id| directory.get(id).map(|entry| entry.uuid().to_owned()),
        now: pass.now,
    };
    history.extend(spec, desired)
}

/// Notes that only `applied` is still ours.
pub async fn finish(managed: &mut Managed<'_>, spec: &Spec, mut applied: Applied) -> Result<(), Failure> {
    // Kanidm gives a revived entry its memberships back, and one that was ours must then still be known as that.
    let dropped = &managed.record().unwrap_or_default().applied.members - &applied.members;
    if !dropped.is_empty() {
        let recycle_bin = managed.directory.recycle_bin().await?;
        let marks = recycle_bin.keys().filter_map(|uuid| member_mark(uuid));
        applied.members.extend(marks.filter(|mark| dropped.contains(*mark)).map(str::to_owned));
    }
    let is_shown = matches!(spec, Spec::Person(_)) && !applied.ssh_tags.is_empty();
    let tags = is_shown.then(|| applied.ssh_tags.iter().cloned().collect());
    managed.edit_record(|record| record.applied = applied).await?;
    managed.pass.report.status.managed_ssh_public_key_tags = tags;
    Ok(())
}

/// The name that an entry has now, if `name` is the one before or after a rename.
///
/// So an entry keeps its memberships whichever of the two changes first: its name, or the lists that have it.
fn current_name(pass: &Pass, directory: &Directory, key: &RecordKey, referrer: &Entry, name: &str) -> Option<String> {
    if directory.get(name).is_some() {
        return None;
    }
    let index = &pass.controller.index;
    let target = Target { kanidm: directory.kanidm.clone(), entry: name.to_owned() };
    // Only a signed record proves a rename. Otherwise anyone could claim the memberships that wait for a name.
    let renamed = index.renamers(&target).into_iter().find_map(|renamer| {
        let record = key.record_of(&renamer).filter(|record| record.renamed.iter().any(|each| each.from == name))?;
        directory.name_of(&record.uuid?)
    });
    // Nothing is proved yet of one that is still to come, so it only keeps what is there.
    let is_referred_to = |former: &String| {
        referrer.refers(Attribute::Member, former)
            || referrer.refers(Attribute::ManagedBy, former)
            || referrer.mappings().iter().any(|mapping| mapping.group == *former)
    };
    let pending = || index.requesters(&target).iter().find_map(|each| each.former_target()).map(|former| former.entry);
    let current = renamed.or_else(|| pending().filter(is_referred_to))?;
    pass.watch([Trigger::Entry(&directory.kanidm, &current)]);
    Some(current)
}

/// Only its manager can lock a service account, or lift that lock. So we are its manager until the lock is gone.
async fn become_manager(managed: &mut Managed<'_>) -> Result<(), Failure> {
    let directory = managed.directory;
    let is_ours =
        |manager: &str| directory.manager_of(&Entry::default().with(Attribute::ManagedBy, &[manager])).is_ok();
    let ours = if is_ours(IDM_ADMINS) { IDM_ADMINS } else { &directory.connection.account };
    for requirement in managed.desired.sections.iter_mut().flat_map(|section| &mut section.requirements) {
        if let Requirement::References(Attribute::ManagedBy, managers) = requirement
            && !managers.iter().any(|manager| is_ours(manager))
        {
            *managers = vec![ours.to_owned()];
        }
    }
    // Only then does the expiry show that the lock would replace. A refusal is reported when the section's turn comes.
    if directory.hides_validity(&managed.entry) {
        let is_about_manager = |each: &Requirement| matches!(each, Requirement::References(Attribute::ManagedBy, _));
        let requirements = managed.desired.requirements().filter(|each| is_about_manager(each)).cloned().collect();
        let section = Section { condition: "ManagerChanged", requirements, needs_manager: false };
        unless_transient(attributes::maintain_section(managed, &section).await)?.ok();
    }
    Ok(())
}
