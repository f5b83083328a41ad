//! An entry depends on its specs only through the last value that each field was given.

use fastrand::Rng;
use serde_json::{Value, json};

use super::applied;
use crate::cluster::{Site, merged};

crate::tests![any_sequence_of_specs_ends_where_the_last_alone_would];

/// Stands for the entry's name in the values that Kanidm lets only one entry have.
const NAME: &str = "NAME";
const GROUPS: [&str; 2] = ["red", "blue"];
const PERSONS: [&str; 2] = ["kim", "lee"];

/// The path of a field, and the values to choose from. Null omits the field.
type Field = (&'static str, Value);

fn account_fields() -> [Field; 3] {
    [
        ("displayname", json!(["One", "Two"])),
        ("mail", json!([null, [], ["NAME@example.com"], ["NAME@example.org", "NAME@example.com"]])),
        ("accountExpire", json!([null, "2040-01-01T00:00:00Z", "2041-01-01T00:00:00Z"])),
    ]
}

fn group_fields() -> [Field; 4] {
    let policies = json!([
        null,
        {},
        {"authSessionExpiry": 900, "credentialTypeMinimum": "mfa"},
        {"privilegeExpiry": 60, "passwordMinimumLength": 20},
    ]);
    [
        ("members", json!([null, [], [PERSONS[0]], [PERSONS[1]], PERSONS])),
        ("mail", json!([null, [], ["NAME@example.com"], ["NAME@example.org", "NAME@example.com"]])),
        ("entryManagedBy", json!([null, GROUPS[0], GROUPS[1]])),
        ("accountPolicy", policies),
    ]
}

fn client_fields() -> [Field; 7] {
    let scopes = |group: &str, scopes: &[&str]| json!({"group": group, "scopes": scopes});
    let maps = json!([
        null,
        [],
        [scopes(GROUPS[0], &["openid"])],
        [scopes(GROUPS[0], &["openid", "email"]), scopes(GROUPS[1], &["openid"])],
    ]);
    let claim = |name: &str, join: &str, group: &str| json!([{"name": name, "joinStrategy": join, "valuesMap": [{"group": group, "values": [join]}]}]);
    let claims = json!([
        null,
        [],
        claim("role", "csv", GROUPS[0]),
        claim("role", "ssv", GROUPS[1]),
        claim("rank", "array", GROUPS[0])
    ]);
    [
        ("displayname", json!(["One", "Two"])),
        ("redirectUrl", json!([[], ["https://a.example.com/"], ["https://a.example.com/", "https://b.example.com/"]])),
        ("scopeMap", maps.clone()),
        ("supScopeMap", maps),
        ("claimMap", claims),
        ("preferShortUsername", json!([null, true, false])),
        ("strictRedirectUrl", json!([null, true, false])),
    ]
}

/// Five random choices of the fields, and one that has the last value that each was given.
fn draw(rng: &mut Rng, fields: &[Field]) -> (Vec<Value>, Value) {
    let mut last = json!({});
    let mut choose = |_| {
        let mut chosen = json!({});
        for (field, values) in fields {
            let value = rng.choice(values.as_array().unwrap()).unwrap();
            if !value.is_null() {
                chosen[field] = value.clone();
                last[field] = value.clone();
            }
        }
        chosen
    };
    let steps = (0..5).map(&mut choose).collect();
    (steps, last)
}

fn resource(site: &Site, route: &str, name: &str, fields: &Value) -> Value {
    let fields: Value = serde_json::from_str(&fields.to_string().replace(NAME, name)).unwrap();
    match route {
        "person" => site.person(name, &json!({"personAttributes": fields})),
        "service_account" => site.robot(name, &json!({"serviceAccountAttributes": fields})),
        "group" => site.group(name, &fields),
        _ => site.oauth2(name, &fields),
    }
}

/// An entry without what differs between any two, such as the description that has the uid of its resource.
fn comparable(site: &Site, route: &str, name: &str) -> Value {
    let entry = site.entry(&format!("{route}/{name}"));
    assert_eq!(entry["name"], json!([name]));
    let own = [
        "uuid",
        "description",
        "name_history",
        "id_verification_eckey",
        "key_internal_data",
        "created_at_cid",
        "last_modified_cid",
    ];
    let mut entry = merged(entry, &Value::from_iter(own.map(|attribute| (attribute, Value::Null))));
    // Only mail addresses have an order, in which the primary one comes first.
    for (_, values) in entry.as_object_mut().unwrap().iter_mut().filter(|(attribute, _)| *attribute != "mail") {
        values.as_array_mut().unwrap().sort_by_key(Value::to_string);
    }
    serde_json::from_str(&entry.to_string().replace(name, NAME)).unwrap()
}

fn any_sequence_of_specs_ends_where_the_last_alone_would() {
    let site = Site::sharing_kanidm("sequences");
    for (person, group) in PERSONS.into_iter().zip(GROUPS) {
        applied(&site.kubectl, &site.person(person, &json!({})));
        applied(&site.kubectl, &site.group(group, &json!({})));
    }
    let kinds: [(&str, &[Field]); 4] = [
        ("person", &account_fields()),
        ("service_account", &account_fields()),
        ("group", &group_fields()),
        ("oauth2", &client_fields()),
    ];
    // Not a server-side apply, which stores null for an object that it has emptied, as if that had been omitted.
    let converge = |route: &str, name: &str, fields: &Value| {
        applied(&site.kubectl, &resource(&site, route, name, fields));
    };
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        for (kind, (route, fields)) in kinds.into_iter().enumerate() {
            let [walked, direct] = ["walked", "direct"].map(|name| format!("{name}-{kind}-{seed}"));
            let (steps, last) = draw(&mut rng, fields);
            for step in &steps {
                converge(route, &walked, step);
            }
            converge(route, &direct, &last);
            assert_eq!(
                comparable(&site, route, &walked),
                comparable(&site, route, &direct),
                "{route} after {steps:#?}"
            );
        }
    }
}
