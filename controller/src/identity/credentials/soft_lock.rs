//! Releasing the lock that failed logins put on a person. An annotation asks for that.

use kaniward_api::annotations::{self, UNLOCK};
use kaniward_client::kanidm::entries;
use kaniward_directory::{Attribute, Change};
use kube::runtime::events::EventType;
use serde_json::json;

use super::step;
use crate::{identity::managed::Managed, runtime::failure::Failure};

const CONDITION: &str = "SoftLockReleased";

pub async fn maintain(managed: &mut Managed<'_>) -> Result<(), Failure> {
    if annotations::get(&managed.pass.identity.metadata, UNLOCK).is_none() {
        return Ok(());
    }
    let outcome = release(managed).await;
    if let Err(blocker) = step::conclude(managed, CONDITION, outcome)? {
        managed.pass.report.note(CONDITION, Err(blocker));
    }
    Ok(())
}

/// Each server keeps its own locks in memory, and ends one when it sees a new time in the entry.
async fn release(managed: &mut Managed<'_>) -> Result<(), Failure> {
    step::begin(managed, CONDITION)?;
    managed.pass.confirm().await?;
    let change = Change::Replace(Attribute::SoftLockExpire, vec![managed.pass.now.to_string()]);
    for command in entries::modify(&managed.entry, &[change]) {
        managed.directory.execute(managed.pass.lane, &managed.directory.connection.operator, command).await?;
    }
    managed.pass.announce(EventType::Normal, CONDITION, "Released any lock that failed logins have caused").await;
    managed.pass.patch(json!({"metadata": {"annotations": {UNLOCK: null}}})).await
}
