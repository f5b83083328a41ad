//! The Kanidm kind: one identity domain, and the servers that hold it.
//!
//! Doc comments on fields are what `kubectl explain` shows, up to about 200 characters.

mod directory;
mod external;
mod features;
mod replication;
mod routing;
mod spec;
mod status;
mod storage;

pub use directory::*;
pub use external::*;
pub use features::*;
pub use replication::*;
pub use routing::*;
pub use spec::*;
pub use status::*;
pub use storage::*;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{PodMetadata, layout, names::Names};

/// The newest Kanidm that this release was tested with.
pub const DEFAULT_IMAGE: &str = "kanidm/server:1.11.1";

impl Kanidm {
    /// The names of its children.
    pub fn names(&self) -> Names<'_> {
        Names(self.metadata.name.as_deref().unwrap_or_default())
    }

    /// The Secret with the certificate that the servers present.
    pub fn tls_secret_name(&self) -> String {
        let spec = &self.spec;
        let named = spec.tls_secret_name.as_ref().or_else(|| spec.ingress.as_ref()?.tls_secret_name.as_ref());
        named.cloned().unwrap_or_else(|| self.names().default_tls_secret())
    }
}

impl KanidmSpec {
    /// The public URL.
    pub fn origin(&self) -> String {
        self.origin.clone().unwrap_or_else(|| default_origin(&self.domain))
    }

    /// The image of the server container.
    pub fn image(&self) -> &str {
        self.named_image().unwrap_or(DEFAULT_IMAGE)
    }

    /// The server image that the spec names. An entry in `containers` overrides `image`.
    pub fn named_image(&self) -> Option<&str> {
        let server = self.containers.iter().flatten().find(|c| c.name == layout::SERVER_CONTAINER);
        let image = server.and_then(|container| container.image.as_deref());
        image.or(self.image.as_deref())
    }

    /// How the Service spreads clients. A proxy dials pods and so ignores affinity, which decides the default.
    pub fn routing(&self) -> Routing {
        let has_proxy = self.ingress.is_some() || self.region_ingress.is_some() || self.gateway.is_some();
        let default = if has_proxy { Routing::Active } else { Routing::Affinity };
        self.service.as_ref().and_then(|service| service.routing).unwrap_or(default)
    }

    /// The VolumeSnapshot that a cluster without volumes starts from.
    pub fn snapshot_source(&self) -> Option<&str> {
        self.persistent_storage()?.snapshot()
    }

    /// The name of the HTTPS port.
    pub fn port_name(&self) -> &str {
        self.port_name.as_deref().unwrap_or("https")
    }

    /// The port on which the Service offers LDAPS.
    pub fn ldap_port(&self) -> i32 {
        self.service.as_ref().and_then(|service| service.ldap_port).unwrap_or(layout::LDAP_PORT.into())
    }

    /// The claim template, if the data is on claims that outlive their pods.
    pub fn persistent_storage(&self) -> Option<&ClaimTemplate> {
        self.storage.as_ref()?.persistent()
    }

    /// The labels and annotations for the pods of Jobs.
    pub fn job_pod_metadata(&self) -> Option<&PodMetadata> {
        self.job_pod_metadata.as_ref().or(self.pod_metadata.as_ref())
    }

    /// Whether the servers have no user of their own, and rely on the platform to assign one, as OpenShift does.
    pub fn has_assigned_user(&self) -> bool {
        let context = self.security_context.as_ref();
        let mut servers = self.containers.iter().flatten().filter(|each| each.name == layout::SERVER_CONTAINER);
        context.is_some_and(|context| context.run_as_non_root == Some(true) && context.run_as_user.is_none())
            && servers.all(|server| server.security_context.as_ref().is_none_or(|own| own.run_as_user.is_none()))
    }

    /// The peers outside this resource.
    pub fn external_nodes(&self) -> &[ExternalNode] {
        self.external_replication_nodes.as_deref().unwrap_or_default()
    }

    /// Each namespace selector, with its path.
    pub fn namespace_selectors(&self) -> [(&'static str, Option<&LabelSelector>); 5] {
        [
            ("spec.oauth2ClientNamespaceSelector", self.oauth2_client_namespace_selector.as_ref()),
            ("spec.groupNamespaceSelector", self.group_namespace_selector.as_ref()),
            ("spec.personNamespaceSelector", self.person_namespace_selector.as_ref()),
            ("spec.serviceAccountNamespaceSelector", self.service_account_namespace_selector.as_ref()),
            ("spec.adoptionNamespaceSelector", self.adoption_namespace_selector.as_ref()),
        ]
    }

    /// The peer whose domain this cluster joins.
    pub fn upstream(&self) -> Option<&ExternalNode> {
        self.external_nodes().iter().find(|peer| peer.is_upstream())
    }

    /// The same spec, with `replicas` moved into the first group.
    #[must_use]
    pub fn scaled(mut self) -> Self {
        if let Some((replicas, first)) = self.replicas.take().zip(self.replica_groups.first_mut()) {
            first.replicas = replicas;
        }
        self
    }

    /// The same spec, with another image for the server.
    #[must_use]
    pub fn with_image(mut self, image: &str) -> Self {
        for server in self.containers.iter_mut().flatten().filter(|c| c.name == layout::SERVER_CONTAINER) {
            server.image = None;
        }
        Self { image: Some(image.to_owned()), ..self }
    }
}

/// The public URL of a domain that names no other.
pub fn default_origin(domain: &str) -> String {
    format!("https://{domain}")
}

/// The tag of an image reference, or `latest` if it has none.
pub fn image_tag(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    name.split_once(':').map_or("latest", |(_, tag)| tag)
}
