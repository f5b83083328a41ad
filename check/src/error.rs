//! The error of this crate. A fault in a manifest is a finding instead.

/// Why nothing could be checked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A path that the user named cannot be read.
    #[error("cannot read {0}: {1}")]
    Path(String, std::io::Error),
    /// There is nothing to check. That is an error, so that a wrong path does not pass.
    #[error("there is no manifest in {0}. A folder is searched for .yaml, .yml and .json files")]
    Empty(String),
    /// A read from the cluster, for `--live`, failed.
    #[error("cannot read {0} from the cluster: {1}")]
    Cluster(String, String),
}
