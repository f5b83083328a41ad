//! A service account's API tokens. A token holds its own id, so its Secret is the only record that it needs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::identity::{ApiToken, ApiTokenStatus, LdapBind, ServiceAccountSpec};
use kaniward_client::kanidm::{ApiToken as IssuedToken, service_accounts, token_id};
use kaniward_directory::{Attribute, Entry};
use kube::ResourceExt;
use kube::runtime::events::EventType;
use secrecy::{ExposeSecret, SecretString};

use super::step;
use crate::{
    connection::Ldap,
    identity::{
        managed::Managed,
        secrets::{
            content::{self, Content, TOKEN_LABEL as LABEL},
            rotation, store,
        },
    },
    runtime::{
        conditions::Blocker,
        failure::{Failure, unless_transient},
        kube::Mode,
    },
};

pub const CONDITION: &str = "ApiTokensUpdated";
const KEY: &str = "token";
/// Kanidm takes the password of a bind with this DN for an API token.
const TOKEN_BIND_DN: &str = "dn=token";

/// Returns whether no rotation is left undone.
pub async fn maintain(managed: &mut Managed<'_>, spec: &ServiceAccountSpec) -> Result<bool, Failure> {
    managed.pass.report.status.api_tokens.get_or_insert_default();
    let outcome = ensure_all(managed, spec).await;
    let outcome = step::conclude(managed, CONDITION, outcome)?;
    let is_done = outcome.is_ok();
    if spec.api_tokens.is_some() || !is_done {
        managed.pass.report.note(CONDITION, outcome);
    }
    Ok(is_done)
}

/// Stores every token of the spec, and only then revokes and deletes those that they replace.
async fn ensure_all(managed: &mut Managed<'_>, spec: &ServiceAccountSpec) -> Result<(), Failure> {
    step::begin(managed, CONDITION)?;
    let secrets = store::irreplaceable(managed.pass).await?;
    let mut in_use = InUse::default();
    let mut outcome = Ok(());
    let withdrawn = || managed.withdraws("apiTokens").then_some(&[][..]);
    if let Some(wanted) = spec.api_tokens.as_deref().or_else(withdrawn) {
        let issued = list(managed).await?;
        for token in wanted {
            match unless_transient(ensure(managed, spec, token, &issued).await)? {
                Ok(status) => in_use.stored.push(status),
                Err(blocker) => {
                    in_use.spare_predecessors(token, wanted, &secrets);
                    outcome = outcome.and(Err(blocker));
                }
            }
        }
        let surplus: Vec<_> = issued.iter().filter(|token| in_use.revokes(token)).collect();
        for token in &surplus {
            let revoke = service_accounts::revoke_token(managed.entry.uuid(), &token.token_id);
            managed.directory.manager_of(&managed.entry)?.execute(revoke).await?;
            let note = format!("Revoked the API token {:?} ({})", token.label, token.token_id);
            managed.pass.announce(EventType::Normal, "ApiTokenRevoked", &note).await;
        }
        let is_listed = |stored: &ApiTokenStatus| issued.iter().any(|token| token.token_id == stored.token_id);
        if surplus.is_empty() && in_use.stored.iter().all(is_listed) {
            managed.pass.memory.tokens = Some(issued);
        } else {
            managed.refresh().await?;
        }
    }
    for secret in &secrets {
        if in_use.deletes(secret) {
            store::delete(managed.pass, secret).await?;
        }
    }
    managed.pass.report.status.api_tokens = Some(in_use.stored);
    Ok(outcome?)
}

/// The tokens in Kanidm. It is asked only if the entry shows other ids than the last list had.
async fn list(managed: &mut Managed<'_>) -> Result<Vec<IssuedToken>, Failure> {
    let manager = managed.directory.manager_of(&managed.entry)?;
    match managed.pass.memory.tokens.take().filter(|known| is_list_current(known, &managed.entry)) {
        Some(known) => Ok(known),
        None => Ok(manager.query(service_accounts::tokens(managed.entry.uuid())).await?),
    }
}

async fn ensure(
    managed: &Managed<'_>,
    spec: &ServiceAccountSpec,
    token: &ApiToken,
    issued: &[IssuedToken],
) -> Result<ApiTokenStatus, Failure> {
    let pass = &*managed.pass;
    let purpose = token.purpose.unwrap_or_default();
    let mut secret = store::open(pass, token.secret_name(pass.identity.name())).await?;
    let ldap =
        token.ldap.as_ref().map(|bind| ldap_keys(bind, managed.directory.connection.ldap.as_ref())).transpose()?;
    let content = |value: &SecretString, is_new| Content {
        data: ldap.iter().flatten().cloned().chain([(KEY.to_owned(), value.clone())]).collect(),
        labels: [(LABEL.to_owned(), token.label.clone())].into(),
        rotation: spec.api_token_rotation,
        is_new,
        ..Content::default()
    };

    let stored = content::credential(secret.stored(), KEY);
    let is_due = rotation::is_due(secret.stored(), &pass.identity, spec.api_token_rotation, pass.now);
    let step = decide(token, id_in(secret.stored()).as_deref(), issued, is_due, pass.now)?;
    if let (Step::Keep, Some(value)) = (step, &stored) {
        store::save(pass, &mut secret, content(value, false), Mode::Real).await?;
    } else {
        store::save(pass, &mut secret, content(&step::placeholder(), true), Mode::DryRun).await?;
        let issue = service_accounts::issue_token(managed.entry.uuid(), &token.label, purpose, expiry(token));
        let value = managed.directory.manager_of(&managed.entry)?.execute(issue).await?;
        store::save(pass, &mut secret, content(&value, true), Mode::Real).await?;
        step::announce_credential(managed, secret.name(), stored.is_some()).await;
    }
    Ok(ApiTokenStatus {
        label: token.label.clone(),
        purpose,
        expiry: token.expiry.clone(),
        token_id: id_in(secret.stored()).unwrap_or_default(),
        secret_name: secret.name().to_owned(),
    })
}

/// What an application needs beside the token, in order to bind.
fn ldap_keys(bind: &LdapBind, server: Option<&Ldap>) -> Result<Vec<(String, SecretString)>, Blocker> {
    let server = server.ok_or_else(|| Blocker::new("LdapOff", "Its Kanidm serves no LDAP. Set ldapPortName there"))?;
    let keys = [
        ("url", bind.url.as_deref().or(Some(&server.url))),
        ("baseDn", Some(&server.base_dn)),
        ("bindDn", Some(TOKEN_BIND_DN)),
        ("ca.crt", server.authority.as_deref()),
    ];
    Ok(keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into()))).collect())
}

/// The id of the token in a Secret.
fn id_in(secret: Option<&Secret>) -> Option<String> {
    token_id(content::credential(secret, KEY)?.expose_secret())
}

/// When a token of the spec stops working, in Unix seconds.
fn expiry(token: &ApiToken) -> Option<i64> {
    token.expiry.as_ref()?.parse().ok().map(Timestamp::as_second)
}

fn is_list_current(known: &[IssuedToken], account: &Entry) -> bool {
    let shown: BTreeSet<_> = account.all(Attribute::ApiTokenIds).collect();
    shown == known.iter().map(|token| token.token_id.as_str()).collect()
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Keep,
    Issue,
}

/// The stored token is kept if Kanidm still has it, it is what the spec asks for, and it is not due.
fn decide(
    wanted: &ApiToken,
    stored_id: Option<&str>,
    issued: &[IssuedToken],
    is_due: bool,
    now: Timestamp,
) -> Result<Step, Blocker> {
    let expiry = expiry(wanted);
    if expiry.is_some_and(|expiry| expiry <= now.as_second()) {
        let message = format!("The token {} has expired. Change its expiry, or remove it", wanted.label);
        return Err(Blocker::new("TokenExpired", message));
    }
    let purpose = Some(wanted.purpose.unwrap_or_default());
    let stored = issued.iter().find(|token| Some(token.token_id.as_str()) == stored_id);
    let matches =
        stored.is_some_and(|token| token.label == wanted.label && token.expiry == expiry && token.purpose == purpose);
    Ok(if matches && !is_due { Step::Keep } else { Step::Issue })
}

/// What must survive when old tokens are revoked and their Secrets deleted.
#[derive(Default)]
struct InUse<'a> {
    /// The tokens of the spec that are in their Secrets.
    stored: Vec<ApiTokenStatus>,
    /// The labels of old tokens whose successors could not be stored, and that applications may still be using.
    spared: BTreeSet<&'a String>,
}

impl<'a> InUse<'a> {
    /// Spares whatever a token that could not be stored may have been meant to replace.
    fn spare_predecessors(&mut self, failed: &'a ApiToken, wanted: &[ApiToken], secrets: &'a [Secret]) {
        self.spared.insert(&failed.label);
        let labels = || secrets.iter().filter_map(|secret| secret.labels().get(LABEL));
        // A new label may be the successor of any that has left the spec.
        if labels().all(|label| *label != failed.label) {
            self.spared.extend(labels().filter(|label| wanted.iter().all(|token| token.label != **label)));
        }
    }

    fn revokes(&self, token: &IssuedToken) -> bool {
        self.stored.iter().all(|stored| stored.token_id != token.token_id) && !self.spared.contains(&token.label)
    }

    fn deletes(&self, secret: &Secret) -> bool {
        let holds_stored = self.stored.iter().any(|stored| stored.secret_name == secret.name_any());
        secret.labels().get(LABEL).is_some_and(|label| !holds_stored && !self.spared.contains(label))
    }
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Purpose;
    use serde_json::json;

    use super::*;
    use crate::identity::testing::{entry, minute, secret};

    fn wanted(label: &str) -> ApiToken {
        ApiToken { label: label.to_owned(), ..ApiToken::default() }
    }

    fn issued(id: &str, label: &str) -> IssuedToken {
        IssuedToken {
            token_id: id.to_owned(),
            label: label.to_owned(),
            purpose: Some(Purpose::Readonly),
            issued_at: 0,
            expiry: None,
        }
    }

    #[test]
    fn any_change_to_a_token_issues_a_new_one() {
        let expiring = |at| ApiToken { expiry: Some(minute(at).to_string()), ..wanted("a") };
        let cases = [
            (wanted("a"), Some("1"), false, Ok(Step::Keep)),
            (wanted("a"), Some("1"), true, Ok(Step::Issue)),
            (wanted("a"), None, false, Ok(Step::Issue)),
            (wanted("a"), Some("revoked"), false, Ok(Step::Issue)),
            (wanted("b"), Some("1"), false, Ok(Step::Issue)),
            (ApiToken { purpose: Some(Purpose::Readwrite), ..wanted("a") }, Some("1"), false, Ok(Step::Issue)),
            (expiring(6), Some("1"), false, Ok(Step::Issue)),
            (expiring(5), Some("1"), false, Err("TokenExpired")),
        ];
        for (row, (token, stored_id, is_due, expected)) in cases.into_iter().enumerate() {
            let step = decide(&token, stored_id, &[issued("1", "a")], is_due, minute(5));
            assert_eq!(step.map_err(|blocker| blocker.reason), expected, "row {row}");
        }
    }

    #[test]
    fn a_token_goes_only_once_its_successor_is_stored() {
        let in_kanidm = [issued("1", "a"), issued("2", "b"), issued("3", "by-hand")];
        let token_secret = |label| secret(&json!({"name": label, "labels": {LABEL: label}}));
        let secrets = [token_secret("a"), token_secret("b"), secret(&json!({"name": "password"}))];
        // Each label of the spec with the id that is now stored for it; what is revoked; which Secrets are deleted.
        let cases = [
            (vec![("a", Some("1")), ("b", Some("2"))], "3", ""),
            (vec![("a", Some("9"))], "1 2 3", "b"),
            (vec![("a", None)], "2 3", "b"),
            (vec![("a", Some("1")), ("renamed", None)], "3", ""),
            (vec![], "1 2 3", "a b"),
        ];
        for (spec, revoked, deleted) in cases {
            let tokens: Vec<_> = spec.iter().map(|(label, _)| wanted(label)).collect();
            let mut in_use = InUse::default();
            for (token, (label, id)) in tokens.iter().zip(&spec) {
                match id {
                    Some(id) => {
                        in_use
                            .stored
                            .push(serde_json::from_value(json!({"secretName": label, "tokenId": id})).unwrap());
                    }
                    None => in_use.spare_predecessors(token, &tokens, &secrets),
                }
            }
            let ids: Vec<_> =
                in_kanidm.iter().filter(|token| in_use.revokes(token)).map(|token| &*token.token_id).collect();
            let names: Vec<_> = secrets.iter().filter(|secret| in_use.deletes(secret)).map(Secret::name_any).collect();
            assert_eq!([ids.join(" "), names.join(" ")], [revoked, deleted], "{spec:?}");
        }
    }

    #[test]
    fn the_last_list_serves_while_the_entry_shows_the_same_ids() {
        for (shown, expected) in [(&["1"][..], true), (&["1", "2"], false), (&[], false)] {
            assert_eq!(is_list_current(&[issued("1", "a")], &entry(&[]).with(Attribute::ApiTokenIds, shown)), expected);
        }
    }
}
