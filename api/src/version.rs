//! Kanidm's versions, and every difference between them that Kaniward acts on.
//!
//! Only the minor version matters: it decides the format of the database, and so which version can upgrade from, or
//! replicate with, which.

use std::{fmt, ops::RangeInclusive};

use crate::kanidm::image_tag;

/// The versions that this release is known to run. The next one after them is admitted with a warning.
pub const SUPPORTED: RangeInclusive<Minor> = Minor(1, 9)..=Minor(1, 11);
/// The first version whose tools image has the mail sender.
pub const MAIL_SENDER_SINCE: Minor = Minor(1, 10);
/// The first version in which reloading the TLS certificate halts replication if a supplier's name does not resolve.
pub const RELOAD_NEEDS_DNS_SINCE: Minor = Minor(1, 11);
/// The first version that leaves indexes out of a database that it creates.
pub const NEEDS_REINDEX_SINCE: Minor = Minor(1, 11);
/// The first version whose mail sender takes its relay as a URL, rather than as a host.
pub const RELAY_URL_SINCE: Minor = Minor(1, 11);
/// The first version that takes `:`, `-` and `.` inside an OAuth2 scope.
pub const PUNCTUATED_SCOPES_SINCE: Minor = Minor(1, 11);
/// The first version that reads `KANIDM_OTEL_GRPC_ENDPOINT`, rather than `KANIDM_OTEL_GRPC_URL`.
pub const OTEL_ENDPOINT_VARIABLE_SINCE: Minor = Minor(1, 11);

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u32, pub u32);

impl Minor {
    /// Reads the start of a text such as `1.10.5`, `v1.10` or `1.10.5-patched`.
    pub fn parse(version: &str) -> Option<Self> {
        let (major, rest) = version.strip_prefix('v').unwrap_or(version).split_once('.')?;
        Some(Self(major.parse().ok()?, rest.split(['.', '-', '_']).next()?.parse().ok()?))
    }

    /// The version in an image's tag, if that is one.
    pub fn of_image(image: &str) -> Option<Self> {
        Self::parse(image_tag(image))
    }

    /// The only other minor that can open this one's database.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0, self.1.saturating_add(1))
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_read_from_the_tag_alone() {
        for image in ["kanidm/server:1.10.5", "server:v1.10", "a.b:5000/server:1.10.5-patched@sha256:1.2"] {
            assert_eq!(Minor::of_image(image), Some(Minor(1, 10)), "{image}");
        }
        for image in ["kanidm/server", "kanidm/server:devel", "10.1.0.1:5000/server", "server@sha256:12", "server:1"] {
            assert_eq!(Minor::of_image(image), None, "{image}");
        }
    }
}
