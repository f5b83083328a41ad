//! Why a pass over the serving certificate failed.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Certificates(#[from] kaniward_certs::Error),
    #[error("cannot read {0}: {1}")]
    ReadFile(PathBuf, std::io::Error),
    #[error("Secret {0} exists and is not Kaniward's. Remove it, or install under another name")]
    SecretNotOurs(String),
}
