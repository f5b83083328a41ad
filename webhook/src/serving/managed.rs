//! A CA of our own, shared through a Secret, and this replica's leaf, which never leaves memory.

use std::time::Duration;

use futures::Stream;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_certs::{
    Certificate, Identity, Purpose,
    rotation::{Keyring, Schedule, Trust},
};
use kube::{Api, Client, api::PostParams};
use tracing::info;

use super::{error::Error, trigger};

const AUTHORITIES_KEY: &str = "authorities.pem";
const BUNDLE_KEY: &str = "ca.crt";

pub struct Managed {
    secrets: Api<Secret>,
    name: String,
    host: String,
    schedule: Schedule,
    keyring: Keyring,
    trust: Trust,
    current: Option<Issued>,
}

/// The leaf in use, and the CA that signed it.
struct Issued {
    leaf: Certificate,
    signer: Certificate,
}

impl Managed {
    pub fn new(client: &Client, namespace: &str, name: &str, host: &str, schedule: Schedule) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            name: format!("{name}-ca"),
            host: host.to_owned(),
            schedule,
            keyring: Keyring::default(),
            trust: Trust::default(),
            current: None,
        }
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        trigger::changes("Secret", self.secrets.clone(), &self.name)
    }

    /// How long may pass between two passes.
    pub fn period(&self) -> Duration {
        self.schedule.settle().unsigned_abs()
    }

    /// Brings the Secret up to date, and returns the bundle to publish.
    pub async fn renew(&mut self, published: &[Certificate]) -> Result<String, Error> {
        let stored = self.secrets.get_opt(&self.name).await?;
        if stored.as_ref().is_some_and(is_foreign) {
            return Err(Error::SecretNotOurs(self.name.clone()));
        }
        let value =
            |key| stored.as_ref().and_then(|secret| secret.data.as_ref()?.get(key)).map_or(&[][..], |value| &value.0);
        let before = Keyring::from_pem(value(AUTHORITIES_KEY), value(BUNDLE_KEY));
        let after = before.clone().advance(published, self.schedule, Timestamp::now())?;

        if after != before {
            let mut secret = stored.unwrap_or_default();
            secret.metadata.name = Some(self.name.clone());
            let entries = [(AUTHORITIES_KEY, after.authorities_pem()), (BUNDLE_KEY, after.bundle_pem())];
            secret.data = Some(entries.map(|(key, pem)| (key.to_owned(), ByteString(pem.into_bytes()))).into());
            match secret.metadata.resource_version {
                Some(_) => self.secrets.replace(&self.name, &PostParams::default(), &secret).await?,
                None => self.secrets.create(&PostParams::default(), &secret).await?,
            };
            info!(secret = self.name, "updated the CA");
        }
        self.keyring = after;
        Ok(self.keyring.bundle_pem())
    }

    /// A new leaf, if it is time for one.
    pub fn leaf(&mut self, published: Option<&[Certificate]>) -> Result<Option<Identity>, Error> {
        let now = Timestamp::now();
        self.trust.observe(published.unwrap_or_default(), now);
        let current = self.current.as_ref();
        let Some(signer) = self.keyring.signer(current.map(|issued| &issued.signer), &self.trust, self.schedule, now)
        else {
            return Ok(None);
        };
        // A leaf that already ends with its CA cannot be improved on.
        let is_good = |leaf: &Certificate| !leaf.is_due(now) || leaf.not_after == signer.certificate.not_after;
        if current.is_some_and(|issued| issued.signer == signer.certificate && is_good(&issued.leaf)) {
            return Ok(None);
        }
        let pem =
            signer.issue(Purpose::Server, std::slice::from_ref(&self.host), now, self.schedule.leaf_lifetime())?;
        let identity = Identity::from_pem(pem.as_bytes(), pem.as_bytes())?;
        self.current = Some(Issued { leaf: identity.leaf.clone(), signer: signer.certificate.clone() });
        Ok(Some(identity))
    }
}

/// Whether it holds something that we never write, and no CA of ours.
fn is_foreign(secret: &Secret) -> bool {
    let keys = || secret.data.iter().flat_map(|data| data.keys());
    keys().all(|key| key != AUTHORITIES_KEY) && keys().any(|key| key != BUNDLE_KEY)
}
