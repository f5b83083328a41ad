//! Leader election on a Lease.
//!
//! Every write is conditional, and expiry is timed on the local monotonic clock from the last change
//! that was seen, so clocks need not agree. A leader stops well before its Lease can lapse. A Lease
//! does not fence a request that is already in flight, so every step must still be safe to repeat.
#![expect(clippy::disallowed_types, reason = "the Lease is what every other write is checked against")]

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kaniward_metrics::METRICS;
use kube::{Api, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{call::call, error::Error};

/// How often a follower looks, and how soon a failed renewal is tried again.
const POLL: Duration = Duration::from_millis(500);

/// One replica's part in the election.
pub struct Election {
    /// The Leases of our namespace, through a client that does not retry by itself.
    pub leases: Api<Lease>,
    /// The name of the Lease.
    pub name: String,
    /// The name of this replica.
    pub identity: String,
    /// How long the others wait for a silent leader.
    pub duration: Duration,
}

/// The right to write, up to a deadline that each renewal moves.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Instant>);

impl Leadership {
    pub fn check(&self) -> Result<(), Error> {
        if Instant::now() < *self.0.borrow() { Ok(()) } else { Err(Error::NotLeader) }
    }
}

/// The Lease as it was last seen, and since when it has been so.
struct LastSeen {
    lease: Lease,
    since: Instant,
}

impl Election {
    /// Runs `lead` in each term that this replica wins, and cancels it when the term ends.
    pub(crate) async fn run<F: Future<Output = ()>>(
        self,
        lead: impl Fn(Leadership) -> F,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let mut seen = None;
        METRICS.leader.set(0);
        while let Some(won_at) = stop.run_until_cancelled(self.campaign(&mut seen)).await {
            info!(lease = self.name, "became the leader");
            METRICS.leader.set(1);
            let (deadline, leadership) = watch::channel(won_at + self.term());
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = self.hold(&mut seen, &deadline) => warn!(lease = self.name, "lost the lead"),
                () = lead(Leadership(leadership)) => return Err(Error::Stopped),
            }
            deadline.send_replace(Instant::now());
            METRICS.leader.set(0);
        }
        let release = async {
            match self.release().await {
                // The renewal that was under way may have landed since the read.
                Err(error) if error.code() == Some(409) => self.release().await,
                other => other,
            }
        };
        if let Ok(Err(error)) = timeout(self.call_timeout(), release).await {
            warn!(%error, "cannot release the lease");
        }
        Ok(())
    }

    /// How long after a renewal was sent its sender may still act.
    fn term(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn call_timeout(&self) -> Duration {
        self.duration / 5
    }

    async fn campaign(&self, seen: &mut Option<LastSeen>) -> Instant {
        loop {
            let sent = Instant::now();
            if self.try_claim(seen).await == Some(true) {
                return sent;
            }
            sleep(POLL).await;
        }
    }

    /// Renews until the Lease is another's, or the term has run out.
    async fn hold(&self, seen: &mut Option<LastSeen>, deadline: &watch::Sender<Instant>) {
        let mut pause = self.duration / 5;
        loop {
            let until = *deadline.borrow();
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), self.try_claim(seen).await)
            };
            tokio::select! {
                biased;
                () = sleep_until(until) => return,
                (sent, claimed) = renewal => match claimed {
                    Some(true) => {
                        deadline.send_replace(sent + self.term());
                        pause = self.duration / 5;
                    }
                    Some(false) => return,
                    None => pause = POLL,
                }
            }
        }
    }

    /// Whether the Lease is now ours, or nothing if the API server did not say.
    async fn try_claim(&self, seen: &mut Option<LastSeen>) -> Option<bool> {
        match timeout(self.call_timeout(), self.claim(seen)).await {
            Ok(Ok(claimed)) => return Some(claimed),
            Ok(Err(error)) if error.code() == Some(409) => {}
            Ok(Err(error)) => warn!(%error, "cannot use the lease"),
            Err(_) => warn!("cannot use the lease: the API server did not answer"),
        }
        None
    }

    async fn claim(&self, seen: &mut Option<LastSeen>) -> Result<bool, Error> {
        let stored = call(self.leases.get_opt(&self.name)).await?;
        // A deleted Lease counts as last seen: its holder may not have noticed yet.
        if let Some(lease) = &stored
            && seen.as_ref().is_none_or(|seen| seen.lease.spec != lease.spec)
        {
            *seen = Some(LastSeen { lease: lease.clone(), since: Instant::now() });
        }
        let (spec, silence) =
            seen.as_ref().map(|seen| (seen.lease.spec.clone(), seen.since.elapsed())).unwrap_or_default();
        let Some(spec) = claimed(spec.unwrap_or_default(), silence, &self.identity, self.duration, Timestamp::now())
        else {
            return Ok(false);
        };
        let mut lease = Lease { spec: Some(spec), ..stored.unwrap_or_default() };
        lease.metadata.name = Some(self.name.clone());
        let lease = match lease.metadata.resource_version {
            Some(_) => call(self.leases.replace(&self.name, &PostParams::default(), &lease)).await?,
            None => call(self.leases.create(&PostParams::default(), &lease)).await?,
        };
        *seen = Some(LastSeen { lease, since: Instant::now() });
        Ok(true)
    }

    /// Lets a successor start at once.
    async fn release(&self) -> Result<(), Error> {
        let Some(mut lease) = call(self.leases.get_opt(&self.name)).await? else {
            return Ok(());
        };
        if let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity)) {
            spec.holder_identity = None;
            call(self.leases.replace(&self.name, &PostParams::default(), &lease)).await?;
            info!(lease = self.name, "released the lease");
        }
        Ok(())
    }
}

/// The Lease as `me` would write it, if it may, after it has not changed for `silence`.
fn claimed(mut spec: LeaseSpec, silence: Duration, me: &str, duration: Duration, now: Timestamp) -> Option<LeaseSpec> {
    let holder = spec.holder_identity.as_deref().unwrap_or_default();
    if holder != me {
        let promised =
            spec.lease_duration_seconds.map_or(duration, |seconds| Duration::from_secs(seconds.unsigned_abs().into()));
        if !holder.is_empty() && silence < promised {
            return None;
        }
        spec.holder_identity = Some(me.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(duration.as_secs().try_into().unwrap_or(i32::MAX));
    Some(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(holder: Option<&str>, silence: u64) -> Option<LeaseSpec> {
        let spec = LeaseSpec {
            holder_identity: holder.map(str::to_owned),
            lease_duration_seconds: Some(30),
            lease_transitions: Some(4),
            // A holder whose clock is far behind still holds.
            renew_time: Some(MicroTime(Timestamp::UNIX_EPOCH)),
            ..LeaseSpec::default()
        };
        claimed(spec, Duration::from_secs(silence), "me", Duration::from_secs(15), Timestamp::now())
    }

    #[test]
    fn another_holder_keeps_the_lease_for_as_long_as_it_promised() {
        assert_eq!(claim(Some("other"), 29), None);
        assert_eq!(claim(Some("other"), 30).unwrap().lease_transitions, Some(5));
    }

    #[test]
    fn a_released_lease_is_taken_and_our_own_is_renewed_at_once() {
        assert_eq!(claim(None, 0).unwrap().holder_identity.as_deref(), Some("me"));
        assert_eq!(claim(Some("me"), 0).unwrap().lease_transitions, Some(4));
    }
}
