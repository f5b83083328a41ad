//! The spec of an identity of any kind, for the code that serves all four.

use serde_json::Value;

use super::{
    common::DeletionPolicy, group::GroupSpec, kind::Kind, oauth2::OAuth2ClientSpec, person::PersonSpec,
    service_account::ServiceAccountSpec,
};
use crate::{DecodeError, decode};

/// The spec of any of the four kinds.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Spec {
    Person(PersonSpec),
    Group(GroupSpec),
    OAuth2Client(Box<OAuth2ClientSpec>),
    ServiceAccount(ServiceAccountSpec),
}

impl Spec {
    /// Decodes the spec of a JSON object.
    pub fn decode(kind: Kind, object: &Value) -> Result<Self, DecodeError> {
        match kind {
            Kind::Person => decode(object, "spec").map(Self::Person),
            Kind::Group => decode(object, "spec").map(Self::Group),
            Kind::OAuth2Client => decode(object, "spec").map(Self::OAuth2Client),
            Kind::ServiceAccount => decode(object, "spec").map(Self::ServiceAccount),
        }
    }

    /// What the user has chosen for the entry when the resource goes.
    pub fn deletion_policy(&self) -> Option<DeletionPolicy> {
        match self {
            Self::Person(spec) => spec.deletion_policy,
            Self::Group(spec) => spec.deletion_policy,
            Self::OAuth2Client(spec) => spec.deletion_policy,
            Self::ServiceAccount(spec) => spec.deletion_policy,
        }
    }
}
