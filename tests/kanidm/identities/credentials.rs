//! Secrets, tokens, passwords and links.

use kaniward_client::kanidm::token_id;
use kaniward_harness::until;
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::{applied, held, open_site, ready};
use crate::{
    client::block_on,
    cluster::{PODS, Site},
};

crate::tests![
    a_person_logs_in_to_a_client_with_its_generated_secret,
    api_tokens_follow_the_spec_and_outlive_a_failure_to_store_their_successors,
    a_service_accounts_password_is_rotated_and_repaired,
    passwords_follow_their_secret_and_a_reset_link_goes_into_one,
];

pub const CLIENT_SECRET: &str = "app-kanidm-oauth2-credentials";
const WIKI_SECRET: &str = "wiki-kanidm-oauth2-credentials";
pub const PASSWORD: &str = "correct horse battery stapler 1";

impl Site {
    pub fn secret(&self, name: &str, key: &str) -> String {
        self.kubectl.secret_value(name, key).unwrap()
    }

    /// Does something, and returns the value that a Secret changes to.
    #[track_caller]
    fn after(&self, name: &str, key: &str, act: impl FnOnce()) -> String {
        let old = self.secret(name, key);
        act();
        until(&format!("{name} to change"), || Ok(self.kubectl.secret_value(name, key)? != old)).unwrap();
        self.secret(name, key)
    }

    fn backdate(&self, secret: &str) {
        self.run(&format!("annotate secret {secret} kaniop.rs/last-rotation-time=2020-01-01T00:00:00Z --overwrite"));
    }

    fn rotate(&self, target: &str) {
        self.run(&format!("annotate {target} kaniop.rs/force-secret-rotation=now"));
        self.kubectl.await_that(target, |object| !object.to_string().contains("force-secret-rotation")).unwrap();
    }

    pub fn accepts(&self, token: &str) -> bool {
        block_on(self.client(PODS[0]).unwrap().server.accepts(&token.into())).unwrap()
    }

    /// Checks that a credential is nowhere but in a Secret.
    pub fn assert_untold(&self, credential: &str) {
        assert!(
            !self.run("get kaniop,events -o json").contains(credential) && !Self::operator_log().contains(credential)
        );
    }

    /// The authorization code flow, to the claims of the user-info route.
    fn log_in_to_wiki(&self, secret: &str) -> anyhow::Result<Value> {
        // The example of RFC 7636.
        let verifier = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
        let challenge = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
        let client = self.client(PODS[0])?;
        let back = "https://app.example.com/back";
        let session = client.login("reader", PASSWORD)?;
        let request = json!({
            "response_type": "code", "client_id": self.secret(WIKI_SECRET, "CLIENT_ID"), "state": "s", "redirect_uri": back,
            "scope": "openid profile", "code_challenge": challenge, "code_challenge_method": "S256",
        });
        let granted = client.send(session.request(Method::POST, "/oauth2/authorise").json(&request))?;
        let location: Url = granted.headers()["location"].to_str()?.parse()?;
        let code = location.query_pairs().find(|(key, _)| key == "code").unwrap().1;
        let form = format!("grant_type=authorization_code&code={code}&redirect_uri={back}&code_verifier={verifier}");
        let exchange = client.request(Method::POST, "/oauth2/token").basic_auth("wiki", Some(secret));
        let tokens: Value = block_on(
            client.send(exchange.header("content-type", "application/x-www-form-urlencoded").body(form))?.json(),
        )?;
        let info = client
            .request(Method::GET, "/oauth2/openid/wiki/userinfo")
            .bearer_auth(tokens["access_token"].as_str().unwrap());
        Ok(block_on(client.send(info)?.json())?)
    }
}

fn a_person_logs_in_to_a_client_with_its_generated_secret() {
    let site = Site::sharing_kanidm("oauth2");
    site.kubectl.put_secret("reader", &json!({"password": PASSWORD})).unwrap();
    let mut app = site.oauth2(
        "wiki",
        &json!({
            "scopeMap": [{"group": "editors", "scopes": ["openid", "profile"]}],
            "claimMap": [{"name": "role", "valuesMap": [{"group": "editors", "values": ["editor"]}]}],
            "disableConsentPrompt": true, "preferShortUsername": true, "secretRotation": {"enabled": true},
            "secretKeyAliases": {"clientSecret": ["alias"]}, "secretTemplate": {"labels": {"team": "a"}},
        }),
    );
    site.kubectl.put_secret(WIKI_SECRET, &json!({"theirs": "kept"})).unwrap();
    for object in [
        site.person("reader", &json!({"passwordSecretRef": {"name": "reader"}})),
        site.group("editors", &json!({"members": ["reader"]})),
    ] {
        applied(&site.kubectl, &object);
    }
    held(&site.kubectl, &app, "SecretNotOurs");
    assert_eq!(site.secret(WIKI_SECRET, "theirs"), "kept");
    site.run(&format!("delete secret {WIKI_SECRET}"));
    ready(&site.kubectl, "oauth2/wiki");

    let first = site.secret(WIKI_SECRET, "alias");
    let claims = site.log_in_to_wiki(&first).unwrap();
    assert_eq!(json!([claims["preferred_username"], claims["role"]]), json!(["reader", ["editor"]]));
    let by_hand =
        || drop(site.call(Method::PATCH, "/v1/oauth2/wiki", Some(json!({"attrs": {"oauth2_rs_basic_secret": []}}))));
    let causes: [&dyn Fn(); 3] = [&|| site.rotate("oauth2/wiki"), &|| site.backdate(WIKI_SECRET), &by_hand];
    for cause in causes {
        site.log_in_to_wiki(&site.after(WIKI_SECRET, "CLIENT_SECRET", cause)).unwrap();
    }
    assert!(site.log_in_to_wiki(&first).unwrap_err().to_string().contains("401"));
    site.assert_untold(&first);

    let secret = || site.kubectl.get(&format!("secret/{WIKI_SECRET}")).unwrap();
    let before = secret();
    assert_eq!(before["metadata"]["labels"]["team"], "a");
    json_patch::merge(&mut app["spec"], &json!({"secretKeyAliases": null, "secretTemplate": null}));
    applied(&site.kubectl, &app);
    let data =
        Value::from_iter(["CLIENT_ID", "CLIENT_SECRET", "ISSUER_URL"].map(|key| (key, before["data"][key].clone())));
    assert_eq!(json!([secret()["data"], secret()["metadata"]["labels"]["team"]]), json!([data, null]));
}

fn api_tokens_follow_the_spec_and_outlive_a_failure_to_store_their_successors() {
    const SECRET: &str = "importer-read-api-token";
    const ROUTE: &str = "/v1/service_account/importer/_api_token";
    let site = Site::sharing_kanidm("tokens");
    let robot =
        |tokens: Value| site.robot("importer", &json!({"apiTokens": tokens, "apiTokenRotation": {"enabled": true}}));
    let listed = || -> Vec<_> {
        site.call(Method::GET, ROUTE, None).as_array().unwrap().iter().map(|token| token["token_id"].clone()).collect()
    };
    let assert_only = |token: &str| {
        until("the others to be revoked", || Ok(listed() == [json!(token_id(token))])).unwrap();
        assert!(site.accepts(token));
    };
    applied(
        &site.kubectl,
        &robot(json!([{"label": "read"}, {"label": "write", "purpose": "readwrite", "secretName": "writer"}])),
    );
    let first = site.secret(SECRET, "token");
    let writer = site.secret("writer", "token");
    assert!(site.accepts(&writer));
    applied(&site.kubectl, &robot(json!([{"label": "read"}])));
    assert!(!site.accepts(&writer) && !site.kubectl.has("secret/writer").unwrap());

    // What a crash between issuing and storing leaves behind.
    let stray = json!({"label": "read", "expiry": null, "read_write": false, "compact": true});
    site.call(Method::POST, ROUTE, Some(stray));
    assert_only(&first);
    site.assert_untold(&first);

    let expiring =
        || drop(applied(&site.kubectl, &robot(json!([{"label": "read", "expiry": "2040-01-01T00:00:00Z"}]))));
    let revoked = || drop(site.call(Method::DELETE, &format!("{ROUTE}/{}", listed()[0].as_str().unwrap()), None));
    let causes: [&dyn Fn(); 4] = [&|| site.rotate("kanidmsa/importer"), &|| site.backdate(SECRET), &expiring, &revoked];
    for cause in causes {
        assert_only(&site.after(SECRET, "token", cause));
    }

    // One credential that fails neither repeats a rotation nor costs the token that it was to follow.
    site.kubectl.put_secret("theirs", &json!({"token": "theirs"})).unwrap();
    let read = json!({"label": "read", "expiry": "2040-01-01T00:00:00Z"});
    let blocked = json!({"label": "next", "secretName": "theirs"});
    held(&site.kubectl, &robot(json!([read, blocked])), "SecretNotOurs");
    let ask = || drop(site.run("annotate kanidmsa/importer kaniop.rs/force-secret-rotation=now"));
    let rotated = site.after(SECRET, "token", ask);
    site.kubectl.send("apply", &robot(json!([blocked]))).unwrap();
    site.kubectl.await_condition("kanidmsa/importer", "Ready", "SecretNotOurs").unwrap();
    site.await_resyncs(1);
    assert_eq!(site.secret(SECRET, "token"), rotated);
    assert_only(&rotated);
    applied(&site.kubectl, &robot(json!([read])));

    let last = site.secret(SECRET, "token");
    site.kubectl.patch(&format!("secret/{SECRET}"), &json!({"immutable": true})).unwrap();
    assert!(
        held(&site.kubectl, &robot(json!([{"label": "read", "purpose": "readwrite"}])), "Rejected")
            .contains("immutable")
    );
    assert_only(&last);
    applied(&site.kubectl, &robot(Value::Null));
    assert!(site.accepts(&last) && !site.kubectl.has(&format!("secret/{SECRET}")).unwrap());

    let delegated =
        json!({"serviceAccountAttributes": {"entryManagedBy": "importers"}, "apiTokens": [{"label": "read"}]});
    applied(&site.kubectl, &site.group("importers", &json!({})));
    held(&site.kubectl, &site.robot("other", &delegated), "NotEntryManager");
    applied(&site.kubectl, &site.group("importers", &json!({"members": ["idm_admin"]})));
    ready(&site.kubectl, "kanidmsa/other");
}

fn a_service_accounts_password_is_rotated_and_repaired() {
    const SECRET: &str = "exporter-kanidm-service-account-credentials";
    let site = Site::sharing_kanidm("generated");
    applied(
        &site.kubectl,
        &site.robot("exporter", &json!({"generateCredentials": true, "credentialsRotation": {"enabled": true}})),
    );
    let assert_works = |password: &str| drop(site.client(PODS[0]).unwrap().login("exporter", password).unwrap());
    assert_works(&site.secret(SECRET, "password"));
    // Also what a crash between making and storing leaves behind.
    let by_hand = || drop(site.call(Method::GET, "/v1/service_account/exporter/_credential/_generate", None));
    let causes: [&dyn Fn(); 3] = [&|| site.rotate("kanidmsa/exporter"), &|| site.backdate(SECRET), &by_hand];
    for cause in causes {
        assert_works(&site.after(SECRET, "password", cause));
    }
    site.assert_untold(&site.secret(SECRET, "password"));
    applied(&site.kubectl, &site.robot("exporter", &json!({})));
    assert!(!site.kubectl.has(&format!("secret/{SECRET}")).unwrap());
}

fn passwords_follow_their_secret_and_a_reset_link_goes_into_one() {
    let site = open_site("passwords");
    let spec = json!({
        "posixAttributes": {},
        "passwordSecretRef": {"name": "ada"},
        "posixPasswordSecretRef": {"name": "ada", "key": "posix"},
    });
    held(&site.kubectl, &site.person("ada", &spec), "PasswordSecretMissing");
    let supply = |password: &str| {
        site.kubectl
            .put_secret("ada", &json!({"password": format!("{password}\n"), "posix": format!("unix {password}")}))
            .unwrap();
    };
    supply(PASSWORD);
    assert!(
        site.kubectl.await_condition("person/ada", "PasswordUpdated", "PolicyForbids").unwrap().contains("MfaRequired")
    );
    applied(&site.kubectl, &site.lenient_policy());
    let assert_work = |password: &str| {
        site.kubectl.await_condition("person/ada", "Credential", "Credential").unwrap();
        ready(&site.kubectl, "person/ada");
        site.client(PODS[0]).unwrap().login("ada", password).unwrap();
        let posix =
            site.call(Method::POST, "/v1/account/ada/_unix/_auth", Some(json!({"value": format!("unix {password}")})));
        assert_eq!(posix["name"], "ada");
    };
    assert_work(PASSWORD);
    supply("short");
    assert!(site.kubectl.await_condition("person/ada", "PasswordUpdated", "KanidmError").unwrap().contains("tooshort"));
    supply("another long and unguessable phrase");
    assert_work("another long and unguessable phrase");
    site.assert_untold("unguessable");

    site.run("annotate person ada kaniop.rs/reset-link=please");
    site.kubectl.await_that("person/ada", |ada| ada["status"]["resetLinkSecret"] == "ada-kanidm-reset-link").unwrap();
    assert!(!site.run("get person ada -o json").contains("please"));
    let link = site.secret("ada-kanidm-reset-link", "link");
    let token = link.strip_prefix("https://idm.example.com/ui/reset?token=").unwrap();
    assert_eq!(site.call(Method::POST, "/v1/credential/_exchange_intent", Some(json!(token)))[1]["displayname"], "ada");
    site.assert_untold(token);
}
