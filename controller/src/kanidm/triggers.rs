//! The watches that start a pass. Only Kanidms and cordons are cached; of the rest, only metadata passes through.
//!
//! Everything that needs kube's `unstable-runtime` is in this file.

use std::{fmt::Debug, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Secret, Service},
    networking::v1::Ingress,
    policy::v1::PodDisruptionBudget,
};
use kaniward_api::{Kanidm, identity::KanidmKey, names::CLUSTER_LABEL};
use kube::{
    Api, Client, Resource,
    api::{DynamicObject, ObjectMeta, PartialObjectMeta},
    runtime::{
        Controller, WatchStreamExt,
        reflector::{ObjectRef, Store, store::Writer},
        watcher,
    },
};

use super::{failover::Failovers, resource};
use crate::identity::Hub;

type Trigger = BoxStream<'static, ObjectRef<DynamicObject>>;

/// The cluster's nodes that are cordoned.
pub struct Cordons(Store<PartialObjectMeta<Node>>);

impl Cordons {
    pub fn cover(&self, pod: &Pod) -> bool {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        node.is_some_and(|name| self.0.get(&ObjectRef::new(name)).is_some())
    }
}

pub fn controller(client: &Client, hub: Arc<Hub>, failovers: &Arc<Failovers>) -> (Controller<DynamicObject>, Cordons) {
    let writer = Writer::new(resource());
    let store = writer.as_reader();
    let api = Api::all_with(client.clone(), &resource());
    let kanidms = watcher(api, watcher::Config::default()).default_backoff().reflect(writer).applied_objects();
    let (cordonings, cordons) = cordons(client, store.clone());
    let others = stream::select_all([
        cordonings,
        children::<StatefulSet>(client),
        children::<Deployment>(client),
        waking(children::<Pod>(client), failovers.clone()),
        children::<PersistentVolumeClaim>(client),
        waking(children::<Service>(client), failovers.clone()),
        children::<ConfigMap>(client),
        children::<Ingress>(client),
        children::<PodDisruptionBudget>(client),
        secrets(client, store.clone(), hub),
    ]);
    (Controller::for_stream_with(kanidms, store, resource()).reconcile_on(others), cordons)
}

fn waking(trigger: Trigger, failovers: Arc<Failovers>) -> Trigger {
    let wake = move |kanidm: &ObjectRef<DynamicObject>| {
        failovers
            .wake(&KanidmKey { namespace: kanidm.namespace.clone().unwrap_or_default(), name: kanidm.name.clone() });
    };
    trigger.inspect(wake).boxed()
}

/// A drain begins with a cordon, which is the moment to move clients.
fn cordons(client: &Client, kanidms: Store<DynamicObject>) -> (Trigger, Cordons) {
    let writer = Writer::default();
    let cordons = Cordons(writer.as_reader());
    let config = watcher::Config::default().fields("spec.unschedulable=true");
    let nodes = watcher(Api::<PartialObjectMeta<Node>>::all(client.clone()), config).default_backoff();
    let nodes = nodes.modify(|node| node.metadata.managed_fields = None).reflect(writer).applied_objects();
    let routed = move |_| {
        let routed = kanidms.state().into_iter().filter(|kanidm| kanidm.data["status"]["activeServer"].is_string());
        stream::iter(routed.map(|kanidm| ObjectRef::from_obj_with(&*kanidm, resource())).collect::<Vec<_>>())
    };
    (nodes.flat_map(metadata).flat_map(routed).boxed(), cordons)
}

fn children<K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static>(client: &Client) -> Trigger {
    changes::<K>(client, watcher::Config::default().labels(CLUSTER_LABEL))
        .flat_map(|meta| stream::iter(parent(&meta)))
        .boxed()
}

/// Users' Secrets carry no label of ours, so all are watched, and none is kept. Identities share this watch.
fn secrets(client: &Client, kanidms: Store<DynamicObject>, hub: Arc<Hub>) -> Trigger {
    let users = move |secret: ObjectMeta| {
        let name = secret.name.as_deref().unwrap_or_default();
        hub.note_secret(secret.namespace.as_deref().unwrap_or_default(), name);
        let neighbours = kanidms.state().into_iter().filter(|kanidm| kanidm.metadata.namespace == secret.namespace);
        let users = neighbours.filter(|kanidm| (**kanidm).clone().try_parse().is_ok_and(|kanidm| uses(&kanidm, name)));
        stream::iter(
            users
                .map(|kanidm| ObjectRef::from_obj_with(&*kanidm, resource()))
                .chain(parent(&secret))
                .collect::<Vec<_>>(),
        )
    };
    changes::<Secret>(client, watcher::Config::default()).flat_map(users).boxed()
}

fn uses(kanidm: &Kanidm, secret: &str) -> bool {
    secret == kanidm.tls_secret_name()
        || secret == kanidm.names().admin_secret()
        || kanidm.spec.mail_sender.as_ref().is_some_and(|mail| mail.credentials_secret.name == secret)
        || kanidm.spec.external_nodes().iter().any(|peer| peer.certificate.name == secret)
}

fn parent(child: &ObjectMeta) -> Option<ObjectRef<DynamicObject>> {
    let name = child.labels.as_ref()?.get(CLUSTER_LABEL)?;
    Some(ObjectRef::new_with(name, resource()).within(child.namespace.as_ref()?))
}

fn changes<K>(client: &Client, config: watcher::Config) -> BoxStream<'static, ObjectMeta>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static,
{
    let objects = watcher(Api::<PartialObjectMeta<K>>::all(client.clone()), config).default_backoff().touched_objects();
    objects.flat_map(metadata).boxed()
}

/// The metadata in one item of a watch. An error is reported, and the watch starts again by itself.
fn metadata<K: Resource<DynamicType = ()>>(
    item: Result<PartialObjectMeta<K>, watcher::Error>,
) -> stream::Iter<std::option::IntoIter<ObjectMeta>> {
    let object = item.inspect_err(|error| kaniward_metrics::watch_failed(&K::kind(&()), error));
    stream::iter(object.ok().map(|object| object.metadata))
}
