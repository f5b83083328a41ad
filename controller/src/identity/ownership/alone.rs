//! Reading just what one resource needs, while its directory has no whole copy.
//!
//! A new leader or server takes seconds to read a large directory, and a lock must not wait for that.

use kaniward_api::identity::reserved::RECORD_KEY;
use kaniward_client::kanidm::oauth2;
use kaniward_directory::{Attribute, Desired};
use kube::ResourceExt;

use crate::identity::{cache::Directory, pass::Pass, record::RecordKey};

/// The most entries that are read beside the resource's own, as those that it lists or as its members.
const MAX_OTHERS: usize = 1000;

/// The key that signs records, if the copy now has all that the pass will look at.
///
/// That is so only for a resource whose entry is plainly its own. Any other, and any failure, is left to the full read.
pub async fn read(pass: &Pass, directory: &Directory, desired: &Desired) -> Option<RecordKey> {
    let identity = &pass.identity;
    let references = desired.references();
    let has_rivals = !pass.controller.index.other_requesters(&identity.key(), &identity.target).is_empty();
    if has_rivals || references.len() > MAX_OTHERS {
        return None;
    }
    let key = RecordKey(directory.connection.operator.query(oauth2::secret_if_exists(RECORD_KEY)).await.ok()??);
    let uuid = key.record_of(identity).filter(|record| identity.uid().as_ref() == Some(&record.uid))?.uuid?;

    // Our own account shows which service accounts we manage.
    let ids = [&uuid, &directory.connection.account].into_iter().chain(references.iter().copied());
    directory.refresh(ids.cloned().collect()).await.ok()?;
    let entry = directory.get(&uuid).filter(|entry| entry.name() == identity.target.entry)?;
    let members: Vec<_> = entry.names(Attribute::Member).map(str::to_owned).collect();
    if members.len() > MAX_OTHERS || references.iter().any(|id| directory.get(id).is_none()) {
        return None;
    }
    directory.refresh(members).await.ok().map(|()| key)
}
