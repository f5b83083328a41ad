//! The entries that a new Kanidm has. They are the same in 1.10 and 1.11, and a test compares them with the server's.

use crate::{
    access::Entries,
    entry::Entry,
    schema::{Attribute, Class},
};

/// The dynamic group of all persons.
pub const ALL_PERSONS: &str = "idm_all_persons";
/// The dynamic group of all accounts.
pub const ALL_ACCOUNTS: &str = "idm_all_accounts";
/// The group that every admin group is in. It gives no right, but protects its members from lesser admins.
pub const HIGH_PRIVILEGE: &str = "idm_high_privilege";
/// The account of whoever has not logged in.
pub const ANONYMOUS: &str = "anonymous";

/// The groups that give rights over other entries, each with the member that it starts with.
const ADMIN_GROUPS: [(&str, Option<&str>); 24] = [
    ("system_admins", Some("admin")),
    ("domain_admins", Some("system_admins")),
    ("idm_access_control_admins", Some("system_admins")),
    ("idm_oauth2_client_admins", Some("system_admins")),
    ("idm_recycle_bin_admins", Some("system_admins")),
    ("idm_schema_admins", Some("system_admins")),
    ("idm_admins", Some("idm_admin")),
    ("idm_account_policy_admins", Some("idm_admins")),
    ("idm_application_admins", Some("idm_admins")),
    ("idm_client_certificate_admins", Some("idm_admins")),
    ("idm_group_admins", Some("idm_admins")),
    ("idm_mail_service_admins", Some("idm_admins")),
    ("idm_message_admins", Some("idm_admins")),
    ("idm_oauth2_account_admins", Some("idm_admins")),
    ("idm_oauth2_admins", Some("idm_admins")),
    ("idm_people_admins", Some("idm_admins")),
    ("idm_radius_service_admins", Some("idm_admins")),
    ("idm_service_account_admins", Some("idm_admins")),
    ("idm_unix_admins", Some("idm_admins")),
    ("idm_message_senders", None),
    ("idm_people_on_boarding", None),
    ("idm_people_pii_read", None),
    ("idm_radius_servers", None),
    ("idm_service_desk", None),
];

const OTHER_GROUPS: [(&str, Option<&str>); 8] = [
    (ALL_ACCOUNTS, None),
    (ALL_PERSONS, None),
    ("idm_account_mail_read", None),
    ("idm_mail_servers", None),
    ("idm_people_self_mail_write", None),
    ("idm_people_self_name_write", Some(ALL_PERSONS)),
    ("idm_ui_enable_experimental_features", None),
    ("idm_unix_authentication_read", Some(ANONYMOUS)),
];

/// The account policies that it starts with.
const POLICIES: [(&str, Attribute, &str); 3] = [
    (ALL_PERSONS, Attribute::CredentialTypeMinimum, "mfa"),
    (ALL_ACCOUNTS, Attribute::AuthSessionExpiry, "86400"),
    (ALL_ACCOUNTS, Attribute::PrivilegeExpiry, "600"),
];

/// Whether the members of the group with this name have rights over other entries.
pub fn is_admin_group(name: &str) -> bool {
    ADMIN_GROUPS.iter().any(|(group, _)| *group == name)
}

/// Whether the group with this name gives a right that is not an admin's, and that not every person starts with.
pub(crate) fn gives_lesser_right(name: &str) -> bool {
    ["idm_account_mail_read", "idm_mail_servers", "idm_people_self_mail_write", "idm_unix_authentication_read"]
        .contains(&name)
}

/// Whether Kanidm itself decides who is in the group with this name.
pub fn is_dynamic(name: &str) -> bool {
    [ALL_ACCOUNTS, ALL_PERSONS].contains(&name)
}

/// What Kanidm gives a built-in group. Removing such a value would leave less than Kanidm's own protection.
pub(crate) fn policy_default(group: &str, attribute: Attribute) -> Option<&'static str> {
    POLICIES.iter().find(|(own, setting, _)| *own == group && *setting == attribute).map(|(_, _, value)| *value)
}

/// All of them, with their members and policies. Their UUIDs only mark them as built in.
pub fn entries() -> Entries {
    let entry = |name: &str, classes: &[Class]| {
        Entry::new(classes, []).with(Attribute::Name, &[name]).with(Attribute::Uuid, &["00000000-0000-0000-0000-"])
    };
    let group = |name: &str, members: &[&str]| {
        let classes = [Class::Object, Class::Group, Class::AccountPolicy];
        let group = entry(name, if is_dynamic(name) { &classes } else { &classes[..2] });
        let settings = POLICIES.iter().filter(|(own, ..)| *own == name);
        settings.fold(group.with(Attribute::Member, members), |group, (_, key, value)| group.with(*key, &[value]))
    };
    let account = |name| {
        entry(name, &[Class::Object, Class::Account, Class::ServiceAccount]).with(Attribute::DisplayName, &[name])
    };
    let protected: Vec<_> = ADMIN_GROUPS.iter().map(|(name, _)| *name).chain([HIGH_PRIVILEGE]).collect();
    let groups = ADMIN_GROUPS.iter().chain(&OTHER_GROUPS).map(|(name, member)| group(name, member.as_slice()));
    let all = groups.chain([group(HIGH_PRIVILEGE, &protected)]).chain(["admin", "idm_admin", ANONYMOUS].map(account));
    all.map(|entry| (entry.name().to_owned(), entry)).collect()
}
