//! The name of an identity resource.

use std::{fmt, sync::Arc};

use kaniward_api::identity::Kind;

/// The kind, namespace and name of an identity. Many tables hold one for each resource, so its copies share their text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    kind: Kind,
    /// The namespace, a slash and the name.
    path: Arc<str>,
}

impl Key {
    /// That of the resource with this name.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, path: format!("{namespace}/{name}").into() }
    }

    /// The resource's kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        self.path.split('/').next().unwrap_or_default()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.path)
    }
}
