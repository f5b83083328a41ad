//! The Kanidm's part in the deletion brake: its annotation confirms what is held, and its status shows that.

use jiff::Timestamp;
use kaniward_api::{
    KanidmStatus,
    annotations::{self, CONFIRM_DELETIONS},
    identity::KanidmKey,
    kanidm::IdentityPolicy,
};
use kaniward_directory::some_of;
use kube::{Resource, api::DynamicObject, runtime::events::EventType};
use tracing::warn;

use super::context::{Context, resource};
use crate::{identity::Held, runtime::conditions::Conditions};

pub const DELETIONS_ALLOWED: &str = "DeletionsAllowed";
/// How many entries an Event names.
const MAX_NAMES: usize = 20;

/// Adds the condition to `status`. Returns whether deletions are under way, so that another pass must follow.
pub async fn settle(
    context: &Context,
    key: &KanidmKey,
    object: &DynamicObject,
    stored: &KanidmStatus,
    status: &mut KanidmStatus,
    now: Timestamp,
) -> bool {
    let earlier = stored.conditions.iter().find(|condition| condition.type_ == DELETIONS_ALLOWED);
    status.conditions.retain(|condition| condition.type_ != DELETIONS_ALLOWED);
    // Removing the brake confirms nothing.
    let has_brake = IdentityPolicy::of(&object.data["spec"]).deletion_brake.is_some();
    if !has_brake && earlier.is_none_or(|condition| condition.status == "True") {
        return false;
    }
    let mut conditions = Conditions::new(&stored.conditions, &object.metadata, now);
    let held = context.identities.settle_held(key, annotations::get(&object.metadata, CONFIRM_DELETIONS)).await;
    match &held {
        Ok(Held::None) => conditions.good(DELETIONS_ALLOWED, None, "NoneHeld", "The brake holds no deletion"),
        Ok(Held::Waiting(blocker)) => conditions.good(DELETIONS_ALLOWED, Some(blocker), "", ""),
        Ok(Held::Changing(deleted)) if !deleted.is_empty() => {
            let note = format!("Moved to Kanidm's recycle bin: {}", some_of(deleted.iter(), MAX_NAMES));
            context.kube.event(&object.object_ref(&resource()), EventType::Normal, "DeletionsConfirmed", &note).await;
        }
        Ok(Held::Changing(_)) => {}
        Err(failure) => warn!(kanidm = %key, ?failure, "cannot see to the deletions that the brake holds"),
    }
    status.conditions.extend(conditions.list.pop().or_else(|| earlier.cloned()));
    matches!(held, Ok(Held::Changing(_)))
}
