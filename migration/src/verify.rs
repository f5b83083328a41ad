//! The last step: once Kaniward has adopted every person, the backups are deleted.

use kaniward_api::{
    annotations::{self, RECORD},
    decode,
    identity::{IdentityStatus, Kind},
};
use kube::{ResourceExt, api::DynamicObject};

use crate::{Error, Migration, Phase, error::refuse};

impl Migration {
    /// Waits until the running operator has adopted every person, and only then deletes the backups.
    pub async fn verify(&self) -> Result<String, Error> {
        let Some(mut marker) = self.marker().await? else {
            return Ok("Nothing to do: there was no migration".to_owned());
        };
        if marker.phase() < Phase::Verified {
            return Err(Error::Blocked(format!(
                "the migration is at {:?}. Run `kaniward migrate` first",
                marker.phase()
            )));
        }
        if marker.phase() < Phase::Completed {
            let (mut backups, damaged) = self.backups().await?;
            let mut missing = vec![];
            refuse("some backups are damaged. Delete them once you have their persons back", &damaged)?;
            let is_adopted = async || {
                self.forget_deleted_namespaces(&mut backups).await?;
                let live = self.restored().await?;
                let describe = |(key, backup): (_, &crate::backup::Backup)| {
                    Some(format!(
                        "{}: {} (Secret {})",
                        backup.source(),
                        why_not_adopted(live.get(key))?,
                        backup.secret_name()
                    ))
                };
                missing = backups.iter().filter_map(describe).collect();
                Ok(missing.is_empty())
            };
            self.poll_until(is_adopted).await?;
            refuse(
                "Kaniward has not adopted these, so every backup stays. To go on without one, delete its backup",
                &missing,
            )?;
            marker.reach(Phase::Completed).await?;
        }
        self.unfreeze().await?;
        self.delete_backups(self.backup_secrets().await?).await?;
        Ok("The migration is complete".to_owned())
    }
}

/// Why a person does not count as adopted.
fn why_not_adopted(person: Option<&DynamicObject>) -> Option<String> {
    let Some(person) = person else {
        return Some("it does not exist".to_owned());
    };
    let status: IdentityStatus = decode(&person.data, "status").unwrap_or_default();
    let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
    let is_adopted = person.finalizers().iter().any(|finalizer| finalizer == Kind::Person.finalizer())
        && annotations::get(&person.metadata, RECORD).is_some()
        && status.has_entry();
    (!is_adopted).then(|| ready.map_or("it has not been looked at".to_owned(), |ready| ready.message.clone()))
}
