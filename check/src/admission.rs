//! Running the webhook's rules without a webhook. The cluster that they see is the input, laid over a live cluster if
//! there is one.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kaniward_api::{
    Finding, Findings, GROUP, Rule,
    backup::{KanidmRestore, SNAPSHOT_GROUP, SNAPSHOT_KIND},
    crd, decode,
    finding::quote,
    identity::{KanidmKey, Kind, Target},
    rules::syntax::DNS_LABEL,
    tenancy,
};
use kaniward_index::{Feed, Index};
use kaniward_webhook::{Cluster, Unreadable, review_manifest};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::{Value, json};

use crate::{
    Error,
    manifest::Manifest,
    secrets::{self, Source},
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const UNSEEN_REMEDY: &str = "Add it to the input, or use --live to look in the cluster";

/// Kind, namespace and name.
type Key = [String; 3];

fn key(object: &Value) -> Key {
    ["/kind", "/metadata/namespace", "/metadata/name"]
        .map(|pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned())
}

fn dynamic(object: &Value) -> Option<DynamicObject> {
    serde_json::from_value(object.clone()).ok()
}

fn target(manifest: &Manifest<'_>) -> Option<Target> {
    Kind::named(manifest.kind()).map(|_| Target::of(manifest.namespace(), manifest.name(), &manifest.object["spec"]))
}

#[derive(Clone)]
struct OverlayCluster {
    live: Option<Client>,
    secrets: Arc<HashMap<(String, String), Source>>,
    /// The input's snapshots, and those of its new restores that have passed.
    declared: Vec<DynamicObject>,
    /// Our resources in the live cluster.
    stored: Arc<HashMap<Key, Value>>,
}

pub struct Admission {
    cluster: OverlayCluster,
    index: Index,
    feed: Feed,
    /// The namespaces whose labels had to be assumed.
    assumed_namespaces: HashSet<String>,
    /// The specs of the Kanidms in the input.
    specs: HashMap<Key, Value>,
    /// The file in which each resource was first seen.
    seen: HashMap<Key, String>,
    /// The Kanidms whose absence has been mentioned. Once is enough for thousands of persons.
    reported_missing: HashSet<KanidmKey>,
}

impl Admission {
    pub async fn new(manifests: &[Manifest<'_>], live: Option<Client>) -> Result<Self, Error> {
        let ours = || manifests.iter().filter(|manifest| manifest.group() == GROUP);
        let kanidm_namespaces = ours().filter_map(target).map(|target| target.kanidm.namespace);
        let mut namespaces: BTreeSet<_> =
            ours().map(|manifest| manifest.namespace().to_owned()).chain(kanidm_namespaces).collect();
        namespaces.retain(|name| DNS_LABEL.accepts(name));

        let (index, mut feed) = Index::new();
        let mut stored = HashMap::new();
        let mut assumed_namespaces = HashSet::new();
        let declared_namespaces = manifests.iter().rev().filter(|manifest| manifest.kind() == "Namespace");
        let declared_namespaces: HashMap<_, _> =
            declared_namespaces.map(|manifest| (manifest.name(), manifest)).collect();
        for name in namespaces {
            let mut labels = None;
            if let Some(client) = &live {
                labels = read_labels(client, &name).await?;
                stored.extend(read_ours(client, &name).await?.into_iter().map(|object| (key(&object), object)));
            }
            let declared = declared_namespaces.get(name.as_str());
            let declared = declared.and_then(|manifest| dynamic(&manifest.object)).map(|found| found.labels().clone());
            if labels.is_none() && declared.is_none() {
                assumed_namespaces.insert(name.clone());
            }
            let mut namespace = DynamicObject::new(&name, &ApiResource::erase::<Namespace>(&()));
            namespace
                .labels_mut()
                .extend(labels.into_iter().chain(declared).flatten().chain([(NAME_LABEL.to_owned(), name)]));
            feed.insert([namespace]);
        }
        let is_indexed = |[kind, ..]: &Key| kind == "Kanidm" || Kind::named(kind).is_some();
        feed.insert(stored.iter().filter(|(key, _)| is_indexed(key)).filter_map(|(_, object)| dynamic(object)));
        // An address may move from one stored identity to another in this change, whichever comes first in the input.
        let updates = ours().filter(|manifest| Kind::named(manifest.kind()).is_some());
        let updates = updates.filter_map(|manifest| {
            let mut updated = dynamic(stored.get(&key(&manifest.object))?)?;
            let is_same_entry =
                Some(Target::of(manifest.namespace(), manifest.name(), &updated.data["spec"])) == target(manifest);
            updated.data["spec"] = manifest.object["spec"].clone();
            is_same_entry.then_some(updated)
        });
        feed.insert(updates);
        let kanidms = || ours().filter(|manifest| manifest.kind() == "Kanidm").map(|manifest| &manifest.object);
        for kanidm in kanidms() {
            // As the mutating hook would, keep the version that runs.
            let old = stored.get(&key(kanidm));
            let mut kanidm = kanidm.clone();
            if let Some((spec, old)) = kanidm["spec"].as_object_mut().zip(old) {
                spec.entry("image").or_insert(old["spec"]["image"].clone());
            }
            feed.insert(dynamic(&kanidm));
        }
        let specs = kanidms().map(|kanidm| (key(kanidm), kanidm["spec"].clone())).collect();

        let snapshots = manifests.iter().filter(|each| (each.group(), each.kind()) == (SNAPSHOT_GROUP, SNAPSHOT_KIND));
        let declared = snapshots.filter_map(|manifest| dynamic(&manifest.object)).collect();
        let cluster =
            OverlayCluster { live, secrets: secrets::all_in(manifests).into(), declared, stored: stored.into() };
        Ok(Self {
            cluster,
            index,
            feed,
            assumed_namespaces,
            specs,
            seen: HashMap::new(),
            reported_missing: HashSet::new(),
        })
    }

    /// Runs the rules on one of our resources. If it passes, it counts as stored for those after it.
    pub async fn review(&mut self, manifest: &Manifest<'_>) -> Findings {
        let mut object = manifest.object.clone();
        let stored = self.cluster.stored.get(&key(&manifest.object)).cloned();
        let is_new_restore = stored.is_none() && manifest.kind() == KanidmRestore::kind(&());
        if manifest.name().is_empty() {
            object["metadata"]["name"] = json!(format!("{}x7k2q", manifest.text("/metadata/generateName")));
        }
        let findings = review_manifest(object.clone(), stored, &self.cluster, &self.index).await;
        let mut findings: Findings =
            findings.into_iter().filter_map(|finding| self.soften_if_unseen(manifest, finding)).collect();
        findings.extend(self.check_duplicate(manifest));
        let admitted = dynamic(&object).filter(|_| !findings.iter().any(Finding::is_error));
        if Kind::named(manifest.kind()).is_some() {
            self.feed.insert(admitted);
        } else if is_new_restore {
            self.cluster.declared.extend(admitted);
        }
        findings
    }

    /// Finds an object that is defined twice. Across two files that only warns, since they may be meant for different
    /// clusters.
    fn check_duplicate(&mut self, manifest: &Manifest<'_>) -> Option<Finding> {
        let file = &manifest.input.name;
        let earlier = self.seen.insert(key(&manifest.object), file.clone()).filter(|_| !manifest.name().is_empty())?;
        let problem = format!("it is also defined in {earlier}, and one would overwrite the other");
        let finding = Finding::error(Rule::ObjectDuplicate, "metadata.name", problem)
            .remedy("Rename one. If they are for different clusters, check each by itself");
        Some(if earlier == *file { finding } else { finding.into_warning() })
    }

    /// Whether a selector of a Kanidm in the input asks for a label that we had to assume.
    fn depends_on_assumed_labels(&self, manifest: &Manifest<'_>, kanidm: &KanidmKey, field: &str) -> bool {
        let spec = self.specs.get(&["Kanidm", &kanidm.namespace, &kanidm.name].map(str::to_owned));
        let selector = spec.and_then(|spec| decode::<LabelSelector>(spec, field).ok()).unwrap_or_default();
        let terms = selector.match_expressions.into_iter().flatten().map(|term| term.key);
        let mut labels = selector.match_labels.unwrap_or_default().into_keys().chain(terms);
        self.assumed_namespaces.contains(manifest.namespace()) && labels.any(|label| label != NAME_LABEL)
    }

    /// The rules take whatever they cannot find to be absent, but here it may just be missing from the input. Such a
    /// finding becomes a warning, or is dropped.
    fn soften_if_unseen(&mut self, manifest: &Manifest<'_>, finding: Finding) -> Option<Finding> {
        let is_offline = self.cluster.live.is_none();
        let unseen = |what: String| {
            Some(
                Finding::warning(finding.rule, &finding.field, format!("{what} is not in the input"))
                    .remedy(UNSEEN_REMEDY),
            )
        };
        let kanidm = Target::of(manifest.namespace(), manifest.name(), &manifest.object["spec"]).kanidm;
        let selector = match Kind::named(manifest.kind()) {
            Some(kind) if finding.rule == Rule::NamespaceNotSelected => kind.selector_field(),
            None if finding.rule == Rule::NamespaceNotSelected => tenancy::RADIUS,
            _ => tenancy::ADOPTION,
        };
        match finding.rule {
            Rule::ReplicationSecretMissing => {
                let name = manifest.text(&format!("/{}/name", finding.field.replace(['.', '['], "/").replace(']', "")));
                match self.cluster.secrets.get(&(manifest.namespace().to_owned(), name.to_owned())) {
                    Some(Source::Generated) => None,
                    None if is_offline => unseen(format!("Secret {}", quote(name))),
                    _ => Some(finding),
                }
            }
            Rule::SnapshotMissing if is_offline => unseen("its VolumeSnapshot".to_owned()),
            Rule::KanidmMissing if !self.reported_missing.insert(kanidm.clone()) => None,
            Rule::KanidmMissing if is_offline => unseen(format!("Kanidm {kanidm}")),
            // A restore names its target by a uid, which no manifest has.
            Rule::RestoreTargetInvalid if is_offline => None,
            Rule::NamespaceNotSelected | Rule::EntryBuiltIn
                if self.depends_on_assumed_labels(manifest, &kanidm, selector) =>
            {
                unseen(format!("its labels decide this, and namespace {}", quote(manifest.namespace())))
            }
            _ => Some(finding),
        }
    }
}

fn unreadable(what: String, error: kube::Error) -> Error {
    Error::Cluster(what, if let kube::Error::Api(status) = error { status.message } else { error.to_string() })
}

async fn read_labels(client: &Client, name: &str) -> Result<Option<kaniward_api::names::Map>, Error> {
    let found = Api::<Namespace>::all(client.clone()).get_opt(name).await;
    Ok(found.map_err(|error| unreadable(format!("namespace {name}"), error))?.map(|found| found.labels().clone()))
}

async fn read_ours(client: &Client, namespace: &str) -> Result<Vec<Value>, Error> {
    let mut objects = vec![];
    for crd in crd::all() {
        let names = crd.spec.names;
        let version = crd.spec.versions.into_iter().next().unwrap_or_default().name;
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, &version, &names.kind), &names.plural);
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        match api.list(&ListParams::default()).await {
            Ok(list) => objects.extend(list.iter().map(|object| json!(object))),
            // The same change may be installing the CRDs.
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => return Err(unreadable(format!("the {} of namespace {namespace}", names.plural), error)),
        }
    }
    Ok(objects)
}

impl Cluster for OverlayCluster {
    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, Unreadable> {
        match (self.secrets.get(&(namespace.to_owned(), name.to_owned())), &self.live) {
            (Some(Source::Plain(secret)), _) => Ok(Some(Secret::clone(secret))),
            (Some(Source::Generated), _) => Ok(Some(Secret::default())),
            (None, Some(live)) => live.secret(namespace, name).await,
            (None, None) => Ok(None),
        }
    }

    async fn kanidm(&self, namespace: &str, name: &str) -> Result<Option<Value>, Unreadable> {
        Ok(self.stored.get(&["Kanidm", namespace, name].map(str::to_owned)).cloned())
    }

    async fn list(&self, kind: &ApiResource, namespace: &str) -> Result<Vec<DynamicObject>, Unreadable> {
        let mut found = match &self.live {
            Some(live) => Cluster::list(live, kind, namespace).await?,
            None => vec![],
        };
        let is_listed = |object: &&DynamicObject| {
            object.metadata.namespace.as_deref() == Some(namespace)
                && object.types.as_ref().is_some_and(|types| types.kind == kind.kind)
        };
        found.extend(self.declared.iter().filter(is_listed).cloned());
        Ok(found)
    }

    // Only the rules on deletions and Applications ask these two, and those never run here.

    async fn is_migration_pending(&self, _: &str) -> Result<bool, Unreadable> {
        Ok(false)
    }

    async fn is_terminating(&self, _: &str) -> Result<bool, Unreadable> {
        Ok(false)
    }
}
