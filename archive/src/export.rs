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

/// How one class of Kanidm's entries is written.
struct Kind {
    class: &'static str,
    object_class: &'static str,
    /// The attribute that names the entry in its DN.
    rdn: &'static str,
    /// The organizational unit that it goes below.
    unit: &'static str,
}

const KINDS: [Kind; 3] = [
    Kind { class: "person", object_class: "inetOrgPerson", rdn: "uid", unit: "people" },
    Kind { class: "service_account", object_class: "account", rdn: "uid", unit: "services" },
    Kind { class: "group", object_class: "groupOfNames", rdn: "cn", unit: "groups" },
];

/// An entry that goes into the LDIF.
struct Exported<'a> {
    entry: &'a Entry,
    kind: &'a Kind,
    name: &'a str,
    dn: String,
}

impl Backup {
    /// Writes everything but credentials, deleted entries and Kaniward's own entries. A built-in entry is written only
    /// if it is a group with members.
    pub fn to_ldif(&self, kanidm: &str) -> String {
        let base: Vec<_> = self.domain_name.split('.').map(|label| format!("dc={label}")).collect();
        let is_built_in =
            |entry: &Entry| entry.first("uuid").is_some_and(|uuid| uuid.starts_with("00000000-0000-0000-0000-"));
        // Kanidm's names have nothing that a DN must escape.
        let to_exported = |entry| {
            let kind = KINDS.iter().find(|kind| Entry::is(entry, kind.class))?;
            let name = entry.first("name")?;
            let is_hidden = entry.is("recycled") || entry.is("conflict") || reserved::is_kaniwards(name, kanidm);
            let dn = format!("{}={name},ou={},{}", kind.rdn, kind.unit, base.join(","));
            (!is_hidden).then_some(Exported { entry, kind, name, dn })
        };
        let mut exported: Vec<_> = self.entries.iter().filter_map(to_exported).collect();
        exported.sort_by_key(|each| (each.kind.class == "group", each.name));
        let dns: HashMap<_, _> = exported
            .iter()
            .filter(|each| !is_built_in(each.entry))
            .map(|each| (each.entry.first("uuid"), &each.dn))
            .collect();

        let mut out = "version: 1\n".to_owned();
        for Exported { entry, kind, name, dn } in &exported {
            let members: Vec<_> = entry.all("member").iter().filter_map(|uuid| dns.get(&Some(uuid.as_str()))).collect();
            if is_built_in(entry) && members.is_empty() {
                continue;
            }
            let mut lines = vec![("dn", dn.as_str()), ("objectClass", kind.object_class), (kind.rdn, name)];
            if kind.class == "person" {
                lines.extend(["cn", "sn"].map(|key| (key, entry.first("displayname").unwrap_or(name))));
            }
            if let Some(gid) = entry.first("gidnumber") {
                let is_group = kind.class == "group";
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
