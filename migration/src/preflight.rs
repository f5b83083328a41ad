//! Finding whatever could block the restore, while the persons are still there.

use k8s_openapi::api::admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration};
use kaniward_api::{
    GROUP, decode,
    identity::{Kind, PersonSpec},
    kaniop::LEGACY_PLURAL,
};
use kube::{Api, ResourceExt, api::DynamicObject};

use crate::{Error, Migration, backup::Backup, cluster::list, error::refuse};

const KANIOP_HOOK: &str = "validate-kanidm-person.kaniop.rs";
/// A Secret holds 1 MiB.
const MAX_SIZE: usize = 900 << 10;

impl Migration {
    /// The legacy persons, if nothing stands in the way of moving them.
    pub(crate) async fn preflight(&self) -> Result<Vec<DynamicObject>, Error> {
        let persons = list("the persons", &self.persons(LEGACY_PLURAL, None), "").await?;
        let mut faults: Vec<_> = persons.iter().flat_map(faults_of).collect();
        let configurations =
            list("the webhooks", &Api::<ValidatingWebhookConfiguration>::all(self.client.clone()), "").await?;
        for name in configurations
            .iter()
            .filter(|each| each.webhooks.iter().flatten().any(would_refuse))
            .map(ResourceExt::name_any)
        {
            faults.push(format!("Kaniop's webhook could refuse the restored persons. Run `kubectl delete validatingwebhookconfiguration {name}`"));
        }
        faults.extend(self.stray_operators().await?);
        refuse("the persons cannot be moved yet", &faults).map(|()| persons)
    }
}

/// Whether this is Kaniop's webhook on persons. Without its pods it refuses everything, and with them it refuses a
/// person whose account exists.
fn would_refuse(hook: &ValidatingWebhook) -> bool {
    let plural = Kind::Person.resource().plural;
    let mut resources = hook.rules.iter().flatten().flat_map(|rule| rule.resources.iter().flatten());
    hook.name == KANIOP_HOOK && resources.any(|resource| *resource == plural || resource.starts_with('*'))
}

fn faults_of(person: &DynamicObject) -> Vec<String> {
    let backup = Backup::of(person);
    let foreign = person.finalizers().iter().filter(|finalizer| *finalizer != Kind::Person.finalizer());
    let mut faults: Vec<_> =
        foreign.map(|finalizer| format!("it has the finalizer {finalizer}, which is not ours to remove")).collect();
    if person.metadata.deletion_timestamp.is_none() {
        if let Err(error) = decode::<PersonSpec>(&backup.object, "spec") {
            faults.push(format!("{}: {}", error.field, error.cause));
        }
        if person
            .owner_references()
            .iter()
            .any(|owner| owner.api_version.starts_with(GROUP) && owner.kind == Kind::Person.name())
        {
            faults.push("another person owns it, so it would be collected when that gets a new uid".to_owned());
        }
        if backup.object.to_string().len() > MAX_SIZE {
            faults.push("it is too large for a Secret".to_owned());
        }
    }
    faults.into_iter().map(|fault| format!("{}: {fault}", backup.source())).collect()
}
