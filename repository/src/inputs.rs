//! The values that a repository's spec refers to, wherever they came from.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use kaniward_api::{
    layout::{CA_BUNDLE_FILE, Paths},
    repository::RepositorySpec,
};
use secrecy::{ExposeSecret, SecretString};

use crate::Error;

/// The Secrets and the CAs of a repository. Whatever is absent is an error only once it is needed.
#[derive(Default)]
pub struct Inputs {
    /// The values of each Secret, by its name and their keys.
    pub secrets: BTreeMap<String, BTreeMap<String, SecretString>>,
    /// More keys for reading, beside those in the Secrets.
    pub keys: Vec<SecretString>,
    /// PEM certificates.
    pub ca_bundle: Option<String>,
    /// The folder with each role's ServiceAccount token, in a pod.
    pub tokens: Option<PathBuf>,
}

impl Inputs {
    /// Reads what the kubelet has mounted.
    pub fn mounted(spec: &RepositorySpec, paths: &Paths) -> Self {
        let secrets = spec.secrets().map(|name| (name.to_owned(), read_values(&paths.repository_secret(name))));
        Self {
            secrets: secrets.collect(),
            keys: vec![],
            ca_bundle: fs::read_to_string(paths.repository_ca().join(CA_BUNDLE_FILE)).ok(),
            tokens: Some(paths.repository_tokens()),
        }
    }

    /// A value, without the line break that an editor or `echo` adds.
    pub(crate) fn optional(&self, secret: &str, key: &str) -> Option<&str> {
        Some(self.secrets.get(secret)?.get(key)?.expose_secret().trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn required(&self, secret: &str, key: &str) -> Result<&str, Error> {
        let missing = || Error::Settings(format!("Secret {secret} does not exist, or has no text under {key}"));
        self.optional(secret, key).ok_or_else(missing)
    }
}

fn read_values(folder: &Path) -> BTreeMap<String, SecretString> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files
        .filter_map(|file| Some((file.file_name().into_string().ok()?, fs::read_to_string(file.path()).ok()?.into())))
        .collect()
}
