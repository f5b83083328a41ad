//! Calls that work on entries of any kind: searching, creating, changing, deleting and reviving.

use std::{collections::BTreeMap, time::Duration};

use kaniward_api::rules::syntax::is_uuid;
use kaniward_directory::{Attribute, Change, Class, Entry, Map, NewEntry};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    call::{self, Body, Command, Query, Request},
    parts::Part,
    wire::{self, CLASS, WireEntry, attribute_name, class_name},
};

/// The most ids for one [`with_ids`]. Kanidm allows 32 elements in a filter.
pub const IDS_PER_SEARCH: usize = 28;
/// The most entries for one [`create`]. Each has 2 KiB of Kanidm's 256 KiB for a request.
///
/// Among 100,000 persons they keep Kanidm from other writes for a second, of which any request takes 0.4 s.
pub const CREATES_PER_REQUEST: usize = 128;
/// With names of 64 characters, this stays inside Kanidm's 256 KiB for a request.
pub const MODIFICATIONS_PER_REQUEST: usize = 1000;
/// A search may return the whole directory.
const SEARCH_TIMEOUT: Duration = Duration::from_mins(1);

/// The caller's own entry. Nothing if its token is not valid on this server.
pub fn whoami() -> Query<Option<Entry>> {
    #[derive(Deserialize)]
    struct Caller {
        youare: Option<WireEntry>,
    }
    Query(Request::get("/v1/self"), |reply| match call::if_authorized(reply)? {
        Some(reply) => Ok(reply.json::<Caller>()?.youare.map(|entry| entry.0)),
        None => Ok(None),
    })
}

/// The entries of one class.
pub fn of_class(class: Class) -> Query<Vec<Entry>> {
    search(&has_class(class))
}

/// The entries of one part that have any of these classes.
///
/// Kanidm refuses any but the default part if it has more than 16,384.
pub fn in_part(classes: &[Class], part: &Part) -> Query<Vec<Entry>> {
    let mut terms = vec![json!({"or": classes.iter().copied().map(has_class).collect::<Vec<_>>()})];
    terms.extend(part.with.iter().map(name_contains));
    if !part.without.is_empty() {
        terms.push(json!({"andnot": {"or": part.without.iter().map(name_contains).collect::<Vec<_>>()}}));
    }
    match &terms[..] {
        [only] => search(only),
        _ => search(&json!({"and": terms})),
    }
}

/// The entries with these names or UUIDs.
pub fn with_ids(ids: &[String]) -> Query<Vec<Entry>> {
    let has_id = |id: &String| has_value(if is_uuid(id) { Attribute::Uuid } else { Attribute::Name }, id);
    search(&json!({"or": ids.iter().map(has_id).collect::<Vec<_>>()}))
}

/// The entries of one class whose names contain any of at most [`IDS_PER_SEARCH`] texts.
pub fn with_names_containing(class: Class, texts: &[&str]) -> Query<Vec<Entry>> {
    search(&json!({"and": [has_class(class), {"or": texts.iter().map(name_contains).collect::<Vec<_>>()}]}))
}

/// The mails to an address that Kanidm still keeps, sent or not. Their content is not read.
pub fn messages_to(address: &str) -> Query<Vec<Entry>> {
    search(&json!({"and": [has_class(Class::Message), has_value(Attribute::MailDestination, address)]}))
}

/// The entries in the recycle bin.
pub fn recycled() -> Query<Vec<Entry>> {
    Query(Request::get("/v1/recycle_bin"), |reply| reply?.json().map(wire::entries))
}

/// Creates all of these entries, or none.
pub fn create(entries: &[NewEntry]) -> Command<()> {
    let encode = |entry: &NewEntry| {
        let mut attributes: BTreeMap<_, _> =
            entry.attributes.iter().map(|(attribute, values)| (attribute_name(*attribute), json!(values))).collect();
        attributes.insert(CLASS, entry.classes.iter().copied().map(class_name).collect());
        json!({"attrs": attributes})
    };
    let entries: Vec<_> = entries.iter().map(encode).collect();
    Command(Request::post("/v1/raw/create", json!({"entries": entries})), call::json)
}

/// The commands that make `changes` to an entry, in order.
///
/// A new SSH key and each change to a scope or claim map have a route of their own. All others go together in as few
/// requests as will fit.
pub fn modify(entry: &Entry, changes: &[Change]) -> Vec<Command<()>> {
    let route = |map: &Map| match map {
        Map::Scopes => format!("/v1/oauth2/{}/_scopemap", entry.name()),
        Map::SupScopes => format!("/v1/oauth2/{}/_sup_scopemap", entry.name()),
        Map::Claim(claim) => format!("/v1/oauth2/{}/_claimmap/{claim}", entry.name()),
    };
    let present = |attribute: Attribute, value: &String| json!({"present": [attribute_name(attribute), value]});
    let mut requests = vec![];
    let mut modifications = vec![];
    let mut new_keys = vec![];
    for change in changes {
        match change {
            Change::AddClass(class) => modifications.push(json!({"present": [CLASS, class_name(*class)]})),
            Change::Replace(attribute, values) => {
                modifications.push(json!({"purged": attribute_name(*attribute)}));
                modifications.extend(values.iter().map(|value| present(*attribute, value)));
            }
            Change::Add(attribute, value) => modifications.push(present(*attribute, value)),
            Change::Remove(attribute, value) => {
                modifications.push(json!({"removed": [attribute_name(*attribute), value]}));
            }
            Change::AddSshKey(tag, key) => {
                let kind = if entry.is(Class::Person) { "person" } else { "service_account" };
                new_keys.push(Request::post(format!("/v1/{kind}/{}/_ssh_pubkeys", entry.uuid()), json!([tag, key])));
            }
            Change::RemoveSshKey(tag) => {
                modifications.push(json!({"removed": [attribute_name(Attribute::SshKeys), tag]}));
            }
            Change::SetMapping(map, group, values) => {
                requests.push(Request::post(format!("{}/{group}", route(map)), json!(values)));
            }
            Change::RemoveMapping(map, group) => requests.push(Request::delete(format!("{}/{group}", route(map)))),
            Change::SetJoinStrategy(claim, join) => {
                requests.push(Request::post(route(&Map::Claim(claim.clone())), json!(join)));
            }
        }
    }
    for part in modifications.chunks(MODIFICATIONS_PER_REQUEST) {
        let body = json!({"filter": has_value(Attribute::Uuid, entry.uuid()), "modlist": {"mods": part}});
        requests.push(Request::post("/v1/raw/modify", body));
    }
    // A key may take the tag of one that was just removed.
    requests.into_iter().chain(new_keys).map(|request| Command(request, call::json)).collect()
}

/// Moves an entry to the recycle bin.
pub fn delete(uuid: &str) -> Command<()> {
    Command(Request::post("/v1/raw/delete", json!({"filter": has_value(Attribute::Uuid, uuid)})), call::json)
}

/// Takes an entry back from the recycle bin.
pub fn revive(uuid: &str) -> Command<()> {
    Command(Request::new(Method::POST, format!("/v1/recycle_bin/{uuid}/_revive"), Body::Empty), call::json)
}

/// The entries that match a filter and that the caller may see.
fn search(filter: &Value) -> Query<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Found {
        entries: Vec<WireEntry>,
    }
    let request =
        Request { timeout: Some(SEARCH_TIMEOUT), ..Request::post("/v1/raw/search", json!({"filter": filter})) };
    Query(request, |reply| Ok(wire::entries(reply?.json::<Found>()?.entries)))
}

fn name_contains(text: impl Serialize) -> Value {
    json!({"cnt": [attribute_name(Attribute::Name), text]})
}

fn has_class(class: Class) -> Value {
    json!({"eq": [CLASS, class_name(class)]})
}

fn has_value(attribute: Attribute, value: &str) -> Value {
    json!({"eq": [attribute_name(attribute), value]})
}
