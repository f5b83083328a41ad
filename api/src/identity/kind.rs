//! The names that go with each kind. They are public interface, odd plurals included.

use kube::core::ApiResource;

use super::{
    group::KanidmGroup, oauth2::KanidmOAuth2Client, person::KanidmPersonAccount, service_account::KanidmServiceAccount,
};

/// One of the four identity kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Person,
    Group,
    OAuth2Client,
    ServiceAccount,
}

impl Kind {
    /// Every kind, in the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Person, Self::Group, Self::OAuth2Client, Self::ServiceAccount];

    /// The kind with this name in Kubernetes.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Its name in Kubernetes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Person => "KanidmPersonAccount",
            Self::Group => "KanidmGroup",
            Self::OAuth2Client => "KanidmOAuth2Client",
            Self::ServiceAccount => "KanidmServiceAccount",
        }
    }

    /// The name of its controller in metrics.
    pub fn controller(self) -> &'static str {
        match self {
            Self::Person => "person-account",
            Self::Group => "group",
            Self::OAuth2Client => "oauth2",
            Self::ServiceAccount => "service-account",
        }
    }

    /// How to address it.
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Person => ApiResource::erase::<KanidmPersonAccount>(&()),
            Self::Group => ApiResource::erase::<KanidmGroup>(&()),
            Self::OAuth2Client => ApiResource::erase::<KanidmOAuth2Client>(&()),
            Self::ServiceAccount => ApiResource::erase::<KanidmServiceAccount>(&()),
        }
    }

    /// Our finalizer on it.
    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Person => "kanidmpersonsaccounts.kaniop.rs/finalizer",
            Self::Group => "kanidmgroups.kaniop.rs/finalizer",
            Self::OAuth2Client => "kanidmoauth2clients.kaniop.rs/finalizer",
            Self::ServiceAccount => "kanidmservicesaccounts.kaniop.rs/finalizer",
        }
    }

    /// The field manager of everything written for it.
    pub fn field_manager(self) -> &'static str {
        self.finalizer().trim_end_matches("/finalizer")
    }

    /// The field of a Kanidm that says from which namespaces it may be used.
    pub fn selector_field(self) -> &'static str {
        match self {
            Self::Person => "personNamespaceSelector",
            Self::Group => "groupNamespaceSelector",
            Self::OAuth2Client => "oauth2ClientNamespaceSelector",
            Self::ServiceAccount => "serviceAccountNamespaceSelector",
        }
    }

    /// The fields of the status that it has beyond the common ones.
    pub fn status_fields(self) -> &'static [&'static str] {
        match self {
            Self::Person => {
                &["gid", "resetLinkSecret", "credentialState", "credentialBootstrap", "managedSshPublicKeyTags"]
            }
            Self::Group => &["gid"],
            Self::OAuth2Client => {
                &["secretName", "issuerUrl", "image", "origin", "scopeMap", "supScopeMap", "claimsMap"]
            }
            Self::ServiceAccount => &["gid", "credentialsSecret", "apiTokens"],
        }
    }
}
