//! Adding and removing our finalizers.
//!
//! A merge patch replaces the whole list, so each one names the version that was read.

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kaniward_api::{Kanidm, identity::KanidmKey, rules::syntax::OBJECT_NAME};
use kube::{
    CustomResourceExt,
    api::{ApiResource, ObjectMeta},
};
use serde_json::{Value, json};

use super::{error::Error, kube::Kube};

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

/// Whether a resource's namespace or CRD, or its Kanidm or the namespace or CRD of that, is going or gone. Its finalizer
/// then erases nothing in Kanidm.
///
/// They are read from the API server, since the index may be behind.
pub async fn is_parent_deleted(
    kube: &Kube,
    kind: &ApiResource,
    namespace: &str,
    kanidm: &KanidmKey,
) -> Result<bool, Error> {
    // No Kanidm can have such a name, and it must not go into a URL.
    if !OBJECT_NAME.accepts(&kanidm.name)
        || !OBJECT_NAME.accepts(&kanidm.namespace)
        || !kube.works_in(&kanidm.namespace)
    {
        return Ok(true);
    }
    let own_crd = format!("{}.{}", kind.plural, kind.group);
    let namespaces = kube.cluster_wide::<Namespace>();
    let crds = kube.cluster_wide::<CustomResourceDefinition>();
    let kanidms = kube.namespaced::<Kanidm>(&kanidm.namespace);
    let parents = tokio::try_join!(
        namespaces.get_metadata(namespace),
        namespaces.get_metadata(&kanidm.namespace),
        crds.get_metadata(&own_crd),
        crds.get_metadata(Kanidm::crd_name()),
        kanidms.get_metadata(&kanidm.name),
    )?;
    Ok(<[_; 5]>::from(parents)
        .into_iter()
        .any(|parent| parent.is_none_or(|parent| parent.deletion_timestamp.is_some())))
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
