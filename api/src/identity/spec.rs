//! The spec of an identity of any kind, for the code that serves all four.

use serde_json::Value;

use super::{
    common::{DeletionPolicy, PosixAccount},
    group::GroupSpec,
    kind::Kind,
    oauth2::OAuth2ClientSpec,
    person::PersonSpec,
    service_account::ServiceAccountSpec,
};
use crate::{DecodeError, decode::decode_noting_unknown, names::Map};

/// The spec of any of the four kinds.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Spec {
    Person(PersonSpec),
    Group(GroupSpec),
    OAuth2Client(Box<OAuth2ClientSpec>),
    ServiceAccount(ServiceAccountSpec),
}

/// A value that Kanidm keeps unique.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UniqueValue {
    /// Where the spec has it.
    pub field: String,
    /// What it is, such as `the id 1000`. Two values clash if these are equal.
    pub text: String,
}

impl Spec {
    /// Decodes the spec of a JSON object.
    pub fn decode(kind: Kind, object: &Value) -> Result<Self, DecodeError> {
        Self::decode_noting_unknown(kind, object, &mut |_| {})
    }

    pub(crate) fn decode_noting_unknown(
        kind: Kind,
        object: &Value,
        note: &mut dyn FnMut(serde_ignored::Path<'_>),
    ) -> Result<Self, DecodeError> {
        match kind {
            Kind::Person => decode_noting_unknown(object, "spec", note).map(Self::Person),
            Kind::Group => decode_noting_unknown(object, "spec", note).map(Self::Group),
            Kind::OAuth2Client => decode_noting_unknown(object, "spec", note).map(Self::OAuth2Client),
            Kind::ServiceAccount => decode_noting_unknown(object, "spec", note).map(Self::ServiceAccount),
        }
    }

    /// The values, other than its name, that no two entries of a Kanidm may share. Kanidm compares them exactly.
    pub fn unique_values(&self) -> Vec<UniqueValue> {
        let account_id = |posix: &Option<PosixAccount>| posix.as_ref()?.gidnumber;
        let (field, mail, id) = match self {
            Self::Person(spec) => {
                ("spec.personAttributes.mail", &spec.person_attributes.mail, account_id(&spec.posix_attributes))
            }
            Self::ServiceAccount(spec) => (
                "spec.serviceAccountAttributes.mail",
                &spec.service_account_attributes.mail,
                account_id(&spec.posix_attributes),
            ),
            Self::Group(spec) => {
                ("spec.mail", &spec.mail, spec.posix_attributes.as_ref().and_then(|posix| posix.gidnumber))
            }
            Self::OAuth2Client(_) => return vec![],
        };
        let address = |(index, address): (usize, &String)| UniqueValue {
            field: format!("{field}[{index}]"),
            text: format!("the address {address:?}"),
        };
        let id = id
            .map(|id| UniqueValue { field: "spec.posixAttributes.gidnumber".to_owned(), text: format!("the id {id}") });
        mail.iter().flatten().enumerate().map(address).chain(id).collect()
    }

    /// The name that its entry had, as Kanidm stores it.
    pub fn renamed_from(&self) -> Option<String> {
        let name = match self {
            Self::Person(spec) => &spec.renamed_from,
            Self::Group(spec) => &spec.renamed_from,
            Self::OAuth2Client(spec) => &spec.renamed_from,
            Self::ServiceAccount(spec) => &spec.renamed_from,
        };
        name.as_ref().map(|name| name.to_lowercase())
    }

    /// Whether it is an account that must be locked.
    pub fn is_disabled(&self) -> bool {
        match self {
            Self::Person(spec) => spec.disabled == Some(true),
            Self::ServiceAccount(spec) => spec.disabled == Some(true),
            Self::Group(_) | Self::OAuth2Client(_) => false,
        }
    }

    /// An account's SSH public keys, by tag.
    pub fn ssh_public_keys(&self) -> Option<&Map> {
        match self {
            Self::Person(spec) => spec.ssh_public_keys.as_ref(),
            Self::ServiceAccount(spec) => spec.ssh_public_keys.as_ref(),
            Self::Group(_) | Self::OAuth2Client(_) => None,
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
