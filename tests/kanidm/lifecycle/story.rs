//! One company, from its spreadsheet to the revert of a bad prune.

use kaniward_harness::{Scratch, eventually, until};
use reqwest::Method;
use serde_json::{Value, json};

use super::SSH_KEYS;
use crate::{
    browser::{App, Browser},
    cluster::{Site, merged},
    identities::{credentials::PASSWORD, mail::links_mailed_to},
    operator::REVIVE_WINDOW,
};

crate::tests![a_directory_lives_its_whole_life_in_git];

const STAFF: &str = "\u{feff}Staff list;;;\r\n\r\nLogin;Full Name;Work Email;Team\r\n\
    ada;Ada Example;ada@story.example;Sales\r\n\
    bob;Bob Example;bob@story.example;Sales\r\n\
    cy;Cy Example;cy@story.example;Geschäftsführung\r\n";

/// The manifests in Git.
struct Repository(Vec<Value>);

impl Repository {
    fn edit(&mut self, name: &str, spec: &Value) {
        let object = self.0.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap();
        *object = merged(object.take(), &json!({"spec": spec}));
    }
}

fn imported(site: &Site) -> Repository {
    let scratch = Scratch::new().unwrap();
    let file = scratch.write("staff.csv", STAFF).unwrap();
    let manifests = site.kaniward(&format!("import {} --column groups=Team", file.display()), "");
    let mut git = Repository(serde_saphyr::from_multiple(&manifests).unwrap());
    assert_eq!(git.0.len(), 5, "{manifests}");
    let scopes = ["sales", "geschaftsfuhrung"].map(|group| json!({"group": group, "scopes": ["openid", "email"]}));
    let claims = json!([{"name": "role", "valuesMap": [{"group": "geschaftsfuhrung", "values": ["admin"]}]}]);
    let wiki =
        json!({"redirectUrl": [App::wiki("").back], "scopeMap": scopes, "claimMap": claims, "secretName": "wiki"});
    git.0.push(site.oauth2("wiki", &wiki));
    git.0.push(site.robot("lookup", &json!({"apiTokens": [{"label": "ldap", "secretName": "ldap", "ldap": {}}]})));
    let posix = json!({"posixAttributes": {}, "posixPasswordSecretRef": {"name": "ada"}});
    git.edit(
        "ada",
        &merged(posix, &json!({"credentialBootstrapDelivery": "email", "sshPublicKeys": {"git": SSH_KEYS[0]}})),
    );
    site.kubectl.put_secret("ada", &json!({"password": PASSWORD})).unwrap();
    git
}

fn a_directory_lives_its_whole_life_in_git() {
    let policy = json!({"omittedFields": "Withdraw", "deletionBrake": {"count": 2}});
    let ldap = json!({"ldapPortName": "ldaps", "service": {"ldapPort": 636}, "identityPolicy": policy});
    let site = Site::with_mail_sender("story", &ldap);
    site.start_mail_sender();
    let service = site.kubectl.text("service/idm", "/spec/clusterIP").unwrap();
    let origin = format!("https://{}:8443", site.inner_host());
    let browser =
        || Browser::at(&origin, (service.parse::<std::net::IpAddr>().unwrap(), 8443).into(), &site.tls.certificate);

    // Import, invite, and log in to an application.
    let mut git = imported(&site);
    let uuids = site.apply_all(&git.0);
    let link =
        eventually("the mail", || Ok(links_mailed_to("ada@story.example").pop().ok_or(std::fmt::Error)?)).unwrap();
    let totp = browser().follow_reset_link(&link).unwrap();
    site.kubectl.await_condition("person/ada", "CredentialBootstrapDelivery", "Complete").unwrap();
    let secret = site.secret("wiki", "CLIENT_SECRET");
    let wiki = App::wiki(&secret);
    let log_in = |name: &str| browser().log_in_to_wiki(name, &totp, &secret).unwrap();
    let first = log_in("ada");
    assert_eq!((&first["email"], &first["role"]), (&json!("ada@story.example"), &Value::Null));
    assert_eq!(first["iss"], site.secret("wiki", "ISSUER_URL"));
    assert!(site.run("get oauth2").contains(&format!("{origin}/oauth2/openid/wiki")));

    // Move team, and change name.
    git.edit("sales", &json!({"members": ["bob"]}));
    git.edit("geschaftsfuhrung", &json!({"members": ["ada", "cy"]}));
    site.apply_all(&git.0);
    assert_eq!(log_in("ada")["role"], json!(["admin"]));
    git.edit("ada", &json!({"kanidmName": "ada.king", "renamedFrom": "ada"}));
    git.edit("geschaftsfuhrung", &json!({"members": ["ada.king", "cy"]}));
    assert_eq!(site.apply_all(&git.0), uuids);
    let renamed = log_in("ada.king");
    assert_eq!((&renamed["sub"], &renamed["role"]), (&first["sub"], &json!(["admin"])));

    // Leave, with a session, tokens, an LDAP password, and an SSH key that Git does not know.
    let keys = || site.call(Method::GET, "/v1/account/ada.king/_ssh_pubkeys", None).as_array().unwrap().len();
    site.call(Method::POST, "/v1/person/ada.king/_ssh_pubkeys", Some(json!(["own", SSH_KEYS[1]])));
    let mut session = browser();
    let tokens = session.tokens(&wiki, "ada.king", &totp).unwrap();
    let renew = [("grant_type", "refresh_token"), ("refresh_token", tokens["refresh_token"].as_str().unwrap())];
    let bind = || site.ldapsearch("ldap", Some(("ada.king", PASSWORD)), "(name=ada.king)");
    assert!(session.get("/v1/self").is_ok() && session.user_info(&wiki, &tokens).is_ok() && keys() == 2);
    assert!(bind().stdout.contains("name: ada.king"), "{:?}", bind());
    git.edit("ada", &json!({"disabled": true}));
    site.apply_all(&git.0);
    assert_eq!(browser().login_state("ada.king", &[]).unwrap()["denied"], "account expired");
    for (refused, reason) in [
        (session.get("/v1/self").map(drop), "HTTP 401"),
        (session.user_info(&wiki, &tokens).map(drop), "invalid_token"),
        (session.exchange(&wiki, &renew).map(drop), "invalid_grant"),
    ] {
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert!(bind().stderr.contains("Invalid credentials"), "{:?}", bind());
    assert_eq!(keys(), 0);
    git.edit("ada", &json!({"disabled": null}));
    site.apply_all(&git.0);
    assert!(session.get("/v1/self").is_ok() && keys() == 2, "the manual says that both come back");

    // A bad prune, and its revert after the time in which any deletion is undone unasked.
    site.run("delete person,kg,oauth2,kanidmsa --all");
    until("the brake", || Ok(site.await_condition("DeletionsAllowed", "DeletionsHeld").contains("of 5 deleted")))
        .unwrap();
    std::thread::sleep(REVIVE_WINDOW + std::time::Duration::from_secs(2));
    assert_eq!(site.apply_all(&git.0), uuids);
    site.await_condition("DeletionsAllowed", "NoneHeld");
    assert_eq!(log_in("ada.king")["role"], json!(["admin"]));
    assert!(site.ldapsearch("ldap", None, "(name=sales)").ok);
    assert_eq!(links_mailed_to("ada@story.example").len(), 1);
}
