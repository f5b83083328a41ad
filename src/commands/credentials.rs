//! `kaniward password` and `kaniward reset-link`. Only the credential goes to standard output.

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    Kanidm, KanidmStatus,
    annotations::{self, RESET_LINK},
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
use crate::cli::{ClusterOptions, PasswordOptions, ResetLinkOptions};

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
    get::<KanidmPersonAccount>(&client, person).await?;
    // A new value each time, so that a request that was refused is tried again at once.
    let request = json!({"metadata": {"annotations": {RESET_LINK: jiff::Timestamp::now()}}});
    api::<KanidmPersonAccount>(&client)
        .patch(person, &PatchParams::default(), &Patch::Merge(request))
        .await
        .map_err(explain)?;

    let deadline = Instant::now() + *timeout;
    let secret = loop {
        let object = poll::<KanidmPersonAccount>(&client, person, deadline).await?;
        let status: IdentityStatus = decode(&object.data, "status").unwrap_or_default();
        // The annotation goes only when the Secret has the new link.
        if let (None, Some(secret)) = (annotations::get(&object.metadata, RESET_LINK), &status.reset_link_secret) {
            break secret.clone();
        }
        if Instant::now() >= deadline {
            let cause = status.cause().map_or("Kaniward has not answered. Check that its pods run", |why| &why.message);
            bail!(
                "no link after {timeout:?}: {cause}. The request stands until the annotation {RESET_LINK} is removed"
            );
        }
    };
    let link =
        secret_text(&client, &secret, "link").await?.with_context(|| format!("Secret {secret} has gone. Ask again"))?;
    let expires = secret_text(&client, &secret, "expires").await?.unwrap_or_default();
    print_as(*output, &json!({"link": link, "expires": expires}), || {
        eprintln!("Whoever opens this before {expires} can set the credentials of {person}.");
        format!("{link}\n")
    })
}
