//! A Kanidm whose server runs elsewhere. A pass only tests the way there, and hands it to the identities.

use jiff::Timestamp;
use kaniward_api::{Kanidm, KanidmStatus, annotations, finding::quote, kanidm::External, rules::check_kanidm};
use kaniward_certs::{Certificate, digest};
use kaniward_client::kanidm::{Server, builtin::NEEDED_GROUPS, entries, service_accounts};
use kaniward_directory::{Attribute, Class, Entry};
use kube::ResourceExt;
use secrecy::{ExposeSecret, SecretString};

use super::{
    context::Pass,
    plan::spec,
    secrets::read,
    status::{DIRECTORY_SYNCED, READY},
};
use crate::{
    connection::{Connection, Ldap, Session},
    runtime::{
        Error,
        conditions::{Blocker, Conditions},
        failure::Failure,
        secrets,
    },
};

const UNREACHABLE: &str = "Unreachable";
const TOKEN_INVALID: &str = "ApiTokenInvalid";
const SECRET_MISSING: &str = "SecretMissing";

/// Connects the identities, or tells them why not, and returns the status.
pub async fn converge(
    pass: Pass<'_>,
    external: &External,
    stored: &KanidmStatus,
    now: Timestamp,
) -> Result<KanidmStatus, Error> {
    let key = pass.key();
    let blocker = match connect(pass, external).await {
        Ok(connection) => {
            pass.context.identities.connect(&key, Ok(connection));
            None
        }
        Err(Failure::Blocked(blocker)) => {
            pass.context.disconnect(&key, "it is not Ready");
            Some(blocker)
        }
        Err(Failure::Transient(cause)) => return Err(Error::Precondition(cause)),
    };
    let mut conditions = Conditions::new(&stored.conditions, &pass.kanidm.metadata, now);
    conditions.good(READY, blocker.as_ref(), READY, "The server takes the token, which has every right that it needs");
    let fault = pass.context.identities.resync_fault(&key);
    conditions.good(DIRECTORY_SYNCED, fault.as_ref(), "Synced", "Identities are compared with their entries");
    Ok(KanidmStatus {
        observed_generation: pass.kanidm.metadata.generation,
        replica_column: "external".to_owned(),
        conditions: conditions.list,
        ..KanidmStatus::default()
    })
}

async fn connect(pass: Pass<'_>, external: &External) -> Result<Connection, Failure> {
    let Kanidm { metadata, spec, .. } = pass.kanidm;
    let paused = annotations::is_true(metadata, annotations::PAUSED).then(Blocker::paused);
    if let Some(blocker) = paused.or_else(|| spec::invalid(&check_kanidm(&pass.kanidm.name_any(), spec))) {
        return Err(blocker.into());
    }
    let token = secret_value(pass, external.token()).await?;
    let pem = match external.authority() {
        Some(reference) => Some(secret_value(pass, reference).await?),
        None => None,
    };
    let pem = pem.as_ref().map(SecretString::expose_secret);
    let authorities = pem.map(|pem| Certificate::all_from_pem(pem.as_bytes())).transpose();
    let authorities =
        authorities.map_err(|error| Blocker::new(SECRET_MISSING, format!("The CA cannot be read: {error}")))?;

    let allow_private = pass.context.settings.allow_private_external_hosts;
    let server = Server::external(&external.url, &authorities.unwrap_or_default(), allow_private);
    let server = server.map_err(|error| unreachable(&external.url, &error))?;
    let account = server.query(&token, entries::whoami()).await.map_err(|error| unreachable(&external.url, &error))?;
    let account = check_account(account, token.expose_secret(), &spec.domain)?;
    let origin = spec.origin.clone().unwrap_or_else(|| external.url.clone());
    Ok(Connection {
        id: digest([&external.url, &origin, pem.unwrap_or_default(), token.expose_secret()]),
        operator: Session::new(pass.context.kube.clone(), server, token),
        account,
        idm_admin: None,
        origin,
        ldap: Ldap::of(pass.kanidm, &[], pem.map(str::to_owned)),
        // Whoever runs the server sees to that.
        can_mail: true,
        epoch: String::new(),
        taken_over: None,
    })
}

async fn secret_value(pass: Pass<'_>, (name, key): (&str, &str)) -> Result<SecretString, Failure> {
    let secret = read(pass, name).await?;
    Ok(secrets::supplied(secret.as_ref(), key)
        .ok_or_else(|| Blocker::new(SECRET_MISSING, secrets::missing(name, key)))?)
}

/// Nothing says yet that the host is a Kanidm, so what it has sent is not repeated.
fn unreachable(url: &str, error: &kaniward_client::Error) -> Blocker {
    let why = match error {
        kaniward_client::Error::Status { status, .. } => format!("it answers with HTTP {status}"),
        other => other.to_string(),
    };
    Blocker::new(UNREACHABLE, format!("Cannot reach a Kanidm at {url}: {why}"))
}

/// The name of the token's account, if Kaniward can work as that.
///
/// With only some of the rights, the entries that it cannot see would pass for absent.
fn check_account(account: Option<Entry>, token: &str, domain: &str) -> Result<String, Blocker> {
    let invalid = |why: &str| Blocker::new(TOKEN_INVALID, format!("{why}. Put a read-write API token into the Secret"));
    let account = account.ok_or_else(|| invalid("The server does not accept the token"))?;
    if !account.is(Class::ServiceAccount) || account.is_built_in() {
        return Err(invalid("The token is a login's, which will end"));
    }
    let own_domain =
        account.first(Attribute::MemberOf).and_then(|group| group.split_once('@')).map_or("", |(_, domain)| domain);
    if own_domain != domain {
        return Err(Blocker::new(
            "DomainMismatch",
            format!("The server has the domain {}, not {domain}", quote(own_domain)),
        ));
    }
    if service_accounts::is_read_only(token) {
        return Err(invalid("The token is read-only"));
    }
    let lacking = NEEDED_GROUPS.iter().filter(|(group, _)| !account.refers(Attribute::MemberOf, group));
    match Blocker::joined("RightsMissing", lacking.map(|(group, right)| format!("{group}, to {right}"))) {
        Some(Blocker { reason, message }) => {
            Err(Blocker::new(reason, format!("{} must be in {message}", quote(account.name()))))
        }
        None => Ok(account.name().to_owned()),
    }
}
