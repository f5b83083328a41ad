//! What each kind of resource asks of its entry. What depends on its past, such as SSH keys, is in `history`.

mod accounts;
mod group;
mod oauth2;

pub use accounts::LOCK_UPDATED;
pub use group::account_policy;
use kaniward_api::identity::Spec;

use crate::desired::Desired;

/// What `spec` asks of the entry called `name`.
pub fn desired(name: &str, spec: &Spec) -> Desired {
    match spec {
        Spec::Person(spec) => accounts::person(name, spec),
        Spec::Group(spec) => group::group(name, spec),
        Spec::OAuth2Client(spec) => oauth2::client(name, spec),
        Spec::ServiceAccount(spec) => accounts::service_account(name, spec),
    }
}
