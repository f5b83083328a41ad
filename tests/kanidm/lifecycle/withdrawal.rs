//! Fields, members and settings that leave a spec.

use kaniward_harness::until;
use reqwest::Method;
use serde_json::{Value, json};

use super::SSH_KEYS;
use crate::{
    cluster::{PODS, Site, merged},
    identities::applied,
};

crate::tests![
    a_field_that_leaves_a_spec_stays_or_goes_as_the_policy_says,
    an_additive_group_keeps_only_what_was_added_in_kanidm,
    the_domain_follows_its_settings_and_an_ldap_application_follows_the_domain,
];

/// Each kind's route, a resource with every optional field that has a default, and one with none.
fn resources(site: &Site, name: &str, is_full: bool) -> [(String, Value); 4] {
    let own = |kind: &str| format!("{name}-{kind}");
    let account = |kind: &str| {
        let mail = [format!("{}@example.com", own(kind))];
        json!({"mail": mail, "accountValidFrom": "2020-01-01T00:00:00Z", "accountExpire": "2090-01-01T00:00:00Z"})
    };
    let unix = |id: u32| json!({"posixAttributes": {"gidnumber": id, "loginshell": "/bin/sh"}, "sshPublicKeys": {"a": SSH_KEYS[0]}});
    let person =
        merged(unix(2001), &json!({"personAttributes": merged(account("person"), &json!({"legalname": "L"}))}));
    let robot = json!({"serviceAccountAttributes": account("robot"), "apiTokens": [{"label": "a"}], "generateCredentials": true});
    let group = json!({
        "description": "D", "entryManagedBy": "team", "members": ["team"], "mail": ["group@example.com"],
        "posixAttributes": {"gidnumber": 2003}, "accountPolicy": {"privilegeExpiry": 60},
    });
    let grants = json!([{"group": "team", "scopes": ["admin"]}]);
    let app = json!({
        "description": "D", "scopeMap": grants, "supScopeMap": grants, "refreshTokenExpiry": 60,
        "claimMap": [{"name": "role", "valuesMap": [{"group": "team", "values": ["x"]}]}],
        "strictRedirectUrl": false, "preferShortUsername": true, "allowInsecureClientDisablePkce": true,
        "jwtLegacyCryptoEnable": true, "disableConsentPrompt": true,
    });
    let spec = |full: Value| if is_full { full } else { json!({}) };
    [
        (format!("person/{}", own("person")), site.person(&own("person"), &spec(person))),
        (format!("service_account/{}", own("robot")), site.robot(&own("robot"), &spec(merged(unix(2002), &robot)))),
        (format!("group/{}", own("group")), site.group(&own("group"), &spec(group))),
        (format!("oauth2/{}", own("app")), site.oauth2(&own("app"), &spec(app))),
    ]
}

fn a_field_that_leaves_a_spec_stays_or_goes_as_the_policy_says() {
    let site = Site::new("withdrawal");
    site.apply(&json!({"spec": {"identityPolicy": {"omittedFields": "Leave"}}}));
    site.await_ready();
    applied(&site.kubectl, &site.group("team", &json!({})));
    let apply = |name, is_full| site.apply_all(&resources(&site, name, is_full).map(|(_, object)| object));
    let entries = |name| resources(&site, name, false).map(|(route, _)| site.entry(&route));
    apply("plain", false);
    apply("full", true);
    let token = site.secret("full-robot-a-api-token", "token");
    site.call(Method::PUT, "/v1/person/plain-person/_attr/legalname", Some(json!(["By hand"])));
    let full = entries("full");
    assert_eq!((&full[3]["description"], &full[3]["oauth2_refresh_token_expiry"]), (&json!(["D"]), &json!(["60"])));

    let warnings = site.kubectl.send("apply", &resources(&site, "full", false)[3].1).unwrap().stderr;
    assert!(warnings.contains("spec.supScopeMap: removing it changes nothing in Kanidm"), "{warnings}");
    apply("full", false);
    assert!(entries("full") == full && site.accepts(&token));

    site.change(&json!({"identityPolicy": {"omittedFields": "Withdraw"}}));
    let plain = entries("plain");
    let extras = || {
        let names = |(full, plain): (Value, &Value)| -> Vec<_> {
            full.as_object().unwrap().keys().filter(|key| plain[key].is_null()).cloned().collect()
        };
        entries("full")
            .into_iter()
            .zip(&plain)
            .flat_map(names)
            .filter(|name| name != "api_token_session")
            .collect::<Vec<_>>()
    };
    // Kanidm keeps an entry POSIX for good, with an id of its own choice.
    let outcome = until("the defaults", || Ok(extras() == ["gidnumber"; 3] && !site.accepts(&token)));
    assert!(outcome.is_ok(), "{:?}", extras());
    apply("full", false);
    let [person, .., app] = entries("full");
    assert!(person["gidnumber"][0].as_str().unwrap().parse::<u32>().unwrap() >= 0x7000_0000);
    assert_eq!((&person["legalname"], &app["oauth2_strict_redirect_uri"]), (&Value::Null, &json!(["true"])));
    assert_eq!(site.entry("person/plain-person")["legalname"], json!(["By hand"]));
}

fn an_additive_group_keeps_only_what_was_added_in_kanidm() {
    let site = Site::sharing_kanidm("additive");
    site.apply_all(&["add-a", "add-b", "add-c"].map(|name| site.person(name, &json!({}))));
    let team = |members: &[&str]| site.group("add-team", &json!({"membersPolicy": "Additive", "members": members}));
    applied(&site.kubectl, &team(&["add-a", "add-b"]));
    site.call(Method::POST, "/v1/group/add-team/_attr/member", Some(json!(["add-c"])));
    site.await_resyncs(1);
    assert_eq!(site.members("add-team"), ["add-a", "add-b", "add-c"]);

    // It is still known for one of ours under another name, and by a resource that has been replaced.
    applied(&site.kubectl, &site.person("add-b", &json!({"kanidmName": "add-z", "renamedFrom": "add-b"})));
    site.kubectl.send("replace --force", &team(&["add-a"])).unwrap();
    until("the member to go", || Ok(site.members("add-team") == ["add-a", "add-c"])).unwrap();

    // Kanidm gives a revived entry every membership back, also one that Git has taken away meanwhile.
    site.run("delete person add-a");
    applied(&site.kubectl, &team(&[]));
    applied(&site.kubectl, &site.person("add-a", &json!({})));
    until("the revived member to go", || Ok(site.members("add-team") == ["add-c"])).unwrap();
}

fn the_domain_follows_its_settings_and_an_ldap_application_follows_the_domain() {
    let site = Site::new("settings");
    let tls = json!({"tls.crt": site.tls.certificate, "tls.key": site.tls.key, "ca.crt": site.tls.authority});
    site.kubectl.put_secret("idm-tls", &tls).unwrap();
    let policy = json!({"omittedFields": "Withdraw"});
    site.apply(&json!({"spec": {"ldapPortName": "ldaps", "service": {"ldapPort": 636}, "identityPolicy": policy}}));
    applied(
        &site.kubectl,
        &site.robot("app", &json!({"apiTokens": [{"label": "ldap", "secretName": "ldap", "ldap": {}}]})),
    );
    assert_eq!(site.secret("ldap", "url"), "ldaps://idm.example.com:636");
    let await_base = |base: &str| {
        let found = || site.ldapsearch("ldap", None, "(name=app)");
        let outcome = until(base, || Ok(found().stdout.contains(&format!("app@idm.example.com,{base}\n"))));
        assert!(outcome.is_ok(), "{:?}", found());
    };
    await_base("dc=idm,dc=example,dc=com");
    let badlist = || site.call(Method::GET, "/v1/system/_attr/badlist_password", None);
    let original = badlist();
    let domain = || site.call_as("admin", Method::GET, "/v1/domain", None)[0]["attrs"].take();
    let plain = domain();

    let words = json!(["Example Corporation 2030", original[0]]);
    let settings = json!({"ldapBaseDn": "o=example", "allowPosixPasswordBind": false, "allowAccountRecovery": true, "passwordBadlist": words});
    let starts = site.starts(PODS[0]);
    site.change(&json!({"domainSettings": settings}));
    await_base("o=example");
    site.await_ready();
    assert_eq!(site.starts(PODS[0]), starts + 1);
    let changed = domain();
    assert_eq!(
        (&changed["ldap_allow_unix_pw_bind"][0], &changed["domain_allow_account_recovery"][0]),
        (&json!("false"), &json!("true"))
    );
    assert!(badlist().as_array().unwrap().contains(&json!("example corporation 2030")));

    site.change(&json!({"domainSettings": null}));
    await_base("dc=idm,dc=example,dc=com");
    assert_eq!(badlist(), original);
    assert_eq!(domain()["domain_allow_account_recovery"], plain["domain_allow_account_recovery"]);
}
