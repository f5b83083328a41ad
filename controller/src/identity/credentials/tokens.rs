//! A service account's API tokens. A token says which it is, so its Secret is all the record there is.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kaniward_api::identity::{ApiToken, ApiTokenStatus, Purpose, ServiceAccountSpec};
use kaniward_client::{
    Method,
    kanidm::{self, token_id},
};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    identity::{
        entry::Managed,
        vault::{self, Content, Slot},
    },
    runtime::{
        conditions::Blocker,
        failure::{Failure, unless_transient},
        kube::Mode,
    },
};

const CONDITION: &str = "ApiTokensUpdated";
const LABEL: &str = "apitoken.kaniop.rs/label";
const KEY: &str = "token";

/// Returns whether no rotation is left undone.
pub async fn maintain(managed: &mut Managed<'_, '_>, spec: &ServiceAccountSpec) -> Result<bool, Failure> {
    managed.visit.report.status.api_tokens.get_or_insert_default();
    let outcome = keep_all(managed, spec).await;
    let outcome = managed.conclude(CONDITION, outcome)?;
    let is_done = outcome.is_ok();
    if spec.api_tokens.is_some() || !is_done {
        managed.visit.report.note(CONDITION, outcome);
    }
    Ok(is_done)
}

async fn keep_all(managed: &mut Managed<'_, '_>, spec: &ServiceAccountSpec) -> Result<(), Failure> {
    managed.begin(CONDITION)?;
    let mut statuses = vec![];
    let mut failed = vec![];
    let mut outcome = Ok(());
    let secrets = vault::only_copies(managed.visit).await?;
    let stored: Vec<_> = secrets.iter().filter_map(|secret| secret.labels().get(LABEL)).collect();
    if let Some(wanted) = &spec.api_tokens {
        let existing = existing(managed).await?;
        for token in wanted {
            match unless_transient(keep(managed, spec, token, &existing).await)? {
                Ok(status) => statuses.push(status),
                Err(blocker) => {
                    failed.push(&token.label);
                    outcome = outcome.and(Err(blocker));
                }
            }
        }
        // A new label may be the successor of one that has left the spec.
        if failed.iter().any(|label| !stored.contains(label)) {
            failed.extend(stored.iter().filter(|label| wanted.iter().all(|token| token.label != ***label)));
        }
        // Only now, when every successor is stored. A token whose successor is not stays.
        let is_surplus = |old: &&kanidm::ApiToken| {
            statuses.iter().all(|kept| kept.token_id != old.token_id) && !failed.contains(&&old.label)
        };
        let surplus: Vec<_> = existing.iter().filter(is_surplus).collect();
        for old in &surplus {
            managed
                .directory
                .manager_of(&managed.entry)?
                .delete(&format!("{}/{}", route(managed), old.token_id))
                .await?;
        }
        if surplus.is_empty() && statuses.iter().all(|kept| existing.iter().any(|old| old.token_id == kept.token_id)) {
            managed.visit.memo.tokens = Some(existing);
        } else {
            managed.refresh().await?;
        }
    }
    for secret in &secrets {
        let is_kept = statuses.iter().any(|kept| kept.secret_name == secret.name_any());
        if secret.labels().get(LABEL).is_some_and(|label| !is_kept && !failed.contains(&label)) {
            vault::discard(managed.visit, secret).await?;
        }
    }
    managed.visit.report.status.api_tokens = Some(statuses);
    Ok(outcome?)
}

fn route(managed: &Managed<'_, '_>) -> String {
    format!("/v1/service_account/{}/_api_token", managed.entry.uuid())
}

/// The tokens in Kanidm. They are listed only if the entry shows other ids than the last list had.
async fn existing(managed: &mut Managed<'_, '_>) -> Result<Vec<kanidm::ApiToken>, Failure> {
    let manager = managed.directory.manager_of(&managed.entry)?;
    let shown: BTreeSet<_> =
        managed.entry.all("api_token_session").iter().filter_map(|text| text.split(':').next()).collect();
    match managed.visit.memo.tokens.take() {
        Some(known) if known.iter().map(|token| token.token_id.as_str()).collect::<BTreeSet<_>>() == shown => Ok(known),
        _ => Ok(manager.read(&route(managed)).await?),
    }
}

async fn keep(
    managed: &Managed<'_, '_>,
    spec: &ServiceAccountSpec,
    token: &ApiToken,
    existing: &[kanidm::ApiToken],
) -> Result<ApiTokenStatus, Failure> {
    let visit = &*managed.visit;
    let purpose = token.purpose.unwrap_or_default();
    let expiry = token.expiry.as_ref().and_then(|time| time.parse().ok()).map(Timestamp::as_second);
    let mut slot = Slot::open(visit, token.secret_name(visit.identity.name())).await?;
    if expiry.is_some_and(|expiry| expiry <= visit.now.as_second()) {
        return Err(Blocker::new(
            "TokenExpired",
            format!("The token {} has expired. Change its expiry, or remove it", token.label),
        )
        .into());
    }
    let content = |text: &str, is_new| Content {
        data: [(KEY.to_owned(), text.to_owned())].into(),
        labels: [(LABEL.to_owned(), token.label.clone())].into(),
        rotation: spec.api_token_rotation,
        is_new,
        ..Content::default()
    };
    let is_right = |text: &String| {
        let found = existing.iter().find(|old| Some(&old.token_id) == token_id(text).as_ref());
        found.is_some_and(|old| old.label == token.label && old.expiry == expiry && old.purpose == Some(purpose))
    };

    let stored = slot.text(KEY);
    if let Some(text) =
        stored.clone().filter(is_right).filter(|_| !slot.is_due(&visit.identity, spec.api_token_rotation, visit.now))
    {
        slot.save(visit, content(&text, false), Mode::Real).await?;
    } else {
        slot.save(visit, content("trial", true), Mode::DryRun).await?;
        // Kanidm honours the long form for minutes after it was issued, revoked or not.
        let request = json!({
            "label": token.label,
            "expiry": expiry,
            "read_write": purpose == Purpose::Readwrite,
            "compact": true,
        });
        let text: String =
            managed.directory.manager_of(&managed.entry)?.write(Method::POST, &route(managed), Some(request)).await?;
        slot.save(visit, content(&text, true), Mode::Real).await?;
        if stored.is_some() {
            managed.announce_rotation(&slot.name).await;
        }
    }
    Ok(ApiTokenStatus {
        label: token.label.clone(),
        purpose,
        expiry: token.expiry.clone(),
        token_id: slot.text(KEY).as_deref().and_then(token_id).unwrap_or_default(),
        secret_name: slot.name,
    })
}
