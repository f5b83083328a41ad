//! What each kind has beyond attributes: secrets, tokens, passwords, links and logos.
//!
//! Before Kanidm replaces a credential, a dry run shows that the new one can be stored.

mod client;
mod password;
mod person;
mod tokens;

use kaniward_api::{
    annotations::{self, FORCE_ROTATION, REQUEST_ID, RESET_LINK},
    identity::Spec,
};
use kaniward_certs::digest;
use kube::runtime::events::EventType;
use serde_json::json;
use tokio::time::Instant;

use super::entry::Managed;
use crate::runtime::{
    conditions::Blocker,
    failure::{Failure, unless_transient},
};

pub async fn maintain(managed: &mut Managed<'_, '_>, spec: &Spec) -> Result<(), Failure> {
    managed.number(if matches!(spec, Spec::Person(_)) { RESET_LINK } else { FORCE_ROTATION }).await?;
    let is_rotated = match spec {
        Spec::Person(spec) => return person::maintain(managed, spec).await,
        Spec::Group(_) => return Ok(()),
        Spec::OAuth2Client(spec) => {
            managed.visit.confirm().await?;
            client::maintain(managed, spec).await?
        }
        Spec::ServiceAccount(spec) => {
            managed.visit.confirm().await?;
            tokens::maintain(managed, spec).await? & password::maintain(managed, spec).await?
        }
    };
    if is_rotated {
        managed.withdraw(FORCE_ROTATION).await?;
    }
    Ok(())
}

impl Managed<'_, '_> {
    /// What a step depends on. When that or one of its Secrets changes, an earlier refusal no longer counts.
    fn circumstances(&self) -> String {
        let meta = &self.visit.identity.metadata;
        digest([json!([
            meta.generation,
            meta.annotations,
            self.entry.uuid(),
            self.directory.manager_of(&self.entry).is_ok()
        ])
        .to_string()])
    }

    /// Fails while it is too early to try a refused step again.
    fn begin(&self, step: &'static str) -> Result<(), Failure> {
        self.visit.memo.refusals.check(step, &self.circumstances())
    }

    /// Remembers how a step went, if it ran.
    fn conclude(&mut self, step: &'static str, outcome: Result<(), Failure>) -> Result<Result<(), Blocker>, Failure> {
        let circumstances = self.circumstances();
        let was_skipped = self.begin(step).is_err();
        unless_transient(if was_skipped {
            outcome
        } else {
            self.visit.memo.refusals.note(step, &circumstances, outcome)
        })
    }

    /// Gives a request an id, so that it counts once for each credential however often another one fails.
    async fn number(&mut self, request: &str) -> Result<(), Failure> {
        let meta = &self.visit.identity.metadata;
        let id = match (annotations::get(meta, request), annotations::get(meta, REQUEST_ID)) {
            (Some(_), None) => meta.resource_version.clone(),
            (None, Some(_)) => None,
            _ => return Ok(()),
        };
        self.visit.patch(json!({"annotations": {REQUEST_ID: id}})).await
    }

    /// Removes an annotation that asked for something once.
    async fn withdraw(&mut self, request: &str) -> Result<(), Failure> {
        if annotations::get(&self.visit.identity.metadata, request).is_none() {
            return Ok(());
        }
        self.visit.patch(json!({"annotations": {request: null, REQUEST_ID: null}})).await
    }

    /// Whether a stored credential must be compared with Kanidm's: it never was, or its turn has come.
    fn needs_audit(&self, name: &'static str, stored: &str) -> bool {
        let resync = self.visit.hub.settings.identity_resync;
        let last = self
            .visit
            .memo
            .audited
            .get(name)
            .filter(|(known, _)| *known == digest([self.entry.uuid(), &self.directory.connection.epoch, stored]));
        last.is_none_or(|(_, at)| {
            let resyncs = (at.elapsed() + resync / 2).as_millis() / resync.as_millis().max(1);
            self.directory.may_audit(resyncs.try_into().unwrap_or(usize::MAX))
        })
    }

    fn note_audit(&mut self, name: &'static str, stored: &str) {
        self.visit
            .memo
            .audited
            .insert(name, (digest([self.entry.uuid(), &self.directory.connection.epoch, stored]), Instant::now()));
    }

    async fn announce_rotation(&self, secret: &str) {
        self.visit
            .announce(EventType::Normal, "CredentialRotated", &format!("Secret {secret} holds a new credential"))
            .await;
    }
}
