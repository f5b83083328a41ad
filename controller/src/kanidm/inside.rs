//! What a pass maintains inside Kanidm, all on one writer, and the link that identities then use.

use kaniward_api::identity::KanidmKey;
use kaniward_certs::digest;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Memory, Pass, appearance, mail,
    observe::Observed,
    passwords,
    plan::{Action, ClusterState, Node},
    status::Assessment,
};
use crate::{
    connection::Connection,
    runtime::{
        Error,
        conditions::{Blocker, KANIDM_UNAVAILABLE},
        failure::Failure,
    },
};

/// What identities are told while they cannot use a Kanidm.
pub fn unavailable(kanidm: &KanidmKey, why: &str) -> Blocker {
    Blocker::new(KANIDM_UNAVAILABLE, format!("Waiting for Kanidm {kanidm}: {why}"))
}

pub async fn maintain(
    pass: &Pass<'_>,
    observed: &mut Observed,
    state: &ClusterState,
    memory: &mut Memory,
    found: &mut Assessment,
) -> Result<(), Error> {
    let withhold = |why: &str| pass.hub.connect(&pass.key(), Err(unavailable(&pass.key(), why)));
    let disturbs = |action: &Action, writer: &Node| {
        action.stops() == Some(&writer.name) || observed.pin.pin.uuid != state.pin.uuid
    };
    let is_undisturbed = |writer: &&Node| !found.plan.steps.iter().any(|step| disturbs(&step.action, writer));
    let Some(writer) = state.writer().filter(is_undisturbed).filter(|_| state.pin.history.restore.is_none()) else {
        withhold("no server is Ready");
        return Ok(());
    };
    let member = observed.contact(&writer.name)?.clone();
    let sessions = &mut memory.sessions;
    match passwords::maintain(pass, &mut observed.admin, &mut observed.pin, &member, sessions, state.now).await {
        Ok(blocker) => found.passwords = blocker,
        Err(error) => found.failures.push(format!("Maintaining the admin passwords: {error}")),
    }
    match observed.tokens.maintain(pass, state, member.server()?, sessions).await {
        Ok(Ok((account, operator))) => {
            let origin = pass.kanidm.spec.origin();
            let session = sessions.idm_admin.clone();
            let tokens =
                [Some(&operator.token), session.as_ref()].map(|token| token.map_or("", SecretString::expose_secret));
            let id = digest([
                &member.address.to_string(),
                &member.report.certificates.concat(),
                &origin,
                tokens[0],
                tokens[1],
            ]);
            let taken_over = state.pin.history.takeover.as_ref().map(|takeover| takeover.at);
            let idm_admin = session.map(|session| operator.acting_as(session));
            pass.hub.connect(
                &pass.key(),
                Ok(Connection {
                    id,
                    operator: operator.clone(),
                    account,
                    idm_admin: idm_admin.clone(),
                    origin,
                    taken_over,
                    epoch: state.pin.history.epoch.clone().unwrap_or_default(),
                }),
            );

            let cause = |outcome: Result<(), Failure>| match outcome.err()? {
                Failure::Blocked(blocker) => Some(blocker),
                Failure::Transient(cause) => Some(Blocker::new("Retrying", cause)),
            };
            found.tokens = None;
            found.appearance.blocker =
                cause(appearance::maintain(pass, &operator, &mut found.appearance.image, &mut memory.refusals).await);
            found.mail = cause(mail::maintain(pass, observed, &operator, idm_admin.as_ref()).await);
        }
        Ok(Err(blocker)) => {
            withhold("Kaniward has no API token for it");
            found.tokens = Some(blocker);
        }
        Err(error) => found.failures.push(format!("Maintaining the API tokens: {error}")),
    }
    match observed.pods.get(&writer.name) {
        Some(pod) => observed.admin.record(pass, pod).await,
        None => Ok(()),
    }
}
