//! Moving persons from Kaniop's misspelled CRD to the corrected one, without touching Kanidm.
//!
//! The two cannot both be served, so the old one must be deleted with its objects. Each run goes by
//! what is in the cluster, not by what the marker says was done, and repeats no write that has taken
//! effect. So it can be killed anywhere, and two can run at once.

mod abandon;
mod backup;
mod cluster;
mod dependants;
mod error;
mod freeze;
mod marker;
mod migration;
mod operator;
mod preflight;
mod remove_legacy;
mod restore;
mod verify;

use kaniward_api::kaniop::{CORRECTED_CRD, LEGACY_CRD, is_established};
use tracing::info;

pub use error::Error;
pub use marker::Phase;
pub use migration::Migration;

/// How often a run starts over because another wrote first.
const ATTEMPTS: u32 = 50;

impl Migration {
    /// Goes as far as [`Phase::Verified`], and returns what to tell the user.
    pub async fn migrate(&self) -> Result<String, Error> {
        for _ in 1..ATTEMPTS {
            match self.advance().await {
                Err(Error::Conflict(what)) => info!(what, "another run wrote first; looking again"),
                outcome => return outcome,
            }
            tokio::time::sleep(cluster::POLL).await;
        }
        self.advance().await
    }

    async fn advance(&self) -> Result<String, Error> {
        let marker = self.marker().await?;
        let legacy = self.crd(LEGACY_CRD).await?;
        let mut marker = match (legacy, marker) {
            (Some(crd), marker) if is_established(&crd) => Box::pin(self.remove_legacy(&crd, marker)).await?,
            (_, Some(marker)) if marker.phase() >= Phase::BackedUp => marker,
            // It never held an object, so there is nothing to save.
            (Some(crd), _) => {
                return self
                    .delete_unserved_legacy(&crd)
                    .await
                    .map(|()| format!("Deleted {LEGACY_CRD}, which was never served"));
            }
            (None, Some(_)) => {
                let advice = "Apply the persons again from their source, and delete the marker";
                self.unfreeze().await?;
                return Err(Error::Blocked(format!(
                    "{LEGACY_CRD} was deleted before its persons were backed up. {advice}"
                )));
            }
            (None, None) => return Ok(format!("Nothing to do: there is no {LEGACY_CRD}")),
        };
        let outcome = Box::pin(self.restore(&mut marker)).await;
        if !matches!(outcome, Err(Error::Conflict(_) | Error::Call(..))) {
            self.unfreeze().await?;
        }
        outcome?;
        Ok(match marker.phase() {
            Phase::Completed => "Nothing to do: the migration is complete".to_owned(),
            _ => format!(
                "{} persons are under {CORRECTED_CRD}. Once Kaniward runs, run `kaniward migrate verify`",
                marker.get("restoredCount")
            ),
        })
    }

    /// Makes every check that comes before a change, and changes nothing.
    pub async fn dry_run(&self) -> Result<String, Error> {
        if !self.crd(LEGACY_CRD).await?.as_ref().is_some_and(is_established) {
            let has_begun = self.marker().await?.is_some();
            return if has_begun { self.status().await } else { Ok("The persons need no migration".to_owned()) };
        }
        let persons = self.preflight().await?;
        let operator = self.operator().await?.map_or("there is no Kaniop Deployment to stop".to_owned(), |_| {
            format!("Deployment {}/{} would be scaled to zero", self.operator_namespace, self.operator_deployment)
        });
        Ok(format!("{} persons would be moved to {CORRECTED_CRD}, and {operator}", backup::of_all(&persons).len()))
    }

    /// Says where things stand.
    pub async fn status(&self) -> Result<String, Error> {
        let mut lines = vec![];
        for name in [LEGACY_CRD, CORRECTED_CRD] {
            let state = match self.crd(name).await? {
                None => "absent",
                Some(crd) if crd.metadata.deletion_timestamp.is_some() => "being deleted",
                Some(crd) if is_established(&crd) => "served",
                Some(_) => "present, not served",
            };
            lines.push(format!("{name}: {state}"));
        }
        let marker = self.marker().await?;
        let shown = marker.map(|marker| {
            ["phase", "sourceCount", "restoredCount"].map(|key| format!("{key}: {}", marker.get(key))).join("\n")
        });
        lines.push(shown.unwrap_or_else(|| "phase: not started".to_owned()));
        lines.push(format!("backups: {}", self.backup_secrets().await?.len()));
        lines.push(format!("persons frozen: {}", self.is_frozen().await?));
        Ok(lines.join("\n"))
    }
}
