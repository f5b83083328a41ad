//! Proof that a name is free or ours.
//!
//! Users may have an object under any name that we derive. The writes that replace a whole object take an
//! [`Owned`], and the only way to get one is to have checked what is stored.

use kube::{Resource, api::ObjectMeta};

use super::conditions::Blocker;

/// The reason in status when someone else's Secret has a name that we need.
pub const SECRET_NOT_OURS: &str = "SecretNotOurs";

/// A name that we may write to, and what was last read or written there.
#[derive(Clone)]
pub struct Owned<K> {
    name: String,
    stored: Option<K>,
}

/// A name that someone else's object has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotOurs {
    pub name: String,
}

impl<K: Resource> Owned<K> {
    /// Checks what was read under `name`.
    pub fn verify(name: String, stored: Option<K>, is_ours: impl FnOnce(&ObjectMeta) -> bool) -> Result<Self, NotOurs> {
        if stored.as_ref().is_none_or(|stored| is_ours(stored.meta())) {
            Ok(Self { name, stored })
        } else {
            Err(NotOurs { name })
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn stored(&self) -> Option<&K> {
        self.stored.as_ref()
    }

    /// Notes the result of a write.
    pub(super) fn set(&mut self, stored: K) {
        self.stored = Some(stored);
    }
}

impl NotOurs {
    /// What to tell the user. `whose` is such as "this Kanidm's".
    pub fn message(&self, kind: &str, whose: &str) -> String {
        format!("{kind} {} exists and is not {whose}. Remove or rename it", self.name)
    }

    /// The same for a Secret, as a cause in status.
    pub fn secret_blocker(&self, whose: &str) -> Blocker {
        Blocker::new(SECRET_NOT_OURS, self.message("Secret", whose))
    }
}

/// Whether an object names the one with this uid among its owners.
pub fn has_owner(object: &ObjectMeta, uid: Option<&str>) -> bool {
    object.owner_references.iter().flatten().any(|owner| Some(owner.uid.as_str()) == uid)
}
