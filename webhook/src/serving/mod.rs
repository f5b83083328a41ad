//! The certificate that the webhook presents, and the API server's trust in it.
//!
//! Every replica does this work, not only the leader, so that a cold start needs nothing else.
//! Each pass reads live and writes conditionally, so replicas agree without talking.

mod error;
mod managed;
mod mounted;
mod registration;
mod trigger;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kaniward_certs::{
    Certificate, Identity,
    rotation::Schedule,
    tls::{self, Resolver},
};
use kaniward_metrics::METRICS;
use kaniward_server::Health;
use kube::Client;
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use error::Error;
use managed::Managed;
use mounted::Mounted;
pub use mounted::MountedFiles;
use registration::Registration;

const PASS_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(500);

/// Where the certificate comes from.
#[derive(Clone, Debug)]
pub enum Source {
    /// From a CA of our own, in the Secret `<name>-ca`.
    Managed(Schedule),
    /// From files that someone else renews.
    Mounted(MountedFiles),
}

/// What this replica presents, and what the API server trusts.
#[derive(Clone, Default)]
struct Served {
    identity: Option<Identity>,
    /// Absent while no webhook is registered.
    published: Option<Vec<Certificate>>,
}

/// Says whether the API server would accept this replica.
#[derive(Clone)]
pub struct Readiness {
    host: String,
    served: watch::Receiver<Served>,
}

impl Readiness {
    /// Fine if the certificate is valid now, for our Service, under the registered caBundle.
    pub fn check(&self) -> Health {
        let served = self.served.borrow();
        let identity = served.identity.as_ref().ok_or("there is no serving certificate yet")?;
        let Some(published) = &served.published else {
            return Ok(());
        };
        tls::verify(identity, &self.host, published, Timestamp::now())
            .map_err(|error| format!("the API server would not accept the certificate for {}: {error}", self.host))
    }
}

enum Issuer {
    Managed(Box<Managed>),
    Mounted(Mounted),
}

/// Keeps the certificate valid and trusted.
pub struct CertificateManager {
    issuer: Issuer,
    registration: Registration,
    resolver: Arc<Resolver>,
    served: watch::Sender<Served>,
}

impl CertificateManager {
    /// For the Service and the two webhook configurations called `name`.
    pub fn new(
        client: &Client,
        namespace: &str,
        name: &str,
        source: Source,
        resolver: Arc<Resolver>,
    ) -> (Self, Readiness) {
        let host = format!("{name}.{namespace}.svc");
        let issuer = match source {
            Source::Managed(schedule) => {
                Issuer::Managed(Box::new(Managed::new(client, namespace, name, &host, schedule)))
            }
            Source::Mounted(files) => Issuer::Mounted(Mounted::new(files)),
        };
        let (served, receiver) = watch::channel(Served::default());
        (
            Self { issuer, registration: Registration::new(client, name), resolver, served },
            Readiness { host, served: receiver },
        )
    }

    /// Runs for as long as the process does.
    pub async fn run(mut self) {
        let (own_changes, period) = match &self.issuer {
            Issuer::Managed(managed) => (managed.changes().boxed(), managed.period()),
            Issuer::Mounted(_) => (stream::pending().boxed(), mounted::PERIOD),
        };
        let mut changes = stream::select(self.registration.changes(), own_changes);
        loop {
            let wait = match timeout(PASS_TIMEOUT, self.pass()).await {
                Ok(Ok(())) => period,
                // Another replica wrote first, and the next pass reads what it wrote.
                Ok(Err(Error::Kubernetes(kube::Error::Api(status)))) if status.code == 409 => Duration::ZERO,
                Ok(Err(error)) => {
                    warn!(%error, "cannot maintain the serving certificate");
                    RETRY
                }
                Err(_) => {
                    warn!("cannot maintain the serving certificate: the API server did not answer");
                    RETRY
                }
            };
            timeout(wait, changes.next()).await.ok();
        }
    }

    async fn pass(&mut self) -> Result<(), Error> {
        // The hooks are read first, so that a bundle is never older than the one that it replaces.
        let mut hooks = self.registration.read().await?;
        let bundle = match &mut self.issuer {
            Issuer::Managed(managed) => Some(managed.renew(&hooks.published().unwrap_or_default()).await?),
            Issuer::Mounted(mounted) => mounted.bundle(hooks.published().unwrap_or_default())?,
        };
        // A failed injection must not stop the leaf from being renewed.
        let injected = match bundle {
            Some(bundle) => self.registration.inject(&mut hooks, &bundle).await,
            None => Ok(()),
        };
        let published = hooks.published();
        self.served.send_modify(|served| served.published.clone_from(&published));

        let identity = match &mut self.issuer {
            Issuer::Managed(managed) => managed.leaf(published.as_deref())?,
            Issuer::Mounted(mounted) => Some(mounted.identity()?),
        };
        self.served.send_modify(|served| {
            if let Some(new) = identity.filter(|new| served.identity.as_ref().is_none_or(|old| old.leaf != new.leaf)) {
                info!(not_after = %new.leaf.not_after, "serving a new certificate");
                METRICS.webhook_certificate_expiry_timestamp_seconds.set(new.leaf.not_after.as_second());
                self.resolver.set(&new);
                served.identity = Some(new);
            }
        });
        Ok(injected?)
    }
}
