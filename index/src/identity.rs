//! An identity resource as its readers see it.

use std::borrow::Cow;

use k8s_openapi::NamespaceResourceScope;
use kaniward_api::{
    DecodeError, Finding, GROUP, decode,
    identity::{IdentityStatus, Kind, Spec, Target, UniqueValue},
    rules::decode_identity,
};
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde_json::Value;

use crate::key::Key;

/// A second copy of the whole manifest, which nothing here reads.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// This many members of a group take about as much memory as a resource.
const MEMBERS_PER_IDENTITY: usize = 20;

/// How many identities a resource with this spec counts as: one, and one more for every twenty members.
pub fn weight(spec: &Value) -> usize {
    weight_with(spec["members"].as_array().map_or(0, Vec::len))
}

/// The same for anything with this many members.
pub fn weight_with(members: usize) -> usize {
    1 + members / MEMBERS_PER_IDENTITY
}

/// The object without the bulky parts of its metadata.
pub(crate) fn trimmed(mut object: DynamicObject) -> DynamicObject {
    object.metadata.managed_fields = None;
    object.annotations_mut().remove(LAST_APPLIED);
    object
}

/// A resource of any of the four kinds.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Which of them.
    pub kind: Kind,
    /// Its metadata, without the bulky parts. Since those are missing, it must never be written back with a replace.
    pub metadata: ObjectMeta,
    /// The entry that it asks for.
    pub target: Target,
    /// Its spec. One that does not decode is kept as an error, so that it does not stop the watch for the others.
    pub spec: Result<Spec, DecodeError>,
    /// Warnings about the fields of its spec that mean nothing to us.
    pub unknown_fields: Box<[Finding]>,
    /// What the controller last wrote.
    pub status: IdentityStatus,
}

impl Identity {
    /// Decodes an object.
    pub fn new(kind: Kind, object: DynamicObject) -> Self {
        let object = trimmed(object);
        let (spec, unknown_fields) = decode_identity(kind, &object.data);
        Self {
            kind,
            target: Target::of(&object.namespace().unwrap_or_default(), &object.name_any(), &object.data["spec"]),
            spec,
            unknown_fields: unknown_fields.into_iter().map(Finding::into_warning).collect(),
            status: decode(&object.data, "status").unwrap_or_default(),
            metadata: object.metadata,
        }
    }

    /// Its key.
    pub fn key(&self) -> Key {
        Key::new(self.kind, self.namespace(), self.name())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The values of its spec that Kanidm keeps unique.
    pub fn unique_values(&self) -> Vec<UniqueValue> {
        self.spec.as_ref().map(Spec::unique_values).unwrap_or_default()
    }

    /// The entry that it asks to have renamed.
    pub fn former_target(&self) -> Option<Target> {
        Some(Target { kanidm: self.target.kanidm.clone(), entry: self.spec.as_ref().ok()?.renamed_from()? })
    }

    /// Whether it is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.key().fmt(f)
    }
}

impl Resource for Identity {
    type DynamicType = Kind;
    type Scope = NamespaceResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(_: &Kind) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.resource().version.into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.resource().plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
