//! The ConfigMap that says how far the migration has come. Kaniop's own has the same form.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kaniward_api::kaniop::{CORRECTED_CRD, LEGACY_CRD, MIGRATION_LABEL, migration_selector};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::info;

use crate::{
    Error, Migration,
    cluster::{call, delete_if_present, list, post_params},
};

const NAME: &str = "kaniop-person-crd-migration";
/// Set while the migration is being undone.
pub const ABANDONING: &str = "abandoning";

/// Set if the legacy CRD was deleted and made again. Backups are then all that is left of its earlier persons.
const SALVAGING: &str = "salvaging";
const LEGACY_UID: &str = "legacyUid";

/// The last step that was finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Phase {
    Discovered,
    BackedUp,
    OperatorStopped,
    FinalizersRemoved,
    LegacyCRDDeleted,
    CorrectedCRDCreated,
    ObjectsRestored,
    Verified,
    Completed,
}

pub struct Marker {
    api: Api<ConfigMap>,
    map: ConfigMap,
}

impl Marker {
    /// Makes the marker, or takes an earlier migration's back to the start.
    pub async fn begin(
        api: Api<ConfigMap>,
        earlier: Option<Self>,
        crd: &CustomResourceDefinition,
        count: usize,
    ) -> Result<Self, Error> {
        let salvages = earlier.as_ref().is_some_and(|earlier| earlier.salvages(crd));
        let mut marker = earlier.unwrap_or_else(|| {
            let mut map = ConfigMap::default();
            map.metadata.name = Some(NAME.to_owned());
            map.labels_mut().insert(MIGRATION_LABEL.0.to_owned(), MIGRATION_LABEL.1.to_owned());
            Self { api, map }
        });
        marker.map.data = None;
        let start = [
            ("migrationVersion", MIGRATION_LABEL.1.to_owned()),
            ("legacyCRD", LEGACY_CRD.to_owned()),
            ("correctedCRD", CORRECTED_CRD.to_owned()),
            ("phase", format!("{:?}", Phase::Discovered)),
            ("sourceCount", count.to_string()),
            ("restoredCount", 0.to_string()),
            (LEGACY_UID, crd.uid().unwrap_or_default()),
            (SALVAGING, if salvages { true.to_string() } else { String::new() }),
            ("sourceSetChecksum", String::new()),
            ("startedAt", format!("{:.0}", Timestamp::now())),
        ];
        marker.set(start).await.map(|()| marker)
    }

    /// Whether it was begun for this very CRD. Kaniop's marker has only a time to go by.
    pub fn is_for(&self, crd: &CustomResourceDefinition) -> bool {
        let started = self.get("startedAt").parse::<Timestamp>().ok();
        match self.get(LEGACY_UID) {
            "" => started.zip(crd.creation_timestamp()).is_none_or(|(started, created)| created.0 <= started),
            uid => crd.uid().as_deref() == Some(uid),
        }
    }

    /// Whether a backup without a live person must be kept and restored.
    pub fn salvages(&self, crd: &CustomResourceDefinition) -> bool {
        self.phase() < Phase::ObjectsRestored && (!self.get(SALVAGING).is_empty() || !self.is_for(crd))
    }

    pub fn get(&self, key: &str) -> &str {
        self.map.data.as_ref().and_then(|data| data.get(key)).map_or("", String::as_str)
    }

    pub fn phase(&self) -> Phase {
        serde_json::from_value(json!(self.get("phase"))).unwrap_or(Phase::Discovered)
    }

    /// Stores what differs, unless the marker has changed since it was read.
    pub async fn set(&mut self, values: impl IntoIterator<Item = (&'static str, String)>) -> Result<(), Error> {
        let changes: Vec<_> = values.into_iter().filter(|(key, value)| self.get(key) != value).collect();
        if changes.is_empty() {
            return Ok(());
        }
        let mut map = self.map.clone();
        let stamp = ("updatedAt", format!("{:.0}", Timestamp::now()));
        map.data
            .get_or_insert_default()
            .extend(changes.into_iter().chain([stamp]).map(|(key, value)| (key.to_owned(), value)));
        self.map = match map.resource_version() {
            Some(_) => call("update the marker", self.api.replace(&map.name_any(), &post_params(), &map)).await?,
            None => call("create the marker", self.api.create(&post_params(), &map)).await?,
        };
        Ok(())
    }

    /// Notes a phase, unless a later one is there.
    pub async fn reach(&mut self, phase: Phase) -> Result<(), Error> {
        if self.phase() < phase {
            self.set([("phase", format!("{phase:?}"))]).await?;
            info!(?phase, "reached");
        }
        Ok(())
    }

    /// Fails if anyone has written it since.
    pub async fn ensure_unchanged(&self) -> Result<(), Error> {
        let stored = call("read the marker", self.api.get(&self.map.name_any())).await?;
        (stored.resource_version() == self.map.resource_version())
            .then_some(())
            .ok_or_else(|| Error::Conflict("the marker has changed".to_owned()))
    }

    pub async fn delete(self) -> Result<(), Error> {
        delete_if_present("delete the marker", self.api.delete(&self.map.name_any(), &DeleteParams::default())).await
    }
}

impl Migration {
    pub(crate) fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Reads the marker. It is found by its label, because Kaniop names its own after its Helm release.
    pub(crate) async fn marker(&self) -> Result<Option<Marker>, Error> {
        let api = self.config_maps();
        let mut maps = list("the marker", &api, &migration_selector()).await?;
        maps.sort_by_key(|map| map.name_any() == NAME);
        Ok(maps.pop().map(|map| Marker { api, map }))
    }
}
