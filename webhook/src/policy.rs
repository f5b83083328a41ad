//! The settings of the webhook.

/// What the operator's owner can choose about admission.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Whether deleting a Kanidm or one of our CRDs needs consent.
    pub delete_guard: bool,
    /// Whether the platform gives each pod its user, so that a new Kanidm must name none.
    pub platform_assigns_users: bool,
    /// How many identities there is memory for. Without a cluster there is no limit.
    pub max_identities: Option<usize>,
    /// Kaniward's own namespace.
    pub namespace: String,
    /// The name of its Deployment.
    pub name: String,
}
