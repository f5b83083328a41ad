//! Adding and removing our finalizers.
//!
//! A merge patch replaces the whole list, so each one names the version that was read.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

pub fn has(object: &ObjectMeta, finalizer: &str) -> bool {
    object.finalizers.iter().flatten().any(|each| each == finalizer)
}

/// The patch that adds a finalizer. It changes nothing on an object that has it.
pub fn adding(object: &ObjectMeta, finalizer: &str) -> Value {
    let mut finalizers = object.finalizers.clone().unwrap_or_default();
    if !has(object, finalizer) {
        finalizers.push(finalizer.to_owned());
    }
    patch(object, &finalizers)
}

/// The patch that removes a finalizer, and keeps those of others.
pub fn removing(object: &ObjectMeta, finalizer: &str) -> Value {
    let mut finalizers = object.finalizers.clone().unwrap_or_default();
    finalizers.retain(|each| each != finalizer);
    patch(object, &finalizers)
}

fn patch(object: &ObjectMeta, finalizers: &[String]) -> Value {
    json!({"metadata": {"resourceVersion": object.resource_version, "finalizers": finalizers}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_keeps_the_finalizers_of_others_and_names_the_version() {
        let cases = [
            (json!(null), json!(["ours"]), json!([])),
            (json!(["theirs"]), json!(["theirs", "ours"]), json!(["theirs"])),
            (json!(["ours", "theirs"]), json!(["ours", "theirs"]), json!(["theirs"])),
        ];
        let metadata = |finalizers| json!({"resourceVersion": "7", "finalizers": finalizers});
        for (before, added, removed) in cases {
            let object = serde_json::from_value(metadata(before)).unwrap();
            assert_eq!(adding(&object, "ours"), json!({"metadata": metadata(added)}));
            assert_eq!(removing(&object, "ours"), json!({"metadata": metadata(removed)}));
        }
    }
}
