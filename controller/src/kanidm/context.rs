//! What all passes share, and what one pass works with.

use std::sync::Arc;

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Namespace, Node, Pod},
};
use kaniward_api::{Kanidm, identity::KanidmKey};
use kaniward_index::Index;
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::{
        events::EventType,
        reflector::{ObjectRef, Store},
    },
};
use tokio::sync::OnceCell;
use tracing::info;

use crate::{
    identity,
    runtime::{
        Error, Settings,
        conditions::Blocker,
        kube::{Api, Kube},
        other_operator::OtherOperator,
    },
};

/// What the controllers of Kanidms, backups and restores share, for one term as the leader.
pub struct Context {
    pub kube: Kube,
    pub settings: Settings,
    pub index: Index,
    pub identities: Arc<identity::Controller>,
    pub other_operator: Arc<dyn OtherOperator>,
    /// The Kubernetes nodes that are cordoned.
    pub cordons: Store<PartialObjectMeta<Node>>,
    pub cluster_id: OnceCell<String>,
}

/// Kanidms are read untyped, so that one that does not decode cannot stop the others.
pub fn resource() -> ApiResource {
    ApiResource::erase::<Kanidm>(&())
}

impl Context {
    pub fn pass<'a>(&'a self, kanidm: &'a Kanidm) -> Pass<'a> {
        Pass { context: self, kanidm }
    }

    pub fn kanidms(&self, namespace: &str) -> Api<DynamicObject> {
        self.kube.untyped(namespace, &resource())
    }

    /// The uid of `kube-system`, which is what tells two Kubernetes clusters with the same manifests apart.
    pub async fn cluster_id(&self) -> Result<&str, Error> {
        let read = async || {
            let system = self.kube.cluster_wide::<Namespace>().get_metadata("kube-system").await?;
            let uid = system.and_then(|system| system.uid);
            uid.ok_or_else(|| Error::Precondition("the namespace kube-system does not exist".to_owned()))
        };
        self.cluster_id.get_or_try_init(read).await.map(String::as_str)
    }

    pub fn is_cordoned(&self, pod: &Pod) -> bool {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        node.is_some_and(|name| self.cordons.get(&ObjectRef::new(name)).is_some())
    }

    /// Tells the identities of a Kanidm why they must wait.
    pub fn disconnect(&self, kanidm: &KanidmKey, why: &str) {
        self.identities.connect(kanidm, Err(Blocker::kanidm_unavailable(kanidm, why)));
    }
}

/// One pass over one Kanidm.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub context: &'a Context,
    /// It has the spec that is in force, which may differ from the stored one.
    pub kanidm: &'a Kanidm,
}

impl Pass<'_> {
    pub fn namespace(&self) -> &str {
        self.kanidm.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn key(&self) -> KanidmKey {
        KanidmKey { namespace: self.namespace().to_owned(), name: self.kanidm.name_any() }
    }

    /// The objects of a kind in the Kanidm's namespace.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        self.context.kube.namespaced(self.namespace())
    }

    pub fn untyped(&self, resource: &ApiResource) -> Api<DynamicObject> {
        self.context.kube.untyped(self.namespace(), resource)
    }

    /// Says in the log and in an Event what was done, and why.
    pub async fn announce(&self, reason: &str, note: &str) {
        info!(reason, "{note}");
        self.event(EventType::Normal, reason, note).await;
    }

    pub async fn event(&self, type_: EventType, reason: &str, note: &str) {
        self.context.kube.event(&self.kanidm.object_ref(&()), type_, reason, note).await;
    }
}
