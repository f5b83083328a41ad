//! The deciding functions: which entry is a resource's own, and what must change there.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{
    identity::{Kind, Spec, Target, record::Record},
    tenancy::Access,
};
use kaniward_client::kanidm::Entry;
use serde_json::{Value, json};

use super::{
    bind::{self, Facts, Former, Step, birthmark},
    describe::Description,
    diff::{self, Surroundings},
};

const BUILT_IN: &str = "00000000-0000-0000-0000-000000000001";

fn described(kind: Kind, mut spec: Value) -> Description {
    spec["kanidmRef"] = json!({"name": "idm"});
    Description::of("ada", &Spec::decode(kind, &json!({"spec": spec})).unwrap())
}

fn entry(mut attributes: Value) -> Entry {
    let mut base = json!({"name": ["ada"], "uuid": ["1"], "class": ["object", "group"]});
    json_patch::merge(&mut base, &attributes.take());
    serde_json::from_value(json!({"attrs": base})).unwrap()
}

fn record(uuid: &str, created: bool, uid: &str) -> Record {
    Record { uuid: Some(uuid.to_owned()), created, uid: uid.to_owned(), ..Record::default() }
}

/// A group called `ada` with the uid `new`, in a tenant's namespace.
#[derive(Clone, Default)]
struct Case {
    record: Option<Record>,
    /// With how many minutes before the resource came.
    departed: Option<(Record, i64)>,
    live: Option<Entry>,
    bin: Option<&'static str>,
    is_home: bool,
    revive: Option<bool>,
    former: Vec<Former>,
    is_new_writer: bool,
    is_inherited: bool,
}

impl Case {
    fn step_for(&self, description: &Description) -> Step {
        let live =
            |id: &str| self.live.clone().filter(|entry| [entry.name(), entry.uuid()].contains(&id)).map(Arc::new);
        bind::decide(&Facts {
            target: &Target { entry: "ada".to_owned(), ..Target::default() },
            description,
            uid: "new",
            created_at: Timestamp::UNIX_EPOCH,
            access: if self.is_home { Access::All } else { Access::Own },
            record: self.record.as_ref(),
            departed: self.departed.as_ref().map(|(record, ago)| (record, Timestamp::from_second(-60 * ago).unwrap())),
            live: &live,
            bin: &self.bin.iter().map(|uuid| ((*uuid).to_owned(), "ada".to_owned())).collect::<HashMap<_, _>>(),
            revive: self.revive,
            is_inherited: self.is_inherited,
            former: &self.former,
            now: Timestamp::from_second(20 * 60).unwrap(),
            is_new_writer: self.is_new_writer,
            window: SignedDuration::from_mins(10),
        })
    }

    fn step(&self) -> Step {
        self.step_for(&described(Kind::Group, json!({})))
    }

    fn reason(&self) -> &'static str {
        if let Step::Wait(blocker) = self.step() { blocker.reason } else { "" }
    }
}

#[test]
fn an_entry_is_recorded_before_it_is_created() {
    let announced = record("new", true, "new");
    assert_eq!(Case::default().step(), Step::Record(announced.clone()));
    assert_eq!(Case { record: Some(announced), ..Case::default() }.step(), Step::Create);
}

#[test]
fn an_entry_whose_uuid_kanidm_chose_is_known_by_its_mark_after_a_crash() {
    let account = described(
        Kind::ServiceAccount,
        json!({"serviceAccountAttributes": {"displayname": "A", "entryManagedBy": "b"}}),
    );
    let announced = Case { record: Some(Record { uuid: None, ..record("", true, "new") }), ..Case::default() };
    assert_eq!(announced.step_for(&account), Step::Create);
    let made_by = |uid| Some(entry(json!({"class": account.classes, "description": [birthmark(uid)]})));
    assert_eq!(
        Case { live: made_by("new"), ..announced.clone() }.step_for(&account),
        Step::Record(record("1", true, "new"))
    );
    assert!(
        matches!(Case { live: made_by("other"), ..announced }.step_for(&account), Step::Wait(blocker) if blocker.reason == "EntryExists")
    );
}

#[test]
fn what_exists_is_only_found_and_only_from_home() {
    let existing = Case { live: Some(entry(json!({}))), ..Case::default() };
    assert_eq!(existing.reason(), "EntryExists");
    assert_eq!(Case { is_home: true, ..existing.clone() }.step(), Step::Record(record("1", false, "new")));
    assert_eq!(Case { is_inherited: true, ..existing.clone() }.step(), Step::Record(record("1", true, "new")));
    let replaced = Case { record: Some(record("0", true, "new")), ..existing.clone() };
    assert_eq!(replaced.reason(), "EntryExists", "a record is for one entry, not for a name");
    let built_in = Case {
        live: Some(entry(json!({"uuid": [BUILT_IN]}))),
        record: Some(record(BUILT_IN, false, "new")),
        ..existing
    };
    assert_eq!(built_in.reason(), "EntryBuiltIn");
    assert_eq!(
        Case { live: Some(entry(json!({"class": ["person"]}))), is_home: true, ..Case::default() }.reason(),
        "NameTaken"
    );
}

#[test]
fn a_record_follows_a_rename_a_restore_and_a_retained_entry() {
    let renamed =
        Case { record: Some(record("1", true, "new")), live: Some(entry(json!({"name": ["eve"]}))), ..Case::default() };
    assert_eq!(renamed.step(), Step::Keep);
    let old = record("1", true, "old");
    let live = Some(entry(json!({})));
    for case in [
        Case { record: Some(old.clone()), live: live.clone(), ..Case::default() },
        Case { departed: Some((old, 100_000)), live, ..Case::default() },
    ] {
        assert_eq!(case.step(), Step::Record(record("1", true, "new")));
    }
}

#[test]
fn a_deleted_entry_comes_back_unasked_only_for_ten_minutes() {
    let deleted = |ago, revive| Case {
        departed: Some((record("1", true, "old"), ago)),
        bin: Some("1"),
        revive,
        ..Case::default()
    };
    let revival = Step::Revive("1".to_owned());
    let anew = Step::Record(record("new", true, "new"));
    assert_eq!(deleted(10, None).step(), revival);
    assert_eq!(deleted(11, None).reason(), "AwaitingRevive");
    assert_eq!(Case { record: Some(record("1", true, "old")), ..deleted(11, None) }.reason(), "AwaitingRevive");
    assert_eq!(deleted(11, Some(true)).step(), revival);
    assert_eq!(deleted(1, Some(false)).step(), Step::Record(declined("new", "new")));
    assert_eq!(Case { bin: None, ..deleted(11, None) }.step(), anew, "it has left the recycle bin");
    assert_eq!(
        Case { departed: None, is_home: true, ..deleted(1, Some(true)) }.step(),
        anew,
        "it was another resource's"
    );

    let by_hand = Case { record: Some(record("new", true, "new")), bin: Some("new"), ..Case::default() };
    assert_eq!(by_hand.step(), Step::Revive("new".to_owned()));
    assert_eq!(Case { revive: Some(false), ..by_hand }.step(), Step::Record(declined(&bind::successor("new"), "new")));
}

fn declined(uuid: &str, uid: &str) -> Record {
    Record { declined: true, ..record(uuid, true, uid) }
}

#[test]
fn an_old_no_does_not_turn_a_later_accident_into_a_loss() {
    let binned = Case { bin: Some("1"), revive: Some(false), ..Case::default() };
    let left = |ago| Case { departed: Some((declined("1", "old"), ago)), ..binned.clone() };
    assert_eq!(left(1).step(), Step::Revive("1".to_owned()));
    assert_eq!(left(11).step(), Step::Record(declined("new", "new")));
    assert_eq!(Case { record: Some(declined("1", "new")), ..binned }.step(), Step::Revive("1".to_owned()));
}

#[test]
fn a_deleted_entrys_name_is_kept_from_other_tenants_and_for_a_while_from_its_rivals() {
    // The resource came at minute 0, and it is minute 20.
    let after = |minute: i64, is_neighbour| Case {
        bin: Some("1"),
        former: vec![Former { uuid: "1".to_owned(), at: Timestamp::from_second(60 * minute).unwrap(), is_neighbour }],
        ..Case::default()
    };
    let anew = Step::Record(record("new", true, "new"));
    assert_eq!(after(-1, false).reason(), "NameTaken");
    assert_eq!(Case { former: vec![], ..after(-1, false) }.reason(), "NameTaken");
    assert_eq!(Case { is_home: true, ..after(-1, false) }.step(), anew);
    assert_eq!(after(-1, true).step(), anew);
    assert_eq!(after(10, true).reason(), "NameTaken");
    assert_eq!(after(9, true).step(), anew);
}

#[test]
fn a_new_writer_is_given_time_to_receive_an_entry_whose_uuid_kanidm_chose() {
    let account = described(
        Kind::ServiceAccount,
        json!({"serviceAccountAttributes": {"displayname": "A", "entryManagedBy": "b"}}),
    );
    let step = |is_new_writer| {
        Case { record: Some(record("1", true, "new")), is_new_writer, ..Case::default() }.step_for(&account)
    };
    assert!(matches!(step(true), Step::Wait(blocker) if blocker.reason == "AwaitingEntries"));
    assert_eq!(step(false), Step::Record(Record { uuid: None, ..record("", true, "new") }));
}

/// Every request and missing name, with any entry existing whose name does not start with `no`.
fn gap(kind: Kind, spec: Value, attributes: Value) -> Vec<String> {
    let resolve = |id: &str| (!id.starts_with("no")).then(|| id.to_owned());
    let wants: Vec<_> = described(kind, spec).wants().cloned().collect();
    let gap = diff::compare(
        &wants,
        &entry(attributes),
        &Surroundings { kanidm: "idm", resolve: &resolve, was_sent: &|_, value| value != "New", hides_validity: false },
    );
    let lines = gap.requests.into_iter().flat_map(|request| match request.body {
        Some(body) if body.is_object() => {
            body["modlist"]["mods"].as_array().unwrap().iter().map(Value::to_string).collect()
        }
        body => vec![format!("{} {} {}", request.method, request.path, json!(body))],
    });
    lines.map(|line| line.replace('"', "")).chain(gap.missing).collect()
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
    assert_eq!(gap(Kind::Person, person, stored), [""; 0]);
    let swapped = gap(Kind::Group, json!({"mail": ["b@x", "a@x"]}), json!({"mail": ["a@x", "b@x"]}));
    assert_eq!(swapped, ["{purged:mail}", "{present:[mail,b@x]}", "{present:[mail,a@x]}"]);
}

#[test]
fn members_go_ahead_without_those_that_are_missing_and_kaniward_stays_in() {
    let spec = json!({"members": ["Bob@idm.example.com", "cy", "nobody"], "entryManagedBy": "none"});
    let members = ["bob@d", "dan@d", "idm_admin@d", "kaniward-0123456789ab@d"];
    let stored = json!({"uuid": [BUILT_IN], "member": members, "entry_managed_by": ["old@d"]});
    assert_eq!(gap(Kind::Group, spec, stored), ["{removed:[member,dan]}", "{present:[member,cy]}", "nobody", "none"]);
}

#[test]
fn a_key_that_leaves_an_account_policy_is_reset() {
    let stored = json!({"class": ["account_policy"], "privilege_expiry": ["600"], "authsession_expiry": ["60"]});
    assert_eq!(
        gap(Kind::Group, json!({"accountPolicy": {"privilegeExpiry": 600}}), stored.clone()),
        ["{purged:authsession_expiry}"]
    );
    assert_eq!(gap(Kind::Group, json!({}), stored), [""; 0]);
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
    assert_eq!(gap(Kind::OAuth2Client, spec, stored), expected);
}

#[test]
fn what_only_a_manager_sees_is_sent_when_it_changes() {
    let named = |name: &str| {
        let spec = json!({"serviceAccountAttributes": {"displayname": name, "entryManagedBy": "team"}});
        gap(Kind::ServiceAccount, spec, json!({"class": ["service_account"], "entry_managed_by": ["team@d"]}))
    };
    assert_eq!(
        (named("Old").len(), named("New").join(" ")),
        (0, "{purged:displayname} {present:[displayname,New]}".to_owned())
    );
}

#[test]
fn no_admitted_name_breaks_out_of_its_place_in_a_url() {
    let mut admitted = 0;
    for text in crate::testing::hostile::texts() {
        for (name, group, claim) in [(text.as_str(), "g", "c"), ("ada", &text, "c"), ("ada", "g", &text)] {
            let spec = json!({
                "kanidmRef": {"name": "idm"}, "kanidmName": name, "displayname": "App", "origin": "https://a.example", "redirectUrl": [],
                "claimMap": [{"name": claim, "valuesMap": [{"group": group, "values": ["v"]}]}],
            });
            let target = Target::of("a", "a", &spec);
            let decoded = Spec::decode(Kind::OAuth2Client, &json!({"spec": spec})).unwrap();
            if kaniward_api::rules::check_identity(&kube::api::ObjectMeta::default(), &target, &decoded, None)
                .iter()
                .any(kaniward_api::Finding::is_error)
            {
                continue;
            }
            let sent = gap(Kind::OAuth2Client, spec, json!({"name": [name]}));
            let path = sent.iter().find(|line| line.contains("_claimmap")).unwrap().split(' ').nth(1).unwrap();
            let url = url::Url::parse(&format!("https://kanidm{path}")).unwrap();
            assert!(
                url.path() == path && !path.contains('%') && url.path_segments().unwrap().count() == 6,
                "{text:?}: {path}"
            );
            admitted += 1;
        }
    }
    assert!(admitted > 100, "{admitted}");
}
