//! The names of the built-in entries that Kaniward works with.

/// The account that administers persons, groups and service accounts.
pub const IDM_ADMIN: &str = "idm_admin";
/// The group that gives the rights of [`IDM_ADMIN`], who can add members.
pub const IDM_ADMINS: &str = "idm_admins";
/// The group that gives the rights of `admin`.
pub const SYSTEM_ADMINS: &str = "system_admins";
/// The group that may change the domain's own entry. `admin` can add members.
pub const DOMAIN_ADMINS: &str = "domain_admins";
/// The group that may read the recycle bin and revive entries. `admin` can add members.
pub const RECYCLE_BIN_ADMINS: &str = "idm_recycle_bin_admins";
/// The group that may read the queue of outgoing mail. Kanidm protects its members from deletion.
pub const MESSAGE_SENDERS: &str = "idm_message_senders";
/// The group that may read every RADIUS password. Kanidm protects its members from deletion.
pub const RADIUS_SERVERS: &str = "idm_radius_servers";
/// The groups that it takes to manage identities, and what each allows. [`IDM_ADMINS`] is in all but the last.
pub const NEEDED_GROUPS: [(&str, &str); 7] = [
    ("idm_people_admins", "manage persons"),
    ("idm_group_admins", "manage groups"),
    ("idm_oauth2_admins", "manage OAuth2 clients"),
    ("idm_service_account_admins", "manage service accounts"),
    ("idm_unix_admins", "set POSIX attributes"),
    ("idm_account_policy_admins", "set account policies"),
    (RECYCLE_BIN_ADMINS, "revive deleted entries"),
];
