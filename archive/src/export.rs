//! A backup's persons, groups and service accounts as LDIF, under the attribute names of ordinary directories.

use std::collections::HashMap;

use kaniward_api::identity::reserved;

use crate::{
    backup::{Backup, Entry},
    ldif::write_line,
};

/// Each attribute's name in LDIF, and in Kanidm.
const ATTRIBUTES: [(&str, &str); 8] = [
    ("displayName", "displayname"),
    ("legalName", "legalname"),
    ("description", "description"),
    ("mail", "mail"),
    ("loginShell", "loginshell"),
    ("accountValidFrom", "account_valid_from"),
    ("accountExpire", "account_expire"),
    ("entryUUID", "uuid"),
];

/// Kanidm's class, the object class, the naming attribute and the branch.
const KINDS: [[&str; 4]; 3] = [
    ["person", "inetOrgPerson", "uid", "people"],
    ["service_account", "account", "uid", "services"],
    ["group", "groupOfNames", "cn", "groups"],
];

impl Backup {
    /// Everything but credentials, deleted entries and Kaniward's own. Built-in ones appear only as groups with members.
    pub fn to_ldif(&self, kanidm: &str) -> String {
        let base: Vec<_> = self.domain_name.split('.').map(|label| format!("dc={label}")).collect();
        let is_built_in =
            |entry: &Entry| entry.first("uuid").is_some_and(|uuid| uuid.starts_with("00000000-0000-0000-0000-"));
        // Kanidm's names have nothing that a DN must escape.
        let place = |entry| {
            let kind = KINDS.iter().find(|kind| Entry::is(entry, kind[0]))?;
            let name = entry.first("name")?;
            let is_hidden = entry.is("recycled") || entry.is("conflict") || reserved::is_kaniwards(name, kanidm);
            (!is_hidden).then(|| (entry, kind, name, format!("{}={name},ou={},{}", kind[2], kind[3], base.join(","))))
        };
        let mut shown: Vec<_> = self.entries.iter().filter_map(place).collect();
        shown.sort_by_key(|(_, kind, name, _)| (kind[0] == "group", *name));
        let dns: HashMap<_, _> = shown
            .iter()
            .filter(|(entry, ..)| !is_built_in(entry))
            .map(|(entry, _, _, dn)| (entry.first("uuid"), dn))
            .collect();

        let mut out = "version: 1\n".to_owned();
        for (entry, [class, object_class, key, _], name, dn) in &shown {
            let members: Vec<_> = entry.all("member").iter().filter_map(|uuid| dns.get(&Some(uuid.as_str()))).collect();
            if is_built_in(entry) && members.is_empty() {
                continue;
            }
            let mut lines = vec![("dn", dn.as_str()), ("objectClass", object_class), (key, name)];
            if *class == "person" {
                lines.extend(["cn", "sn"].map(|key| (key, entry.first("displayname").unwrap_or(name))));
            }
            if let Some(gid) = entry.first("gidnumber") {
                let is_group = *class == "group";
                lines.extend([
                    ("objectClass", if is_group { "posixGroup" } else { "posixAccount" }),
                    ("gidNumber", gid),
                ]);
                lines.extend((!is_group).then_some(("uidNumber", gid)));
            }
            lines.extend(
                ATTRIBUTES
                    .iter()
                    .flat_map(|(key, attribute)| entry.all(attribute).iter().map(|value| (*key, value.as_str()))),
            );
            lines.extend(members.iter().map(|member| ("member", member.as_str())));
            out.push('\n');
            for (key, value) in lines {
                write_line(&mut out, key, value);
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Backup, backup::tests::file};

    #[test]
    fn live_entries_are_written_without_credentials() {
        let entry = |name: &str, uuid: &str, classes: &[&str]| {
            json!({
                "name": {"N8": [name]},
                "uuid": {"UU": [uuid]},
                "class": {"I8": classes},
            })
        };
        let mut entries = [
            entry("ada", "1", &["person"]),
            entry("team", "2", &["group"]),
            entry("gone", "3", &["person", "recycled"]),
            entry("idm_admins", "00000000-0000-0000-0000-1", &["group"]),
        ];
        entries[0]["mail"] = json!({"EM": ["z@x", ["a@x", "z@x"]]});
        entries[0]["unix_password"] = json!({"CR": ["hash"]});
        entries[1]["member"] = json!({"RF": ["1", "3"]});
        let expected = "version: 1\n\n\
            dn: uid=ada,ou=people,dc=idm,dc=example,dc=com\nobjectClass: inetOrgPerson\nuid: ada\ncn: ada\nsn: ada\n\
            mail: z@x\nmail: a@x\nentryUUID: 1\n\n\
            dn: cn=team,ou=groups,dc=idm,dc=example,dc=com\nobjectClass: groupOfNames\ncn: team\nentryUUID: 2\n\
            member: uid=ada,ou=people,dc=idm,dc=example,dc=com\n";
        assert_eq!(Backup::read(&file(true, &entries)).unwrap().to_ldif("idm"), expected);
    }
}
