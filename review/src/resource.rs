//! An identity resource, from a file or from the cluster.

use std::{collections::HashMap, fmt};

use kaniward_api::{
    Finding, GROUP,
    annotations::{self, PAUSED, RECORD},
    decode,
    identity::{IdentityStatus, KanidmKey, Kind, Spec, Target, record::Record},
    kanidm::IdentityPolicy,
    names::Map,
    rules::check_identity,
    tenancy::{Access, Tenancy},
    without_nulls,
};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A person, a group, an OAuth2 client or a service account.
#[derive(Clone)]
pub struct Resource {
    /// Which of them.
    pub kind: Kind,
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// The entry that it asks for.
    pub target: Target,
    /// Its spec, or why the controller would not act on that.
    pub spec: Result<Spec, String>,
    /// It is empty for one from a file.
    pub status: IdentityStatus,
}

impl Resource {
    /// Nothing if the object is of another kind.
    pub fn of(object: &Value) -> Option<Self> {
        object["apiVersion"].as_str()?.strip_prefix(GROUP)?;
        let kind = Kind::named(object["kind"].as_str()?)?;
        let metadata: ObjectMeta = decode(object, "metadata").ok()?;
        let target = Target::of(metadata.namespace.as_ref()?, metadata.name.as_ref()?, &object["spec"]);
        let spec = Spec::decode(kind, object).map_err(Finding::from).and_then(|spec| {
            check_identity(&metadata, &target, &spec, None).into_iter().find(Finding::is_error).map_or(Ok(spec), Err)
        });
        let status = decode(object, "status").unwrap_or_default();
        Some(Self { kind, metadata, target, spec: spec.map_err(|finding| finding.to_string()), status })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Which entry it has, and whether that was made for it. The signature is not checked, so this is for showing.
    pub fn record(&self) -> Option<Record> {
        Record::unverified(annotations::get(&self.metadata, RECORD)?)
    }

    /// Its spec as a manifest has it, or null if that is invalid.
    pub(crate) fn written_spec(&self) -> Value {
        without_nulls(match &self.spec {
            Ok(Spec::Person(spec)) => json!(spec),
            Ok(Spec::Group(spec)) => json!(spec),
            Ok(Spec::OAuth2Client(spec)) => json!(spec),
            Ok(Spec::ServiceAccount(spec)) => json!(spec),
            Err(_) => Value::Null,
        })
    }

    /// Its kind, namespace and name.
    pub fn key(&self) -> (Kind, &str, &str) {
        (self.kind, self.namespace(), self.name())
    }

    /// The name that it says its entry had.
    pub(crate) fn renamed_from(&self) -> Option<String> {
        self.spec.as_ref().ok()?.renamed_from()
    }

    pub(crate) fn is_paused(&self) -> bool {
        annotations::is_true(&self.metadata, PAUSED)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace(), self.name())
    }
}

/// Which namespaces may use which Kanidm and under which policy, as far as some objects show that.
#[derive(Default)]
pub struct Tenants {
    kanidms: HashMap<KanidmKey, Tenancy>,
    policies: HashMap<KanidmKey, IdentityPolicy>,
    labels: HashMap<String, Map>,
}

impl Tenants {
    /// Of two objects with one name, the later counts.
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut tenants = Self::default();
        for object in objects {
            let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
            if object["kind"] == "Kanidm" {
                let key = KanidmKey { namespace: text("namespace"), name: text("name") };
                tenants.policies.insert(key.clone(), IdentityPolicy::of(&object["spec"]));
                tenants.kanidms.insert(key, Tenancy::of(&object["spec"]));
            } else if object["kind"] == "Namespace" {
                let labels = tenants.labels.entry(text("name")).or_default();
                labels.extend(decode::<Map>(&object["metadata"], "labels").unwrap_or_default());
                labels.insert(NAME_LABEL.to_owned(), text("name"));
            }
        }
        tenants
    }

    /// Nothing if the Kanidm is not known.
    pub(crate) fn policy(&self, kanidm: &KanidmKey) -> Option<IdentityPolicy> {
        self.policies.get(kanidm).copied()
    }

    /// What a resource may do. Nothing if its Kanidm or its namespace is not known.
    pub(crate) fn access(&self, resource: &Resource) -> Option<Access> {
        let kanidm = &resource.target.kanidm;
        let labels = self.labels.get(resource.namespace())?;
        Some(self.kanidms.get(kanidm)?.access(resource.kind, resource.namespace() == kanidm.namespace, labels))
    }
}
