//! Whether a node may serve clients. Kanidm's own `/status` says yes even when it is empty.

use kaniward_client::agent::Database;
use kaniward_server::Health;

/// Only a member of the pinned domain may serve, with an admin password and a volume that is no copy.
///
/// It must also be in sync, which takes its peers to tell.
pub fn check(database: &Database, pin: Option<&str>, suspicion: Option<&str>) -> Health {
    let uuid = &database.domain_uuid;
    match pin {
        Some(pin) if pin != uuid => Err(format!("not a member: its domain is {uuid}, and the cluster's is {pin}")),
        _ if !database.holds_data => Err("no admin password is set".to_owned()),
        None => Err("the domain is not pinned yet".to_owned()),
        Some(_) => suspicion.map_or(Ok(()), |reason| Err(format!("it must be refreshed: {reason}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(holds_data: bool, pin: Option<&str>) -> Health {
        check(&Database { domain_uuid: "a".to_owned(), domain_name: String::new(), holds_data }, pin, None)
    }

    #[test]
    fn only_a_member_with_a_password_is_ready() {
        assert_eq!(verdict(true, Some("a")), Ok(()));
        assert_eq!(verdict(false, Some("a")).unwrap_err(), "no admin password is set");
        assert_eq!(verdict(true, None).unwrap_err(), "the domain is not pinned yet");
        assert!(verdict(true, Some("b")).unwrap_err().starts_with("not a member"));
    }
}
