//! The first half of the migration: back every person up, stop Kaniop, and delete the legacy CRD.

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
    cluster::{delete_if_present, for_each, list, merge},
    error::refuse,
    marker::{ABANDONING, Marker},
};

impl Migration {
    pub(crate) async fn remove_legacy(
        &self,
        crd: &CustomResourceDefinition,
        marker: Option<Marker>,
    ) -> Result<Marker, Error> {
        let is_terminating = crd.metadata.deletion_timestamp.is_some();
        let mut marker = match marker {
            Some(marker) if !is_terminating && !marker.get(ABANDONING).is_empty() => {
                return Err(Error::Blocked(
                    "the migration is being abandoned. Finish that with `kaniward migrate abandon`".to_owned(),
                ));
            }
            Some(marker) if marker.phase() < Phase::LegacyCRDDeleted && marker.is_for(crd) => marker,
            earlier => {
                let count = if is_terminating { 0 } else { self.preflight().await?.len() };
                // Another run may have finished since the CRD was read.
                self.legacy_crd(is_terminating).await?;
                Marker::begin(self.config_maps(), earlier, crd, count).await?
            }
        };
        if is_terminating {
            self.back_up_terminating(&mut marker).await?;
        } else if let Err(error) = self.back_up_and_delete(&mut marker).await {
            // It takes a human to clear this error, so the migration is undone rather than leave the persons frozen
            // until then.
            if matches!(error, Error::Blocked(_)) && !marker.salvages(crd) {
                self.abandon().await?;
            }
            return Err(error);
        }
        self.wait("the legacy CRD to go", async || Ok(self.crd(LEGACY_CRD).await?.is_none())).await?;
        Ok(marker)
    }

    /// The legacy CRD, unless it has gone, or has started to when `may_be_doomed` is false.
    async fn legacy_crd(&self, may_be_terminating: bool) -> Result<CustomResourceDefinition, Error> {
        let crd =
            self.crd(LEGACY_CRD).await?.filter(|crd| may_be_terminating || crd.metadata.deletion_timestamp.is_none());
        crd.ok_or_else(|| Error::Conflict("the legacy CRD is being deleted".to_owned()))
    }

    async fn back_up_and_delete(&self, marker: &mut Marker) -> Result<(), Error> {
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

        // `abandon` changes the marker and then the CRD. So if it runs meanwhile, either the check of the marker below
        // fails, or the deletion's precondition does.
        let crd = self.allow_deletion(self.legacy_crd(false).await?).await?;
        let persons = self.back_up(marker).await?;
        if !self.is_operator_stopped().await? || persons.iter().any(|person| !person.finalizers().is_empty()) {
            return Err(Error::Conflict("Kaniop has come back".to_owned()));
        }
        marker.ensure_unchanged().await?;
        self.delete_legacy(&crd).await
    }

    /// Makes the backups equal the live persons, and reads them back. Returns the persons.
    async fn back_up(&self, marker: &mut Marker) -> Result<Vec<DynamicObject>, Error> {
        let stored = self.backup_secrets().await?;
        let persons = self.preflight().await?;
        // The CRD is read again after the list. If its deletion has begun, the list may lack persons, and their backups
        // must not be deleted as surplus.
        let salvages = marker.salvages(&self.legacy_crd(false).await?);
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
            return Err(Error::Conflict("the backups differ from the persons".to_owned()));
        }
        record_backups(marker, &found).await.map(|()| persons)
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

    /// For when someone else has deleted the CRD: backs up the persons that a finalizer still holds.
    async fn back_up_terminating(&self, marker: &mut Marker) -> Result<(), Error> {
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
        record_backups(marker, &self.backups().await?.0).await?;
        marker.reach(Phase::OperatorStopped).await?;
        self.detach_dependants(&persons).await?;
        self.remove_finalizers(persons).await
    }

    async fn allow_deletion(&self, crd: CustomResourceDefinition) -> Result<CustomResourceDefinition, Error> {
        if annotations::is_true(&crd.metadata, ALLOW_DELETE) {
            return Ok(crd);
        }
        merge("annotate", &self.crds(), LEGACY_CRD, json!({"metadata": {"annotations": {ALLOW_DELETE: "true"}}})).await
    }

    async fn delete_legacy(&self, crd: &CustomResourceDefinition) -> Result<(), Error> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: crd.uid(), resource_version: crd.resource_version() });
        delete_if_present("delete the legacy CRD", self.crds().delete(LEGACY_CRD, &params)).await
    }

    /// For a legacy CRD that was never served, and only while that is so.
    pub(crate) async fn delete_unserved_legacy(&self, crd: &CustomResourceDefinition) -> Result<(), Error> {
        let conflict = || Error::Conflict("the legacy CRD is about to be served".to_owned());
        self.crd(CORRECTED_CRD).await?.filter(is_established).ok_or_else(conflict)?;
        let crd =
            Some(self.allow_deletion(crd.clone()).await?).filter(|crd| !is_established(crd)).ok_or_else(conflict)?;
        self.delete_legacy(&crd).await
    }
}

async fn record_backups(marker: &mut Marker, backups: &Backups) -> Result<(), Error> {
    marker.set([("sourceCount", backups.len().to_string()), ("sourceSetChecksum", backup::set_checksum(backups))]).await
}
