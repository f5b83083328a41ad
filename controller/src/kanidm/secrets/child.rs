//! A Secret that a Kanidm owns, unless someone else's has its name.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{Kanidm, names::SECRET_TYPE_LABEL, rules::syntax::OBJECT_NAME};
use kube::{Resource, api::ObjectMeta};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    kanidm::{context::Pass, state::Ownership},
    runtime::{Error, conditions::Blocker, kube::Mode, owned::Owned},
};

/// Reads any Secret beside the Kanidm. A name that no Secret can have is reported as a fault of the spec instead.
pub async fn read(pass: Pass<'_>, name: &str) -> Result<Option<Secret>, Error> {
    if OBJECT_NAME.accepts(name) { pass.api().get(name).await } else { Ok(None) }
}

/// A Secret with our labels, and neither a name nor an owner.
pub fn labelled<'a>(
    kanidm: &Kanidm,
    purpose: &str,
    data: impl IntoIterator<Item = (&'a str, impl Into<SecretString>)>,
) -> Secret {
    let mut labels = kanidm.names().labels();
    labels.insert(SECRET_TYPE_LABEL.to_owned(), purpose.to_owned());
    let data = data.into_iter().map(|(key, value)| (key.to_owned(), ByteString(value.into().expose_secret().into())));
    Secret {
        metadata: ObjectMeta { labels: Some(labels), ..ObjectMeta::default() },
        data: Some(data.collect()),
        ..Secret::default()
    }
}

#[derive(Clone)]
pub struct ChildSecret(Result<Owned<Secret>, Blocker>);

impl ChildSecret {
    pub async fn read(pass: Pass<'_>, name: String) -> Result<Self, Error> {
        let stored = read(pass, &name).await?;
        let owned = Owned::verify(name, stored, |found| Ownership::of(found, pass.kanidm).is_writable());
        Ok(Self(owned.map_err(|not_ours| not_ours.secret_blocker("this Kanidm's"))))
    }

    #[cfg(test)]
    pub fn absent() -> Self {
        Self(Ok(Owned::verify(String::new(), None, |_| true).unwrap()))
    }

    /// Nothing if it is absent or someone else's.
    pub fn stored(&self) -> Option<&Secret> {
        self.0.as_ref().ok()?.stored()
    }

    /// What status says if it is someone else's.
    pub fn not_ours(&self) -> Option<&Blocker> {
        self.0.as_ref().err()
    }

    /// Whether it was left by a restore or by a deleted Kanidm, and must be written again to get this one as its owner.
    pub fn needs_adoption(&self, kanidm: &Kanidm) -> bool {
        self.stored().is_some_and(|secret| Ownership::of(&secret.metadata, kanidm) != Ownership::Ours)
    }

    /// Stores `secret` with the Kanidm as its owner, unless the stored one has changed since it was read.
    pub async fn write(&mut self, pass: Pass<'_>, mut secret: Secret) -> Result<(), Error> {
        let owned = self.0.as_mut().map_err(|blocker| Error::Precondition(blocker.message.clone()))?;
        secret.metadata.owner_references = Some(Vec::from_iter(pass.kanidm.controller_owner_ref(&())));
        pass.api().put(owned, secret, Mode::Real).await
    }
}
