//! What a pass maintains inside Kanidm, all on one writer, and the link that identities then use.

use kaniward_api::identity::KanidmKey;
use kaniward_certs::digest;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Memory, Pass, appearance, mail,
    observe::Observed,
    passwords,
    plan::{Action, Node, World},
    status::Assessment,
};
use crate::{
    Error,
    conditions::{Hold, KANIDM_UNAVAILABLE},
    identity::Link,
    setback::Setback,
};

/// What identities are told while they cannot use a Kanidm.
pub fn unavailable(kanidm: &KanidmKey, why: &str) -> Hold {
    Hold::new(KANIDM_UNAVAILABLE, format!("Waiting for Kanidm {kanidm}: {why}"))
}

pub async fn maintain(
    pass: &Pass<'_>,
    observed: &mut Observed,
    world: &World,
    memory: &mut Memory,
    found: &mut Assessment,
) -> Result<(), Error> {
    let withhold = |why: &str| pass.hub.connect(&pass.key(), Err(unavailable(&pass.key(), why)));
    let disturbs = |action: &Action, writer: &Node| {
        action.stops() == Some(&writer.name) || observed.pin.pin.uuid != world.pin.uuid
    };
    let is_undisturbed = |writer: &&Node| !found.plan.steps.iter().any(|step| disturbs(&step.action, writer));
    let Some(writer) = world.writer().filter(is_undisturbed).filter(|_| world.pin.history.restore.is_none()) else {
        withhold("no server is Ready");
        return Ok(());
    };
    let member = observed.contact(&writer.name)?.clone();
    let sessions = &mut memory.sessions;
    match passwords::maintain(pass, &mut observed.admin, &mut observed.pin, &member, sessions, world.now).await {
        Ok(hold) => found.passwords = hold,
        Err(error) => found.failures.push(format!("Maintaining the admin passwords: {error}")),
    }
    match observed.tokens.maintain(pass, world, member.server()?, sessions).await {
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
            let taken_over = world.pin.history.takeover.as_ref().map(|takeover| takeover.at);
            let idm_admin = session.map(|session| operator.acting_as(session));
            pass.hub.connect(
                &pass.key(),
                Ok(Link {
                    id,
                    operator: operator.clone(),
                    account,
                    idm_admin: idm_admin.clone(),
                    origin,
                    taken_over,
                    epoch: world.pin.history.epoch.clone().unwrap_or_default(),
                }),
            );

            let cause = |outcome: Result<(), Setback>| match outcome.err()? {
                Setback::Held(hold) => Some(hold),
                Setback::Passing(cause) => Some(Hold::new("Retrying", cause)),
            };
            found.tokens = None;
            found.appearance.hold =
                cause(appearance::maintain(pass, &operator, &mut found.appearance.image, &mut memory.refusals).await);
            found.mail = cause(mail::maintain(pass, observed, &operator, idm_admin.as_ref()).await);
        }
        Ok(Err(hold)) => {
            withhold("Kaniward has no API token for it");
            found.tokens = Some(hold);
        }
        Err(error) => found.failures.push(format!("Maintaining the API tokens: {error}")),
    }
    match observed.pods.get(&writer.name) {
        Some(pod) => observed.admin.record(pass, pod).await,
        None => Ok(()),
    }
}
