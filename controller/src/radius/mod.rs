//! The controller of KanidmRadiusServers.
//!
//! Each has a service account in Kanidm, a Deployment and a Service. Its configuration, API token included, is in a
//! Secret that never changes, so a new token is an ordinary rollout. The old one is revoked once no pod has it.

mod account;
mod children;
mod inputs;
mod render;
mod status;
mod tokens;

use kaniward_api::{
    Finding, annotations, decode,
    identity::{KanidmKey, Rotation, Target},
    radius::{FINALIZER, KanidmRadiusServer, ROTATE_TOKEN, RadiusSpec, RadiusStatus},
    rules::check_radius,
    tenancy,
};
use kaniward_client::kanidm::ApiToken;
use kube::{Resource, ResourceExt, api::ApiResource, runtime::events::EventType};

use crate::{
    connection::Connection,
    polling::{self, Kind, Report},
    runtime::{Error, conditions::Blocker, failure::Failure, finalizers, kube::Mode},
};
use account::Account;
use children::{Children, Credential};
use inputs::Inputs;
use status::Outcome;

type Pass<'a> = polling::Pass<'a, RadiusStatus>;

pub struct RadiusServers;

impl Kind for RadiusServers {
    const CONTROLLER: &str = "radius-server";
    type Status = RadiusStatus;

    fn resource() -> ApiResource {
        ApiResource::erase::<KanidmRadiusServer>(&())
    }

    async fn reconcile(pass: &Pass<'_>) -> Result<Option<Report<RadiusStatus>>, Error> {
        let kanidm = Target::of(pass.namespace(), &pass.owner.name, &pass.object.data["spec"]).kanidm;
        let halted = |blocker| status::halted(pass.stored, &pass.object.metadata, &blocker, pass.now);
        let connection = match pass.context.identities.connection(&kanidm) {
            Some(connection) => connection,
            None if pass.context.index.host(&kanidm).is_none() => Err(Blocker::kanidm_missing(&kanidm)),
            // A new leader has yet to reach the Kanidm, which says nothing about the servers.
            None => {
                return Ok(Some(Report {
                    status: pass.stored.clone(),
                    last_activity: Some(pass.now),
                    readings: vec![],
                }));
            }
        };
        let outcome = if pass.is_terminating() {
            Box::pin(finalize(pass, &kanidm, connection)).await.map(|()| None)
        } else if pass.is_paused {
            Err(Blocker::paused().into())
        } else {
            Box::pin(converge(pass, &kanidm, connection)).await.map(Some)
        };
        let status = match outcome {
            Ok(None) => return Ok(None),
            Ok(Some(status)) => status,
            Err(Failure::Blocked(blocker)) => halted(blocker),
            Err(Failure::Transient(cause)) => return Err(Error::Precondition(cause)),
        };
        Ok(Some(Report { status, last_activity: None, readings: vec![] }))
    }
}

/// The spec, unless it breaks a rule or its namespace may not use the Kanidm. The servers then run on as they are.
fn admitted_spec(pass: &Pass<'_>, kanidm: &KanidmKey) -> Result<RadiusSpec, Blocker> {
    let spec = decode::<RadiusSpec>(&pass.object.data, "spec")
        .map_err(|error| Blocker::new("InvalidSpec", Finding::from(error).to_string()))?;
    let errors = check_radius(&pass.owner.name, &spec).into_iter().filter(Finding::is_error);
    if let Some(blocker) = Blocker::joined("InvalidSpec", errors) {
        return Err(blocker);
    }
    if !pass.context.index.admits_radius(pass.namespace(), kanidm).ok_or_else(|| Blocker::kanidm_missing(kanidm))? {
        let finding = tenancy::not_selected_by(tenancy::RADIUS, pass.namespace(), kanidm);
        return Err(Blocker::new("ResourceNotWatched", finding.to_string()));
    }
    Ok(spec)
}

async fn converge(
    pass: &Pass<'_>,
    kanidm: &KanidmKey,
    connection: Result<Connection, Blocker>,
) -> Result<RadiusStatus, Failure> {
    let spec = admitted_spec(pass, kanidm)?;
    let mut children = Children::read(pass).await?;
    let mut outcome = Outcome::default();
    // No token is issued until it can be stored.
    let inputs = match Inputs::read(pass, &spec, kanidm, children.image()).await {
        Ok(inputs) => inputs,
        Err(Failure::Blocked(blocker)) => {
            outcome.configuration = Some(blocker);
            outcome.identity = Some(Blocker::untested());
            return Ok(status::build(pass, &children, &outcome));
        }
        Err(transient) => return Err(transient),
    };
    if !finalizers::has(&pass.object.metadata, FINALIZER) {
        patch(pass, &finalizers::adding(&pass.object.metadata, FINALIZER)).await?;
    }

    let account = connection.map(|connection| Account::new(pass, connection));
    let provided = async {
        provide_token(pass, &spec, account.as_ref().map_err(Clone::clone)?, &children, &mut outcome.tokens).await
    };
    let credential = match provided.await {
        Ok(credential) => Some(credential),
        // A new certificate or client must reach the servers while Kanidm is away too.
        Err(Failure::Blocked(blocker)) => {
            outcome.identity = Some(blocker);
            children.deployed().map(|config| config.credential.clone())
        }
        Err(transient) => return Err(transient),
    };
    if let Some(credential) = credential {
        children.apply(pass, &spec, &inputs, &credential).await?;
    }

    if let Some((account, tokens)) = account.ok().zip(outcome.tokens.as_mut()) {
        for token_id in tokens::to_revoke(tokens, &children, pass.now) {
            account.revoke(&token_id).await?;
            tokens.retain(|token| token.token_id != token_id);
        }
        children.delete_unused_configs(pass).await?;
    }
    Ok(status::build(pass, &children, &outcome))
}

/// The token that new pods should get. `listed` gets all that the account has, also if there can be no new one.
async fn provide_token(
    pass: &Pass<'_>,
    spec: &RadiusSpec,
    account: &Account,
    children: &Children,
    listed: &mut Option<Vec<ApiToken>>,
) -> Result<Credential, Failure> {
    account.ensure().await?;
    let tokens = listed.insert(account.tokens().await?);
    let request = annotations::get(&pass.object.metadata, ROTATE_TOKEN);
    let period = spec.token_rotation.and_then(Rotation::days).map(|days| days * 24 * 60 * 60);
    if let Some(credential) = tokens::choose(tokens, &children.configs, request, period, pass.now)? {
        return Ok(credential.clone());
    }
    let credential = account.issue(period.map(|period| pass.now.as_second() + 2 * period), request).await?;
    let about = pass.object.object_ref(&RadiusServers::resource());
    let note = format!("Issued the API token {}", credential.token_id);
    pass.context.kube.event(&about, EventType::Normal, "ApiTokenIssued", &note).await;
    *tokens = account.tokens().await?;
    Ok(credential)
}

/// Stops the servers, and then deletes their account. A paused resource leaves it behind.
async fn finalize(pass: &Pass<'_>, kanidm: &KanidmKey, connection: Result<Connection, Blocker>) -> Result<(), Failure> {
    let metadata = &pass.object.metadata;
    if !finalizers::has(metadata, FINALIZER) {
        return Ok(());
    }
    let resource = RadiusServers::resource();
    if !pass.is_paused
        && !finalizers::is_parent_deleted(&pass.context.kube, &resource, pass.namespace(), kanidm).await?
    {
        let children = Children::read(pass).await?;
        // Without an owner they were orphaned on purpose, and need their account.
        if !children.is_orphaned() && !finalizers::has(metadata, "orphan") {
            children.delete_deployment(pass).await?;
            if children.has_pods() {
                return Err(Blocker::new(polling::WAITING, "Waiting for the pods to stop").into());
            }
            Account::new(pass, connection?).delete().await?;
        }
    }
    Ok(patch(pass, &finalizers::removing(metadata, FINALIZER)).await?)
}

async fn patch(pass: &Pass<'_>, patch: &serde_json::Value) -> Result<(), Error> {
    let api = pass.context.kube.untyped(pass.namespace(), &RadiusServers::resource());
    api.patch(&pass.object.name_any(), patch, Mode::Real).await.map(drop)
}
