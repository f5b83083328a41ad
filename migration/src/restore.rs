//! The second half of the migration, which cannot be undone: create the corrected CRD, and each person in it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Namespace;
use kaniward_api::{
    annotations::RECORD,
    crd,
    identity::Kind,
    kaniop::{CORRECTED_CRD, is_established},
};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, PartialObjectMeta, Patch, PatchParams},
};
use tracing::warn;

use crate::{
    Error, Migration, Phase,
    backup::{self, Backup, Backups, PersonKey},
    cluster::{call, for_each, list, post_params},
    error::refuse,
    marker::Marker,
};

impl Migration {
    pub(crate) async fn restore(&self, marker: &mut Marker) -> Result<(), Error> {
        if marker.phase() >= Phase::Verified {
            return Ok(());
        }
        marker.reach(Phase::LegacyCRDDeleted).await?;
        self.freeze().await?;
        self.install_corrected().await?;
        marker.reach(Phase::CorrectedCRDCreated).await?;

        let (mut backups, mut faults) = self.backups().await?;
        let count = marker.get("sourceCount");
        let checksum = marker.get("sourceSetChecksum");
        if count != backups.len().to_string() || !["", &backup::set_checksum(&backups)].contains(&checksum) {
            faults
                .push(format!("{count} backups were made, and the {} that are whole are not that set", backups.len()));
        }
        self.forget_deleted_namespaces(&mut backups).await?;
        // Persons are created only up to this phase. Later, a backup may be out of date, or its person deleted on
        // purpose.
        if marker.phase() < Phase::ObjectsRestored {
            let live = self.restored().await?;
            let absent = backups.iter().filter(|(key, backup)| !live.contains_key(key) && !backup.was_restored);
            self.create_all(absent.map(|(_, backup)| backup).collect()).await?;
        }
        let live = self.restored().await?;
        self.attach_dependants(&live.values().cloned().collect::<Vec<_>>()).await?;
        marker
            .set([("restoredCount", backups.keys().filter(|key| live.contains_key(key)).count().to_string())])
            .await?;
        refuse(
            "every whole backup was restored, but some are lost. Apply those persons from their source, and set the marker's phase to Verified",
            &faults,
        )?;
        marker.reach(Phase::ObjectsRestored).await?;

        for (key, backup) in &backups {
            if !live.get(key).is_some_and(|person| matches(backup, person)) {
                warn!(
                    person = backup.source(),
                    "it is not as in its backup: someone else has made, changed or deleted it"
                );
            }
        }
        marker.reach(Phase::Verified).await
    }

    /// The persons under the corrected CRD, by namespace and name.
    pub(crate) async fn restored(&self) -> Result<HashMap<PersonKey, DynamicObject>, Error> {
        let persons = list("the persons", &self.persons(&Kind::Person.resource().plural, None), "").await?;
        let key = |person: &DynamicObject| PersonKey {
            namespace: person.namespace().unwrap_or_default(),
            name: person.name_any(),
        };
        Ok(persons.into_iter().map(|person| (key(&person), person)).collect())
    }

    /// Drops the backups of persons whose namespace is gone or terminating. Nothing can be created there, and whoever
    /// deleted it meant its persons to go.
    pub(crate) async fn forget_deleted_namespaces(&self, backups: &mut Backups) -> Result<(), Error> {
        let mut namespaces =
            list("the namespaces", &Api::<PartialObjectMeta<Namespace>>::all(self.client.clone()), "").await?;
        namespaces.retain(|namespace| namespace.metadata.deletion_timestamp.is_none());
        let names: std::collections::HashSet<_> = namespaces.iter().map(ResourceExt::name_any).collect();
        backups.retain(|key, _| names.contains(&key.namespace));
        Ok(())
    }

    async fn install_corrected(&self) -> Result<(), Error> {
        // An existing CRD is left alone, as it may be a newer release's. Kaniward updates an older one when it starts.
        if self.crd(CORRECTED_CRD).await?.is_none()
            && let Some(crd) = crd::all().into_iter().find(|crd| crd.name_any() == CORRECTED_CRD)
        {
            call(
                "create the corrected CRD",
                self.crds().patch(CORRECTED_CRD, &PatchParams::apply("kaniward").force(), &Patch::Apply(crd)),
            )
            .await?;
        }
        self.wait("the corrected CRD to be served", async || {
            Ok(self.crd(CORRECTED_CRD).await?.as_ref().is_some_and(is_established))
        })
        .await
    }

    /// Creates the persons. One that the API server refuses does not stop the others.
    async fn create_all(&self, backups: Vec<&Backup>) -> Result<(), Error> {
        let plural = Kind::Person.resource().plural;
        let failures = std::cell::RefCell::new(vec![]);
        let create = async |backup: &Backup| {
            let api = self.persons(&plural, Some(&backup.key().namespace));
            let what = format!("restore {}", backup.source());
            let person = serde_json::from_value(backup.object.clone())
                .map_err(|error| Error::Call(what.clone(), error.to_string()))?;
            if let Err(error) = call(&what, api.create(&post_params(), &person)).await {
                failures.borrow_mut().push(error);
            }
            Ok(())
        };
        for_each("restoring", backups, create).await?;
        let (races, refusals): (Vec<_>, Vec<_>) =
            failures.into_inner().into_iter().partition(|error| matches!(error, Error::Conflict(_)));
        refuse(
            "the API server refused some persons. Their backups stay; run this again once it takes them",
            &refusals.iter().map(ToString::to_string).collect::<Vec<_>>(),
        )?;
        races.into_iter().next().map_or(Ok(()), Err)
    }
}

fn matches(backup: &Backup, person: &DynamicObject) -> bool {
    let mut person = person.clone();
    if backup.object["metadata"]["annotations"][RECORD].is_null() {
        person.annotations_mut().remove(RECORD);
        person.metadata.annotations.take_if(|annotations| annotations.is_empty());
    }
    Backup::of(&person).checksum == backup.checksum
}
