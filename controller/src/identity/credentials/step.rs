//! What the steps for all credentials share: backing off after a refusal, and when to compare with Kanidm.

use kaniward_api::annotations::{self, REQUEST_ID};
use kaniward_certs::digest;
use kube::runtime::events::EventType;
use secrecy::SecretString;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    identity::managed::Managed,
    runtime::{
        conditions::Blocker,
        failure::{Failure, unless_transient},
    },
};

/// What stands for a credential in the dry run that precedes making it.
pub const PLACEHOLDER: &str = "trial";

pub fn placeholder() -> SecretString {
    PLACEHOLDER.into()
}

/// Repeats the last refusal of a step, while it is too early to try that again. Each step starts with this.
pub fn begin(managed: &Managed<'_>, step: &'static str) -> Result<(), Failure> {
    managed.pass.memory.refusals.check(step, &inputs(managed))
}

/// Remembers how a step went, unless [`begin`] kept it from running.
///
/// A refusal is the inner error, to be reported. A transient failure is the outer one, and ends the pass.
pub fn conclude(
    managed: &mut Managed<'_>,
    step: &'static str,
    outcome: Result<(), Failure>,
) -> Result<Result<(), Blocker>, Failure> {
    let inputs = inputs(managed);
    let refusals = &mut managed.pass.memory.refusals;
    let has_run = refusals.check(step, &inputs).is_ok();
    unless_transient(if has_run { refusals.note(step, &inputs, outcome) } else { outcome })
}

/// A digest of what a step depends on. When that or one of its Secrets changes, an earlier refusal no longer counts.
fn inputs(managed: &Managed<'_>) -> String {
    let metadata = &managed.pass.identity.metadata;
    let has_manager = managed.directory.manager_of(&managed.entry).is_ok();
    let has_ldap = managed.directory.connection.ldap.is_some();
    digest(
        [json!([metadata.generation, metadata.annotations, managed.entry.uuid(), has_manager, has_ldap]).to_string()],
    )
}

/// Removes an annotation that asked for something once, together with its id.
pub async fn remove_request(managed: &mut Managed<'_>, request: &str) -> Result<(), Failure> {
    if annotations::get(&managed.pass.identity.metadata, request).is_none() {
        return Ok(());
    }
    managed.pass.patch(json!({"metadata": {"annotations": {request: null, REQUEST_ID: null}}})).await
}

/// Whether a stored credential must be compared with Kanidm's: it never was, or its turn has come again.
pub fn needs_verifying(managed: &Managed<'_>, name: &str, stored: &str) -> bool {
    let last = managed.pass.memory.verified.get(name).filter(|(known, _)| *known == fingerprint(managed, stored));
    last.is_none_or(|(_, at)| {
        let resync = managed.pass.controller.settings.identity_resync;
        let resyncs_ago = (at.elapsed() + resync / 2).as_millis() / resync.as_millis().max(1);
        managed.directory.may_verify(resyncs_ago.try_into().unwrap_or(usize::MAX))
    })
}

/// Remembers that a stored credential is the one that Kanidm has.
pub fn note_verified(managed: &mut Managed<'_>, name: &'static str, stored: &str) {
    let fingerprint = fingerprint(managed, stored);
    managed.pass.memory.verified.insert(name, (fingerprint, Instant::now()));
}

/// It includes the epoch, since after a restore Kanidm may have an older credential than the one that was verified.
fn fingerprint(managed: &Managed<'_>, stored: &str) -> String {
    digest([managed.entry.uuid(), &managed.directory.connection.epoch, stored])
}

/// Says that Kanidm has issued a credential: its first for that Secret, or one that replaces another.
pub async fn announce_credential(managed: &Managed<'_>, secret: &str, replaces: bool) {
    let reason = if replaces { "CredentialRotated" } else { "CredentialIssued" };
    managed.pass.announce(EventType::Normal, reason, &format!("Secret {secret} holds a new credential")).await;
}
