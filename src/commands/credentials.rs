//! `kaniward password`, `reset-link` and `unlock`. Only a credential goes to standard output.

use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    Kanidm, KanidmStatus,
    annotations::{self, RESET_LINK, UNLOCK},
    decode,
    identity::{IdentityStatus, KanidmPersonAccount},
    names::Names,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::Instant;

use super::{
    cluster::{api, explain, get, poll},
    output::print_as,
};
use crate::cli::{ClusterOptions, PasswordOptions, ResetLinkOptions, UnlockOptions};

async fn secret_text(client: &Client, name: &str, key: &str) -> anyhow::Result<Option<String>> {
    let secret = Api::<Secret>::default_namespaced(client.clone()).get_opt(name).await.map_err(explain)?;
    Ok(secret.and_then(|secret| String::from_utf8(secret.data?.remove(key)?.0).ok()))
}

pub async fn password(cluster: &ClusterOptions, options: &PasswordOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let PasswordOptions { name, account, output } = options;
    let status: KanidmStatus = decode(&get::<Kanidm>(&client, name).await?.data, "status").unwrap_or_default();
    let secret = Names(name).admin_secret();
    let password = secret_text(&client, &secret, &format!("{}_PASSWORD", account.to_uppercase())).await?;
    let password = password.with_context(|| {
        format!(
            "Secret {secret} has no password for {account} yet. `kaniward status {name} -n {}` says why",
            client.default_namespace()
        )
    })?;
    if let Some(doubt) =
        status.conditions.iter().find(|each| each.type_ == "AdminPasswordsValid" && each.status != "True")
    {
        eprintln!("Warning: it may not work. {}", doubt.message);
    }
    print_as(*output, &json!({"username": account, "password": password}), || format!("{password}\n"))
}

pub async fn reset_link(cluster: &ClusterOptions, options: &ResetLinkOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let ResetLinkOptions { person, timeout, output } = options;
    let secret =
        request(&client, person, RESET_LINK, *timeout, "no link", |status| status.reset_link_secret.clone()).await?;
    let link =
        secret_text(&client, &secret, "link").await?.with_context(|| format!("Secret {secret} has gone. Ask again"))?;
    let expires = secret_text(&client, &secret, "expires").await?.unwrap_or_default();
    print_as(*output, &json!({"link": link, "expires": expires}), || {
        eprintln!("Whoever opens this before {expires} can set the credentials of {person}.");
        format!("{link}\n")
    })
}

pub async fn unlock(cluster: &ClusterOptions, UnlockOptions { person, timeout }: &UnlockOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let validity = |status: &IdentityStatus| Some(status.conditions.iter().find(|each| each.type_ == "Valid").cloned());
    match request(&client, person, UNLOCK, *timeout, "not unlocked", validity).await? {
        Some(valid) if valid.status != "True" => {
            eprintln!("Released, but {person} still cannot log in: {}.", valid.message);
        }
        _ => eprintln!("{person} can log in again."),
    }
    Ok(())
}

/// Asks for something with an annotation, which Kaniward removes once it has acted, and waits for `result` to give one.
async fn request<T>(
    client: &Client,
    person: &str,
    annotation: &str,
    timeout: Duration,
    failure: &str,
    result: impl Fn(&IdentityStatus) -> Option<T>,
) -> anyhow::Result<T> {
    get::<KanidmPersonAccount>(client, person).await?;
    // A new value each time, so that a request that was refused is tried again at once.
    let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: jiff::Timestamp::now()}}}));
    api::<KanidmPersonAccount>(client).patch(person, &PatchParams::default(), &patch).await.map_err(explain)?;

    let deadline = Instant::now() + timeout;
    loop {
        let object = poll::<KanidmPersonAccount>(client, person, deadline).await?;
        let status: IdentityStatus = decode(&object.data, "status").unwrap_or_default();
        if let (None, Some(result)) = (annotations::get(&object.metadata, annotation), result(&status)) {
            return Ok(result);
        }
        if Instant::now() >= deadline {
            let cause = status.cause().map_or("Kaniward has not answered. Check that its pods run", |why| &why.message);
            bail!(
                "{failure} after {timeout:?}: {cause}. The request stands until the annotation {annotation} is removed"
            );
        }
    }
}
