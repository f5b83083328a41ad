//! The admission webhook and its serving certificate.
//!
//! A request goes from `routes` to `mutate` or `validate`, and `review` words the answer. The rules that need only the
//! object are in `kaniward_api::rules`. Those here also read the cluster or the index.

mod argo;
mod backup;
mod body;
mod capacity;
mod cluster;
mod deletion;
mod identity;
mod mutate;
mod policy;
mod references;
mod review;
mod routes;
pub mod serving;
#[cfg(test)]
mod tests;
mod validate;

use axum::Router;
use kaniward_api::Findings;
use kaniward_index::Index;
use serde_json::Value;

pub use cluster::{Cluster, Unreadable};
pub use policy::Policy;

/// The routes `/validate` and `/mutate`.
pub fn routes(client: kube::Client, index: Index, policy: Policy) -> Router {
    routes::routes(client, index, policy)
}

/// What both hooks would say to a manifest, which must name its namespace. With `stored`, it is an update.
pub async fn review_manifest(
    manifest: Value,
    stored: Option<Value>,
    cluster: &impl Cluster,
    index: &Index,
) -> Findings {
    let mut request = review::Request::for_manifest(manifest, stored);
    let verdict = mutate::mutate(&request, cluster, &Policy::default()).await;
    if verdict.errors().next().is_some() || json_patch::patch(&mut request.object, &verdict.patch).is_err() {
        return verdict.findings;
    }
    Box::pin(validate::validate(&request, cluster, index, &Policy::default())).await
}
