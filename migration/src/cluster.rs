//! Calls with deadlines, paged lists, and doing one thing to many objects.

use std::{fmt::Debug, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kaniward_api::identity::Kind;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use crate::{Error, Migration};

/// The freeze and our webhooks let a create pass if it has this field manager, and its user may delete the legacy CRD.
pub const FIELD_MANAGER: &str = "kaniward-migration";
pub const POLL: Duration = Duration::from_millis(200);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;
const CONCURRENCY: usize = 16;

/// Runs one call. A conflict, or something that has gone, means that what was observed is out of date.
pub async fn call<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 405 | 409 | 410) => {
            Err(Error::Conflict(format!("{what}: {}", status.message)))
        }
        Ok(Err(kube::Error::Api(status))) => Err(Error::Call(what.to_owned(), status.message)),
        Ok(Err(error)) => Err(Error::Call(what.to_owned(), error.to_string())),
        Err(elapsed) => Err(Error::Call(what.to_owned(), elapsed.to_string())),
    }
}

/// Runs a deletion, and takes "not found" for success.
pub async fn delete_if_present<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<(), Error> {
    let tolerant = async {
        match request.await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            other => other.map(drop),
        }
    };
    call(what, tolerant).await
}

pub async fn list<K: Clone + Debug + DeserializeOwned>(
    what: &str,
    api: &Api<K>,
    selector: &str,
) -> Result<Vec<K>, Error> {
    list_where(what, api, selector, |_| true).await
}

/// Only what passes `keep` stays in memory.
pub async fn list_where<K: Clone + Debug + DeserializeOwned>(
    what: &str,
    api: &Api<K>,
    selector: &str,
    keep: impl Fn(&K) -> bool,
) -> Result<Vec<K>, Error> {
    let mut params = ListParams::default().labels(selector).limit(PAGE);
    let mut all = vec![];
    loop {
        let page = call(&format!("list {what}"), api.list(&params)).await?;
        all.extend(page.items.into_iter().filter(&keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

pub async fn merge<K: Clone + Debug + DeserializeOwned>(
    what: &str,
    api: &Api<K>,
    name: &str,
    patch: Value,
) -> Result<K, Error> {
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    call(&format!("{what} {name}"), api.patch(name, &params, &Patch::Merge(patch))).await
}

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() }
}

/// Does something to each item, with a bar on a terminal and a line for each tenth elsewhere.
pub async fn for_each<T>(
    what: &'static str,
    items: Vec<T>,
    act: impl AsyncFn(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let total = items.len() as u64;
    let style = ProgressStyle::with_template("{msg:24} {wide_bar} {pos}/{len}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style).with_message(what);
    let step = async |item| {
        act(item).await?;
        bar.inc(1);
        let done = bar.position();
        if bar.is_hidden() && (done == total || done.is_multiple_of(total.div_ceil(10).max(100))) {
            info!(done, total, "{what}");
        }
        Ok(())
    };
    let outcome = stream::iter(items).map(Ok).try_for_each_concurrent(CONCURRENCY, step).await;
    bar.finish_and_clear();
    outcome
}

impl Migration {
    pub(crate) fn crds(&self) -> Api<CustomResourceDefinition> {
        Api::all(self.client.clone())
    }

    pub(crate) async fn crd(&self, name: &str) -> Result<Option<CustomResourceDefinition>, Error> {
        call(&format!("read {name}"), self.crds().get_opt(name)).await
    }

    /// The persons under one plural, in a namespace or in all.
    pub(crate) fn persons(&self, plural: &str, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource = ApiResource { plural: plural.to_owned(), ..Kind::Person.resource() };
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }

    /// Asks until the answer is yes. Returns whether it was in time.
    pub(crate) async fn poll_until(
        &self,
        mut is_done: impl AsyncFnMut() -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let start = Instant::now();
        while !is_done().await? {
            if start.elapsed() >= self.timeout {
                return Ok(false);
            }
            sleep((start.elapsed() / 10).clamp(POLL, POLL * 25)).await;
        }
        Ok(true)
    }

    pub(crate) async fn wait(
        &self,
        what: &str,
        is_done: impl AsyncFnMut() -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let too_late = || Error::Call(format!("wait for {what}"), format!("that took over {:?}", self.timeout));
        self.poll_until(is_done).await?.then_some(()).ok_or_else(too_late)
    }
}
