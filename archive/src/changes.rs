//! When each identity in a backup was made and last changed, which tells what a restore would undo.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::backup::parse;

/// Kanidm changes these by itself, at a login or when another entry changes.
const DERIVED: [&str; 8] = [
    "created_at_cid",
    "directmemberof",
    "dynmember",
    "last_modified_cid",
    "memberof",
    "oauth2_consent_scope_map",
    "oauth2_session",
    "user_auth_token_session",
];

/// The named entries of a backup, with their times.
#[derive(Deserialize)]
pub struct History {
    entries: Vec<Times>,
}

/// What a restore would do, as the names of entries.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// They exist now, and would not.
    pub lost: Vec<String>,
    /// They would have other values.
    pub changed: Vec<String>,
    /// They do not exist now, and would.
    pub returning: Vec<String>,
}

#[derive(Deserialize)]
#[serde(from = "StoredEntry")]
struct Times {
    uuid: String,
    /// A tombstone has none.
    name: Option<String>,
    is_deleted: bool,
    created: Timestamp,
    changed: Timestamp,
}

#[derive(Deserialize)]
struct StoredEntry {
    ent: HashMap<String, Body>,
}

#[derive(Deserialize)]
struct Body {
    changestate: HashMap<String, ChangeState>,
    attrs: Value,
}

#[derive(Deserialize)]
struct ChangeState {
    at: ChangeId,
    #[serde(default)]
    changes: HashMap<String, ChangeId>,
}

#[derive(Deserialize)]
struct ChangeId {
    /// Since 1970.
    t: Duration,
}

impl From<StoredEntry> for Times {
    fn from(stored: StoredEntry) -> Self {
        let time = |id: &ChangeId| Timestamp::UNIX_EPOCH.checked_add(id.t).unwrap_or(Timestamp::MAX);
        let attributes = stored.ent.values().next().map_or(&Value::Null, |body| &body.attrs);
        let states = || stored.ent.values().flat_map(|body| body.changestate.values());
        let changes = states().flat_map(|state| &state.changes).filter(|(name, _)| !DERIVED.contains(&name.as_str()));
        Self {
            uuid: attributes["uuid"]["UU"][0].as_str().unwrap_or_default().to_owned(),
            name: attributes["name"]["N8"][0].as_str().map(str::to_owned),
            is_deleted: attributes["class"]["I8"]
                .as_array()
                .is_some_and(|all| all.iter().any(|class| class == "recycled")),
            created: states().map(|state| time(&state.at)).max().unwrap_or_default(),
            changed: changes.map(|(_, id)| time(id)).max().unwrap_or_default(),
        }
    }
}

impl History {
    /// Reads a backup file.
    pub fn read(file: &[u8]) -> Result<Self, String> {
        parse(file)
    }

    /// When anything last changed, which dates a file that has no manifest.
    pub fn last_change(&self) -> Timestamp {
        self.entries.iter().map(|entry| entry.changed).max().unwrap_or_default()
    }

    /// The entries that are not deleted, by UUID.
    fn live(&self) -> HashMap<&str, (&String, Timestamp)> {
        let live = self.entries.iter().filter(|entry| !entry.is_deleted);
        live.filter_map(|entry| Some((entry.uuid.as_str(), (entry.name.as_ref()?, entry.changed)))).collect()
    }

    /// What restoring `backup` over this would do.
    pub fn against(&self, backup: &Self) -> Changes {
        let mut restored = backup.live();
        let mut changes = Changes::default();
        for (uuid, (name, changed)) in self.live() {
            match restored.remove(uuid) {
                None => changes.lost.push(name.clone()),
                Some((_, then)) if then != changed => changes.changed.push(name.clone()),
                Some(_) => {}
            }
        }
        changes.returning = restored.into_values().map(|(name, _)| name.clone()).collect();
        changes
    }

    /// The same for a backup of which only the time is known. This cannot see what an earlier restore has undone.
    pub fn since(&self, time: Timestamp) -> Changes {
        let mut changes = Changes::default();
        for entry in self.entries.iter().filter(|entry| entry.changed > time) {
            let list = match (entry.created > time, entry.is_deleted) {
                (true, true) => continue,
                (true, false) => &mut changes.lost,
                (false, true) => &mut changes.returning,
                (false, false) => &mut changes.changed,
            };
            list.extend(entry.name.clone());
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each entry has a name, a class, when it was created, and an attribute that has changed at second 9.
    fn history(entries: &[(&str, &str, u64, &str)]) -> History {
        let entry = |(name, class, created, attribute): &(&str, &str, u64, &str)| {
            let id = |second: u64| json!({"t": {"secs": second, "nanos": 0}});
            let state = json!({"V1Live": {"at": id(*created), "changes": {"name": id(*created), *attribute: id(9)}}});
            let attributes = json!({"uuid": {"UU": [name]}, "name": {"N8": [name]}, "class": {"I8": [class]}});
            json!({"ent": {"V3": {"changestate": state, "attrs": attributes}}})
        };
        History::read(json!({"entries": entries.iter().map(entry).collect::<Vec<_>>()}).to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_login_is_no_change_and_nor_is_an_entry_that_came_and_went() {
        let then = history(&["edited", "gone", "logged-in"].map(|name| (name, "person", 1, "memberof")));
        let now = history(&[
            ("new", "person", 6, "mail"),
            ("edited", "person", 1, "primary_credential"),
            ("gone", "recycled", 1, "class"),
            ("brief", "recycled", 6, "class"),
            ("logged-in", "person", 1, "user_auth_token_session"),
        ]);
        let changes = |[lost, changed, returning]: [&str; 3]| Changes {
            lost: vec![lost.into()],
            changed: vec![changed.into()],
            returning: vec![returning.into()],
        };
        assert_eq!([then.last_change(), now.last_change()].map(Timestamp::as_second), [1, 9]);
        assert_eq!(now.since(Timestamp::from_second(5).unwrap()), changes(["new", "edited", "gone"]));
        assert_eq!(now.against(&then), changes(["new", "edited", "gone"]));
        assert_eq!(then.against(&now), changes(["gone", "edited", "new"]));
    }
}
