//! What Kaniward itself needs inside Kanidm: admin passwords, API tokens, the mail sender's account, and the domain's
//! settings and logo.
//!
//! All of it is done on one server, the writer. Once there is a token, identities get their connection to it.

mod appearance;
mod audit;
pub mod mail;
pub mod passwords;
mod service_accounts;
mod settings;
pub mod tokens;

use kaniward_api::{
    KanidmStatus,
    kanidm::{DomainSettings, ImageStatus},
};
use kaniward_certs::digest;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{
    context::Pass,
    observe::{Observed, nodes::ReachedNode, pods},
    plan::{Step, accounts},
    secrets::tls::TlsSecret,
    state::ClusterState,
};
use crate::{
    connection::{Connection, Ldap, Session},
    runtime::{backoff::Refusals, conditions::Blocker, failure::Failure},
};
use passwords::Logins;
use tokens::Operator;

/// What is remembered between passes.
#[derive(Default)]
pub struct Cache {
    pub logins: Logins,
    refusals: Refusals,
    /// When the audit token was last found to work.
    audit_tested: Option<Instant>,
}

/// What is wrong with each part.
pub struct Provisioned {
    pub passwords: Option<Blocker>,
    pub tokens: Option<Blocker>,
    pub appearance: Option<Blocker>,
    pub settings: Option<Blocker>,
    pub mail: Option<Blocker>,
    /// The settings that we have given the domain.
    pub applied_settings: DomainSettings,
    /// The logo that we last uploaded.
    pub logo: Option<ImageStatus>,
    /// Steps that were tried in vain.
    pub failures: Vec<String>,
    /// Further ones, which do not keep the Kanidm from being Ready.
    pub minor_failures: Vec<String>,
}

impl Provisioned {
    /// Nothing is known until a server has been asked.
    pub fn untested(stored: &KanidmStatus) -> Self {
        let untested = || Some(Blocker::untested());
        Self {
            passwords: untested(),
            tokens: untested(),
            appearance: untested(),
            mail: untested(),
            settings: untested(),
            applied_settings: stored.domain_settings.clone().unwrap_or_default(),
            logo: stored.domain_appearance_image.clone(),
            failures: vec![],
            minor_failures: vec![],
        }
    }
}

/// `steps` are those that this pass has just taken, after `state` was observed.
pub async fn run(
    pass: Pass<'_>,
    observed: &mut Observed,
    state: &ClusterState,
    steps: &[Step],
    cache: &mut Cache,
    result: &mut Provisioned,
) {
    let writer = accounts::usable_writer(state, steps, &observed.pin.pin);
    let Some(node) = writer.and_then(|writer| observed.node(&writer.name).ok()).cloned() else {
        return pass.context.disconnect(&pass.key(), "no server is Ready");
    };
    let logins = &mut cache.logins;
    match passwords::ensure(pass, &mut observed.admin, &mut observed.pin, &node, logins, state.now).await {
        Ok(blocker) => result.passwords = blocker,
        Err(error) => result.failures.push(format!("Maintaining the admin passwords: {error}")),
    }
    if let Err(error) = observed.tokens.adopt(pass).await {
        result.failures.push(format!("Adopting the Secret with the API tokens: {error}"));
    }
    let operator = async { tokens::ensure(pass, &mut observed.tokens, node.server()?, logins).await };
    match operator.await {
        Ok(Ok(operator)) => {
            if let Err(error) = tokens::ensure_heartbeats(pass, &mut observed.tokens, &operator, state).await {
                result.failures.push(format!("Maintaining the heartbeats: {error}"));
            }
            let session = operator.session.clone();
            let idm_admin = logins.idm_admin.clone().map(|token| session.acting_as(token));
            if let Err(error) = audit::ensure(pass, &mut observed.audit, &operator, state, cache).await {
                result.minor_failures.push(format!("Maintaining the audit token: {error}"));
            }
            pass.context
                .identities
                .connect(&pass.key(), Ok(connection(pass, state, &node, &observed.tls, operator, idm_admin.clone())));
            result.tokens = None;
            result.appearance =
                blocker_of(appearance::ensure(pass, &session, &mut result.logo, &mut cache.refusals).await);
            result.settings =
                blocker_of(settings::ensure(pass, &session, &mut result.applied_settings, &mut cache.refusals).await);
            result.mail = blocker_of(mail::ensure(pass, observed, &session, idm_admin.as_ref()).await);
        }
        Ok(Err(blocker)) => {
            pass.context.disconnect(&pass.key(), "Kaniward has no API token for it");
            result.tokens = Some(blocker);
        }
        Err(error) => result.failures.push(format!("Maintaining the API tokens: {error}")),
    }
    if let Some(pod) = observed.pods.get(&node.report.pod).and_then(|pod| pod.spec.as_ref()) {
        // The user that a platform has assigned may be refused in another cluster.
        let spec = &pass.kanidm.spec;
        let context = if spec.has_assigned_user() { &spec.security_context } else { &pod.security_context };
        let security_context = context.clone().unwrap_or_default();
        if let Err(error) = observed.admin.record(pass, pods::server_image(pod), &security_context).await {
            result.failures.push(format!("Noting the image on the admin Secret: {error}"));
        }
    }
}

fn connection(
    pass: Pass<'_>,
    state: &ClusterState,
    writer: &ReachedNode,
    tls: &TlsSecret,
    operator: Operator,
    idm_admin: Option<Session>,
) -> Connection {
    let origin = pass.kanidm.spec.origin();
    let hosts = tls.leaf.as_ref().map(|leaf| leaf.hosts.as_slice()).unwrap_or_default();
    let ldap = Ldap::of(pass.kanidm, hosts, tls.authority.clone().or_else(|| tls.chain.clone()));
    let can_mail = pass.kanidm.spec.mail_sender.is_some();
    let id = digest([
        writer.address.to_string().as_str(),
        &writer.report.certificates.concat(),
        &origin,
        &format!("{ldap:?} {can_mail}"),
        operator.session.token().expose_secret(),
        idm_admin.as_ref().map(Session::token).map_or("", SecretString::expose_secret),
    ]);
    Connection {
        id,
        operator: operator.session,
        account: operator.account,
        idm_admin,
        origin,
        ldap,
        can_mail,
        taken_over: state.pin.history.takeover.as_ref().map(|takeover| takeover.at),
        epoch: state.pin.history.epoch.clone().unwrap_or_default(),
    }
}

fn blocker_of(outcome: Result<(), Failure>) -> Option<Blocker> {
    Some(match outcome.err()? {
        Failure::Blocked(blocker) => blocker,
        Failure::Transient(cause) => Blocker::new("Retrying", cause),
    })
}
