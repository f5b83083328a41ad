//! Taking over the servers of a Kanidm that Kaniop deployed.
//!
//! 1. `begin` reads the domain from each pod, makes our tokens and pins it. Until then nothing changes.
//! 2. Ordinary passes recreate the StatefulSets and replace the pods, under a spec that is held at what was found
//!    running. The servers keep their old names meanwhile, so replication goes on.
//! 3. `proceed` ends that, and the servers get new names and certificates like after any other change.

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kaniward_api::{Kanidm, annotations, kaniop::RESTORE_IN_PROGRESS};
use kaniward_certs::digest;
use kube::Resource;

use super::{
    observe, old_names,
    plan::{self, Stage, blocked},
    status,
};
use crate::{
    kanidm::{
        Pass,
        jobs::{self, JobState},
        observe::{Observed, cluster_state},
        plan::spec,
        provision::{passwords::Logins, tokens},
        render,
        state::ClusterState,
        takeover::{TAKING_OVER, Takeover},
    },
    runtime::{Error, conditions::Blocker, failure::Failure},
};

pub struct KaniopServers;

impl Takeover for KaniopServers {
    fn unfinished(&self, kanidm: &Kanidm) -> Option<Blocker> {
        annotations::get(&kanidm.metadata, RESTORE_IN_PROGRESS)?;
        let message = format!(
            "Kaniop left a restore unfinished. Check the data, and then remove the annotation {RESTORE_IN_PROGRESS}"
        );
        Some(Blocker::new("RestoreUnfinished", message))
    }

    fn begin<'a>(
        &'a self,
        pass: Pass<'a>,
        observed: &'a mut Observed,
        logins: &'a mut Logins,
        now: Timestamp,
    ) -> BoxFuture<'a, Result<bool, Failure>> {
        begin(pass, observed, logins, now).boxed()
    }

    fn proceed<'a>(
        &'a self,
        pass: Pass<'a>,
        observed: &'a mut Observed,
        state: &'a ClusterState,
    ) -> BoxFuture<'a, Result<bool, Error>> {
        proceed(pass, observed, state).boxed()
    }

    fn progress(&self, kanidm: &Kanidm, state: &ClusterState) -> Option<Result<String, Blocker>> {
        status::progress(kanidm, state)
    }
}

async fn begin(pass: Pass<'_>, observed: &mut Observed, logins: &mut Logins, now: Timestamp) -> Result<bool, Failure> {
    let spec = &pass.kanidm.spec;
    let sets = observed.children.stateful_sets()?;
    if plan::stage(&observed.pin.pin, &sets) != Stage::NotBegun {
        return Ok(false);
    }
    let sizes = plan::group_sizes(spec, &sets).map_err(blocked)?;
    // With no pod to ask, the agents will ask the volumes.
    let has_pods = sizes.values().any(|size| *size > 0) || !observed.pods.is_empty();
    let source = if has_pods { Some(observe::source(pass, observed, &sizes, logins, now).await?) } else { None };
    let renames = old_names::headless_service(pass, observed).is_some();
    let found = source.as_ref().map(|(_, found)| found);
    let pin = plan::pin(pass.kanidm, &observed.pin.pin, found, sizes, renames, now).map_err(blocked)?;

    try_images(pass, &spec::during_takeover(pass.kanidm, pin.history.takeover.as_ref())).await?;
    if let Some((server, _)) = source {
        let state = cluster_state(pass.kanidm, observed, now)?;
        let cannot = |error: Error| blocked(format!("cannot make an API token: {error}"));
        let made = tokens::ensure(pass, &mut observed.tokens, server, logins).await.map_err(cannot)?;
        let operator = made.map_err(|blocker| blocked(blocker.message))?;
        tokens::ensure_heartbeats(pass, &mut observed.tokens, &operator, &state).await.map_err(cannot)?;
    }
    observed.admin.detach(pass).await?;
    observed.pin.write(pass, pin).await?;
    pass.announce("TakeoverStarted", "Taking over from Kaniop; the pods will be replaced one at a time").await;
    Ok(true)
}

/// Shows that a new pod can get both its images, before the only server makes way for one.
async fn try_images(pass: Pass<'_>, kanidm: &Kanidm) -> Result<(), Failure> {
    let kube = &pass.context.kube;
    let mut spec = render::job_spec(kanidm, &pass.context.settings, &["--version"], vec![]);
    spec["ttlSecondsAfterFinished"] = 60.into();
    spec["activeDeadlineSeconds"] = 600.into();
    let name = format!("{}-trial-{:.8}", kanidm.names().0, digest([spec.to_string()]));
    let cause = match jobs::read(kube, &name, &kanidm.metadata).await? {
        JobState::Succeeded(_) => return Ok(()),
        JobState::NotOurs => return Err(jobs::not_ours(&name).into()),
        JobState::Running => format!("Job {name}: it is running"),
        JobState::Pending(cause) | JobState::Failed(cause) => cause,
        JobState::Absent => {
            jobs::start(kube, pass.namespace(), &name, kanidm.controller_owner_ref(&()), spec).await?;
            jobs::starting(&name)
        }
    };
    Err(Blocker::new(TAKING_OVER, format!("Nothing is changed until a pod has started with the new images. {cause}"))
        .into())
}

/// Keeps the old names resolving, and ends the roll once it is through. Returns whether it did that.
async fn proceed(pass: Pass<'_>, observed: &mut Observed, state: &ClusterState) -> Result<bool, Error> {
    let mut pin = observed.pin.pin.clone();
    let Some(takeover) = pin.history.takeover.as_mut().filter(|takeover| takeover.rolling.is_some()) else {
        return Ok(false);
    };
    if !plan::has_rolled(state, &observed.children.stateful_sets()?) {
        return old_names::publish(pass, observed).await.map(|()| false);
    }
    old_names::remove(pass, observed).await?;
    takeover.rolling = None;
    observed.pin.write(pass, pin).await?;
    pass.announce("TakenOver", "Every pod has been replaced").await;
    Ok(true)
}
