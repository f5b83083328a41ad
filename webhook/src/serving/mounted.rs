//! A certificate from files. A pair that cannot be used leaves the last good one in service.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use kaniward_certs::{Certificate, Identity};

use super::error::Error;

/// How often the files are read.
pub const PERIOD: Duration = Duration::from_secs(2);
/// How long an old CA stays in the bundle. Kubelets update the replicas' files up to two minutes apart, and until then
/// each replica needs its own CA trusted.
const OVERLAP: Duration = Duration::from_mins(5);

/// PEM files.
#[derive(Clone, Debug)]
pub struct MountedFiles {
    /// The certificate chain.
    pub chain: PathBuf,
    /// Its key.
    pub key: PathBuf,
    /// The CA to inject, unless someone else does that too.
    pub authority: Option<PathBuf>,
}

pub struct Mounted {
    files: MountedFiles,
    /// The CAs that the last pass wanted in the bundle.
    wanted: Vec<Certificate>,
    wanted_since: Instant,
}

impl Mounted {
    pub fn new(files: MountedFiles) -> Self {
        Self { files, wanted: vec![], wanted_since: Instant::now() }
    }

    pub fn identity(&self) -> Result<Identity, Error> {
        Ok(Identity::from_pem(&read(&self.files.chain)?, &read(&self.files.key)?)?)
    }

    /// The caBundle, if it is ours to inject: our CA, and for a while what is already published.
    pub fn bundle(&mut self, mut published: Vec<Certificate>) -> Result<Option<String>, Error> {
        let Some(path) = &self.files.authority else {
            return Ok(None);
        };
        let own = Certificate::all_from_pem(&read(path)?)?;
        if own.is_empty() {
            return Err(Error::ReadFile(path.clone(), std::io::Error::other("it holds no certificate")));
        }
        let missing: Vec<_> = own.iter().filter(|certificate| !published.contains(certificate)).cloned().collect();
        published.extend(missing);
        if published != self.wanted {
            self.wanted.clone_from(&published);
            self.wanted_since = Instant::now();
        } else if self.wanted_since.elapsed() > OVERLAP {
            published.retain(|certificate| own.contains(certificate));
        }
        Ok(Some(published.iter().map(Certificate::to_pem).collect()))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::ReadFile(path.to_owned(), error))
}
