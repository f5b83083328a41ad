//! The only way from a reconciler to the API server: every call has a deadline, and every write
//! first checks that this replica still leads.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::{NamespaceResourceScope, api::core::v1::ObjectReference};
use kaniward_api::names::FIELD_MANAGER;
use kube::{
    Api as RawApi, Client, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
    },
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tracing::warn;

use super::owned::Owned;
use crate::runtime::{Error, lease::Leadership};

/// Longer than the API server waits for a webhook, so that its own message gets through.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_EVENT_NOTE: usize = 1024;

/// Runs one call with a deadline.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(Error::Rejected(status)),
        Ok(Err(error)) => Err(Error::Unreachable(error.to_string())),
        Err(elapsed) => Err(Error::Unreachable(elapsed.to_string())),
    }
}

/// The objects that match a label selector.
pub async fn list<K: Object>(api: &RawApi<K>, selector: &str) -> Result<Vec<K>, Error> {
    Ok(call(api.list(&ListParams::default().labels(selector))).await?.items)
}

/// What kube needs of a type in order to read and write it.
pub trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

/// Whether a write is stored, or only checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Real,
    DryRun,
}

#[derive(Clone)]
pub struct Kube {
    pub client: Client,
    leadership: Leadership,
    recorder: Recorder,
    field_manager: &'static str,
}

impl Kube {
    pub fn new(client: Client, leadership: Leadership, identity: &str) -> Self {
        let reporter = Reporter { controller: "kaniward".to_owned(), instance: Some(identity.to_owned()) };
        Self { recorder: Recorder::new(client.clone(), reporter), client, leadership, field_manager: FIELD_MANAGER }
    }

    /// The same, writing under another field manager than that of Kanidms.
    pub fn managing(&self, field_manager: &'static str) -> Self {
        Self { field_manager, ..self.clone() }
    }

    fn merge_params(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.field_manager.to_owned()), ..PatchParams::default() }
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> RawApi<K> {
        RawApi::namespaced(self.client.clone(), namespace)
    }

    /// Runs something that changes the world, in Kubernetes or elsewhere, if this replica still leads.
    pub async fn as_leader<T, E: Into<Error>>(&self, act: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
        self.leadership.check()?;
        act.await.map_err(Into::into)
    }

    pub async fn apply<K: Object>(
        &self,
        api: &RawApi<K>,
        name: &str,
        manager: &str,
        object: &Value,
    ) -> Result<K, Error> {
        self.as_leader(call(api.patch(name, &PatchParams::apply(manager).force(), &Patch::Apply(object)))).await
    }

    pub async fn merge<K: Object>(&self, api: &RawApi<K>, name: &str, patch: &Value, mode: Mode) -> Result<K, Error> {
        let params = PatchParams { dry_run: mode == Mode::DryRun, ..self.merge_params() };
        self.as_leader(call(api.patch(name, &params, &Patch::Merge(patch)))).await
    }

    pub async fn merge_status<K: Object>(&self, api: &RawApi<K>, name: &str, patch: &Value) -> Result<K, Error> {
        self.as_leader(call(api.patch_status(name, &self.merge_params(), &Patch::Merge(patch)))).await
    }

    /// Creates an object, or replaces the very version of it that was read.
    pub async fn put<K: Object>(&self, api: &RawApi<K>, object: &K, mode: Mode) -> Result<K, Error> {
        let params = PostParams { dry_run: mode == Mode::DryRun, field_manager: Some(self.field_manager.to_owned()) };
        match object.resource_version() {
            Some(_) => self.as_leader(call(api.replace(&object.name_any(), &params, object))).await,
            None => self.as_leader(call(api.create(&params, object))).await,
        }
    }

    /// Deletes the object with this uid, and never a successor of the same name.
    pub async fn delete<K: Object>(
        &self,
        api: &RawApi<K>,
        name: &str,
        uid: Option<String>,
        params: DeleteParams,
    ) -> Result<(), Error> {
        let params = params.preconditions(Preconditions { uid, resource_version: None });
        match self.as_leader(call(api.delete(name, &params))).await {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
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
}

impl Kube {
    /// The objects of a built-in or typed kind in one namespace.
    pub fn namespaced<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api { inner: RawApi::namespaced(self.client.clone(), namespace), kube: self.clone() }
    }

    /// The objects of a kind that has no namespace, or those of all namespaces.
    pub fn cluster_wide<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api { inner: RawApi::all(self.client.clone()), kube: self.clone() }
    }

    /// The objects of any kind in one namespace, untyped.
    pub fn untyped(&self, namespace: &str, resource: &ApiResource) -> Api<DynamicObject> {
        Api { inner: RawApi::namespaced_with(self.client.clone(), namespace, resource), kube: self.clone() }
    }
}

/// The objects of one kind. Unlike kube's own `Api`, it has no write that skips the check of the Lease.
pub struct Api<K> {
    inner: RawApi<K>,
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
