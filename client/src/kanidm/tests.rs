//! From a spec and an entry as Kanidm sends it, to the requests that Kanidm gets.

use kaniward_api::identity::{Kind, Spec, record::Record};
use kaniward_directory::{Attribute, Context, Desired, Entry, NewEntry};
use serde_json::{Value, json};

use super::{
    call::{Body, Command},
    entries,
    wire::{WireEntry, attribute_name},
};
use crate::Error;

const BUILT_IN: &str = "00000000-0000-0000-0000-000000000001";

fn desired(kind: Kind, mut spec: Value) -> Desired {
    spec["kanidmRef"] = json!({"name": "idm"});
    kaniward_directory::desired("ada", &Spec::decode(kind, &json!({"spec": spec})).unwrap())
}

/// The group `ada` with the UUID `1`, unless `attributes` say otherwise.
fn entry(mut attributes: Value) -> Entry {
    for (name, default) in [("name", json!(["ada"])), ("uuid", json!(["1"])), ("class", json!(["object", "group"]))] {
        attributes.as_object_mut().unwrap().entry(name).or_insert(default);
    }
    serde_json::from_value::<WireEntry>(json!({"attrs": attributes})).unwrap().0
}

fn body(command: &Command<()>) -> Value {
    if let Body::Json(body) = &command.0.body { body.clone() } else { Value::Null }
}

/// Every request and missing name, with any entry existing whose name does not start with `no`.
fn requests(kind: Kind, spec: Value, attributes: Value) -> Vec<String> {
    let context = Context {
        is_reserved: &|name| kaniward_api::identity::reserved::is_reserved(name, "idm"),
        resolve: &|id| (!id.starts_with("no")).then(|| id.to_owned()),
        was_sent: &|_, value| value != "New",
        hides_validity: false,
    };
    let entry = entry(attributes);
    let requirements: Vec<_> = desired(kind, spec).requirements().cloned().collect();
    let plan = kaniward_directory::plan(&requirements, &entry, &context);
    let lines = entries::modify(&entry, &plan.changes).into_iter().flat_map(|command| match body(&command) {
        body if body.is_object() => body["modlist"]["mods"].as_array().unwrap().iter().map(Value::to_string).collect(),
        body => vec![format!("{command} {body}")],
    });
    lines.map(|line| line.replace('"', "")).chain(plan.missing).collect()
}

#[test]
fn values_are_compared_as_kanidm_stores_them_and_omitted_ones_not_at_all() {
    let person = json!({
        "personAttributes": {"displayname": "Ada", "mail": ["Z@x", "b@x", "a@x"], "accountExpire": "2030-01-01T02:00:00+02:00"},
        "posixAttributes": {"loginshell": "/bin/ZSH"},
    });
    let stored = json!({
        "class": ["posixaccount"], "displayname": ["Ada"], "legalname": ["A. L."], "mail": ["Z@x", "a@x", "b@x"],
        "account_expire": ["2030-01-01T00:00:00Z"], "loginshell": ["/bin/zsh"], "gidnumber": ["1000"],
    });
    assert_eq!(requests(Kind::Person, person, stored), [""; 0]);
    let swapped = requests(Kind::Group, json!({"mail": ["b@x", "a@x"]}), json!({"mail": ["a@x", "b@x"]}));
    assert_eq!(swapped, ["{purged:mail}", "{present:[mail,b@x]}", "{present:[mail,a@x]}"]);
}

#[test]
fn members_go_ahead_without_those_that_are_missing_and_kaniward_stays_in() {
    let spec = json!({"members": ["Bob@idm.example.com", "cy", "nobody"], "entryManagedBy": "none"});
    let members = ["bob@d", "dan@d", "idm_admin@d", "kaniward-0123456789ab@d"];
    let stored = json!({"uuid": [BUILT_IN], "member": members, "entry_managed_by": ["old@d"]});
    assert_eq!(
        requests(Kind::Group, spec, stored),
        ["{removed:[member,dan]}", "{present:[member,cy]}", "nobody", "none"]
    );
}

#[test]
fn a_key_that_leaves_an_account_policy_is_reset() {
    let stored = json!({"class": ["account_policy"], "privilege_expiry": ["600"], "authsession_expiry": ["60"]});
    assert_eq!(
        requests(Kind::Group, json!({"accountPolicy": {"privilegeExpiry": 600}}), stored.clone()),
        ["{purged:authsession_expiry}"]
    );
    assert_eq!(requests(Kind::Group, json!({}), stored), [""; 0]);
}

#[test]
fn only_the_mappings_that_differ_are_sent() {
    let spec = json!({
        "displayname": "App", "origin": "https://APP.example.com", "redirectUrl": [], "preferShortUsername": false,
        "scopeMap": [{"group": "a", "scopes": ["openid", "email"]}, {"group": "b", "scopes": ["openid"]}],
        "claimMap": [{"name": "x:y", "joinStrategy": "csv", "valuesMap": [{"group": "a", "values": ["v:1", "v-2"]}]}],
    });
    let stored = json!({
        "displayname": ["App"], "oauth2_rs_origin_landing": ["https://app.example.com/"],
        "oauth2_rs_scope_map": [r#"a@d: {"email", "openid"}"#, r#"c@d: {"openid"}"#],
        "oauth2_rs_claim_map": [r#"x:y:a@d:;:"v-2,v:1""#, r#"old:a@d: :"v""#],
    });
    let expected = [
        "DELETE /v1/oauth2/ada/_scopemap/c null",
        "POST /v1/oauth2/ada/_scopemap/b [openid]",
        "DELETE /v1/oauth2/ada/_claimmap/old/a null",
        "POST /v1/oauth2/ada/_claimmap/x:y csv",
    ];
    assert_eq!(requests(Kind::OAuth2Client, spec, stored), expected);
}

#[test]
fn what_only_a_manager_sees_is_sent_when_it_changes() {
    let named = |name: &str| {
        let spec = json!({"serviceAccountAttributes": {"displayname": name, "entryManagedBy": "team"}});
        requests(Kind::ServiceAccount, spec, json!({"class": ["service_account"], "entry_managed_by": ["team@d"]}))
    };
    assert_eq!(
        (named("Old").len(), named("New").join(" ")),
        (0, "{purged:displayname} {present:[displayname,New]}".to_owned())
    );
}

#[test]
fn a_new_entry_has_its_uuid_or_else_its_mark() {
    let record = Record { uuid: Some("1".to_owned()), uid: "7".to_owned(), ..Record::default() };
    let created = |kind, spec| {
        let entry = NewEntry::of(&desired(kind, spec), &record, |_| None);
        body(&entries::create(&[entry]))["entries"][0]["attrs"].take()
    };
    assert_eq!(
        created(Kind::Person, json!({"personAttributes": {"displayname": "Ada", "legalname": "A. L."}})),
        json!({"class": ["object", "account", "person"], "uuid": ["1"], "name": ["ada"], "displayname": ["Ada"]})
    );
    assert_eq!(
        created(Kind::OAuth2Client, json!({"displayname": "App", "origin": "https://a.example", "redirectUrl": []})),
        json!({
            "class": ["object", "account", "oauth2_resource_server", "oauth2_resource_server_basic"],
            "description": ["Created by Kaniward for resource 7"], "name": ["ada"], "displayname": ["App"],
            "oauth2_rs_origin_landing": ["https://a.example/"], "oauth2_strict_redirect_uri": ["true"],
        })
    );
}

/// Records on users' resources hold fingerprints of these texts, under these names.
#[test]
fn what_is_remembered_as_sent_keeps_its_names_and_its_form() {
    let account = desired(
        Kind::ServiceAccount,
        json!({
            "serviceAccountAttributes": {
                "displayname": "Ada", "entryManagedBy": "Team@d", "mail": ["b@x", "a@x"],
                "accountValidFrom": "2030-01-01T02:00:00+02:00", "accountExpire": "2031-01-01T00:00:00Z",
            },
            "posixAttributes": {"gidnumber": 1000, "loginshell": "/bin/ZSH"},
        }),
    );
    let group = desired(Kind::Group, json!({"accountPolicy": {"webauthnAttestationCaList": "{}"}}));
    let sent = [account, group].into_iter().flat_map(|desired| desired.write_only(desired.requirements()));
    let sent: Vec<_> = sent.map(|(attribute, text)| format!("{}={text}", attribute_name(attribute))).collect();
    let expected = [
        "name=ada",
        "displayname=Ada",
        "mail=b@x\na@x",
        "entry_managed_by=team",
        "account_valid_from=2030-01-01T00:00:00Z",
        "account_expire=2031-01-01T00:00:00Z",
        "gidnumber=1000",
        "loginshell=/bin/zsh",
        "webauthn_attestation_ca_list={}",
    ];
    assert_eq!(sent, expected);
    let passwords = [Attribute::PrimaryCredential, Attribute::UnixPassword];
    assert_eq!(passwords.map(attribute_name), ["primary_credential", "unix_password"]);
}

#[test]
fn an_error_means_something_only_if_kanidm_judged_the_request() {
    let error = |status, body: &str| Error::Status { status, body: body.to_owned() };
    assert_eq!([400, 403, 404, 409, 500].map(|status| error(status, "").is_refusal()), [true; 5]);
    assert_eq!([401, 408, 429, 502, 503].map(|status| error(status, "").is_refusal()), [false; 5]);
    assert!(error(403, r#""accessdenied""#).is_access_denied() && !error(502, "accessdenied").is_access_denied());
    assert!(error(500, r#"{"plugin":{"base":"Uuid duplicate"}}"#).is_uuid_taken());
    assert!(!error(500, r#"{"plugin":{"attrunique":"name"}}"#).is_uuid_taken());
}
