//! Making one of Kaniward's own service accounts, and giving it an API token.

use kaniward_api::identity::Purpose;
use kaniward_client::kanidm::service_accounts;
use secrecy::SecretString;

use crate::{connection::Session, kanidm::context::Pass, runtime::Error};

/// Creates the account unless it exists. Members of the group `manager` may then issue its tokens.
pub async fn ensure(pass: Pass<'_>, session: &Session, name: &str, manager: &str) -> Result<(), Error> {
    if session.query(service_accounts::get(name)).await?.is_none() {
        session.execute(service_accounts::create(name, &format!("Kaniward for {}", pass.key()), manager)).await?;
    }
    Ok(())
}

/// Issues a token. The older ones with this label are revoked only once the new one is stored.
pub async fn replace_token(
    pass: Pass<'_>,
    manager: &Session,
    account: &str,
    (label, purpose): (&str, Purpose),
    store: impl AsyncFnOnce(&SecretString) -> Result<(), Error>,
) -> Result<SecretString, Error> {
    let older = manager.query(service_accounts::tokens(account)).await?;
    let token = manager.execute(service_accounts::issue_token(account, label, purpose, None)).await?;
    store(&token).await?;
    for old in older.iter().filter(|old| old.label == label) {
        manager.execute(service_accounts::revoke_token(account, &old.token_id)).await?;
    }
    pass.announce("ApiTokenIssued", &format!("Issued an API token for {account}")).await;
    Ok(token)
}
