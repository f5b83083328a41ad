//! What Kaniward keeps inside Kanidm: its own service account, and the agents' with their heartbeats.
//!
//! Other clusters may share the domain, so every name starts with a digest of which cluster this is.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kaniward_api::{
    Kanidm,
    identity::reserved::{CLUSTER_DIGITS, OWN_PREFIX},
    layout::HEARTBEAT_FILE,
};
use kaniward_certs::digest;
use kaniward_client::{
    Method,
    agent::Account,
    heartbeat::{Heartbeats, PROBE},
    kanidm::{ApiToken, Entry, Server},
};
use kube::{Api, ResourceExt};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::{
    Pass,
    children::Ownership,
    passwords::Sessions,
    plan::{Blocker, ClusterState},
    secrets,
};
use crate::{
    connection::Session,
    runtime::{
        Error,
        kube::{Mode, call},
    },
};

const ACCOUNT_KEY: &str = "operator-account";
const TOKEN_KEY: &str = "operator-token";
pub const ADMINS: &str = "idm_admins";
/// The groups of the operator's account, and who can put it there.
const GROUPS: [(&str, Account); 3] =
    [(ADMINS, Account::IdmAdmin), ("domain_admins", Account::Admin), ("idm_recycle_bin_admins", Account::Admin)];
/// The reason of a hold that leaves the servers usable.
pub const NO_TOKEN: &str = "NoApiToken";

/// The Secret with both API tokens.
pub struct Tokens {
    secret: Option<Secret>,
    /// That someone else's Secret has its name.
    pub name_taken: Option<Blocker>,
}

impl Tokens {
    pub fn read(kanidm: &Kanidm, stored: Option<Secret>) -> Self {
        let name_taken = secrets::not_ours(kanidm, stored.as_ref());
        Self { secret: stored.filter(|_| name_taken.is_none()), name_taken }
    }

    pub fn operator(&self) -> Option<SecretString> {
        secrets::text(self.secret.as_ref(), TOKEN_KEY).map(Into::into)
    }

    /// What the agents should find mounted.
    pub fn heartbeats_digest(&self) -> Option<String> {
        secrets::bytes(self.secret.as_ref(), HEARTBEAT_FILE).map(|json| digest([json]))
    }

    /// Makes whatever is missing, and returns the operator's account. Only that needs the administrators' sessions.
    pub async fn maintain(
        &mut self,
        pass: &Pass<'_>,
        state: &ClusterState,
        server: Server,
        sessions: &Sessions,
    ) -> Result<Result<(String, Session), Blocker>, Error> {
        if let Some(blocker) = &self.name_taken {
            return Ok(Err(blocker.clone()));
        }
        let name = account_name(pass).await?;
        if self.secret.as_ref().is_some_and(|secret| Ownership::of(&secret.metadata, pass.kanidm) != Ownership::Ours) {
            self.store(pass, []).await?;
        }
        let is_own = secrets::text(self.secret.as_ref(), ACCOUNT_KEY).as_ref() == Some(&name);
        let stored = secrets::text(self.secret.as_ref(), TOKEN_KEY).filter(|_| is_own);
        let mut operator =
            Session { kube: pass.kube.clone(), server, token: stored.clone().unwrap_or_default().into() };
        let account = if stored.is_some() { operator.whoami().await? } else { None };

        if !account.as_ref().is_some_and(|account| GROUPS.iter().all(|(group, _)| account.refers("memberof", group))) {
            let Some((admin, idm_admin)) = sessions.admin.clone().zip(sessions.idm_admin.clone()) else {
                let message = "Kaniward needs both admin passwords once, to give itself an API token. Until then it \
                               manages no identity, and cannot tell whether the servers are in sync";
                return Ok(Err(Blocker::new(NO_TOKEN, message)));
            };
            let admin = operator.acting_as(admin);
            let idm_admin = operator.acting_as(idm_admin);
            // Whoever manages the account can have its rights, and those of idm_admin are fewer.
            ensure_account(pass, &idm_admin, &name, "system_admins").await?;
            for (group, manager) in GROUPS {
                join(if manager == Account::Admin { &admin } else { &idm_admin }, group, &name).await?;
            }
            if account.is_none() {
                let store = async |token: &str| {
                    self.store(pass, [(ACCOUNT_KEY, name.clone()), (TOKEN_KEY, token.to_owned())]).await
                };
                operator.token = replace_token(pass, &admin, &name, "kaniward", store).await?;
            }
        }
        self.provide_heartbeats(pass, &operator, state, &name).await?;
        Ok(Ok((name, operator)))
    }

    async fn provide_heartbeats(
        &mut self,
        pass: &Pass<'_>,
        operator: &Session,
        state: &ClusterState,
        name: &str,
    ) -> Result<(), Error> {
        let account = format!("{name}-agents");
        let prefix = format!("{name}-beat");
        let stored = secrets::bytes(self.secret.as_ref(), HEARTBEAT_FILE)
            .and_then(|json| serde_json::from_slice::<Heartbeats>(json).ok());
        let is_valid = match stored.filter(|stored| stored.prefix == prefix) {
            Some(stored) => operator.server.accepts(&stored.token.into()).await?,
            None => false,
        };
        if !is_valid {
            ensure_account(pass, operator, &account, ADMINS).await?;
        }

        let heartbeats = Heartbeats { prefix, token: String::new() };
        // A kept claim keeps its group, which is what would show it to be an older copy.
        let mut missing: BTreeSet<_> = state
            .with_volumes()
            .map(|node| node.name.as_str())
            .chain([PROBE])
            .map(|pod| heartbeats.group(pod))
            .collect();
        for group in operator.read::<Vec<Entry>>(&format!("/v1/group/_search/{}", heartbeats.prefix)).await? {
            let name = group.first("name").filter(|name| name.starts_with(&heartbeats.prefix));
            // One whose manager was deleted is of no use to its successor.
            if let Some(name) = name.filter(|name| group.first("entry_managed_by").is_none() || !missing.remove(*name))
            {
                operator.delete(&format!("/v1/group/{name}")).await?;
            }
        }
        for group in missing {
            operator.post("/v1/group", json!({"attrs": {"name": [group], "entry_managed_by": [account]}})).await?;
        }

        if !is_valid {
            let file = |token: &str| json!(Heartbeats { token: token.to_owned(), ..heartbeats.clone() }).to_string();
            replace_token(pass, operator, &account, "kaniward", async |token: &str| {
                self.store(pass, [(HEARTBEAT_FILE, file(token))]).await
            })
            .await?;
        }
        Ok(())
    }

    /// Stores some keys, and keeps the others.
    async fn store<const N: usize>(&mut self, pass: &Pass<'_>, changes: [(&str, String); N]) -> Result<(), Error> {
        let kept =
            [ACCOUNT_KEY, TOKEN_KEY, HEARTBEAT_FILE].map(|key| Some((key, secrets::text(self.secret.as_ref(), key)?)));
        let secret = secrets::labelled(
            pass.kanidm,
            pass.kanidm.names().token_secret(),
            "api-tokens",
            kept.into_iter().flatten().chain(changes),
        );
        let secret = secrets::owned(pass.kanidm, secret, self.secret.as_ref())?;
        self.secret = Some(pass.kube.put(&pass.kube.api(pass.namespace), &secret, Mode::Real).await?);
        Ok(())
    }
}

/// The uid of `kube-system` is what tells two Kubernetes clusters with the same manifests apart.
async fn account_name(pass: &Pass<'_>) -> Result<String, Error> {
    let cluster = call(Api::<Namespace>::all(pass.kube.client.clone()).get_metadata("kube-system")).await?.uid();
    Ok(format!(
        "{OWN_PREFIX}{:.CLUSTER_DIGITS$}",
        digest([cluster.as_deref().unwrap_or_default(), pass.namespace, pass.kanidm.names().0])
    ))
}

pub async fn ensure_account(pass: &Pass<'_>, session: &Session, name: &str, manager: &str) -> Result<(), Error> {
    if session.read::<Option<Entry>>(&format!("/v1/service_account/{name}")).await?.is_none() {
        let label = format!("Kaniward for {}", pass.key());
        let attributes = json!({"name": [name], "displayname": [label], "entry_managed_by": [manager]});
        session.post("/v1/service_account", json!({"attrs": attributes})).await?;
    }
    Ok(())
}

pub async fn join(session: &Session, group: &str, member: &str) -> Result<(), Error> {
    session.post(&format!("/v1/group/{group}/_attr/member"), json!([member])).await
}

/// The older tokens with this label are revoked only once the new one is stored.
pub async fn replace_token(
    pass: &Pass<'_>,
    manager: &Session,
    account: &str,
    label: &str,
    store: impl AsyncFnOnce(&str) -> Result<(), Error>,
) -> Result<SecretString, Error> {
    let path = format!("/v1/service_account/{account}/_api_token");
    let older: Vec<ApiToken> = manager.read(&path).await?;
    let request = json!({"label": label, "expiry": null, "read_write": true, "compact": true});
    let token: SecretString = manager.write(Method::POST, &path, Some(request)).await?;
    store(token.expose_secret()).await?;
    for old in older.iter().filter(|old| old.label == label) {
        manager.delete(&format!("{path}/{}", old.token_id)).await?;
    }
    pass.announce("ApiTokenIssued", &format!("Issued an API token for {account}")).await;
    Ok(token)
}
