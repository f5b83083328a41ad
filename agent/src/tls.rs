//! The certificates and keys that are mounted for the server and for the agent's own listener.

use std::{fs, path::Path};

use kaniward_certs::{Certificate, Identity, digest, tls};
use rustls::ServerConfig;
use secrecy::{ExposeSecret, SecretSlice};

/// Two PEM files that belong together, as they were read.
#[derive(Clone)]
pub struct PemFiles {
    pub public: Vec<u8>,
    pub private: SecretSlice<u8>,
}

impl PartialEq for PemFiles {
    fn eq(&self, other: &Self) -> bool {
        self.public == other.public && self.private.expose_secret() == other.private.expose_secret()
    }
}

impl PemFiles {
    pub fn read(directory: &Path, public: &str, private: &str) -> Option<Self> {
        let read = |name| fs::read(directory.join(name)).ok();
        Some(Self { public: read(public)?, private: read(private)?.into() })
    }

    pub fn digest(&self) -> String {
        digest([self.public.as_slice(), self.private.expose_secret()])
    }

    /// Reads the files as a chain and its key. Returns the leaf, if the key belongs to it.
    pub fn leaf(&self) -> Result<Certificate, kaniward_certs::Error> {
        Ok(Identity::from_pem(&self.public, self.private.expose_secret())?.leaf)
    }

    /// Reads the files as the operator's CA, and the agent's certificate with its key.
    pub fn listener(&self) -> Result<ServerConfig, kaniward_certs::Error> {
        let identity = self.private.expose_secret();
        tls::mutual_server(&Identity::from_pem(identity, identity)?, &Certificate::all_from_pem(&self.public)?)
    }
}

/// A chain and a key for the server that are known to be usable.
#[derive(Clone)]
pub struct ServerTls {
    pub files: PemFiles,
    pub leaf: Certificate,
}

/// The last two certificates, newest last. During a renewal a server may present either, so a client accepts both.
#[derive(Default)]
pub struct RecentCertificates(Vec<Certificate>);

impl RecentCertificates {
    pub fn push(&mut self, leaf: Certificate) {
        self.0 = self.0.pop().into_iter().chain([leaf]).collect();
    }

    pub fn as_slice(&self) -> &[Certificate] {
        &self.0
    }
}
