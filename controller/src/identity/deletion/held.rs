//! The deletions that a brake holds: saying which they are, and carrying them out once exactly those are confirmed.

use std::sync::Arc;

use kaniward_api::{
    annotations::{self, CONFIRM_DELETIONS},
    identity::{KanidmKey, Target},
};
use kaniward_certs::digest;
use kaniward_client::kanidm::entries;
use kaniward_directory::{Entry, some_of};
use kaniward_index::{Identity, Lane};
use kube::api::ObjectMeta;
use tracing::info;

use crate::{
    identity::{
        Controller,
        cache::Directory,
        departure::{self, Mark},
    },
    runtime::{
        conditions::Blocker,
        failure::{Failure, unless_transient},
    },
};

/// How many writes one call makes, so that the Kanidm's pass soon gets back to its servers.
const BATCH: usize = 100;
/// How many resources the condition names.
const MAX_NAMES: usize = 25;

/// What has become of the held deletions of one Kanidm.
pub enum Held {
    None,
    /// They wait for a person.
    Waiting(Blocker),
    /// Some were dealt with, and the call must be repeated. These entries were deleted.
    Changing(Vec<String>),
}

impl Controller {
    /// Deletes the held entries if `confirmation` is their code, and forgets those that are wanted again or are gone.
    pub async fn settle_held(&self, kanidm: &KanidmKey, confirmation: Option<&str>) -> Result<Held, Failure> {
        let held = departure::marked(&self.kube, kanidm, &[Mark::Held]).await?;
        if held.is_empty() {
            return Ok(Held::None);
        }
        let Some(Ok(directory)) = self.directory(kanidm) else {
            return Ok(Held::Waiting(waiting(kanidm, &held, None)));
        };
        let key = directory.load().await?;
        let mut refusal = None;
        // The marks go only after the last entry has, so that the code stays the same through a crash.
        if confirmation == Some(&code(&held)) {
            let deleted = self.delete_batch(&directory, &held, &mut refusal).await?;
            if !deleted.is_empty() {
                return Ok(Held::Changing(deleted));
            }
        }
        // A resource that only asks for the entry may never get it, so that alone releases nothing.
        let is_settled = |each: &&ObjectMeta| {
            held_entry(&directory, each).is_none_or(|entry| {
                let has_it = |other: &Identity| directory.entry_of(other, &key).is_some_and(|own| own == entry);
                self.claimants(&directory, &entry).iter().any(|other| has_it(other))
            })
        };
        let settled: Vec<_> = held.iter().filter(is_settled).take(BATCH).collect();
        for name in settled.iter().filter_map(|each| each.name.as_ref()) {
            departure::remark(&self.kube, kanidm, name, None).await?;
        }
        Ok(if settled.is_empty() { Held::Waiting(waiting(kanidm, &held, refusal)) } else { Held::Changing(vec![]) })
    }

    /// Returns the names of the entries that it has deleted.
    async fn delete_batch(
        &self,
        directory: &Directory,
        held: &[ObjectMeta],
        refusal: &mut Option<String>,
    ) -> Result<Vec<String>, Failure> {
        let kanidm = &directory.kanidm;
        // The prune was meant, so a new resource with one of those names must not get the old entry unasked.
        for name in
            departure::marked(&self.kube, kanidm, &[Mark::Suspect]).await?.into_iter().filter_map(|each| each.name)
        {
            departure::remark(&self.kube, kanidm, &name, Some(Mark::Counted)).await?;
        }
        self.brakes.expire();
        let mut deleted = vec![];
        for each in held {
            let Some(entry) = held_entry(directory, each).filter(|_| deleted.len() < BATCH) else { continue };
            if let Some(claimant) = self.claimants(directory, &entry).first() {
                *refusal = Some(format!("Cannot delete {} while {claimant} asks for it", entry.name()));
                continue;
            }
            let outcome =
                directory.execute(Lane::Deletion, &directory.connection.operator, entries::delete(entry.uuid())).await;
            directory.refresh(vec![entry.uuid().to_owned()]).await?;
            if let Err(blocker) = unless_transient(outcome.map_err(Failure::from))? {
                *refusal = Some(format!("Cannot delete {}. {}", entry.name(), blocker.message));
                continue;
            }
            let resource = departure::resource(each);
            let note = format!("Moved {} ({}) to Kanidm's recycle bin", entry.name(), entry.uuid());
            info!(resource, %kanidm, entry = entry.name(), reason = "Deleted", cause = "spec", "{note}");
            deleted.push(entry.name().to_owned());
        }
        Ok(deleted)
    }

    /// The resources that ask for an entry, under its name or as a former one.
    fn claimants(&self, directory: &Directory, entry: &Entry) -> Vec<Arc<Identity>> {
        let target = Target { kanidm: directory.kanidm.clone(), entry: entry.name().to_owned() };
        let may_take = |renamer: &Arc<Identity>| renamer.status.uuid.as_ref().is_none_or(|uuid| uuid == entry.uuid());
        let renamers = self.index.renamers(&target).into_iter().filter(may_take);
        self.index.requesters(&target).into_iter().chain(renamers).filter(|each| !each.is_terminating()).collect()
    }
}

/// The entry of a held deletion, if it is still there.
fn held_entry(directory: &Directory, held: &ObjectMeta) -> Option<Arc<Entry>> {
    let entry = directory.get(&departure::entry_uuid(held)?)?;
    (!entry.is_built_in() && !directory.is_reserved(entry.name())).then_some(entry)
}

/// What stands for exactly these deletions. The same entries get another code if they are pruned again.
fn code(held: &[ObjectMeta]) -> String {
    let describe = |each: &ObjectMeta| format!("{:?} {:?}", each.uid, departure::deleted_at(each));
    let mut all: Vec<_> = held.iter().map(describe).collect();
    all.sort();
    format!("{}-{:.12}", held.len(), digest(all))
}

fn waiting(kanidm: &KanidmKey, held: &[ObjectMeta], refusal: Option<String>) -> Blocker {
    let mut resources: Vec<_> = held.iter().map(departure::resource).collect();
    resources.sort_unstable();
    let target = format!("kanidm {} -n {}", kanidm.name, kanidm.namespace);
    let confirm =
        format!("To delete exactly those, run `{}`", annotations::command(&target, CONFIRM_DELETIONS, &code(held)));
    let message = format!(
        "The brake has kept the entries of {} deleted resources, and they still work. To keep them, bring the resources \
         back. {}. They are {}",
        held.len(),
        refusal.unwrap_or(confirm),
        some_of(resources.into_iter(), MAX_NAMES),
    );
    Blocker::new("DeletionsHeld", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_stands_for_one_set_in_any_order() {
        let of = |uids: &[&str]| {
            let departure = |uid: &&str| ObjectMeta { uid: Some((*uid).to_owned()), ..ObjectMeta::default() };
            code(&uids.iter().map(departure).collect::<Vec<_>>())
        };
        assert_eq!(of(&["a", "b"]), of(&["b", "a"]));
        for other in [&["a"][..], &["a", "c"], &["a", "b", "c"]] {
            assert_ne!(of(&["a", "b"]), of(other));
        }
    }
}
