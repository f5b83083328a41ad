//! The names in a directory that belong to Kanidm or to Kaniward.

use crate::names::Names;

/// What the names of Kaniward's own entries start with. A digest of [`CLUSTER_DIGITS`] digits follows.
pub const OWN_PREFIX: &str = "kaniward-";
/// How many hexadecimal digits tell one cluster's entries from another's.
pub const CLUSTER_DIGITS: usize = 12;
/// The entry whose secret signs records. Every cluster of a domain shares it.
pub const RECORD_KEY: &str = "kaniward-record-key";

/// What the names of the groups start with that list which resource owns which entry. A number follows.
pub const OWNERS_PREFIX: &str = "kaniward-owners-";

/// What the name of a RADIUS server's account starts with. The uid of its resource follows, without hyphens.
pub const RADIUS_PREFIX: &str = "kaniop_radius_";

/// Whether this is the name of a group that lists owners.
pub fn is_owners_page(entry: &str) -> bool {
    entry.strip_prefix(OWNERS_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The entries that Kanidm makes itself. The controller recognises them by their UUIDs, so a name that is missing here
/// only escapes admission.
const BUILT_IN: &str = "admin anonymous domain_admins idm_access_control_admins idm_account_mail_read \
    idm_account_policy_admins idm_admin idm_admins idm_all_accounts idm_all_persons idm_application_admins \
    idm_client_certificate_admins idm_group_admins idm_high_privilege idm_mail_servers idm_mail_service_admins \
    idm_message_admins idm_message_senders idm_oauth2_account_admins idm_oauth2_admins idm_oauth2_client_admins \
    idm_people_admins idm_people_on_boarding idm_people_pii_read idm_people_self_mail_write \
    idm_people_self_name_write idm_radius_servers idm_radius_service_admins idm_recycle_bin_admins idm_schema_admins \
    idm_service_account_admins idm_service_desk idm_ui_enable_experimental_features idm_unix_admins \
    idm_unix_authentication_read system_admins";

/// Whether a built-in entry has this name.
pub fn is_built_in(entry: &str) -> bool {
    BUILT_IN.split(' ').any(|name| name == entry)
}

/// Whether Kaniward keeps this entry, for the Kanidm called `kanidm` or for another cluster of its domain.
pub fn is_kaniwards(entry: &str, kanidm: &str) -> bool {
    let cluster = entry.strip_prefix(OWN_PREFIX).and_then(|rest| rest.split('-').next());
    cluster.is_some_and(|digest| digest.len() == CLUSTER_DIGITS && digest.chars().all(|c| c.is_ascii_hexdigit()))
        || entry == RECORD_KEY
        || is_owners_page(entry)
        || entry.strip_prefix(RADIUS_PREFIX).is_some_and(|uid| uid.len() == 32)
        || entry == Names(kanidm).mail_sender()
}

/// Whether no resource may have this entry. Kaniward logs in as both administrators.
pub fn is_reserved(entry: &str, kanidm: &str) -> bool {
    is_kaniwards(entry, kanidm) || ["admin", "idm_admin"].contains(&entry)
}
