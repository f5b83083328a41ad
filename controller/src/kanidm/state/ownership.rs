//! Whether an object under one of a Kanidm's names is that Kanidm's.

use kaniward_api::{GROUP, Kanidm};
use kube::{ResourceExt, api::ObjectMeta};

/// Whose an existing object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// The Kanidm is its controller.
    Ours,
    /// It has our labels and no controller, as after a restore.
    Orphan,
    /// It belonged to a deleted Kanidm of the same name.
    Predecessor,
    /// It is neither read nor written.
    Foreign,
}

impl Ownership {
    pub fn of(object: &ObjectMeta, kanidm: &Kanidm) -> Self {
        let controller = object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let has_label =
            |(key, value): (String, String)| object.labels.as_ref().and_then(|labels| labels.get(&key)) == Some(&value);
        match controller {
            Some(owner) if Some(&owner.uid) == kanidm.metadata.uid.as_ref() => Self::Ours,
            Some(owner)
                if owner.api_version.starts_with(GROUP)
                    && owner.kind == "Kanidm"
                    && owner.name == kanidm.name_any() =>
            {
                Self::Predecessor
            }
            None if [kanidm.names().labels(), kanidm.names().mail_sender_labels()]
                .into_iter()
                .any(|labels| labels.into_iter().all(has_label)) =>
            {
                Self::Orphan
            }
            _ => Self::Foreign,
        }
    }

    /// Whether the Kanidm may write to it.
    pub fn is_writable(self) -> bool {
        self != Self::Foreign
    }

    /// Whether its content speaks of this Kanidm, and not of one that was deleted.
    pub fn is_current(self) -> bool {
        matches!(self, Self::Ours | Self::Orphan)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::kanidm;

    #[test]
    fn the_controller_decides_and_without_one_the_labels_do() {
        let kanidm = kanidm(json!({}));
        let labels = kanidm.names().labels();
        let controlled_by = |name: &str, uid: &str| {
            let owner = json!({"apiVersion": "kaniop.rs/v1beta1", "kind": "Kanidm", "name": name, "uid": uid, "controller": true});
            json!({"labels": labels, "ownerReferences": [owner]})
        };
        let cases = [
            (controlled_by("idm", "idm-uid"), Ownership::Ours),
            (controlled_by("idm", "earlier"), Ownership::Predecessor),
            (controlled_by("other", "other"), Ownership::Foreign),
            (json!({"labels": labels}), Ownership::Orphan),
            (json!({}), Ownership::Foreign),
        ];
        for (metadata, expected) in cases {
            assert_eq!(
                Ownership::of(&serde_json::from_value(metadata.clone()).unwrap(), &kanidm),
                expected,
                "{metadata}"
            );
        }
    }
}
