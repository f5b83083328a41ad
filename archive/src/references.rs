//! References to entries that are wholly gone. Kanidm restores a file that has one, but refreshes no server from it.

use std::collections::HashSet;

use serde_json::Value;

use crate::backup::{Backup, Entry};

/// Kanidm works these out anew, so they cannot be the cause.
const DERIVED: [&str; 3] = ["memberof", "directmemberof", "dynmember"];
/// They must fit into a termination message and a condition.
const MAX_WARNINGS: usize = 8;

/// One entry's mention of another.
pub(crate) struct Reference {
    attribute: String,
    uuid: String,
}

/// The references in the values of an attribute. `tag` is Kanidm's name for their type.
pub(crate) fn read(attribute: &str, tag: &str, values: &Value) -> Vec<Reference> {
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
    let uuids = values.as_array().into_iter().flatten();
    let uuids = uuids.flat_map(|value| target(value).into_iter().chain(groups_of_claim(value)));
    uuids.map(|uuid| Reference { attribute: attribute.to_owned(), uuid }).collect()
}

impl Backup {
    /// For each entry that names one that is gone: which it is, and the cure.
    pub fn dangling_references(&self) -> Vec<String> {
        let present: HashSet<_> = self.uuids().collect();
        let warning = |entry: &Entry| {
            let dangling = entry.references.iter().find(|reference| !present.contains(reference.uuid.as_str()))?;
            Some(describe(entry, dangling))
        };
        let mut warnings: Vec<_> = self.entries.iter().filter_map(warning).collect();
        warnings.sort();
        if warnings.len() > MAX_WARNINGS {
            let rest = warnings.split_off(MAX_WARNINGS);
            warnings.push(format!("{} more entries name one that is gone", rest.len()));
        }
        warnings
    }
}

fn describe(entry: &Entry, Reference { attribute, uuid }: &Reference) -> String {
    let name = entry.first("name").or(entry.first("uuid")).unwrap_or_default();
    let fault = match attribute.as_str() {
        "oauth2_session" => format!("{name} has a session with the deleted OAuth2 client {uuid}"),
        _ => format!("The {attribute} of {name} names {uuid}, which is gone"),
    };
    let cure = match attribute.as_str() {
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
        Backup::read(&file(true, &entries)).unwrap().dangling_references()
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
        let warnings = Backup::read(&file(true, &accounts)).unwrap().dangling_references();
        assert_eq!(warnings.last().unwrap(), "992 more entries name one that is gone");
        assert!(warnings.concat().len() < 3000);
    }
}
