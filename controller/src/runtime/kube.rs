//! The only way from a reconciler to the API server.
//!
//! The client is private to this file. Every call has a deadline, and every write first checks that this replica
//! still leads. Clippy refuses kube's own `Api` elsewhere in this crate.
#![expect(clippy::disallowed_types, reason = "this is the wrapper")]

use std::fmt::Debug;

use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope,
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource},
};
use kaniward_api::{annotations, names::FIELD_MANAGER};
use kaniward_index::{Events, Scope};
use kube::{
    Client, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams,
        PostParams, Preconditions,
    },
    runtime::{
        Controller, WatchStreamExt,
        events::{Event, EventType, Recorder, Reporter},
        reflector::store::Writer,
        watcher,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tracing::warn;

use super::{call::call, error::Error, lease::Leadership, owned::Owned};

const MAX_EVENT_NOTE: usize = 1024;

/// What kube needs of a type in order to read and write it.
pub trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

/// Whether a write is stored, or only checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Real,
    DryRun,
}

/// The API server, for one term as the leader.
#[derive(Clone)]
pub struct Kube {
    client: Client,
    scope: Scope,
    leadership: Leadership,
    recorder: Recorder,
    field_manager: &'static str,
}

impl Kube {
    pub fn new(client: Client, scope: Scope, leadership: Leadership, identity: &str) -> Self {
        let reporter = Reporter { controller: "kaniward".to_owned(), instance: Some(identity.to_owned()) };
        Self {
            recorder: Recorder::new(client.clone(), reporter),
            client,
            scope,
            leadership,
            field_manager: FIELD_MANAGER,
        }
    }

    /// The same, writing under another field manager than that of Kanidms.
    pub fn managing(&self, field_manager: &'static str) -> Self {
        Self { field_manager, ..self.clone() }
    }

    fn merge_params(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.field_manager.to_owned()), ..PatchParams::default() }
    }

    /// Runs something that changes the world, in Kubernetes or elsewhere, if this replica still leads.
    pub async fn as_leader<T, E: Into<Error>>(&self, act: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
        self.leadership.check()?;
        act.await.map_err(Into::into)
    }

    /// Whether a namespace is one of ours.
    pub fn works_in(&self, namespace: &str) -> bool {
        self.scope.parts().iter().any(|part| part.is_none_or(|name| name == namespace))
    }

    /// Records an Event. Losing one is no reason to fail.
    pub async fn event(&self, about: &ObjectReference, type_: EventType, reason: &str, note: &str) {
        let note = Some(note[..note.floor_char_boundary(MAX_EVENT_NOTE)].to_owned());
        // The recorder folds events with one reason and action into a series that keeps the first note.
        let action = format!("{reason}-{:.8}", kaniward_certs::digest(&note));
        let event = Event { type_, reason: reason.to_owned(), note, action, secondary: None };
        if let Err(error) = self.as_leader(call(self.recorder.publish(&event, about))).await {
            warn!(%error, reason, "cannot record an event");
        }
    }

    /// The objects of a built-in or typed kind in one namespace.
    pub fn namespaced<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api { inner: kube::Api::namespaced(self.client.clone(), namespace), kube: self.clone() }
    }

    /// The objects of a kind that has no namespace.
    pub fn cluster_wide<K: Resource<DynamicType = (), Scope = ClusterResourceScope>>(&self) -> Api<K> {
        Api { inner: kube::Api::all(self.client.clone()), kube: self.clone() }
    }

    /// A controller that watches a kind in all our namespaces, untyped, so that one bad object cannot stop the others.
    pub fn controller(&self, resource: &ApiResource) -> Controller<DynamicObject> {
        let writer = Writer::new(resource.clone());
        let store = writer.as_reader();
        let events = self.scope.watch_untyped(&self.client, resource, watcher::Config::default());
        Controller::for_stream_with(events.reflect(writer).applied_objects(), store, resource.clone())
    }

    /// Watches the metadata of a kind in all our namespaces.
    pub fn watch_metadata<K>(&self, config: watcher::Config) -> Events<PartialObjectMeta<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Send + 'static,
    {
        self.scope.watch(|namespace| in_part(&self.client, namespace), config)
    }

    /// The same for a kind that has no namespace.
    pub fn watch_cluster_metadata<K>(&self, config: watcher::Config) -> Events<PartialObjectMeta<K>>
    where
        K: Resource<DynamicType = (), Scope = ClusterResourceScope> + Clone + Debug + Send + 'static,
    {
        Scope::default().watch(|_| kube::Api::all(self.client.clone()), config)
    }

    pub async fn api_groups(&self) -> Result<Vec<APIGroup>, Error> {
        Ok(call(self.client.list_api_groups()).await?.groups)
    }

    pub async fn api_resources(&self, group_version: &str) -> Result<Vec<APIResource>, Error> {
        Ok(call(self.client.list_api_group_resources(group_version)).await?.resources)
    }

    /// The objects of any kind in one namespace, untyped.
    pub fn untyped(&self, namespace: &str, resource: &ApiResource) -> Api<DynamicObject> {
        Api { inner: kube::Api::namespaced_with(self.client.clone(), namespace, resource), kube: self.clone() }
    }
}

/// The objects in all of a scope's namespaces that match a label selector. A namespace that we may not read has none.
pub async fn list_in_scope<K>(client: &Client, scope: &Scope, labels: &str) -> Result<Vec<K>, Error>
where
    K: Object + Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    let mut all = vec![];
    for namespace in scope.parts() {
        match call(in_part(client, namespace).list(&ListParams::default().labels(labels))).await {
            Err(error) if namespace.is_some() && error.code() == Some(403) => {}
            found => all.extend(found?),
        }
    }
    Ok(all)
}

fn in_part<K>(client: &Client, namespace: Option<&str>) -> kube::Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    namespace.map_or_else(|| kube::Api::all(client.clone()), |name| kube::Api::namespaced(client.clone(), name))
}

/// The objects of one kind. Unlike kube's own `Api`, it has no write that skips the check of the Lease.
pub struct Api<K> {
    inner: kube::Api<K>,
    kube: Kube,
}

impl<K: Object> Api<K> {
    pub async fn get(&self, name: &str) -> Result<Option<K>, Error> {
        call(self.inner.get_opt(name)).await
    }

    pub async fn get_metadata(&self, name: &str) -> Result<Option<ObjectMeta>, Error> {
        Ok(call(self.inner.get_metadata_opt(name)).await?.map(|object| object.metadata))
    }

    /// The objects that match a label selector.
    pub async fn list(&self, labels: &str) -> Result<Vec<K>, Error> {
        Ok(call(self.inner.list(&ListParams::default().labels(labels))).await?.items)
    }

    pub async fn list_metadata(&self, labels: &str) -> Result<Vec<ObjectMeta>, Error> {
        let found = call(self.inner.list_metadata(&ListParams::default().labels(labels))).await?;
        Ok(found.into_iter().map(|object| object.metadata).collect())
    }

    pub async fn list_by_fields(&self, fields: &str) -> Result<Vec<K>, Error> {
        Ok(call(self.inner.list(&ListParams::default().fields(fields))).await?.items)
    }

    /// Creates an object. The API server refuses if the name is taken.
    pub async fn create(&self, object: &K, mode: Mode) -> Result<K, Error> {
        self.kube.as_leader(call(self.inner.create(&self.post_params(mode), object))).await
    }

    /// Creates an object under a name of ours, or replaces the very version that was read there.
    pub async fn put(&self, target: &mut Owned<K>, mut object: K, mode: Mode) -> Result<(), Error> {
        object.meta_mut().name = Some(target.name().to_owned());
        object.meta_mut().resource_version = target.stored().and_then(ResourceExt::resource_version);
        let stored = if target.stored().is_some() {
            self.kube.as_leader(call(self.inner.replace(target.name(), &self.post_params(mode), &object))).await?
        } else {
            self.create(&object, mode).await?
        };
        if mode == Mode::Real {
            target.set(stored);
        }
        Ok(())
    }

    /// A server-side apply that takes over the fields of other managers.
    pub async fn apply(&self, target: &Owned<K>, manager: &str, object: &Value) -> Result<K, Error> {
        let params = PatchParams::apply(manager).force();
        self.kube.as_leader(call(self.inner.patch(target.name(), &params, &Patch::Apply(object)))).await
    }

    /// A merge patch. A `uid` or `resourceVersion` in it is a precondition.
    pub async fn patch(&self, name: &str, patch: &Value, mode: Mode) -> Result<K, Error> {
        let params = PatchParams { dry_run: mode == Mode::DryRun, ..self.kube.merge_params() };
        self.kube.as_leader(call(self.inner.patch(name, &params, &Patch::Merge(patch)))).await
    }

    /// Gives the object that was read the annotations with which Argo CD does not prune it, unless it has them.
    pub async fn keep_from_argo_cd(&self, object: &ObjectMeta) -> Result<(), Error> {
        let missing = annotations::missing_for_argo_cd(object);
        if missing.is_empty() {
            return Ok(());
        }
        let patch = serde_json::json!({"metadata": {"uid": object.uid, "annotations": missing}});
        match self.patch(object.name.as_deref().unwrap_or_default(), &patch, Mode::Real).await {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Merges into the status of the object that was read, and never that of a successor of the same name.
    pub async fn patch_status(&self, object: &ObjectMeta, status: &impl Serialize) -> Result<K, Error> {
        let name = object.name.as_deref().unwrap_or_default();
        let patch = Patch::Merge(serde_json::json!({"metadata": {"uid": object.uid}, "status": status}));
        self.kube.as_leader(call(self.inner.patch_status(name, &self.kube.merge_params(), &patch))).await
    }

    /// Deletes the object that was read, and never a successor of the same name.
    pub async fn delete(&self, object: &ObjectMeta, params: DeleteParams) -> Result<(), Error> {
        let name = object.name.as_deref().unwrap_or_default();
        let params = params.preconditions(Preconditions { uid: object.uid.clone(), resource_version: None });
        match self.kube.as_leader(call(self.inner.delete(name, &params))).await {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    fn post_params(&self, mode: Mode) -> PostParams {
        PostParams { dry_run: mode == Mode::DryRun, field_manager: Some(self.kube.field_manager.to_owned()) }
    }
}
