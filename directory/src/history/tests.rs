//! Sequences of specs, and of changes that people make in Kanidm between them.

use kaniward_api::identity::Kind;
use serde_json::{Value, json};

use super::*;
use crate::{Change, Context, desired, differences, plan};

const KEY: &str = "ssh-ed25519 AAAA1 ada@laptop";
const OTHER_KEY: &str = "ssh-ed25519 AAAA2 note: mine";

/// One resource and its entry.
struct Life {
    kind: Kind,
    entry: Entry,
    applied: Applied,
    withdraws: bool,
}

impl Life {
    fn new(kind: Kind, withdraws: bool) -> Self {
        let entry = Entry::default().with(Attribute::Uuid, &["00000000-1111-4000-8000-0000f0000001"]);
        Self { kind, entry, applied: Applied::default(), withdraws }
    }

    fn by_hand(&mut self, change: Change) {
        self.entry = self.entry.clone().changed(&[change]);
    }

    /// Makes a pass, and returns what it changed. A second one must change nothing.
    fn apply(&mut self, fields: &Value) -> String {
        let changes = self.pass(fields);
        let applied = self.applied.clone();
        assert_eq!((self.pass(fields), &self.applied), (String::new(), &applied), "{fields}");
        changes
    }

    fn pass(&mut self, fields: &Value) -> String {
        let mut spec = json!({
            "kanidmRef": {"name": "idm"}, "personAttributes": {"displayname": "A"},
            "displayname": "A", "origin": "https://a.example/", "redirectUrl": [],
        });
        json_patch::merge(&mut spec, fields);
        let spec = Spec::decode(self.kind, &json!({"spec": spec})).unwrap();
        let mut desired = desired("a", &spec);
        let resolve = |id: &str| Some(id.to_owned());
        let history = History {
            entry: &self.entry,
            applied: &self.applied,
            withdraws: self.withdraws,
            uuid_of: &resolve,
            now: Timestamp::constant(1_800_000_000, 0),
        };
        self.applied = history.extend(&spec, &mut desired).after;
        let context =
            Context { is_reserved: &|_| false, resolve: &resolve, was_sent: &|_, _| true, hides_validity: false };
        let before = self.entry.clone();
        for section in &desired.sections {
            let changes = plan(&section.requirements, &self.entry, &context).changes;
            self.entry = self.entry.clone().changed(&changes);
        }
        differences(&before, &self.entry).iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    }
}

#[test]
fn withdrawing_every_field_leaves_the_entry_as_if_it_had_never_had_them() {
    let grants = json!([{"group": "staff", "scopes": ["admin"]}]);
    let time = "2030-01-01T00:00:00Z";
    let person = json!({
        "personAttributes": {"legalname": "B", "mail": ["a@b.example"], "accountValidFrom": time, "accountExpire": time},
        "posixAttributes": {"gidnumber": 2000, "loginshell": "/bin/sh"}, "sshPublicKeys": {"laptop": KEY},
    });
    let group = json!({
        "description": "B", "entryManagedBy": "b", "members": ["b"], "mail": ["a@b.example"],
        "accountPolicy": {"privilegeExpiry": 5},
    });
    let client = json!({
        "description": "B", "scopeMap": grants, "supScopeMap": grants, "refreshTokenExpiry": 5,
        "claimMap": [{"name": "role", "valuesMap": [{"group": "staff", "values": ["x"]}]}],
        "strictRedirectUrl": false, "preferShortUsername": true, "allowLocalhostRedirect": true,
        "allowInsecureClientDisablePkce": true, "jwtLegacyCryptoEnable": true, "disableConsentPrompt": true,
    });
    let cases = [
        (Kind::Person, person, r#"gidnumber: added "1879048193"; posixAttributes: added "enabled""#),
        (Kind::Group, group, r#"accountPolicy: added "enabled""#),
        (Kind::OAuth2Client, client, r#"strictRedirectUrl: added "true""#),
    ];
    for (kind, fields, what_lasts) in cases {
        let mut life = Life::new(kind, false);
        life.apply(&json!({}));
        let plain = life.entry.clone();
        life.apply(&fields);
        assert_eq!(life.apply(&json!({})), "", "Leave changes nothing");
        life.withdraws = true;
        life.apply(&json!({}));
        let rest: Vec<_> = differences(&plain, &life.entry).iter().map(ToString::to_string).collect();
        assert_eq!((rest.join("; ").as_str(), &life.applied), (what_lasts, &Applied::default()));
    }
}

#[test]
fn a_field_that_no_spec_has_set_is_left_alone() {
    let mut life = Life::new(Kind::Person, true);
    life.apply(&json!({"personAttributes": {"legalname": "B"}}));
    life.by_hand(Change::Replace(Attribute::Mail, vec!["a@b.example".into()]));
    assert_eq!(life.apply(&json!({})), r#"legalname: removed "B""#);
    life.by_hand(Change::Replace(Attribute::LegalName, vec!["C".into()]));
    assert_eq!(life.apply(&json!({})), "");
}

#[test]
fn an_additive_group_loses_only_the_members_that_leave_its_spec() {
    let additive = |members: &[&str]| json!({"membersPolicy": "Additive", "members": members});
    let mut life = Life::new(Kind::Group, true);
    life.apply(&json!({"members": ["ada", "bob"]}));
    assert_eq!(life.apply(&additive(&["ada", "cy"])), r#"members: removed "bob", added "cy""#);
    life.by_hand(Change::Add(Attribute::Member, "bob".into()));
    assert_eq!(life.apply(&additive(&["ada"])), r#"members: removed "cy""#);
    assert_eq!(life.apply(&json!({})), r#"members: removed "ada""#);
    assert_eq!(life.apply(&json!({"members": []})), r#"members: removed "bob""#);
}

#[test]
fn members_that_were_added_after_the_list_was_left_are_never_withdrawn() {
    let mut life = Life::new(Kind::Group, false);
    life.apply(&json!({"members": ["ada"]}));
    life.apply(&json!({}));
    life.by_hand(Change::Add(Attribute::Member, "bob".into()));
    life.apply(&json!({}));
    life.withdraws = true;
    assert_eq!(life.apply(&json!({})), r#"members: removed "ada""#);
}

#[test]
fn a_lock_takes_every_key_and_gives_back_what_the_account_had() {
    let keys = json!({"sshPublicKeys": {"laptop": format!("{KEY}\n")}});
    let mut life = Life::new(Kind::Person, false);
    life.apply(&keys);
    life.by_hand(Change::AddSshKey("my: own".into(), OTHER_KEY.into()));
    life.by_hand(Change::Replace(Attribute::Expire, vec!["2030-01-01T00:00:00Z".into()]));
    let open = life.entry.clone();
    life.apply(&json!({"disabled": true, "sshPublicKeys": keys["sshPublicKeys"]}));
    assert!(life.entry.is_disabled() && life.entry.ssh_keys().next().is_none());
    life.apply(&keys);
    assert_eq!(differences(&open, &life.entry), []);
    assert_eq!(life.apply(&json!({"sshPublicKeys": {}})), format!("sshPublicKeys: removed \"laptop: {KEY}\""));
}

#[test]
fn a_lock_is_lifted_even_if_the_record_is_lost_or_the_account_had_expired() {
    let mut life = Life::new(Kind::Person, false);
    life.apply(&json!({"personAttributes": {"accountExpire": "2020-01-01T00:00:00Z"}}));
    life.apply(&json!({"disabled": true}));
    life.applied = Applied::default();
    assert_eq!(life.apply(&json!({"disabled": false})), r#"disabled: removed "true""#);
}
