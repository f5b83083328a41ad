//! Giving a running server a renewed TLS certificate.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kaniward_certs::Certificate;
use tracing::warn;

use super::Supervisor;

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// Normally the controller orders the restart, one server at a time. This close to the old certificate's expiry, the
/// agent restarts the server without waiting for that.
const RESTART_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_hours(1);

impl Supervisor {
    pub(super) async fn renew_served_certificate(&mut self) {
        let (Some(process), Ok(tls)) = (&mut self.process, &self.server_tls) else {
            return;
        };
        if process.presents(tls) {
            process.stale_certificate = false;
            return;
        }
        if self.database.is_err() || !self.reload_retry.is_over() {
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
        self.reload_retry.fail(FIRST_RETRY);

        let is_expiring =
            |served: &Certificate| served.not_after.duration_since(Timestamp::now()) < RESTART_BEFORE_EXPIRY;
        if process.certificates.as_slice().last().is_some_and(is_expiring) {
            self.stop_or_warn("restarting with a new TLS certificate").await;
        }
    }
}
