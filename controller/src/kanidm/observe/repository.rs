//! Reading a KanidmBackupRepository that something refers to.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kaniward_api::{
    Finding, decode,
    finding::quote,
    repository::{KanidmBackupRepository, RepositorySpec, RepositoryStatus},
    rules::check_repository,
};
use kube::api::{ApiResource, DynamicObject};

use crate::runtime::{Error, conditions::Blocker, kube::Kube};

pub const NOT_FOUND: &str = "RepositoryNotFound";

/// A repository whose spec is valid.
pub struct Repository {
    pub spec: RepositorySpec,
    /// Why its last check did not pass, if it did not.
    pub unready: Option<String>,
}

pub fn resource() -> ApiResource {
    ApiResource::erase::<KanidmBackupRepository>(&())
}

/// The spec, unless the webhook would have denied it.
pub fn valid_spec(object: &DynamicObject) -> Result<RepositorySpec, Finding> {
    let spec = decode(&object.data, "spec")?;
    check_repository(&spec).into_iter().find(Finding::is_error).map_or(Ok(spec), Err)
}

pub async fn read(kube: &Kube, namespace: &str, name: &str) -> Result<Result<Repository, Blocker>, Error> {
    let subject = format!("KanidmBackupRepository {}", quote(name));
    let Some(object) = kube.untyped(namespace, &resource()).get(name).await? else {
        return Ok(Err(Blocker::new(NOT_FOUND, format!("{subject} does not exist"))));
    };
    let status: RepositoryStatus = decode(&object.data, "status").unwrap_or_default();
    let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
    let unready = match ready.filter(|ready| ready.observed_generation == object.metadata.generation) {
        Some(ready) if ready.status == "True" => None,
        other => Some(format!(
            "{subject} is not Ready: {}",
            other.map_or("it has yet to be checked", |ready| &ready.message)
        )),
    };
    let invalid = |finding| Blocker::new("RepositoryInvalid", format!("{subject}: {finding}"));
    Ok(valid_spec(&object).map(|spec| Repository { spec, unready }).map_err(invalid))
}

/// The versions of the Secrets and the ConfigMap that a repository names, so that mending one is tried at once.
pub async fn input_versions(kube: &Kube, namespace: &str, spec: &RepositorySpec) -> Result<Vec<Option<String>>, Error> {
    let mut found = vec![];
    for name in spec.secrets().collect::<std::collections::BTreeSet<_>>() {
        found.push(kube.namespaced::<Secret>(namespace).get_metadata(name).await?);
    }
    if let Some(ca) = spec.ca_bundle() {
        found.push(kube.namespaced::<ConfigMap>(namespace).get_metadata(&ca.name).await?);
    }
    Ok(found.into_iter().map(|metadata| metadata?.resource_version).collect())
}
