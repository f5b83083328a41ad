//! Whether Kaniop is running. Two operators would undo each other's work, so we then change nothing.

use std::{collections::HashMap, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kaniward_api::GROUP;
use kaniward_index::{Index, OperatorPod};
use kube::{Client, api::PostParams};
use serde_json::json;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tracing::warn;

use super::{crds, leftovers};
use crate::runtime::{
    Error, Settings, call::call, conditions::Blocker, kube::Kube, locked, other_operator::OtherOperator,
};

const VERDICT_LIFE: Duration = Duration::from_mins(1);
const TIDY_PERIOD: Duration = Duration::from_secs(2);
const TIDY_RETRY: Duration = Duration::from_secs(20);

pub struct KaniopOperator {
    client: Client,
    kube: Kube,
    index: Index,
    settings: Settings,
    /// Whether each service account has an operator's rights.
    verdicts: Mutex<HashMap<String, (bool, Instant)>>,
}

impl KaniopOperator {
    pub fn new(client: Client, kube: Kube, index: Index, settings: Settings) -> Self {
        Self { client, kube, index, settings, verdicts: Mutex::default() }
    }

    /// Whenever Kaniop has gone, deletes its Jobs and tries the CRDs that were refused. Runs until it is dropped.
    pub async fn tidy_up(&self) {
        let mut may_have_jobs = true;
        loop {
            let is_tidy = self.tidy_once(&mut may_have_jobs).await;
            let is_tidy = is_tidy.inspect_err(|error| warn!(%error, "cannot tidy up")).unwrap_or(false);
            sleep(if is_tidy { TIDY_PERIOD } else { TIDY_RETRY }).await;
        }
    }

    /// Returns whether nothing has to be tried again.
    async fn tidy_once(&self, may_have_jobs: &mut bool) -> Result<bool, Error> {
        if self.index.check().is_err() || self.pod().await?.is_some() {
            *may_have_jobs = true;
            return Ok(true);
        }
        if *may_have_jobs {
            leftovers::delete_jobs(&self.client, &self.kube, &self.settings.scope).await?;
            *may_have_jobs = false;
        }
        let refused = locked(&self.settings.pending_crds).refused.clone();
        if !refused.is_empty() {
            self.install_crds(|name| refused.contains_key(name)).await?;
        }
        Ok(refused.is_empty())
    }

    async fn install_crds(&self, is_wanted: impl Fn(&str) -> bool) -> Result<(), Error> {
        let pending = self.kube.as_leader(Box::pin(crds::install(&self.client, false, is_wanted))).await?;
        *locked(&self.settings.pending_crds) = pending;
        Ok(())
    }

    /// A pod in which it runs. Once there is none, our CRDs have been applied.
    async fn pod(&self) -> Result<Option<String>, Error> {
        let mut verdicts = self.verdicts.lock().await;
        verdicts.retain(|_, (_, at)| at.elapsed() < VERDICT_LIFE);
        for OperatorPod { namespace, name, account } in self.index.operator_pods() {
            // Any tenant can give a pod those labels, and that must not stop the whole cluster.
            let user = format!("system:serviceaccount:{namespace}:{account}");
            let is_operator = match verdicts.get(&user) {
                _ if namespace == self.settings.namespace || namespace == "kaniop" => true,
                Some((verdict, _)) => *verdict,
                None => self.may_operate(&user).await?,
            };
            verdicts.entry(user).or_insert((is_operator, Instant::now()));
            if is_operator {
                return Ok(Some(format!("{namespace}/{name}")));
            }
        }
        if locked(&self.settings.pending_crds).has_deferred {
            self.install_crds(|_| true).await?;
        }
        Ok(None)
    }

    #[expect(clippy::disallowed_types, reason = "a review stores nothing")]
    async fn may_operate(&self, user: &str) -> Result<bool, Error> {
        let attributes = json!({"group": GROUP, "resource": "kanidms", "verb": "watch"});
        let review = serde_json::from_value(json!({"spec": {"user": user, "resourceAttributes": attributes}}))?;
        let api = kube::Api::<SubjectAccessReview>::all(self.client.clone());
        Ok(call(api.create(&PostParams::default(), &review)).await?.status.is_some_and(|status| status.allowed))
    }
}

impl OtherOperator for KaniopOperator {
    fn name(&self) -> &'static str {
        "Kaniop"
    }

    fn running(&self) -> BoxFuture<'_, Result<Option<Blocker>, Error>> {
        let describe = |pod| {
            let message = format!("Nothing is changed while Kaniop runs, in pod {pod}. Remove it, or scale it to zero");
            Blocker::new("KaniopRunning", message)
        };
        async move { Ok(self.pod().await?.map(describe)) }.boxed()
    }
}
