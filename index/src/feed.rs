//! Keeping the index up to date.

use std::{collections::HashMap, fmt::Debug, hash::Hash, sync::Arc};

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
    runtime::watcher::{self, Event},
};
use tracing::debug;

use crate::{
    index::{Host, Index, OperatorPod, Tables},
    key::Key,
    notice::Lane,
    resources::{Packer, Row},
    scope::Scope,
};

/// Pages are small, because each is held as untyped JSON at about 30 KiB for each object.
const PAGE: u32 = 100;

/// The writing end of an [`Index`].
pub struct Feed {
    index: Index,
    writers: [Writer; 4],
}

/// Applies the events of one kind of identity.
struct Writer {
    kind: Kind,
    packer: Packer,
    /// What a list has brought so far. It counts only once it is whole, since it may still lack a competitor for a name.
    listed: Vec<Arc<Row>>,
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
                Some(kind) => self.writers[kind as usize].apply(&self.index, Event::Apply(object)),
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
        let identities = self.writers.map(|mut writer| {
            watch(index, client, scope, writer.kind.resource(), "", move |event| writer.apply(index, event))
        });
        let mut listed_kanidms = HashMap::new();
        let mut listed_namespaces = HashMap::new();
        let hosts = watch(index, client, scope, kanidms(), "", |event| {
            let changed = index.apply_event(|tables| &mut tables.kanidms, &mut listed_kanidms, event, read_kanidm);
            if !changed.is_empty() {
                index.notify_all(|_, kanidm| changed.contains(kanidm));
            }
        });
        let namespaces = watch(index, client, &everywhere, namespaces(), "", |event| {
            let changed =
                index.apply_event(|tables| &mut tables.namespaces, &mut listed_namespaces, event, read_namespace);
            if !changed.is_empty() {
                index.notify_all(|key, _| changed.iter().any(|name| name == key.namespace()));
            }
        });
        let mut listed_operators = HashMap::new();
        let operators = watch(index, client, scope, pods(), kaniop::OPERATOR_PODS, |event| {
            if !index
                .apply_event(|tables| &mut tables.operators, &mut listed_operators, event, read_operator)
                .is_empty()
            {
                index.notify_all(|_, _| true);
            }
        });
        tokio::join!(join_all(identities), hosts, namespaces, operators);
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
            index.notify_all(|_, _| true);
        }
    }
}

impl Writer {
    fn apply(&mut self, index: &Index, event: Event<DynamicObject>) {
        let mut echo = None;
        let changed = match event {
            Event::Init => return self.listed.clear(),
            Event::InitApply(object) => {
                let earlier = index.tables().resources.get(&self.key(&object)).cloned();
                return self.listed.push(self.packer.pack(self.kind, object, earlier));
            }
            Event::InitDone => index.tables().resources.replace_kind(self.kind, std::mem::take(&mut self.listed)),
            Event::Apply(object) => {
                let row = self.packer.pack(self.kind, object, None);
                let earlier = index.tables().resources.insert(row.clone());
                echo = earlier.as_ref().filter(|earlier| row.is_echo_of(earlier)).map(|_| row.key.clone());
                earlier.into_iter().chain([row]).collect()
            }
            Event::Delete(object) => Vec::from_iter(index.tables().resources.remove(&self.key(&object))),
        };
        let tables = index.tables();
        // Until every kind is listed no pass can do anything, and then all resources are announced.
        if tables.unlisted_kinds.is_empty() {
            for rival in changed.iter().flat_map(|row| tables.resources.rivals(row)) {
                let is_echo = echo.as_ref() == Some(&rival.key);
                tables.announce(rival, if is_echo { Lane::FollowUp } else { Lane::Edit });
            }
        }
    }

    fn key(&self, object: &DynamicObject) -> Key {
        Key::new(self.kind, &object.namespace().unwrap_or_default(), &object.name_any())
    }
}

impl Index {
    /// An empty index, and the feed that fills it.
    pub fn new() -> (Self, Feed) {
        let resources = Kind::ALL.map(Kind::resource).into_iter().chain([kanidms(), namespaces(), pods()]);
        let tables = Tables { unlisted_kinds: resources.map(|resource| resource.kind).collect(), ..Tables::default() };
        let writers = Kind::ALL.map(|kind| Writer { kind, packer: tables.resources.packer(), listed: vec![] });
        let index = Self::with_tables(tables);
        (index.clone(), Feed { index, writers })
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

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Target;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::person;

    fn stored(name: &str, version: &str, spec: &Value) -> DynamicObject {
        person(name, &json!({"metadata": {"resourceVersion": version}, "spec": spec}))
    }

    #[test]
    fn what_the_controller_has_written_is_no_edit() {
        let (index, Feed { writers: [mut writer, ..], .. }) = Index::new();
        index.tables().unlisted_kinds.clear();
        let mut notices = index.subscribe();
        let annotated = |name: &str| json!({"metadata": {"annotations": {name: "1"}}});
        let cases = [
            (json!({}), Lane::Edit),
            (json!({"status": {"ready": true}}), Lane::FollowUp),
            (annotated(annotations::RECORD), Lane::FollowUp),
            (annotated("kaniop.rs/reset-link"), Lane::Edit),
        ];
        for (mut changes, expected) in cases {
            json_patch::merge(&mut changes, &json!({"status": {"observedGeneration": 2, "uuid": "1"}}));
            writer.apply(&index, Event::Apply(person("ada", &changes)));
            let lanes = std::iter::from_fn(|| notices.try_recv().ok()).map(|notice| notice.lane);
            assert_eq!(lanes.min(), Some(expected), "{changes}");
        }
    }

    #[test]
    fn a_change_announces_its_rivals_and_a_new_list_only_what_has_changed() {
        let (index, Feed { writers: [mut writer, ..], .. }) = Index::new();
        index.tables().unlisted_kinds.clear();
        let mut notices = index.subscribe();
        let mut apply = |events: Vec<Event<DynamicObject>>| {
            for event in events {
                writer.apply(&index, event);
            }
            let keys: Vec<_> = std::iter::from_fn(|| notices.try_recv().ok()).map(|notice| notice.key).collect();
            let is_announced = |name: &&str| keys.contains(&Key::new(Kind::Person, "auth", name));
            ["ada", "bob", "eve", "kim"].into_iter().filter(is_announced).collect::<Vec<_>>().join(" ")
        };
        let requesters = |entry: &str| {
            let kanidm = KanidmKey { namespace: "auth".into(), name: "idm".into() };
            let found = index.requesters(&Target { kanidm, entry: entry.into() });
            found.iter().map(|each| each.name()).collect::<Vec<_>>().join(" ")
        };
        let [ada, bob, kim] = ["ada", "bob", "kim"].map(|name| stored(name, "1", &json!({})));

        assert_eq!(apply([&ada, &bob, &kim].map(|each| Event::Apply(each.clone())).into()), "ada bob kim");
        assert_eq!(apply(vec![Event::Apply(stored("eve", "2", &json!({"kanidmName": "ada"})))]), "ada eve");
        assert_eq!(requesters("ada"), "ada eve");
        assert_eq!(apply(vec![Event::Apply(stored("eve", "3", &json!({"renamedFrom": "bob"})))]), "ada bob eve");
        assert_eq!([requesters("ada"), requesters("bob")], ["ada", "bob"]);

        let list = [ada.clone(), bob, stored("kim", "4", &json!({}))].map(Event::InitApply);
        assert_eq!(apply([Event::Init].into_iter().chain(list).collect()), "");
        assert_eq!(requesters("eve"), "eve");
        assert_eq!(apply(vec![Event::InitDone]), "bob kim");
        assert_eq!(requesters("eve"), "");
        assert_eq!(apply(vec![Event::Delete(ada)]), "");
        assert_eq!(requesters("ada"), "");
        assert_eq!(index.weight(), 2);
    }
}
