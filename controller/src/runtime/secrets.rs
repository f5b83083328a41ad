//! Reading and building the Secrets of a Kanidm.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{Kanidm, names::SECRET_TYPE_LABEL};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use crate::{
    kanidm::Ownership,
    runtime::{Error, conditions::Blocker},
};

/// The reason of a hold for someone else's Secret that has a name which we need.
pub const NOT_OURS: &str = "SecretNotOurs";

pub fn bytes<'a>(secret: Option<&'a Secret>, key: &str) -> Option<&'a [u8]> {
    Some(&secret?.data.as_ref()?.get(key)?.0)
}

pub fn text(secret: Option<&Secret>, key: &str) -> Option<String> {
    bytes(secret, key).map(|value| String::from_utf8_lossy(value).into_owned())
}

/// A Secret with our labels and no owner.
pub fn labelled<'a>(
    kanidm: &Kanidm,
    name: String,
    purpose: &str,
    data: impl IntoIterator<Item = (&'a str, String)>,
) -> Secret {
    let mut labels = kanidm.names().labels();
    labels.insert(SECRET_TYPE_LABEL.to_owned(), purpose.to_owned());
    let data = data.into_iter().map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes())));
    Secret {
        metadata: ObjectMeta { name: Some(name), labels: Some(labels), ..ObjectMeta::default() },
        data: Some(data.collect()),
        ..Secret::default()
    }
}

/// Why a Secret with a name that the Kanidm needs must be neither read nor written.
pub fn not_ours(kanidm: &Kanidm, stored: Option<&Secret>) -> Option<Blocker> {
    let foreign = stored.filter(|secret| Ownership::of(&secret.metadata, kanidm) == Ownership::Foreign)?;
    Some(Blocker::new(
        NOT_OURS,
        format!("Secret {} exists and is not this Kanidm's. Remove or rename it", foreign.name_any()),
    ))
}

/// Makes `secret` the Kanidm's own, as the successor of the one that was read, unless that is someone else's.
pub fn owned(kanidm: &Kanidm, mut secret: Secret, stored: Option<&Secret>) -> Result<Secret, Error> {
    if let Some(blocker) = not_ours(kanidm, stored) {
        return Err(Error::Precondition(blocker.message));
    }
    secret.metadata.owner_references = Some(kanidm.controller_owner_ref(&()).into_iter().collect());
    secret.metadata.resource_version = stored.and_then(|stored| stored.metadata.resource_version.clone());
    Ok(secret)
}
