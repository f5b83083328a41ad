//! What must change of the domain's settings.

use std::collections::BTreeSet;

use kaniward_api::kanidm::DomainSettings;
use kaniward_directory::{Attribute, Entry};

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    /// Each attribute with its new value, or with none if it is removed.
    pub attributes: Vec<(Attribute, Option<String>)>,
    pub forbid: Vec<String>,
    pub allow: Vec<String>,
    /// What is ours afterwards.
    pub applied: DomainSettings,
}

fn attributes(settings: &DomainSettings) -> [(Attribute, Option<String>); 3] {
    let text = |flag: Option<bool>| flag.map(|flag| flag.to_string());
    [
        (Attribute::LdapBaseDn, settings.ldap_base_dn.clone()),
        (Attribute::AllowPosixBind, text(settings.allow_posix_password_bind)),
        (Attribute::AllowAccountRecovery, text(settings.allow_account_recovery)),
    ]
}

/// `applied` is what we have set earlier. Of the badlist, that is only the words which Kanidm did not have.
pub fn decide(
    wanted: &DomainSettings,
    applied: &DomainSettings,
    withdraws: bool,
    domain: &Entry,
    badlist: &[String],
) -> Changes {
    let mut changes = Changes::default();
    for ((attribute, value), (_, earlier)) in attributes(wanted).into_iter().zip(attributes(applied)) {
        let is_ours = value.is_some() || (withdraws && earlier.is_some());
        if is_ours && domain.first(attribute) != value.as_deref() {
            changes.attributes.push((attribute, value));
        }
    }
    let left = if withdraws { &DomainSettings::default() } else { applied };
    let words = |list: Option<&Vec<String>>| -> BTreeSet<_> {
        list.into_iter().flatten().map(|word| word.to_lowercase()).collect()
    };
    let stored: BTreeSet<_> = badlist.iter().cloned().collect();
    let listed = words(wanted.password_badlist.as_ref());
    let ours = words(applied.password_badlist.as_ref());
    let kept = if wanted.password_badlist.is_none() && !withdraws { ours.clone() } else { &ours & &listed };
    changes.forbid = listed.difference(&stored).cloned().collect();
    changes.allow = (&ours - &kept).intersection(&stored).cloned().collect();
    let ours: BTreeSet<_> = kept.into_iter().chain(changes.forbid.iter().cloned()).collect();
    changes.applied = DomainSettings {
        ldap_base_dn: wanted.ldap_base_dn.clone().or_else(|| left.ldap_base_dn.clone()),
        allow_posix_password_bind: wanted.allow_posix_password_bind.or(left.allow_posix_password_bind),
        allow_account_recovery: wanted.allow_account_recovery.or(left.allow_account_recovery),
        password_badlist: (!ours.is_empty()).then(|| ours.into_iter().collect()),
    };
    changes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn only_what_we_have_set_is_taken_back() {
        let domain =
            Entry::default().with(Attribute::AllowPosixBind, &[false]).with(Attribute::LdapBaseDn, &["o=theirs"]);
        let badlist = ["built-in".to_owned(), "ours".to_owned()];
        let applied = json!({"allowPosixPasswordBind": false, "passwordBadlist": ["ours"]});
        let cases = [
            (json!({}), false, "[] [] []", applied.clone()),
            (json!({}), true, r#"[(AllowPosixBind, None)] [] ["ours"]"#, json!({})),
            (
                json!({"allowAccountRecovery": true, "passwordBadlist": ["Built-In", "New"]}),
                false,
                r#"[(AllowAccountRecovery, Some("true"))] ["new"] ["ours"]"#,
                json!({"allowPosixPasswordBind": false, "allowAccountRecovery": true, "passwordBadlist": ["new"]}),
            ),
        ];
        for (wanted, withdraws, writes, after) in cases {
            let changes = decide(&from_json(wanted), &from_json(applied.clone()), withdraws, &domain, &badlist);
            assert_eq!(format!("{:?} {:?} {:?}", changes.attributes, changes.forbid, changes.allow), writes);
            assert_eq!(changes.applied, from_json(after));
        }
    }
}
