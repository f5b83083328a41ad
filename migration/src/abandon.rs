//! Undoing a migration, which is possible until the legacy CRD is deleted.

use jiff::Timestamp;
use kaniward_api::{
    annotations::ALLOW_DELETE,
    kaniop::{LEGACY_CRD, LEGACY_PLURAL},
};
use serde_json::json;

use crate::{
    Error, Migration, Phase,
    cluster::{list, merge},
    marker::ABANDONING,
    operator::ORIGINAL_REPLICAS,
};

/// An annotation on the legacy CRD. Writing it changes the resourceVersion, which fails a deletion that another run is
/// about to send.
const ABANDONED_AT: &str = "kaniop.rs/migration-abandoned";

impl Migration {
    /// Lifts the freeze and starts Kaniop again, which puts its finalizers back.
    pub async fn abandon(&self) -> Result<String, Error> {
        let Some(mut marker) = self.marker().await? else {
            self.unfreeze().await?;
            return Ok("Nothing to do: there is no migration".to_owned());
        };
        let too_late =
            || Error::Blocked(format!("{LEGACY_CRD} is gone, so the only way is forward. Run `kaniward migrate`"));
        if marker.phase() >= Phase::LegacyCRDDeleted
            || self.crd(LEGACY_CRD).await?.is_none_or(|crd| marker.salvages(&crd))
        {
            return Err(too_late());
        }
        marker.set([(ABANDONING, true.to_string())]).await?;
        let patch = json!({"metadata": {"annotations": {ALLOW_DELETE: null, ABANDONED_AT: Timestamp::now()}}});
        if merge("annotate", &self.crds(), LEGACY_CRD, patch).await?.metadata.deletion_timestamp.is_some() {
            return Err(too_late());
        }
        self.attach_dependants(&list("the persons", &self.persons(LEGACY_PLURAL, None), "").await?).await?;
        self.unfreeze().await?;
        if let Ok(count) = marker.get(ORIGINAL_REPLICAS).parse() {
            self.scale_operator(count).await?;
        }
        self.delete_backups(self.backup_secrets().await?).await?;
        marker.delete().await.map(|()| "The migration was abandoned, and the persons are no longer frozen".to_owned())
    }
}
