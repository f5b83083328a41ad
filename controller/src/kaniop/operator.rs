//! Whether Kaniop is running. Two operators would undo each other's work, so we then change nothing.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kaniward_api::GROUP;
use kaniward_index::{Index, OperatorPod};
use kube::{Client, api::PostParams};
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use super::crds::install_crds;
use crate::runtime::{Error, Settings, call::call, conditions::Blocker, kube::Kube, other_operator::OtherOperator};
use futures::{FutureExt, future::BoxFuture};

const VERDICT_LIFE: Duration = Duration::from_mins(1);

pub struct KaniopOperator {
    client: Client,
    kube: Kube,
    index: Index,
    own_namespace: String,
    state: Mutex<State>,
}

struct State {
    /// Whether Kaniop's CRDs were left in place at start.
    has_deferred_crds: bool,
    /// Whether each service account has an operator's rights.
    verdicts: HashMap<String, (bool, Instant)>,
}

impl KaniopOperator {
    pub fn new(client: Client, kube: Kube, index: Index, settings: &Settings) -> Self {
        let state = Mutex::new(State { has_deferred_crds: settings.has_deferred_crds, verdicts: HashMap::new() });
        Self { client, kube, index, own_namespace: settings.namespace.clone(), state }
    }

    /// A pod in which it runs. Once there is none, our CRDs are in place.
    async fn pod(&self) -> Result<Option<String>, Error> {
        let mut state = self.state.lock().await;
        state.verdicts.retain(|_, (_, at)| at.elapsed() < VERDICT_LIFE);
        for OperatorPod { namespace, name, account } in self.index.operator_pods() {
            // Any tenant can give a pod those labels, and that must not stop the whole cluster.
            let user = format!("system:serviceaccount:{namespace}:{account}");
            let is_operator = match state.verdicts.get(&user) {
                _ if namespace == self.own_namespace || namespace == "kaniop" => true,
                Some((verdict, _)) => *verdict,
                None => self.may_operate(&user).await?,
            };
            state.verdicts.entry(user).or_insert((is_operator, Instant::now()));
            if is_operator {
                return Ok(Some(format!("{namespace}/{name}")));
            }
        }
        if state.has_deferred_crds {
            self.kube.as_leader(Box::pin(install_crds(&self.client, true))).await?;
            state.has_deferred_crds = false;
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
