//! Reading and writing the Secrets in an identity's namespace.

use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{identity::Kind, names::selector};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta},
};

use super::content::{self, Content};
use crate::{
    identity::{pass::Pass, triggers::Trigger},
    runtime::{
        Error,
        failure::Failure,
        kube::{Api, Mode},
        owned::{NotOurs, Owned},
    },
};

/// Reads any Secret, and asks for a pass when it changes.
pub async fn read(pass: &Pass, name: &str) -> Result<Option<Secret>, Error> {
    pass.watch([Trigger::Secret(pass.identity.namespace(), name)]);
    api(pass).get(name).await
}

/// Reads a Secret that the resource means to write, and fails if it is someone else's.
pub async fn open(pass: &Pass, name: String) -> Result<Owned<Secret>, Failure> {
    let stored = read(pass, &name).await?;
    Ok(verify(pass, name, stored).map_err(|not_ours| not_ours.secret_blocker("this resource's"))?)
}

/// Stores `content`, unless it is there already.
pub async fn save(pass: &Pass, secret: &mut Owned<Secret>, content: Content, mode: Mode) -> Result<(), Error> {
    let rendered = content::render(secret.stored(), &pass.identity, content, pass.now);
    if secret.stored() == Some(&rendered) { Ok(()) } else { api(pass).put(secret, rendered, mode).await }
}

pub async fn delete(pass: &Pass, secret: &Secret) -> Result<(), Error> {
    api(pass).delete(&secret.metadata, DeleteParams::default()).await
}

pub async fn delete_if_ours(pass: &Pass, name: &str) -> Result<(), Error> {
    match api(pass).get(name).await?.filter(|secret| content::is_ours(&secret.metadata, &pass.identity)) {
        Some(secret) => delete(pass, &secret).await,
        None => Ok(()),
    }
}

/// The resource's Secrets whose content cannot be read back from Kanidm. Only a service account has such.
pub async fn irreplaceable(pass: &Pass) -> Result<Vec<Secret>, Error> {
    if pass.identity.kind != Kind::ServiceAccount {
        return Ok(vec![]);
    }
    let mut found = api(pass).list(&selector(&content::labels(&pass.identity))).await?;
    found.retain(|secret| content::is_ours(&secret.metadata, &pass.identity));
    for secret in &mut found {
        secret.metadata.managed_fields = None;
    }
    Ok(found)
}

/// Gives the resource a Secret that its predecessor had, unless someone else has taken the name.
///
/// If that Secret has not been collected yet, it only changes its owner.
pub async fn restore(pass: &Pass, saved: Secret, predecessor: &str) -> Result<(), Error> {
    let mut saved = content::inherited(saved, predecessor, &pass.identity);
    let name = saved.name_any();
    let stored = api(pass).get(&name).await?;
    let is_ours = |metadata: &ObjectMeta| {
        content::is_ours(metadata, &pass.identity)
            || content::is_controlled_by(metadata, pass.identity.kind, predecessor)
    };
    let Ok(mut target) = Owned::verify(name, stored, is_ours) else {
        return Ok(());
    };
    let ObjectMeta { labels, annotations, .. } = saved.metadata;
    saved.metadata = ObjectMeta { labels, annotations, ..ObjectMeta::default() };
    let mut secret = target.stored().cloned().unwrap_or(saved);
    secret.metadata.owner_references = Some(Vec::from_iter(pass.identity.controller_owner_ref(&pass.identity.kind)));
    api(pass).put(&mut target, secret, Mode::Real).await
}

fn verify(pass: &Pass, name: String, stored: Option<Secret>) -> Result<Owned<Secret>, NotOurs> {
    Owned::verify(name, stored, |metadata| content::is_ours(metadata, &pass.identity))
}

fn api(pass: &Pass) -> Api<Secret> {
    pass.kube.namespaced(pass.identity.namespace())
}
