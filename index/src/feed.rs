//! Keeping the index up to date.

use std::{collections::HashMap, fmt::Debug, hash::Hash};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kaniward_api::{
    Kanidm, KanidmSpec, annotations, decode,
    identity::{KanidmKey, Kind},
    kanidm::IdentityPolicy,
    kaniop,
    names::Map,
    tenancy::Tenancy,
    version::Minor,
};
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        reflector::store::Writer,
        watcher::{self, Event},
    },
};
use tracing::debug;

use crate::{
    identity::{Identity, Key},
    index::{Host, Index, OperatorPod, Tables},
    scope::Scope,
};

/// Pages are small, because each is held as untyped JSON at about 30 KiB for each object.
const PAGE: u32 = 100;

/// The writing end of an [`Index`].
pub struct Feed {
    index: Index,
    writers: [Writer<Identity>; 4],
}

fn kanidms() -> ApiResource {
    ApiResource::erase::<Kanidm>(&())
}

fn namespaces() -> ApiResource {
    ApiResource::erase::<Namespace>(&())
}

fn pods() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

impl Feed {
    /// Takes objects as if a watch had brought them. They must be identities, Kanidms or namespaces.
    pub fn insert(&mut self, objects: impl IntoIterator<Item = DynamicObject>) {
        for object in objects {
            let kind = object.types.as_ref().map(|types| types.kind.as_str()).unwrap_or_default();
            match Kind::named(kind) {
                Some(kind) => {
                    self.index.apply_identity_event(kind, &mut self.writers[kind as usize], Event::Apply(object));
                }
                None if kind == kanidms().kind => self.index.tables().kanidms.extend([read_kanidm(&object)]),
                None => self.index.tables().namespaces.extend([read_namespace(&object)]),
            }
        }
    }

    /// Watches until it is dropped.
    pub async fn run(self, client: Client, scope: Scope) {
        let index = &self.index;
        let client = &client;
        let scope = &scope;
        let everywhere = Scope::default();
        let identities = Kind::ALL.into_iter().zip(self.writers).map(|(kind, mut writer)| {
            watch(index, client, scope, kind.resource(), "", move |event| {
                index.apply_identity_event(kind, &mut writer, event);
            })
        });
        let mut listed_kanidms = HashMap::new();
        let mut listed_namespaces = HashMap::new();
        let hosts = watch(index, client, scope, kanidms(), "", |event| {
            let changed = index.apply_event(|tables| &mut tables.kanidms, &mut listed_kanidms, event, read_kanidm);
            if !changed.is_empty() {
                index.notify_all(|identity| changed.contains(&identity.target.kanidm));
            }
        });
        let namespaces = watch(index, client, &everywhere, namespaces(), "", |event| {
            let changed =
                index.apply_event(|tables| &mut tables.namespaces, &mut listed_namespaces, event, read_namespace);
            if !changed.is_empty() {
                index.notify_all(|identity| changed.iter().any(|name| name == identity.namespace()));
            }
        });
        let mut listed_operators = HashMap::new();
        let operators = watch(index, client, scope, pods(), kaniop::OPERATOR_PODS, |event| {
            if !index
                .apply_event(|tables| &mut tables.operators, &mut listed_operators, event, read_operator)
                .is_empty()
            {
                index.notify_all(|_| true);
            }
        });
        tokio::join!(join_all(identities.collect::<Vec<_>>()), hosts, namespaces, operators);
    }
}

fn read_kanidm(kanidm: &DynamicObject) -> (KanidmKey, Host) {
    let host = Host {
        tenancy: Tenancy::of(&kanidm.data["spec"]),
        policy: IdentityPolicy::of(&kanidm.data["spec"]),
        version: decode::<KanidmSpec>(&kanidm.data, "spec")
            .ok()
            .filter(|spec| spec.external.is_none())
            .and_then(|spec| Minor::of_image(spec.image())),
        is_terminating: kanidm.metadata.deletion_timestamp.is_some(),
        is_paused: annotations::is_true(&kanidm.metadata, annotations::PAUSED),
    };
    (KanidmKey { namespace: kanidm.namespace().unwrap_or_default(), name: kanidm.name_any() }, host)
}

fn read_namespace(namespace: &DynamicObject) -> (String, Map) {
    (namespace.name_any(), namespace.labels().clone())
}

fn read_operator(pod: &DynamicObject) -> (OperatorPod, bool) {
    let is_live = pod.clone().try_parse().map_or(true, |pod| kaniop::is_live_operator(&pod));
    let account = pod.data["spec"]["serviceAccountName"].as_str().unwrap_or("default").to_owned();
    (OperatorPod { namespace: pod.namespace().unwrap_or_default(), name: pod.name_any(), account }, is_live)
}

async fn watch(
    index: &Index,
    client: &Client,
    scope: &Scope,
    resource: ApiResource,
    selector: &str,
    mut on_event: impl FnMut(Event<DynamicObject>),
) {
    let mut events =
        scope.watch_untyped(client, &resource, watcher::Config::default().labels(selector).page_size(PAGE));
    while let Some(event) = events.next().await {
        let is_listed = match event {
            Ok(event) => {
                let is_listed = matches!(event, Event::InitDone);
                on_event(event);
                is_listed
            }
            // Without its CRD a kind has no objects, and the others must still be served.
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                debug!(kind = resource.kind, "there is no such CRD");
                on_event(Event::InitDone);
                true
            }
            Err(error) => {
                kaniward_metrics::watch_failed(&resource.kind, &error);
                false
            }
        };
        if is_listed && index.tables().unlisted_kinds.remove(&resource.kind) {
            index.notify_all(|_| true);
        }
    }
}

impl Tables {
    /// Adds or removes a resource under its entry's name and its former one. Returns all that are now under either.
    fn update_requesters(&mut self, identity: &Identity, exists: bool) -> Vec<Key> {
        let targets = [identity.target.clone()].into_iter().chain(identity.former_target());
        targets.flat_map(|target| update_keys(&mut self.requesters, target, &identity.key(), exists)).collect()
    }

    /// Adds or removes a resource as one that has its unique values.
    fn update_holders(&mut self, identity: &Identity, exists: bool) {
        for value in identity.unique_values() {
            let fingerprint = self.fingerprint(&identity.target.kanidm, &value);
            update_keys(&mut self.holders, fingerprint, &identity.key(), exists);
        }
    }
}

fn update_keys<R: Eq + Hash>(table: &mut HashMap<R, Box<[Key]>>, row: R, key: &Key, exists: bool) -> Box<[Key]> {
    let earlier = table.remove(&row).unwrap_or_default();
    let keys: Box<[_]> = earlier.into_iter().filter(|other| other != key).chain(exists.then(|| key.clone())).collect();
    if !keys.is_empty() {
        table.insert(row, keys.clone());
    }
    keys
}

fn forget_kind<R>(table: &mut HashMap<R, Box<[Key]>>, kind: Kind) {
    table.retain(|_, keys| {
        *keys = keys.iter().filter(|key| key.dyntype != kind).cloned().collect();
        !keys.is_empty()
    });
}

impl Index {
    /// An empty index, and the feed that fills it.
    pub fn new() -> (Self, Feed) {
        let writers = Kind::ALL.map(Writer::new);
        let index = Self::with_stores(writers.each_ref().map(Writer::as_reader));
        let resources = Kind::ALL.map(Kind::resource).into_iter().chain([kanidms(), namespaces(), pods()]);
        index.tables().unlisted_kinds = resources.map(|resource| resource.kind).collect();
        (index.clone(), Feed { index, writers })
    }

    fn apply_identity_event(&self, kind: Kind, writer: &mut Writer<Identity>, event: Event<DynamicObject>) {
        let event = match event {
            Event::Apply(object) => Event::Apply(Identity::new(kind, object)),
            Event::Delete(object) => Event::Delete(Identity::new(kind, object)),
            Event::InitApply(object) => Event::InitApply(Identity::new(kind, object)),
            Event::Init => Event::Init,
            Event::InitDone => Event::InitDone,
        };
        let earlier = match &event {
            Event::Apply(identity) | Event::Delete(identity) => self.get(&identity.key()),
            _ => None,
        };
        writer.apply_watcher_event(&event);
        let mut tables = self.tables();
        match &event {
            Event::Apply(identity) | Event::Delete(identity) => {
                let exists = matches!(event, Event::Apply(_));
                let mut concerned = vec![];
                if let Some(earlier) = earlier {
                    tables.update_holders(&earlier, false);
                    concerned = tables.update_requesters(&earlier, false);
                }
                tables.update_holders(identity, exists);
                concerned.extend(tables.update_requesters(identity, exists));
                drop(tables);
                self.notify(concerned);
            }
            Event::InitDone => {
                forget_kind(&mut tables.requesters, kind);
                forget_kind(&mut tables.holders, kind);
                for identity in self.store(kind).state() {
                    tables.update_requesters(&identity, true);
                    tables.update_holders(&identity, true);
                }
                drop(tables);
                self.notify_all(|identity| identity.kind == kind);
            }
            Event::Init | Event::InitApply(_) => {}
        }
    }

    /// Applies an event to a plain table, and returns the keys whose values have changed.
    fn apply_event<K: Clone + Debug + Eq + Hash, V: Clone + PartialEq>(
        &self,
        table: fn(&mut Tables) -> &mut HashMap<K, V>,
        listed: &mut HashMap<K, V>,
        event: Event<DynamicObject>,
        read: impl Fn(&DynamicObject) -> (K, V),
    ) -> Vec<K> {
        let mut tables = self.tables();
        let table = table(&mut tables);
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => listed.extend([read(&object)]),
            Event::InitDone => {
                let old = std::mem::replace(table, std::mem::take(listed));
                return old.keys().chain(table.keys()).filter(|key| old.get(key) != table.get(key)).cloned().collect();
            }
            Event::Apply(object) => {
                let (key, value) = read(&object);
                return Vec::from_iter((table.insert(key.clone(), value.clone()) != Some(value)).then_some(key));
            }
            Event::Delete(object) => return Vec::from_iter(table.remove_entry(&read(&object).0).map(|(key, _)| key)),
        }
        vec![]
    }
}
