//! The guard on DELETE. A forced replace arrives as an ordinary one, so consent must be stored first.
//!
//! The chart's ValidatingAdmissionPolicy says the same in the same words, for when we are down.

use kaniward_api::{
    Finding, Kanidm, Rule,
    annotations::{self, ALLOW_DELETE},
    finding::quote,
};
use kube::api::{ApiResource, ObjectMeta};

use crate::{
    cluster::Cluster,
    review::{Kind, Request},
};

pub async fn guard(request: &Request, kind: Kind, stored: &ObjectMeta, cluster: &impl Cluster) -> Option<Finding> {
    if kind == Kind::Namespace {
        return guard_namespace(request.name(), cluster).await.filter(|_| stored.deletion_timestamp.is_none());
    }
    if consents(stored) {
        return None;
    }
    let name = request.name();
    let namespace = &request.namespace;
    let (label, target) = match kind {
        Kind::Crd => ("CustomResourceDefinition", format!("crd {name}")),
        // Its Secrets are going anyway, and a denial would only leave the namespace stuck.
        _ => match cluster.is_terminating(namespace).await {
            Ok(true) => return None,
            Ok(false) => ("Kanidm", format!("kanidm {name} -n {namespace}")),
            Err(unreadable) => {
                return Some(unreadable.finding("metadata.namespace", "the namespace"));
            }
        },
    };
    let problem = format!("deleting or force-replacing {label} \"{name}\" can cost every account, and needs consent");
    let remedy = format!("To give it, first run `{}`", annotations::command(&target, ALLOW_DELETE, "true"));
    Some(
        Finding::error(Rule::ReplaceForceProhibited, format!("metadata.annotations[{ALLOW_DELETE}]"), problem)
            .remedy(remedy),
    )
}

fn consents(stored: &ObjectMeta) -> bool {
    annotations::is_true(stored, ALLOW_DELETE) || stored.deletion_timestamp.is_some()
}

/// Denies deleting a namespace that holds a Kanidm, since nothing in it can be saved once that has begun. This hook
/// sees everyone's namespaces, so the request passes if the Kanidms cannot be listed.
async fn guard_namespace(namespace: &str, cluster: &impl Cluster) -> Option<Finding> {
    let kanidms = cluster.list(&ApiResource::erase::<Kanidm>(&()), namespace).await.ok()?;
    let names: Vec<_> = kanidms
        .into_iter()
        .map(|kanidm| kanidm.metadata)
        .filter(|kanidm| !consents(kanidm))
        .filter_map(|kanidm| kanidm.name)
        .collect();
    let problem = format!("it holds Kanidm {}, and deleting it can cost every account", quote(names.first()?));
    let target = format!("kanidm {} -n {namespace}", names.join(" "));
    let remedy = format!("To consent, first run `{}`", annotations::command(&target, ALLOW_DELETE, "true"));
    Some(Finding::error(Rule::ReplaceForceProhibited, "metadata.name", problem).remedy(remedy))
}
