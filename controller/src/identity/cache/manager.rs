//! Which of our sessions manages a service account. No I/O.
//!
//! Kanidm lets only an account's manager see or set its validity and credentials.

use kaniward_api::identity::bare_name;
use kaniward_client::kanidm::builtin::IDM_ADMIN;
use kaniward_directory::{Attribute, Entry};

use crate::{identity::record::Lookup, runtime::conditions::Blocker};

/// Chooses between the operator's own session, which comes with the name of its account, and that of `idm_admin`.
pub fn choose<'a, S>(
    account: &Entry,
    (operator_name, operator): (&str, &'a S),
    idm_admin: Option<&'a S>,
    live: Lookup<'_>,
) -> Result<&'a S, Blocker> {
    let manager = bare_name(account.first(Attribute::ManagedBy).unwrap_or_default());
    let manages =
        |name: &str| name == manager || live(name).is_some_and(|entry| entry.refers(Attribute::MemberOf, &manager));
    let reason = match idm_admin {
        _ if manages(operator_name) => return Ok(operator),
        Some(session) if manages(IDM_ADMIN) => return Ok(session),
        None if manages(IDM_ADMIN) => "Kaniward has no working password for idm_admin",
        _ => "entryManagedBy is neither idm_admin nor a group that it is in",
    };
    let message = format!("Only its manager can set its validity and credentials, and {reason}");
    Err(Blocker::new("NotEntryManager", message))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::identity::testing::entry;

    #[test]
    fn the_operator_acts_where_it_can_and_idm_admin_where_only_that_can() {
        let live = |name: &str| {
            let groups: &[&str] = if name == IDM_ADMIN { &["idm_admins@d", "team@d"] } else { &["idm_admins@d"] };
            Some(Arc::new(entry(&[]).with(Attribute::MemberOf, groups)))
        };
        let cases = [
            ("idm_admins@d", Some(&"idm_admin"), "operator"),
            ("idm_admin@d", Some(&"idm_admin"), "idm_admin"),
            ("team@d", Some(&"idm_admin"), "idm_admin"),
            ("team@d", None, "no working password for idm_admin"),
            ("others@d", Some(&"idm_admin"), "nor a group that it is in"),
        ];
        for (manager, idm_admin, expected) in cases {
            let account = entry(&[]).with(Attribute::ManagedBy, &[manager]);
            match choose(&account, ("kaniward", &"operator"), idm_admin, &live) {
                Ok(session) => assert_eq!(*session, expected),
                Err(blocker) => assert!(blocker.reason == "NotEntryManager" && blocker.message.ends_with(expected)),
            }
        }
    }
}
