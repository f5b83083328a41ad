//! Finding a repository and its Secrets, in a cluster or in manifests, so that this machine can reach the bucket itself.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kaniward_api::{
    Finding, decode,
    repository::{KanidmBackupRepository, RepositorySpec, Role},
    rules::check_repository,
};
use kaniward_check::Variables;
use kaniward_repository::{Inputs, Repository};
use kube::{Api, Client, Resource, api::ListParams};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::cluster::{api, explain};

pub struct Found {
    pub name: String,
    pub spec: RepositorySpec,
    pub inputs: Inputs,
}

/// The repository called `name`, or else the only one. Returns it with its spec.
fn choose<'a>(objects: &'a [Value], name: Option<&str>, place: &str) -> anyhow::Result<(&'a Value, RepositorySpec)> {
    let all: Vec<_> = objects.iter().filter(|object| object["kind"] == *KanidmBackupRepository::kind(&())).collect();
    let named: Vec<_> = all.iter().filter(|object| name.is_none_or(|name| name_of(object) == name)).collect();
    let names = all.iter().map(|object| name_of(object)).collect::<Vec<_>>().join(", ");
    let object = match (&named[..], name) {
        ([object], _) => **object,
        _ if all.is_empty() => bail!("there is no KanidmBackupRepository in {place}"),
        ([], Some(name)) => bail!("there is no KanidmBackupRepository {name:?} in {place}, only {names}"),
        _ => bail!("there are several repositories in {place}. Name one of {names}"),
    };
    let spec = decode(object, "spec").map_err(Finding::from);
    let valid = spec.and_then(|spec| check_repository(&spec).into_iter().find(Finding::is_error).map_or(Ok(spec), Err));
    Ok((object, valid.map_err(|finding| anyhow!("KanidmBackupRepository {}: {finding}", name_of(object)))?))
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The values of a Secret that are text.
fn values(secret: &Value) -> BTreeMap<String, SecretString> {
    let secret: Secret = serde_json::from_value(secret.clone()).unwrap_or_default();
    let decoded =
        secret.data.into_iter().flatten().filter_map(|(key, value)| Some((key, String::from_utf8(value.0).ok()?)));
    decoded.chain(secret.string_data.into_iter().flatten()).map(|(key, value)| (key, value.into())).collect()
}

impl Found {
    pub async fn in_cluster(client: &Client, name: Option<&str>) -> anyhow::Result<Self> {
        let listed = api::<KanidmBackupRepository>(client).list(&ListParams::default()).await.map_err(explain)?;
        let mut objects: Vec<_> = listed.iter().map(|object| json!(object)).collect();
        let (object, spec) = choose(&objects, name, &format!("namespace {:?}", client.default_namespace()))?;
        let object = object.clone();
        // Whatever cannot be read is named once it is needed, and may come from the environment or a flag instead.
        for name in spec.secrets() {
            objects
                .extend(Api::<Secret>::default_namespaced(client.clone()).get(name).await.map(|secret| json!(secret)));
        }
        if let Some(ca) = spec.ca_bundle() {
            objects
                .extend(Api::<ConfigMap>::default_namespaced(client.clone()).get(&ca.name).await.map(|map| json!(map)));
        }
        Ok(Self::among(&objects, &object, spec))
    }

    pub fn in_files(paths: &[PathBuf], namespace: &str, name: Option<&str>) -> anyhow::Result<Self> {
        let objects = kaniward_check::objects(&kaniward_check::read(paths, Variables::new())?, namespace)
            .map_err(anyhow::Error::msg)?;
        let (object, spec) = choose(&objects, name, "the manifests")?;
        Ok(Self::among(&objects, object, spec))
    }

    fn among(objects: &[Value], repository: &Value, spec: RepositorySpec) -> Self {
        let find = |kind: &str, name: &str| {
            let is_beside = |object: &Value| object["metadata"]["namespace"] == repository["metadata"]["namespace"];
            objects.iter().find(|object| {
                object["kind"] == kind && name_of(object) == name && is_beside(object) && object["sops"].is_null()
            })
        };
        let mut inputs = Inputs::default();
        inputs.secrets.extend(spec.secrets().filter_map(|name| Some((name.to_owned(), values(find("Secret", name)?)))));
        if let Some(name) = spec.credentials_secret(Role::Reader) {
            let variables = std::env::vars_os()
                .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
            inputs
                .secrets
                .entry(name.to_owned())
                .or_insert_with(|| variables.map(|(key, value)| (key, value.into())).collect());
        }
        inputs.ca_bundle =
            spec.ca_bundle().and_then(|ca| find("ConfigMap", &ca.name)?["data"][&ca.key].as_str()).map(str::to_owned);
        Self { name: name_of(repository).to_owned(), spec, inputs }
    }

    /// Adds the content of each file as a key for reading.
    pub fn add_keys(&mut self, files: &[PathBuf]) -> anyhow::Result<()> {
        for file in files {
            let key =
                std::fs::read_to_string(file).with_context(|| format!("cannot read the key in {}", file.display()))?;
            self.inputs.keys.push(key.into());
        }
        Ok(())
    }

    pub fn open(self) -> Repository {
        Repository::new(self.spec, self.inputs, std::env::temp_dir())
    }
}
