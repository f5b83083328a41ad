//! Secrets and ConfigMaps that a person owns. The garbage collector would delete them with the legacy person, so their
//! owner references are removed for the move, and put back afterwards.

use std::collections::{HashMap, HashSet};

use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kaniward_api::annotations;
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta, PartialObjectMeta},
};
use serde_json::{Value, json};

use crate::{
    Error, Migration,
    cluster::{for_each, list_where, merge},
};

/// Holds the references that were removed.
const FORMER_OWNERS: &str = "kaniop.rs/migration-owners";

fn former_owners(meta: &ObjectMeta) -> Vec<OwnerReference> {
    annotations::get(meta, FORMER_OWNERS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

impl Migration {
    pub(crate) async fn detach_dependants(&self, persons: &[DynamicObject]) -> Result<(), Error> {
        let staying = persons.iter().filter(|person| person.metadata.deletion_timestamp.is_none());
        let uids: HashSet<_> = staying.filter_map(ResourceExt::uid).collect();
        self.rewrite_both("cutting dependants loose", |meta| {
            let (mut cut, kept): (Vec<_>, Vec<_>) =
                meta.owner_references.clone()?.into_iter().partition(|owner| uids.contains(&owner.uid));
            cut.first()?;
            cut.extend(former_owners(meta));
            Some(json!({"ownerReferences": kept, "annotations": {FORMER_OWNERS: json!(cut).to_string()}}))
        })
        .await
    }

    /// Gives each back to the person that now has its owner's name.
    pub(crate) async fn attach_dependants(&self, persons: &[DynamicObject]) -> Result<(), Error> {
        let uids: HashMap<_, _> =
            persons.iter().map(|person| ((person.namespace(), person.name_any()), person.uid())).collect();
        self.rewrite_both("giving dependants back", |meta| {
            annotations::get(meta, FORMER_OWNERS)?;
            let renewed = former_owners(meta).into_iter().filter_map(|owner| {
                Some(OwnerReference { uid: uids.get(&(meta.namespace.clone(), owner.name.clone()))?.clone()?, ..owner })
            });
            let mut owners = meta.owner_references.clone().unwrap_or_default();
            let new: Vec<_> = renewed.filter(|new| owners.iter().all(|owner| owner.uid != new.uid)).collect();
            owners.extend(new);
            Some(json!({"ownerReferences": owners, "annotations": {FORMER_OWNERS: null}}))
        })
        .await
    }

    async fn rewrite_both(
        &self,
        what: &'static str,
        change: impl Fn(&ObjectMeta) -> Option<Value>,
    ) -> Result<(), Error> {
        self.rewrite::<Secret>(what, &change).await?;
        self.rewrite::<ConfigMap>(what, &change).await
    }

    async fn rewrite<K>(&self, what: &'static str, change: &impl Fn(&ObjectMeta) -> Option<Value>) -> Result<(), Error>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope> + Clone + std::fmt::Debug,
    {
        let all = Api::<PartialObjectMeta<K>>::all(self.client.clone());
        let concerned = list_where(&K::plural(&()), &all, "", |object| change(&object.metadata).is_some()).await?;
        let patch = async |object: PartialObjectMeta<K>| {
            let mut metadata = change(&object.metadata).unwrap_or_default();
            metadata["resourceVersion"] = json!(object.resource_version());
            let api =
                Api::<PartialObjectMeta<K>>::namespaced(self.client.clone(), &object.namespace().unwrap_or_default());
            merge("change the owners of", &api, &object.name_any(), json!({"metadata": metadata})).await.map(drop)
        };
        for_each(what, concerned, patch).await
    }
}
