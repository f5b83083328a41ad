//! Giving a running server a renewed TLS certificate.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kaniward_certs::Certificate;
use tracing::warn;

use super::{Backoff, Supervisor};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The controller restarts servers one at a time. This close to the end of the old certificate, it is not waited for.
const LAST_CALL: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub struct Certificates {
    /// The last two from the TLS Secret, newest last. A peer may present either.
    pub recent: Vec<Certificate>,
    retry: Backoff,
}

impl Certificates {
    pub fn note(&mut self, leaf: Certificate) {
        self.recent = self.recent.pop().into_iter().chain([leaf]).collect();
        self.retry = Backoff::default();
    }
}

impl Supervisor {
    pub(super) async fn renew_served_certificate(&mut self) {
        let (Some(process), Ok(tls)) = (&mut self.process, &self.server_tls) else {
            return;
        };
        if process.presents(tls) {
            process.stale_certificate = false;
            return;
        }
        if self.database.is_err() || !self.certificates.retry.is_over() {
            return;
        }
        let Some(peer) = process.peer_that_blocks_reload().await else {
            if let Err(error) = process.present(&self.settings.paths, tls).await {
                warn!(%error, "cannot reload the TLS certificate");
            }
            return;
        };
        warn!(peer, "a reload would halt replication, since this name does not resolve; the server needs a restart");
        process.stale_certificate = true;
        self.certificates.retry.fail(FIRST_RETRY);

        let is_ending = |served: &Certificate| served.not_after.duration_since(Timestamp::now()) < LAST_CALL;
        if process.certificates.last().is_some_and(is_ending)
            && let Err(error) = self.stop_server("restarting with a new TLS certificate").await
        {
            warn!(%error, "cannot stop the server");
        }
    }
}
