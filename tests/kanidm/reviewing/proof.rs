//! What a plan says against what Kanidm then does, for random directories and changes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use fastrand::Rng;
use kaniward_harness::Scratch;
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::list;
use crate::{
    client::block_on,
    cluster::{PODS, Site},
    identities::{credentials::PASSWORD, open_site, target},
};

crate::tests![
    a_plan_says_what_kanidm_then_reports_and_puts_in_tokens,
    access_that_a_cycle_holds_on_to_is_warned_of_and_audited
];

const ROUNDS: u64 = 8;
/// These two can log in, and are never deleted or locked.
const PEOPLE: [&str; 2] = ["p0", "p1"];
/// Kanidm keeps Kaniward from changing the members of admin groups, so these never change themselves.
const ADMINS: [&str; 2] = ["boss0", "boss1"];
const RING: [&str; 2] = ["ring0", "ring1"];
const CLIENTS: [&str; 2] = ["app0", "app1"];
const BACK: &str = "https://app.example.com/back";

/// One thing that an account has: its name, and the type, target, claim and value as a plan has them.
type Fact = [String; 5];

fn fact(account: &str, type_: &str, target: &str, claim: &str, value: &str) -> Fact {
    [account, type_, target, claim, value].map(str::to_owned)
}

fn some<T>(rng: &mut Rng, one_in: u8, all: impl IntoIterator<Item = T>) -> Vec<T> {
    all.into_iter().filter(|_| rng.u8(..one_in) == 0).collect()
}

/// Each round has some other groups and persons, whose names no later round uses once they have gone.
fn directory(site: &Site, round: u64) -> Vec<Value> {
    let rng = &mut Rng::with_seed(round);
    let passing = |letter: char, count: u64| (round..round + count).map(move |number| format!("{letter}x{number}"));
    let persons: Vec<_> = PEOPLE.map(str::to_owned).into_iter().chain(passing('p', 5)).collect();
    let groups: Vec<_> = passing('g', 6).collect();
    let mut objects = vec![site.lenient_policy()];
    for name in &persons {
        let mut spec = json!({"posixAttributes": (rng.u8(..5) == 0).then(|| json!({}))});
        if PEOPLE.contains(&name.as_str()) {
            spec["passwordSecretRef"] = json!({"name": "password"});
        } else if rng.u8(..3) == 0 {
            let time = if rng.bool() { "2020-01-01T00:00:00Z" } else { "2090-01-01T00:00:00Z" };
            spec["personAttributes"] = json!({"accountExpire": time});
        }
        objects.push(site.person(name, &spec));
    }
    // The cycle is at the top, since Kanidm would not take it out of another group.
    for (name, next) in RING.into_iter().zip(RING.into_iter().rev()) {
        let members = some(rng, 6, persons.iter().chain(&groups).map(String::as_str));
        objects.push(site.group(name, &json!({"members": ([members, vec![next]].concat())})));
    }
    for (index, name) in groups.iter().enumerate() {
        let members = [some(rng, 4, &persons), some(rng, 3, &groups[..index])].concat();
        // A list that is omitted stays as it was, apart from those who are deleted.
        let spec = json!({"members": (rng.u8(..5) > 0).then_some(members), "posixAttributes": (rng.u8(..6) == 0).then(|| json!({}))});
        objects.push(site.group(name, &spec));
    }
    objects.extend(ADMINS.map(|name| site.person(name, &json!({}))));
    objects.push(site.group("desk", &json!({"kanidmName": "idm_service_desk", "members": some(rng, 2, ADMINS)})));
    for name in CLIENTS {
        let mut map = |key: &str, values: [&str; 3]| -> Vec<_> {
            let chosen = some(rng, 3, groups.iter().map(String::as_str).chain(RING).chain(["idm_all_persons"]));
            chosen.into_iter().map(|group| json!({"group": group, key: [values[0], values[rng.usize(1..3)]]})).collect()
        };
        let spec = json!({
            "scopeMap": map("scopes", ["openid", "read", "write"]),
            "supScopeMap": map("scopes", ["extra", "one", "two"]),
            "claimMap": [{"name": "role", "valuesMap": map("values", ["staff", "dev", "ops"])}],
            "disableConsentPrompt": true,
        });
        objects.push(site.oauth2(name, &spec));
    }
    objects
}

fn texts(values: &Value) -> impl Iterator<Item = &str> {
    values.as_array().into_iter().flatten().map(|value| value.as_str().unwrap())
}

/// From the groups that Kanidm has worked out for each person, and the maps in its own words.
fn reported(site: &Site) -> BTreeSet<Fact> {
    let all = |route: &str| -> BTreeMap<String, Value> {
        let entries = site.call(Method::GET, route, None).as_array().unwrap().clone();
        entries
            .into_iter()
            .map(|entry| (entry["attrs"]["name"][0].as_str().unwrap().to_owned(), entry["attrs"].clone()))
            .collect()
    };
    let groups = all("/v1/group");
    let clients = all("/v1/oauth2");
    let mut facts = BTreeSet::new();
    for (name, person) in
        all("/v1/person").iter().filter(|(_, each)| !texts(&each["account_expire"]).any(|time| time < "2021"))
    {
        let is_in = |group: &str| {
            texts(&person["memberof"]).any(|own| own == group || own == format!("{group}@idm.example.com"))
        };
        facts.extend(is_in("idm_service_desk").then(|| fact(name, "admin", "idm_service_desk", "", "")));
        if texts(&person["class"]).any(|class| class == "posixaccount") {
            facts.insert(fact(name, "posix-login", "", "", ""));
            let posix = groups.iter().filter(|(group, entry)| is_in(group) && entry["gidnumber"].is_array());
            facts.extend(posix.map(|(group, _)| fact(name, "posix-group", group, "", "")));
        }
        for (client, entry) in &clients {
            let scopes = |attribute: &str| -> Vec<_> {
                let own = texts(&entry[attribute]).filter(|text| is_in(text.split(':').next().unwrap()));
                own.flat_map(|text| text.split('"').skip(1).step_by(2)).collect()
            };
            if scopes("oauth2_rs_scope_map").is_empty() {
                continue;
            }
            for (attribute, type_) in
                [("oauth2_rs_scope_map", "client"), ("oauth2_rs_sup_scope_map", "supplementary-scopes")]
            {
                facts.extend(scopes(attribute).into_iter().map(|scope| fact(name, type_, client, "", scope)));
            }
            let claims = texts(&entry["oauth2_rs_claim_map"]).filter(|text| is_in(text.split(':').nth(1).unwrap()));
            let values = claims.flat_map(|text| text.split('"').nth(1).unwrap().split(','));
            facts.extend(values.map(|value| fact(name, "claim", client, "role", value)));
        }
    }
    facts
}

/// `facts` after the gains and losses of a plan, each of which must really be one.
fn after(facts: &BTreeSet<Fact>, plan: &str) -> BTreeSet<Fact> {
    let mut facts = facts.clone();
    let plan: Value = serde_json::from_str(plan).unwrap();
    for line in plan["kanidms"][0]["access"].as_array().unwrap() {
        let text = |field: &str| line[field].as_str().unwrap_or_default();
        let values: Vec<_> = texts(&line["values"]).chain((line["values"] == json!([])).then_some("")).collect();
        for account in line["accounts"].as_array().unwrap() {
            for value in &values {
                let fact = fact(account["name"].as_str().unwrap(), text("type"), text("target"), text("claim"), value);
                match text("change") {
                    "gains" => assert!(facts.insert(fact), "{line}"),
                    "loses" => assert!(facts.remove(&fact), "{line}"),
                    _ => {}
                }
            }
        }
    }
    facts
}

/// The scopes of a real access token and the claims of its ID token, for a login that asks for `scopes`.
fn log_in(site: &Site, person: &str, client_id: &str, scopes: &str) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    // The example of RFC 7636.
    let verifier = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
    let request = json!({
        "response_type": "code", "client_id": client_id, "state": "s", "redirect_uri": BACK, "scope": scopes,
        "code_challenge": "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM", "code_challenge_method": "S256",
    });
    let client = site.client(PODS[0])?;
    let granted =
        client.send(client.login(person, PASSWORD)?.request(Method::POST, "/oauth2/authorise").json(&request))?;
    let location: Url = granted.headers()["location"].to_str()?.parse()?;
    let code = location.query_pairs().find(|(key, _)| key == "code").unwrap().1;
    let secret = site.secret(&format!("{client_id}-kanidm-oauth2-credentials"), "CLIENT_SECRET");
    let exchange = client.request(Method::POST, "/oauth2/token").basic_auth(client_id, Some(secret));
    let form = format!("grant_type=authorization_code&code={code}&redirect_uri={BACK}&code_verifier={verifier}");
    let tokens: Value =
        block_on(client.send(exchange.header("content-type", "application/x-www-form-urlencoded").body(form))?.json())?;
    let payload = BASE64_URL_SAFE_NO_PAD.decode(tokens["id_token"].as_str().unwrap().split('.').nth(1).unwrap())?;
    let roles = texts(&serde_json::from_slice::<Value>(&payload)?["role"]).map(str::to_owned).collect();
    Ok((tokens["scope"].as_str().unwrap().split(' ').map(str::to_owned).collect(), roles))
}

/// Returns whether the person could log in.
fn check_token(site: &Site, facts: &BTreeSet<Fact>, person: &str, client: &str) -> bool {
    let values = |type_: &str| -> BTreeSet<_> {
        facts.iter().filter(|fact| fact[..3] == [person, type_, client]).map(|fact| fact[4].clone()).collect()
    };
    let scopes = values("client");
    if let Some(lacking) = ["openid", "read", "write"].into_iter().find(|scope| !scopes.contains(*scope)) {
        let refusal = log_in(site, person, client, &format!("openid {lacking}")).unwrap_err();
        assert!(refusal.to_string().contains("403"), "{person} {client} {lacking}: {refusal}");
    }
    if !scopes.is_empty() {
        let asked = scopes.iter().map(String::as_str).collect::<Vec<_>>().join(" ");
        let expected = (&scopes | &values("supplementary-scopes"), values("claim"));
        assert_eq!(log_in(site, person, client, &asked).unwrap(), expected, "{person} {client}");
    }
    !scopes.is_empty()
}

fn a_plan_says_what_kanidm_then_reports_and_puts_in_tokens() {
    let site = open_site("proof");
    site.kubectl.put_secret("password", &json!({"password": PASSWORD})).unwrap();
    let scratch = Scratch::new().unwrap();
    let base = scratch.join("old.json");
    let mut old = vec![];
    let mut facts = BTreeSet::new();
    let mut changes = 0;
    let mut logins = 0;
    for round in 0..ROUNDS {
        let mut new = directory(&site, round);
        let input = list(&new).to_string();
        let live = after(&facts, &site.kaniward("plan --live - -o json", &input));
        std::fs::write(&base, list(&old).to_string()).unwrap();
        let offline =
            site.kaniward(&format!("plan -n {} --base {} - -o json", site.kubectl.namespace, base.display()), &input);
        let offline = after(&facts, &offline);

        site.kubectl.send("apply", &list(&new)).unwrap();
        for gone in old.iter().map(target).filter(|name| new.iter().all(|object| target(object) != *name)) {
            site.kubectl.delete(&gone).unwrap();
        }
        site.await_identities();
        let actual = reported(&site);
        assert_eq!((&live ^ &actual, &offline ^ &actual), (BTreeSet::new(), BTreeSet::new()), "round {round}");
        assert_eq!(site.kaniward("plan --live - --detailed-exitcode", &input), "No changes.\n", "round {round}");
        changes += (&facts ^ &actual).len();
        facts = actual;
        let pick = usize::from(round % 2 == 0);
        logins += CLIENTS.into_iter().filter(|client| check_token(&site, &facts, PEOPLE[pick], client)).count();

        // A field that is omitted keeps its value, which the next round's base must show for the offline plan to know it.
        for object in &mut new {
            if let Some(earlier) = old.iter().find(|earlier| target(earlier) == target(object)) {
                *object = crate::cluster::merged(earlier.clone(), object);
                if let Some(members) = object["spec"].get_mut("members").and_then(Value::as_array_mut) {
                    members.retain(|member| !format!("px{0} gx{0}", round - 1).split(' ').any(|gone| member == gone));
                }
            }
        }
        old = new;
    }
    println!("{changes} changes of access and {logins} tokens were as planned");
    assert!(changes > 100 && logins > 4);
}

fn access_that_a_cycle_holds_on_to_is_warned_of_and_audited() {
    let site = open_site("cycle");
    let manifests = |admins: &[&str], ring: &[&str]| {
        list(&[
            site.person("ada", &json!({})),
            site.group("team", &json!({"members": ["ada", "ring"]})),
            site.group("ring", &json!({"members": ring})),
            site.group("admins", &json!({"members": admins})),
            site.oauth2("git", &json!({"scopeMap": [{"group": "admins", "scopes": ["openid"]}]})),
        ])
    };
    let plan_and_apply = |manifests: Value| {
        let plan = site.kaniward("plan --live -", &manifests.to_string());
        site.kubectl.send("apply", &manifests).unwrap();
        site.await_identities();
        plan
    };
    plan_and_apply(manifests(&["team"], &["team"]));
    assert!(plan_and_apply(manifests(&[], &["team"])).contains("may keep what they lose here: ring, team"));
    assert_eq!(reported(&site), [fact("ada", "client", "git", "", "openid")].into(), "Kanidm has been corrected");
    assert!(site.kaniward("audit idm client git -o csv", "").contains("ada,active,git (openid),team → admins"));
    assert!(site.kaniward("audit idm unmanaged -o csv", "").contains("membership held by a cycle,team,admins"));

    assert!(plan_and_apply(manifests(&[], &[])).contains("- ada loses git (openid)"));
    assert_eq!(reported(&site), BTreeSet::new());
}
