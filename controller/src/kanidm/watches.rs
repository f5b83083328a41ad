//! The watches that start a pass. Only Kanidms and cordons are cached; of the rest, only metadata passes through.

use std::{fmt::Debug, sync::Arc};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Secret, Service},
    networking::v1::Ingress,
    policy::v1::PodDisruptionBudget,
};
use kaniward_api::{Kanidm, identity::KanidmKey, names::CLUSTER_LABEL};
use kube::{
    Resource,
    api::{DynamicObject, ObjectMeta, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        reflector::{ObjectRef, Store, store::Writer},
        watcher,
    },
};

use super::{
    context::{Context, resource},
    failover::Failovers,
};
use crate::{identity::holding_kanidm, runtime::kube::Kube};

pub type CordonWriter = Writer<PartialObjectMeta<Node>>;
type Trigger = BoxStream<'static, ObjectRef<DynamicObject>>;

/// Names a Kanidm whenever an object changes that matters to it.
pub fn triggers(
    context: &Arc<Context>,
    kanidms: &Store<DynamicObject>,
    failovers: &Arc<Failovers>,
    cordons: CordonWriter,
) -> impl Stream<Item = ObjectRef<DynamicObject>> + use<> {
    let kube = &context.kube;
    stream::select_all([
        cordonings(kube, kanidms.clone(), cordons),
        children::<StatefulSet>(kube),
        children::<Deployment>(kube),
        waking(children::<Pod>(kube), failovers.clone()),
        children::<PersistentVolumeClaim>(kube),
        waking(children::<Service>(kube), failovers.clone()),
        children::<ConfigMap>(kube),
        children::<Ingress>(kube),
        budgets(kube, kanidms.clone()),
        secrets(context, kanidms.clone()),
    ])
}

pub fn key(kanidm: &ObjectRef<DynamicObject>) -> KanidmKey {
    KanidmKey { namespace: kanidm.namespace.clone().unwrap_or_default(), name: kanidm.name.clone() }
}

/// Passes each trigger to the Kanidm's failover task too.
fn waking(trigger: Trigger, failovers: Arc<Failovers>) -> Trigger {
    trigger.inspect(move |kanidm| failovers.wake(&key(kanidm))).boxed()
}

/// A drain begins with a cordon, which is the moment to move clients.
fn cordonings(kube: &Kube, kanidms: Store<DynamicObject>, cordons: CordonWriter) -> Trigger {
    let nodes = kube.watch_cluster_metadata::<Node>(watcher::Config::default().fields("spec.unschedulable=true"));
    let nodes = nodes.modify(|node| node.metadata.managed_fields = None).reflect(cordons).applied_objects();
    let routed = move |_| {
        let routed = kanidms.state().into_iter().filter(|kanidm| kanidm.data["status"]["activeServer"].is_string());
        stream::iter(routed.map(|kanidm| ObjectRef::from_obj_with(&*kanidm, resource())).collect::<Vec<_>>())
    };
    nodes.flat_map(metadata).flat_map(routed).boxed()
}

fn children<K>(kube: &Kube) -> Trigger
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Send + 'static,
{
    let changes = kube.watch_metadata::<K>(watcher::Config::default().labels(CLUSTER_LABEL)).touched_objects();
    changes.flat_map(metadata).flat_map(|child| stream::iter(parent(&child))).boxed()
}

/// Ours must give way to one of the user's, which has no label of ours.
fn budgets(kube: &Kube, kanidms: Store<DynamicObject>) -> Trigger {
    let neighbours = move |budget: ObjectMeta| {
        let neighbours = kanidms.state().into_iter().filter(|kanidm| kanidm.metadata.namespace == budget.namespace);
        stream::iter(neighbours.map(|kanidm| ObjectRef::from_obj_with(&*kanidm, resource())).collect::<Vec<_>>())
    };
    let changes = kube.watch_metadata::<PodDisruptionBudget>(watcher::Config::default()).touched_objects();
    changes.flat_map(metadata).flat_map(neighbours).boxed()
}

/// Users' Secrets carry no label of ours, so all are watched, and none is kept. Identities share this watch.
fn secrets(context: &Arc<Context>, kanidms: Store<DynamicObject>) -> Trigger {
    let identities = context.identities.clone();
    let users = move |secret: ObjectMeta| {
        let name = secret.name.as_deref().unwrap_or_default();
        identities.note_secret(secret.namespace.as_deref().unwrap_or_default(), name);
        let neighbours = kanidms.state().into_iter().filter(|kanidm| kanidm.metadata.namespace == secret.namespace);
        let users = neighbours.filter(|kanidm| (**kanidm).clone().try_parse().is_ok_and(|kanidm| uses(&kanidm, name)));
        let users = users.map(|kanidm| ObjectRef::from_obj_with(&*kanidm, resource()));
        let braking = holding_kanidm(&secret).zip(secret.namespace.as_ref());
        let braking = braking.map(|(kanidm, namespace)| ObjectRef::new_with(kanidm, resource()).within(namespace));
        stream::iter(users.chain(parent(&secret)).chain(braking).collect::<Vec<_>>())
    };
    let changes = context.kube.watch_metadata::<Secret>(watcher::Config::default()).touched_objects();
    changes.flat_map(metadata).flat_map(users).boxed()
}

fn uses(kanidm: &Kanidm, secret: &str) -> bool {
    secret == kanidm.tls_secret_name()
        || secret == kanidm.names().admin_secret()
        || kanidm
            .spec
            .external
            .iter()
            .flat_map(|each| each.authority().into_iter().chain([each.token()]))
            .any(|(name, _)| name == secret)
        || kanidm.spec.mail_sender.as_ref().is_some_and(|mail| mail.credentials_secret.name == secret)
        || kanidm.spec.external_nodes().iter().any(|peer| peer.certificate.name == secret)
}

fn parent(child: &ObjectMeta) -> Option<ObjectRef<DynamicObject>> {
    let name = child.labels.as_ref()?.get(CLUSTER_LABEL)?;
    Some(ObjectRef::new_with(name, resource()).within(child.namespace.as_ref()?))
}

/// The metadata in one item of a watch. An error is reported, and the watch starts again by itself.
fn metadata<K: Resource<DynamicType = ()>>(
    item: Result<PartialObjectMeta<K>, watcher::Error>,
) -> stream::Iter<std::option::IntoIter<ObjectMeta>> {
    let object = item.inspect_err(|error| kaniward_metrics::watch_failed(&K::kind(&()), error));
    stream::iter(object.ok().map(|object| object.metadata))
}
