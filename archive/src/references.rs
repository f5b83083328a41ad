//! Finding references to entries that no longer exist, even as tombstones. Kanidm restores a backup that has one, but
//! no server can then be refreshed from that database.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::backup::{Backup, Entry, StoredEntry};

/// Kanidm derives these attributes anew, so a dangling value in them does no harm.
const DERIVED: [&str; 3] = ["memberof", "directmemberof", "dynmember"];
/// The warnings must fit into a termination message and a condition.
const MAX_WARNINGS: usize = 8;

/// A backup whose references have been checked.
pub struct CheckedBackup {
    /// The backup.
    pub backup: Backup,
    /// For each entry that refers to one that is gone: which it is, and how to repair it.
    pub dangling_references: Vec<String>,
}

/// The entries that one attribute refers to.
struct References {
    attribute: String,
    uuids: Vec<String>,
}

#[derive(Deserialize)]
#[serde(from = "StoredEntry")]
struct EntryWithReferences {
    entry: Entry,
    references: Vec<References>,
}

impl From<StoredEntry> for EntryWithReferences {
    fn from(stored: StoredEntry) -> Self {
        let mut references = vec![];
        for (attribute, by_tag) in stored.attributes() {
            let uuids: Vec<_> =
                by_tag.iter().flat_map(|(tag, values)| referenced_uuids(attribute, tag, values)).collect();
            if !uuids.is_empty() {
                references.push(References { attribute: attribute.clone(), uuids });
            }
        }
        Self { entry: stored.into(), references }
    }
}

/// The UUIDs that the values of an attribute refer to. `tag` is Kanidm's name for the values' type.
fn referenced_uuids(attribute: &str, tag: &str, values: &Value) -> Vec<String> {
    let target = |value: &Value| {
        let uuid = match tag {
            "RF" if !DERIVED.contains(&attribute) => value,
            // An OAuth2 session and a claim map are each wrapped in a tag for their version.
            "OZ" => &value.as_object()?.values().next()?["r"],
            "OM" => &value["u"],
            _ => return None,
        };
        uuid.as_str().map(str::to_owned)
    };
    let groups_of_claim = |value: &Value| {
        let groups = value["V1"]["d"].as_object().filter(|_| tag == "OC");
        groups.into_iter().flat_map(serde_json::Map::keys).cloned().collect::<Vec<_>>()
    };
    let values = values.as_array().into_iter().flatten();
    values.flat_map(|value| target(value).into_iter().chain(groups_of_claim(value))).collect()
}

impl CheckedBackup {
    /// Reads a file as [`Backup::read`] does. It takes more memory, since it holds every reference until the end.
    pub fn read(file: &[u8]) -> Result<Self, String> {
        let mut references_by_entry = vec![];
        let backup = Backup::read_as(file, |EntryWithReferences { entry, references }| {
            references_by_entry.push(references);
            entry
        })?;
        let present: HashSet<_> = backup.uuids().collect();
        let warning = |(entry, references): (&Entry, &Vec<References>)| {
            references.iter().find_map(|References { attribute, uuids }| {
                let gone = uuids.iter().find(|uuid| !present.contains(uuid.as_str()))?;
                Some(describe(entry, attribute, gone))
            })
        };
        let mut warnings: Vec<_> = backup.entries.iter().zip(&references_by_entry).filter_map(warning).collect();
        warnings.sort();
        if warnings.len() > MAX_WARNINGS {
            let rest = warnings.split_off(MAX_WARNINGS);
            warnings.push(format!("{} more entries name one that is gone", rest.len()));
        }
        Ok(Self { backup, dangling_references: warnings })
    }
}

fn describe(entry: &Entry, attribute: &str, uuid: &str) -> String {
    let name = entry.first("name").or(entry.first("uuid")).unwrap_or_default();
    let fault = match attribute {
        "oauth2_session" => format!("{name} has a session with the deleted OAuth2 client {uuid}"),
        _ => format!("The {attribute} of {name} names {uuid}, which is gone"),
    };
    let cure = match attribute {
        _ if entry.is("recycled") => "It is in the recycle bin, and goes by itself within 7 days",
        "oauth2_session" => "Make any change to that account",
        _ => "Remove that value by its UUID",
    };
    format!("{fault}, so no server can be refreshed. {cure}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::backup::tests::file;

    fn warnings(attribute: &str, values: &Value) -> Vec<String> {
        let entries = [
            json!({"name": {"N8": ["ada"]}, "uuid": {"UU": ["1"]}, attribute: values}),
            json!({"uuid": {"UU": ["deleted"]}, "class": {"I8": ["tombstone"]}}),
        ];
        CheckedBackup::read(&file(true, &entries)).unwrap().dangling_references
    }

    #[test]
    fn only_a_reference_to_an_entry_that_is_wholly_gone_dangles() {
        type Stored = fn(&str) -> Value;
        let cases: [(&str, Stored, &str); 4] = [
            ("oauth2_session", |uuid| json!({"OZ": [{"V3": {"u": "session", "r": uuid}}]}), "Make any change"),
            ("member", |uuid| json!({"RF": ["1", uuid]}), "Remove that value"),
            ("oauth2_rs_scope_map", |uuid| json!({"OM": [{"u": uuid, "m": ["openid"]}]}), "Remove that value"),
            ("oauth2_rs_claim_map", |uuid| json!({"OC": [{"V1": {"d": {uuid: ["x"]}}}]}), "Remove that value"),
        ];
        for (attribute, stored, cure) in cases {
            assert_eq!(warnings(attribute, &stored("deleted")), [""; 0], "{attribute}");
            let [warning] = &warnings(attribute, &stored("nowhere"))[..] else { panic!("{attribute}") };
            assert!(["ada", "nowhere", cure].iter().all(|part| warning.contains(part)), "{warning}");
        }
        assert_eq!(warnings("memberof", &json!({"RF": ["nowhere"]})), [""; 0]);
    }

    #[test]
    fn a_thousand_idle_accounts_fit_into_a_termination_message() {
        let account = |number| {
            let session = json!({"OZ": [{"V3": {"r": "0".repeat(36)}}]});
            json!({"name": {"N8": [format!("{number:064}")]}, "oauth2_session": session})
        };
        let accounts: Vec<_> = (0..1000).map(account).collect();
        let warnings = CheckedBackup::read(&file(true, &accounts)).unwrap().dangling_references;
        assert_eq!(warnings.last().unwrap(), "992 more entries name one that is gone");
        assert!(warnings.concat().len() < 3000);
    }
}
