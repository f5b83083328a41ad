//! The first half: from live legacy persons to none, with a backup of each.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kaniward_api::{
    annotations::{self, ALLOW_DELETE},
    identity::Kind,
    kaniop::{CORRECTED_CRD, LEGACY_CRD, LEGACY_PLURAL, is_established},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject, Preconditions},
};
use serde_json::json;
use tracing::warn;

use crate::{
    Error, Migration, Phase,
    backup::{self, Backup, Backups},
    cluster::{for_each, gone, list, merge},
    marker::{ABANDONING, Marker},
    refuse,
};

impl Migration {
    pub(crate) async fn dismantle(
        &self,
        crd: &CustomResourceDefinition,
        marker: Option<Marker>,
    ) -> Result<Marker, Error> {
        let is_doomed = crd.metadata.deletion_timestamp.is_some();
        let mut marker = match marker {
            Some(marker) if !is_doomed && !marker.get(ABANDONING).is_empty() => {
                return Err(Error::Blocked(
                    "the migration is being abandoned. Finish that with `kaniward migrate abandon`".to_owned(),
                ));
            }
            Some(marker) if marker.phase() < Phase::LegacyCRDDeleted && marker.is_for(crd) => marker,
            earlier => {
                let count = if is_doomed { 0 } else { self.preflight().await?.len() };
                // Another run may have finished since the CRD was read.
                self.standing_crd(is_doomed).await?;
                Marker::begin(self, earlier, crd, count).await?
            }
        };
        if is_doomed {
            self.rescue(&mut marker).await?;
        } else if let Err(error) = self.take_down(&mut marker).await {
            // Only a person can lift this, and until then nobody should be frozen out.
            if matches!(error, Error::Blocked(_)) && !marker.salvages(crd) {
                self.abandon().await?;
            }
            return Err(error);
        }
        self.wait("the legacy CRD to go", async || Ok(self.crd(LEGACY_CRD).await?.is_none())).await?;
        Ok(marker)
    }

    /// The legacy CRD, unless it has gone, or has started to when `may_be_doomed` is false.
    async fn standing_crd(&self, may_be_doomed: bool) -> Result<CustomResourceDefinition, Error> {
        let crd = self.crd(LEGACY_CRD).await?.filter(|crd| may_be_doomed || crd.metadata.deletion_timestamp.is_none());
        crd.ok_or_else(|| Error::Overtaken("the legacy CRD is being deleted".to_owned()))
    }

    async fn take_down(&self, marker: &mut Marker) -> Result<(), Error> {
        self.freeze().await?;
        self.prove_freeze().await?;
        self.back_up(marker).await?;
        marker.reach(Phase::BackedUp).await?;
        self.stop_operator(marker).await?;
        marker.reach(Phase::OperatorStopped).await?;

        // A write may have slipped past the freeze on another API server, and Kaniop may have finished a deletion.
        let persons = self.back_up(marker).await?;
        self.detach_dependants(&persons).await?;
        self.remove_finalizers(persons).await?;
        marker.reach(Phase::FinalizersRemoved).await?;

        // Abandoning changes the marker and then the CRD, so it fails either this check or the deletion.
        let crd = self.consent(self.standing_crd(false).await?).await?;
        let persons = self.back_up(marker).await?;
        if !self.is_operator_stopped().await? || persons.iter().any(|person| !person.finalizers().is_empty()) {
            return Err(Error::Overtaken("Kaniop has come back".to_owned()));
        }
        marker.confirm().await?;
        self.delete_legacy(&crd).await
    }

    /// Makes the backups equal the live persons, and reads them back. Returns the persons.
    async fn back_up(&self, marker: &mut Marker) -> Result<Vec<DynamicObject>, Error> {
        let stored = self.backup_secrets().await?;
        let persons = self.preflight().await?;
        // A list that was taken while the CRD was being emptied must never cost a backup.
        let salvages = marker.salvages(&self.standing_crd(false).await?);
        let mut wanted = backup::of_all(&persons);
        if salvages {
            for backup in stored.iter().filter_map(|secret| Backup::read(secret).ok()) {
                wanted.entry(backup.key()).or_insert(backup);
            }
        }
        let surplus = self.write_backups(stored, &wanted).await?;
        self.delete_backups(if salvages { vec![] } else { surplus }).await?;
        let (found, faults) = self.backups().await?;
        refuse("the backups are damaged", &faults)?;
        if found != wanted {
            return Err(Error::Overtaken("the backups differ from the persons".to_owned()));
        }
        note(marker, &found).await.map(|()| persons)
    }

    async fn remove_finalizers(&self, mut persons: Vec<DynamicObject>) -> Result<(), Error> {
        let finalizer = Kind::Person.finalizer();
        persons.retain(|person| person.finalizers().iter().any(|each| each == finalizer));
        let remove = async |person: DynamicObject| {
            let others: Vec<_> = person.finalizers().iter().filter(|each| *each != finalizer).collect();
            let patch = json!({"metadata": {"resourceVersion": person.resource_version(), "finalizers": others}});
            merge("release", &self.persons(LEGACY_PLURAL, person.namespace().as_deref()), &person.name_any(), patch)
                .await?;
            if person.metadata.deletion_timestamp.is_some() {
                warn!(
                    person = Backup::of(&person).source(),
                    "it was being deleted; its account may still be in Kanidm"
                );
            }
            Ok(())
        };
        for_each("removing finalizers", persons, remove).await
    }

    /// Someone else has deleted the CRD. Whoever is still held by a finalizer can be saved.
    async fn rescue(&self, marker: &mut Marker) -> Result<(), Error> {
        if marker.phase() >= Phase::FinalizersRemoved {
            return Ok(());
        }
        self.stop_operator(marker).await?;
        let stored = self.backup_secrets().await?;
        let mut persons = list("the persons", &self.persons(LEGACY_PLURAL, None), "").await?;
        for person in &mut persons {
            person.metadata.deletion_timestamp = None;
        }
        self.write_backups(stored, &backup::of_all(&persons)).await?;
        note(marker, &self.backups().await?.0).await?;
        marker.reach(Phase::OperatorStopped).await?;
        self.detach_dependants(&persons).await?;
        self.remove_finalizers(persons).await
    }

    async fn consent(&self, crd: CustomResourceDefinition) -> Result<CustomResourceDefinition, Error> {
        if annotations::is_true(&crd.metadata, ALLOW_DELETE) {
            return Ok(crd);
        }
        merge("annotate", &self.crds(), LEGACY_CRD, json!({"metadata": {"annotations": {ALLOW_DELETE: "true"}}})).await
    }

    async fn delete_legacy(&self, crd: &CustomResourceDefinition) -> Result<(), Error> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: crd.uid(), resource_version: crd.resource_version() });
        gone("delete the legacy CRD", self.crds().delete(LEGACY_CRD, &params)).await
    }

    /// For a legacy CRD that was never served, and only while that is so.
    pub(crate) async fn drop_legacy(&self, crd: &CustomResourceDefinition) -> Result<(), Error> {
        let overtaken = || Error::Overtaken("the legacy CRD is about to be served".to_owned());
        self.crd(CORRECTED_CRD).await?.filter(is_established).ok_or_else(overtaken)?;
        let crd = Some(self.consent(crd.clone()).await?).filter(|crd| !is_established(crd)).ok_or_else(overtaken)?;
        self.delete_legacy(&crd).await
    }
}

async fn note(marker: &mut Marker, backups: &Backups) -> Result<(), Error> {
    marker.set([("sourceCount", backups.len().to_string()), ("sourceSetChecksum", backup::set_checksum(backups))]).await
}
