//! Groups and their account policy.

use serde_json::Value;

use super::common::{UINT, check_description, check_gid, check_mail};
use crate::{
    identity::{AccountPolicy, GroupSpec, MAX_ADDITIVE_MEMBERS, bare_name},
    rules::{
        checker::{Checker, each},
        syntax,
    },
};

pub(super) fn check(check: &mut Checker, spec: &GroupSpec) {
    check.syntax("spec.entryManagedBy", &spec.entry_managed_by, syntax::ENTRY_REFERENCE);
    for (field, member) in each("spec.members", &spec.members) {
        check.syntax(&field, member, syntax::ENTRY_REFERENCE);
    }
    check.unique(each("spec.members", &spec.members).map(|(field, member)| (field, bare_name(member))));
    if spec.is_additive() && spec.members.as_ref().is_some_and(|members| members.len() > MAX_ADDITIVE_MEMBERS) {
        let problem = format!("an Additive group can list at most {MAX_ADDITIVE_MEMBERS}");
        check.invalid("spec.members", problem, "Move them into an Exact group, and list that");
    }
    check_description(check, spec.description.as_ref());
    check_mail(check, "spec.mail", spec.mail.as_ref());
    check_gid(check, spec.posix_attributes.as_ref().and_then(|posix| posix.gidnumber));
    if let Some(policy) = &spec.account_policy {
        check_policy(check, policy);
    }
}

fn check_policy(check: &mut Checker, policy: &AccountPolicy) {
    let at = |name: &str| format!("spec.accountPolicy.{name}");
    check.range(&at("authSessionExpiry"), policy.auth_session_expiry, UINT);
    if policy.auth_session_expiry == Some(0) {
        let problem = "with 0, every session of its members would expire as it begins";
        check.invalid(&at("authSessionExpiry"), problem, "Use a number of seconds, or omit it");
    }
    check.range(&at("privilegeExpiry"), policy.privilege_expiry, 0..=3600);
    check.range(&at("passwordMinimumLength"), policy.password_minimum_length, UINT);
    check.range(&at("limitSearchMaxResults"), policy.limit_search_max_results, UINT);
    check.range(&at("limitSearchMaxFilterTest"), policy.limit_search_max_filter_test, UINT);
    let is_list = |json: &String| serde_json::from_str::<Value>(json).is_ok_and(|list| list["cas"].is_object());
    if !policy.webauthn_attestation_ca_list.as_ref().is_none_or(is_list) {
        let field = at("webauthnAttestationCaList");
        check.invalid(&field, "it is not a JSON object with the key \"cas\"", "Use what Kanidm's fido-mds-tool writes");
    }
}
