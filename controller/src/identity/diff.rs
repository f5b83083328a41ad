//! From what is wanted and what an entry has, to the requests that close the gap. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use kaniward_api::identity::{JoinStrategy, bare_name, record::Record, reserved};
use kaniward_client::{Method, kanidm::Entry};
use serde_json::{Value, json};

use super::{
    bind::birthmark,
    describe::{CA_LIST, Description, Grants, MANAGER, STRICT_REDIRECT, Want},
    directory::Request,
};

/// With names of 64 characters, this stays inside Kanidm's 256 KiB for a request.
const CHANGES_PER_REQUEST: usize = 1000;

/// What a comparison needs beside the entry.
pub struct Surroundings<'a> {
    /// The name of the Kanidm.
    pub kanidm: &'a str,
    /// The name of the entry with this name or UUID, if there is one.
    pub resolve: &'a dyn Fn(&str) -> Option<String>,
    /// Whether this is the value that was last sent for an attribute.
    pub was_sent: &'a dyn Fn(&str, &str) -> bool,
    /// Whether the entry is a service account with a manager that we are not.
    pub hides_validity: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Gap {
    pub requests: Vec<Request>,
    /// References to entries that do not exist. The rest goes ahead without them.
    pub missing: BTreeSet<String>,
}

struct Comparison<'a> {
    entry: &'a Entry,
    around: &'a Surroundings<'a>,
    changes: Vec<Value>,
    gap: Gap,
}

pub fn compare(wants: &[Want], entry: &Entry, around: &Surroundings<'_>) -> Gap {
    let mut comparison = Comparison { entry, around, changes: vec![], gap: Gap::default() };
    for want in wants {
        comparison.want(want);
    }
    let modify = |changes: &[Value]| {
        let body = json!({"filter": {"eq": ["uuid", entry.uuid()]}, "modlist": {"mods": changes}});
        Request { method: Method::POST, path: "/v1/raw/modify".to_owned(), body: Some(body) }
    };
    comparison.gap.requests.extend(comparison.changes.chunks(CHANGES_PER_REQUEST).map(modify));
    comparison.gap
}

/// A new entry, with as much as Kanidm allows from the start.
pub fn creation(
    description: &Description,
    record: &Record,
    resolve: impl Fn(&str) -> Option<String>,
) -> BTreeMap<&'static str, Vec<String>> {
    let mut attributes = BTreeMap::from([
        ("uuid", Vec::from_iter(record.uuid.clone())),
        ("description", vec![birthmark(&record.uid)]),
        // As Kanidm's own tools do.
        (STRICT_REDIRECT, vec![true.to_string()]),
    ]);
    attributes.extend(description.wants().filter_map(|want| match want {
        Want::Values(attribute, values) => Some((*attribute, values.clone())),
        Want::Mail(addresses) => Some(("mail", addresses.clone())),
        Want::Time(attribute, time) => Some((*attribute, vec![time.to_string()])),
        Want::Flag { attribute, value, .. } => Some((*attribute, vec![value.to_string()])),
        Want::References(attribute, ids) => Some((*attribute, ids.iter().filter_map(|id| resolve(id)).collect())),
        _ => None,
    }));
    attributes.retain(|attribute, values| description.creatable.contains(attribute) && !values.is_empty());
    attributes.insert("class", description.classes.iter().map(ToString::to_string).collect());
    attributes
}

fn as_set(values: &[String]) -> BTreeSet<&String> {
    values.iter().collect()
}

impl Comparison<'_> {
    fn want(&mut self, want: &Want) {
        let entry = self.entry;
        // Every service account has a display name. Before 1.11 only its manager sees that and more.
        let is_veiled = (entry.has("class", "service_account") && entry.first("displayname").is_none())
            || (self.around.hides_validity && matches!(want, Want::Time(..)));
        let is_taken_as_sent = |(attribute, value): (&str, String)| {
            // The manager is hidden only in an admin group. Elsewhere it is absent if its own entry was deleted.
            let may_be_hidden = attribute != MANAGER || entry.refers("memberof", "idm_high_privilege");
            may_be_hidden && entry.first(attribute).is_none() && (self.around.was_sent)(attribute, &value)
        };
        match want {
            _ if is_veiled && want.as_sent().is_some_and(is_taken_as_sent) => {}
            Want::Class(class) if !entry.has("class", class) => self.changes.push(json!({"present": ["class", class]})),
            Want::Values(attribute, values) if as_set(entry.all(attribute)) != as_set(values) => {
                self.replace(attribute, values);
            }
            Want::Mail(addresses) => {
                let stored = entry.all("mail");
                if stored.first() != addresses.first() || as_set(stored) != as_set(addresses) {
                    self.replace("mail", addresses);
                }
            }
            Want::Time(attribute, time) if entry.time(attribute) != Some(*time) => {
                self.replace(attribute, &[time.to_string()]);
            }
            Want::Flag { attribute, value, default }
                if entry.first(attribute).map_or(*default, |text| text == "true") != *value =>
            {
                self.replace(attribute, &[value.to_string()]);
            }
            Want::CaList(list)
                if !(self.around.was_sent)(CA_LIST, list)
                    || devices(list) != entry.all(CA_LIST).iter().cloned().collect() =>
            {
                self.replace(CA_LIST, std::slice::from_ref(list));
            }
            Want::References(attribute, ids) => self.references(attribute, ids),
            Want::Scopes { attribute, route, grants } => {
                self.grants(
                    route,
                    &entry.all(attribute).iter().filter_map(|text| parse_scopes(text)).collect(),
                    grants,
                );
            }
            Want::Claims(claims) => self.claims(claims),
            _ => {}
        }
    }

    fn replace(&mut self, attribute: &str, values: &[String]) {
        self.changes.push(json!({"purged": attribute}));
        self.changes.extend(values.iter().map(|value| json!({"present": [attribute, value]})));
    }

    fn resolve(&mut self, id: &str) -> Option<String> {
        let name = (self.around.resolve)(id);
        self.gap.missing.extend(name.is_none().then(|| id.to_owned()));
        name
    }

    fn references(&mut self, attribute: &str, ids: &[String]) {
        let wanted: BTreeSet<_> = ids.iter().filter_map(|id| self.resolve(id)).collect();
        if attribute == MANAGER && wanted.is_empty() {
            return;
        }
        let stored: BTreeSet<_> = self.entry.all(attribute).iter().map(|spn| bare_name(spn)).collect();
        // A list for idm_admins must not lock Kaniward out.
        let is_kept = |name: &str| {
            attribute != MANAGER && self.entry.is_built_in() && reserved::is_reserved(name, self.around.kanidm)
        };
        let surplus = stored.difference(&wanted).filter(|name| !is_kept(name));
        self.changes.extend(surplus.map(|name| json!({"removed": [attribute, name]})));
        self.changes.extend(wanted.difference(&stored).map(|name| json!({"present": [attribute, name]})));
    }

    fn call(&mut self, method: Method, route: &str, body: Option<Value>) {
        self.gap.requests.push(Request { method, path: format!("/v1/oauth2/{}/{route}", self.entry.name()), body });
    }

    fn grants(&mut self, route: &str, stored: &Grants, wanted: &Grants) {
        for group in stored.keys().filter(|group| !wanted.contains_key(*group)) {
            self.call(Method::DELETE, &format!("{route}/{group}"), None);
        }
        for (group, words) in wanted {
            if self.resolve(group).is_some() && stored.get(group) != Some(words) {
                self.call(Method::POST, &format!("{route}/{group}"), Some(json!(words)));
            }
        }
    }

    fn claims(&mut self, wanted: &BTreeMap<String, (JoinStrategy, Grants)>) {
        let mut stored = BTreeMap::<String, (JoinStrategy, Grants)>::new();
        for (claim, join, group, values) in
            self.entry.all("oauth2_rs_claim_map").iter().filter_map(|text| parse_claim(text))
        {
            stored.entry(claim).or_insert((join, Grants::new())).1.insert(group, values);
        }
        let absent = Default::default();
        for claim in stored.keys().chain(wanted.keys()).collect::<BTreeSet<_>>() {
            let route = format!("_claimmap/{claim}");
            let old = stored.get(claim);
            let new = wanted.get(claim).unwrap_or(&absent);
            self.grants(&route, &old.unwrap_or(&absent).1, &new.1);
            // A claim that has lost its last group may have lost its strategy with it.
            let is_kept = old.is_some_and(|old| old.0 == new.0 && old.1.keys().any(|group| new.1.contains_key(group)));
            if !is_kept && new.1.keys().any(|group| (self.around.resolve)(group).is_some()) {
                self.call(Method::POST, &route, Some(json!(new.0)));
            }
        }
    }
}

/// Reads `staff@idm.example.com: {"email", "openid"}`.
fn parse_scopes(text: &str) -> Option<(String, BTreeSet<String>)> {
    let (group, scopes) = text.split_once(": ")?;
    Some((bare_name(group), scopes.split('"').skip(1).step_by(2).map(str::to_owned).collect()))
}

/// Reads `roles:staff@idm.example.com:;:"admin,dev"`. The claim and its values may have colons too.
fn parse_claim(text: &str) -> Option<(String, JoinStrategy, String, BTreeSet<String>)> {
    let (head, values) = text.strip_suffix('"')?.split_once(":\"")?;
    let (head, join) = head.rsplit_once(':')?;
    let (claim, group) = head.rsplit_once(':')?;
    let join = match join {
        "," => JoinStrategy::Csv,
        " " => JoinStrategy::Ssv,
        _ => JoinStrategy::Array,
    };
    Some((claim.to_owned(), join, bare_name(group), values.split(',').map(str::to_owned).collect()))
}

fn devices(list: &str) -> BTreeSet<String> {
    fn values(object: &Value) -> impl Iterator<Item = &Value> {
        object.as_object().into_iter().flat_map(serde_json::Map::values)
    }
    let list: Value = serde_json::from_str(list).unwrap_or_default();
    let devices = values(&list["cas"]).flat_map(|authority| values(&authority["aaguids"]));
    devices.filter_map(|device| device["en"].as_str()).map(str::to_owned).collect()
}
