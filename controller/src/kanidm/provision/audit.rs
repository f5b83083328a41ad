//! The read-only API token with which the command line reads a directory, in a Secret that holds nothing else secret.

use std::time::Duration;

use kaniward_api::{
    identity::Purpose,
    names::{AUDIT_CERTIFICATES_KEY, AUDIT_TOKEN_KEY},
};
use secrecy::SecretString;
use tokio::time::Instant;

use super::{Cache, service_accounts, tokens::Operator};
use crate::{
    kanidm::{
        context::Pass,
        secrets::{ChildSecret, labelled},
        state::ClusterState,
    },
    runtime::{Error, secrets},
};

const LABEL: &str = "kaniward-audit";
/// How soon a token that a restore or a person has revoked is replaced.
const RETEST: Duration = Duration::from_mins(5);

/// It is a second token of the controller's own account, so it sees exactly what the controller does.
pub async fn ensure(
    pass: Pass<'_>,
    secret: &mut ChildSecret,
    operator: &Operator,
    state: &ClusterState,
    cache: &mut Cache,
) -> Result<(), Error> {
    if let Some(blocker) = secret.not_ours() {
        return Err(Error::Precondition(blocker.message.clone()));
    }
    let reports = state.nodes.iter().filter_map(|node| node.report.as_ref().ok());
    let mut certificates: Vec<_> = reports.flat_map(|report| &report.certificates).map(String::as_str).collect();
    certificates.sort_unstable();
    certificates.dedup();
    let certificates = certificates.join("\n");
    let content = |token: &SecretString| {
        let data = [(AUDIT_TOKEN_KEY, token.clone()), (AUDIT_CERTIFICATES_KEY, certificates.as_str().into())];
        labelled(pass.kanidm, "audit-token", data)
    };

    let stored = secrets::credential(secret.stored(), AUDIT_TOKEN_KEY);
    let is_recent = cache.audit_tested.is_some_and(|at| at.elapsed() < RETEST);
    let valid = match stored {
        Some(token) if is_recent || operator.session.acting_as(token.clone()).is_valid().await? => Some(token),
        _ => None,
    };
    if let Some(token) = valid {
        cache.audit_tested = cache.audit_tested.filter(|_| is_recent).or_else(|| Some(Instant::now()));
        let is_current = secrets::text(secret.stored(), AUDIT_CERTIFICATES_KEY).as_ref() == Some(&certificates);
        if !is_current || secret.needs_adoption(pass.kanidm) {
            secret.write(pass, content(&token)).await?;
        }
    } else if let Some(admin) = cache.logins.admin.clone() {
        let admin = operator.session.acting_as(admin);
        let store = async |token: &SecretString| secret.write(pass, content(token)).await;
        service_accounts::replace_token(pass, &admin, &operator.account, (LABEL, Purpose::Readonly), store).await?;
    }
    Ok(())
}
