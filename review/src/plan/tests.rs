//! Plans as reviewers read them. That Kanidm agrees is tested against the real server.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::testing::*;

fn between(old: &[Value], new: &[Value]) -> Plan {
    let tenants = Tenants::default();
    offline(kanidm(), manifests(old, &tenants), manifests(new, &tenants), NOW)
}

/// The lines of the section whose title starts with `title`.
fn section(plan: Plan, title: &str) -> Vec<String> {
    let text = to_text(&[plan]);
    let lines = text.lines().skip_while(|line| !(line.starts_with(title) && line.ends_with(':'))).skip(1);
    lines.take_while(|line| !line.is_empty()).map(str::to_owned).collect()
}

fn company() -> Vec<Value> {
    vec![
        person("ada", &json!({})),
        person("bob", &json!({})),
        group("sales", &["bob"], &json!({})),
        group("admins", &["ada"], &json!({})),
        client("grafana", &[("admins", "openid")], &json!({})),
    ]
}

/// The company, with these objects added or in place of those with their names.
fn with(changes: &[Value]) -> Vec<Value> {
    let is_kept = |object: &Value| changes.iter().all(|change| change["metadata"] != object["metadata"]);
    company().into_iter().filter(is_kept).chain(changes.iter().cloned()).collect()
}

#[test]
fn a_nested_group_is_shown_as_who_gains_what_and_why() {
    let plan = between(&company(), &with(&[group("admins", &["ada", "sales"], &json!({}))]));
    assert_eq!(plan.categories(), [Category::Gain].into());
    let expected = "\
Kanidm home/idm

Access:
+ bob gains grafana (openid) through sales → admins

Entries:
~ group admins
~   members: added \"sales\"

Access changes for 1 account. Entries: 0 to create, 1 to change, 0 to delete.
";
    assert_eq!(to_text(&[plan]), expected);
    assert_eq!(to_text(&[between(&company(), &company())]), "No changes.\n");
}

#[test]
fn each_kind_of_access_has_its_line() {
    let attributes = |more: Value| json!({"personAttributes": more});
    let extras = json!({
        "supScopeMap": [{"group": "idm_all_persons", "scopes": ["audit"]}],
        "claimMap": [{"name": "role", "valuesMap": [{"group": "idm_all_persons", "values": ["viewer"]}]}],
    });
    let policy = |policy: Value| json!({"members": null, "accountPolicy": policy});
    let cases: [(Vec<Value>, &[&str]); 11] = [
        // A second path, and a cycle, change nothing for whoever had the right.
        (vec![group("admins", &["ada", "ops"], &json!({})), group("ops", &["ada", "admins"], &json!({}))], &[]),
        (vec![group("admins", &["ops"], &json!({})), group("ops", &["ada"], &json!({}))], &[]),
        (vec![group("admins", &[], &json!({}))], &["- ada loses grafana (openid) through admins"]),
        (
            vec![group("idm_admins", &["sales"], &json!({}))],
            &["+ bob gains admin rights (idm_admins) through sales → idm_admins"],
        ),
        (
            vec![group("admins", &["ada"], &json!({"entryManagedBy": "sales"}))],
            &["+ bob gains management of admins through sales"],
        ),
        // Bob cannot log in to it, so its claims and supplementary scopes are nothing to him.
        (
            vec![client("grafana", &[("admins", "openid")], &extras)],
            &[
                "+ ada gains grafana (supplementary: audit) through idm_all_persons",
                "+ ada gains grafana (claim role: viewer) through idm_all_persons",
            ],
        ),
        (
            vec![
                person("bob", &json!({"posixAttributes": {}})),
                group("sales", &["ada", "bob"], &json!({"posixAttributes": {}})),
            ],
            &["+ bob gains POSIX login", "+ bob gains POSIX group sales through sales"],
        ),
        (
            vec![
                group("idm_all_persons", &[], &policy(json!({"credentialTypeMinimum": "any"}))),
                group("admins", &["ada"], &json!({"accountPolicy": {"credentialTypeMinimum": "passkey"}})),
            ],
            &[
                "~ bob gets a weaker policy (credentialTypeMinimum: mfa → any) through idm_all_persons",
                "~ ada gets a stronger policy (credentialTypeMinimum: mfa → passkey) through admins",
            ],
        ),
        (
            vec![person("ada", &attributes(json!({"accountExpire": PAST})))],
            &["- ada is locked out since 2020-01-01T00:00:00Z", "- ada loses grafana (openid) through admins"],
        ),
        (
            vec![person("ada", &attributes(json!({"accountExpire": SOON})))],
            &["- ada is locked out from 2027-01-20T00:00:00Z"],
        ),
        (
            vec![
                person("eve", &attributes(json!({"accountValidFrom": SOON}))),
                group("admins", &["ada", "eve"], &json!({})),
            ],
            &["+ eve gains grafana (openid) from 2027-01-20T00:00:00Z through admins"],
        ),
    ];
    for (changes, expected) in cases {
        assert_eq!(section(between(&company(), &with(&changes)), "Access"), expected, "{changes:#?}");
    }
}

#[test]
fn a_thousand_people_with_one_change_are_one_line() {
    let names: Vec<_> = (0..1000).map(|number| format!("p{number:03}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut old = with(&[group("east", &names[..500], &json!({})), group("west", &names[500..], &json!({}))]);
    old.extend(names.iter().map(|name| person(name, &json!({}))));
    let mut new = old.clone();
    new[3] = group("admins", &["ada", "east", "west"], &json!({}));
    let line = "+ 1000 accounts (p000, p001, p002 and 997 more) gain grafana (openid) through (east, west) → admins";
    assert_eq!(section(between(&old, &new), "Access"), [line]);
}

#[test]
fn what_the_manifests_do_not_show_is_said_and_counts_for_fail_on() {
    let unlisted = json!({"members": null});
    let old = with(&[group("support", &[], &unlisted)]);
    let new =
        with(&[group("support", &[], &unlisted), group("idm_service_desk", &["support", "stranger"], &json!({}))]);
    let plan = between(&old, &new);
    assert!(plan.access.is_empty() && plan.categories().contains(&Category::Admin));
    let expected = [
        "? whoever is, or is in, stranger, support may gain admin rights (idm_service_desk) through idm_service_desk",
        "? whoever is, or is in, idm_service_desk may lose admin rights (idm_service_desk)",
    ];
    assert_eq!(section(plan, "Accounts that"), expected);
    let notes = section(between(&company(), &company()[1..]), "Notes");
    assert!(notes[0].ends_with("if they were found in Kanidm and not adopted: ada"), "{notes:?}");
}

#[test]
fn live_it_sees_members_added_by_hand_and_prunes_only_what_the_controller_would_delete() {
    let retained = person("kim", &json!({"deletionPolicy": "Retain"}));
    let made = with(&[group("admins", &["ada", "eve"], &json!({})), person("eve", &json!({})), retained.clone()]);
    let [ada, bob, sales, admins, grafana] = &company()[..] else { panic!() };
    let before = live(&made, &[(ada, true), (bob, false), (admins, true), (grafana, true), (&retained, true)]);
    let tenants = Tenants::default();
    let plan = || against(&before, manifests(&[sales.clone(), admins.clone(), grafana.clone()], &tenants), NOW);
    assert_eq!(section(plan(), "Access"), ["- ada is deleted", "- ada, eve lose grafana (openid) through admins"]);
    let entries = [
        "- person ada",
        "- person bob loses its resource, and stays in Kanidm",
        "- person kim loses its resource, and stays in Kanidm",
        "~ group admins",
        "~   members: removed \"eve\"",
    ];
    assert_eq!(section(plan(), "Entries"), entries);
    assert_eq!(plan().found, ["sales"]);
    assert_eq!(plan().notes, ["These are referred to and do not exist, so resources will wait for them: ada"]);
}

#[test]
fn no_grant_hides_behind_a_pause_a_built_in_group_or_a_credential() {
    let mut paused = company();
    paused[4]["metadata"]["annotations"] = json!({"kaniop.rs/paused": "true"});
    let mut joined = paused.clone();
    joined[3] = group("admins", &["ada", "bob"], &json!({}));
    assert_eq!(section(between(&paused, &joined), "Access"), ["+ bob gains grafana (openid) through admins"]);
    for (change, category) in [
        (group("admins", &["ada"], &json!({"entryManagedBy": "idm_people_self_name_write"})), Category::Admin),
        (group("idm_account_mail_read", &["bob"], &json!({})), Category::Gain),
        (person("ada", &json!({"passwordSecretRef": {"name": "mine"}})), Category::Credential),
    ] {
        let plan = between(&company(), &with(&[change]));
        assert!(plan.has_changes() && plan.categories().contains(&category), "{plan:#?}");
    }
}

#[test]
fn a_tenant_that_may_not_take_an_entry_changes_nothing() {
    let kanidm = json!({"kind": "Kanidm", "metadata": {"name": "idm", "namespace": "home"}, "spec": {"groupNamespaceSelector": {}}});
    let tenants = Tenants::of(&[kanidm, json!({"kind": "Namespace", "metadata": {"name": "tenant"}})]);
    let mut grab = group("admins", &["bob"], &json!({}));
    grab["metadata"]["namespace"] = json!("tenant");
    let plan = against(&live(&company(), &[]), manifests(&[grab], &tenants), NOW);
    assert!(!plan.has_changes() && plan.notes[0].contains("its namespace may not take that over"), "{plan:?}");
}

#[test]
fn names_stay_text_in_markdown_and_a_long_plan_fits_a_comment() {
    let hostile = "```` @everyone <img src=x> \u{202e}";
    let new = with(&[person("ada", &json!({"personAttributes": {"displayname": hostile}}))]);
    let markdown = to_markdown(&[between(&company(), &new)]);
    let parts: Vec<_> = markdown.split("`````").collect();
    assert!(parts.len() == 3 && parts[1].contains("```` @everyone") && !markdown.contains('\u{202e}'), "{markdown}");

    let many: Vec<_> = (0..5000).map(|number| group(&format!("team-{number}"), &[], &json!({}))).collect();
    let markdown = to_markdown(&[between(&[], &many)]);
    assert!(markdown.len() < 65_536 && markdown.contains("more lines do not fit"), "{}", markdown.len());
}

/// Only some accounts are compared, so this holds the choice of them against a naive closure over all.
#[test]
fn no_change_of_access_is_missed_in_random_directories() {
    let random = |rng: &mut fastrand::Rng| {
        let names = ["p0", "p1", "p2", "p3", "g0", "g1", "g2", "g3", "g4", "idm_all_persons"];
        let mut objects: Vec<_> = names[..4].iter().map(|name| person(name, &json!({}))).collect();
        for name in &names[4..9] {
            objects.push(group(name, &names.into_iter().filter(|_| rng.u8(..7) == 0).collect::<Vec<_>>(), &json!({})));
        }
        let scopes = names[4..].iter().filter(|_| rng.u8(..4) == 0).map(|group| (*group, *group));
        objects.push(client("app", &scopes.collect::<Vec<_>>(), &json!({})));
        objects
    };
    let scopes = |objects: &[Value]| {
        let mut all = BTreeSet::new();
        for person in ["p0", "p1", "p2", "p3"] {
            let mut groups = vec![json!(person), json!("idm_all_persons")];
            for group in objects[4..9].iter().cycle().take(25) {
                if group["spec"]["members"].as_array().unwrap().iter().any(|member| groups.contains(member)) {
                    groups.push(group["spec"]["kanidmName"].clone());
                }
            }
            let given = objects[9]["spec"]["scopeMap"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|each| groups.contains(&each["group"]));
            all.extend(given.map(|each| format!("{person} {}", each["group"].as_str().unwrap())));
        }
        all
    };
    let mut changed = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let old = random(&mut rng);
        let mut new = old.clone();
        let index = rng.usize(4..10);
        new[index] = random(&mut rng).remove(index);
        let plan = between(&old, &new);
        let planned = |verb| {
            let lines = plan.access.iter().filter(move |line| line.change == verb);
            let pairs = lines.flat_map(|line| {
                line.accounts.iter().flat_map(|who| line.values.iter().map(|scope| format!("{} {scope}", who.name)))
            });
            pairs.collect::<BTreeSet<_>>()
        };
        assert_eq!(planned(Verb::Gains), &scopes(&new) - &scopes(&old), "seed {seed}");
        assert_eq!(planned(Verb::Loses), &scopes(&old) - &scopes(&new), "seed {seed}");
        changed += usize::from(!plan.access.is_empty());
    }
    assert!(changed > 50, "{changed}");
}

#[test]
fn a_rename_changes_nobodys_access_on_the_same_resource_or_on_a_new_one() {
    let same = person("ada", &json!({"kanidmName": "ada.king", "renamedFrom": "ada"}));
    let mut new = same.clone();
    new["metadata"]["name"] = json!("king");
    for (renamed, listed_as) in [(&same, "ada"), (&same, "ada.king"), (&new, "ada"), (&new, "ada.king")] {
        let mut after = with(&[group("admins", &[listed_as], &json!({}))]);
        after[0] = renamed.clone();
        let plan = between(&company(), &after);
        assert!(plan.categories().is_empty() && plan.notes.is_empty(), "{plan:#?}");
        assert_eq!(section(plan, "Entries"), ["~ person ada.king", "~   name: \"ada\" → \"ada.king\""]);
        assert!(!between(&after, &after).has_changes());
    }
    let mut namesake = person("ada", &json!({}));
    namesake["metadata"]["name"] = json!("namesake");
    for (old, new, obstacle) in [
        (company(), with(&[new]), "it cannot rename ada"),
        (company(), with(&[person("ada", &json!({"kanidmName": "eve"}))]), "admission denies a new name"),
        (with(std::slice::from_ref(&same)), with(&[same, namesake]), "another resource has ada in renamedFrom"),
    ] {
        let plan = between(&old, &new);
        assert!(!plan.has_changes() && plan.notes[0].contains(obstacle), "{plan:#?}");
    }
}

#[test]
fn a_removed_line_is_a_loss_or_a_warning_as_the_policy_says() {
    let extra = json!({"supScopeMap": [{"group": "admins", "scopes": ["admin"]}]});
    let old = with(&[client("grafana", &[("admins", "openid")], &extra)]);
    let under = |policy: Value, new: &[Value]| {
        let metadata = json!({"name": "idm", "namespace": "home"});
        let tenants =
            Tenants::of(&[json!({"kind": "Kanidm", "metadata": metadata, "spec": {"identityPolicy": policy}})]);
        offline(kanidm(), manifests(&old, &tenants), manifests(new, &tenants), NOW)
    };
    let left = under(json!({}), &company());
    assert!(!left.has_changes());
    assert_eq!(left.notes, ["Removing these fields changes nothing in Kanidm: spec.supScopeMap of grafana"]);
    let withdrawn = under(json!({"omittedFields": "Withdraw"}), &company());
    assert_eq!(section(withdrawn, "Access"), ["- ada loses grafana (supplementary: admin) through admins"]);
    let pruned = under(json!({"deletionBrake": {"count": 2}}), &[]);
    assert!(pruned.notes.iter().any(|note| note.contains("at most 2 entries")), "{pruned:#?}");
}

#[test]
fn a_lock_its_end_and_an_additive_list_show_as_access() {
    let locked = with(&[person("ada", &json!({"disabled": true}))]);
    let lines = ["- ada is locked out", "- ada loses grafana (openid) through admins"];
    assert_eq!(section(between(&company(), &locked), "Access"), lines);
    assert_eq!(section(between(&locked, &company()), "Access")[1], "+ ada gains grafana (openid) through admins");
    let additive = |members| with(&[group("admins", members, &json!({"membersPolicy": "Additive"}))]);
    assert_eq!(section(between(&additive(&["ada"]), &additive(&[])), "Access"), lines[1..]);
}
