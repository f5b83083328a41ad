//! What a group asks of its entry.

use kaniward_api::identity::{AccountPolicy, GroupSpec, PosixGroup, bare_name};
use serde_json::json;

use crate::{
    built_in,
    desired::{Desired, Requirement, Section},
    schema::{Attribute, Class},
};

pub fn group(name: &str, spec: &GroupSpec) -> Desired {
    let manager = spec.entry_managed_by.as_ref().map(|name| Requirement::references(Attribute::ManagedBy, [name]));
    let members = spec.members.as_ref().map(|names| {
        let present = names.iter().map(|name| bare_name(name)).collect();
        if spec.is_additive() {
            Requirement::Members { present, absent: vec![] }
        } else {
            Requirement::References(Attribute::Member, present)
        }
    });
    let sections = [
        Section::of("Updated", [Requirement::text(Attribute::Name, Some(name))]),
        Section::of("DescriptionUpdated", [Requirement::description(spec.description.as_ref())]),
        Section::of("ManagedUpdated", [manager]),
        Section::of("MailUpdated", [spec.mail.clone().map(Requirement::Mail)]),
        Section::of("MembersUpdated", [members]),
        spec.posix_attributes.as_ref().and_then(posix),
        spec.account_policy.as_ref().and_then(|policy| account_policy(name, policy)),
    ];
    Desired {
        classes: &[Class::Object, Class::Group],
        creatable: &[Attribute::Uuid, Attribute::Name, Attribute::Mail, Attribute::ManagedBy],
        sections: sections.into_iter().flatten().collect(),
        class_conditions: &[("PosixInitialized", Class::PosixGroup), ("AccountPolicyEnabled", Class::AccountPolicy)],
    }
}

fn posix(posix: &PosixGroup) -> Option<Section> {
    let gid = Requirement::text(Attribute::GidNumber, posix.gidnumber);
    Section::of("PosixUpdated", [Some(Requirement::Class(Class::PosixGroup)), gid])
}

/// A key that the policy omits goes back to Kanidm's default for this group.
pub fn account_policy(group: &str, policy: &AccountPolicy) -> Option<Section> {
    fn or_default(group: &str, attribute: Attribute, value: Option<impl ToString>) -> Requirement {
        let default = || built_in::policy_default(group, attribute).map(str::to_owned);
        Requirement::Values(attribute, Vec::from_iter(value.map(|value| value.to_string()).or_else(default)))
    }
    let no_authorities = Requirement::Values(Attribute::AttestationCaList, vec![]);
    let requirements = [
        Requirement::Class(Class::AccountPolicy),
        or_default(group, Attribute::AuthSessionExpiry, policy.auth_session_expiry),
        or_default(group, Attribute::PrivilegeExpiry, policy.privilege_expiry),
        or_default(group, Attribute::CredentialTypeMinimum, json!(policy.credential_type_minimum).as_str()),
        or_default(group, Attribute::PasswordMinimumLength, policy.password_minimum_length),
        or_default(group, Attribute::LimitSearchMaxResults, policy.limit_search_max_results),
        or_default(group, Attribute::LimitSearchMaxFilterTest, policy.limit_search_max_filter_test),
        or_default(group, Attribute::AllowPrimaryCredFallback, policy.allow_primary_cred_fallback),
        policy.webauthn_attestation_ca_list.clone().map_or(no_authorities, Requirement::CaList),
    ];
    Section::of("AccountPolicyUpdated", requirements.map(Some))
}
