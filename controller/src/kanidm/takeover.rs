//! The points in a pass at which servers that another operator deployed are taken over.

use futures::future::BoxFuture;
use jiff::Timestamp;
use kaniward_api::Kanidm;

use super::{context::Pass, observe::Observed, provision::passwords::Logins, state::ClusterState};
use crate::runtime::{Error, conditions::Blocker, failure::Failure};

/// Each method does nothing for a Kanidm that Kaniward deployed itself.
pub trait Takeover: Send + Sync {
    /// Work that the other operator left unfinished, so that nothing may be changed.
    fn unfinished(&self, kanidm: &Kanidm) -> Option<Blocker>;

    /// Runs before anything is changed. Returns whether it has pinned what it found, which ends the pass.
    fn begin<'a>(
        &'a self,
        pass: Pass<'a>,
        observed: &'a mut Observed,
        logins: &'a mut Logins,
        now: Timestamp,
    ) -> BoxFuture<'a, Result<bool, Failure>>;

    /// Runs after the steps of a pass. Returns whether it has ended the takeover.
    fn proceed<'a>(
        &'a self,
        pass: Pass<'a>,
        observed: &'a mut Observed,
        state: &'a ClusterState,
    ) -> BoxFuture<'a, Result<bool, Error>>;

    /// For status: what is left to do, or else what the user must know.
    fn progress(&self, kanidm: &Kanidm, state: &ClusterState) -> Option<Result<String, Blocker>>;
}

/// The reason while the pods are being replaced.
pub const TAKING_OVER: &str = "TakingOver";
