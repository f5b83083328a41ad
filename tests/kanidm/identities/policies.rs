//! Account policies on built-in groups, which reach every person and Kaniward's own session.

use kaniward_harness::until;
use reqwest::Method;
use serde_json::{Value, json};

use super::{applied, open_site, ready};
use crate::cluster::{PODS, Site};

crate::tests![no_policy_weakens_a_default_by_omission_or_keeps_its_own_correction_out];

impl Site {
    fn apply_policy(&self, group: &str, policy: &Value) {
        let name = group.replace('_', "-");
        applied(&self.kubectl, &self.group(&name, &json!({"kanidmName": group, "accountPolicy": policy})));
    }

    /// A call with Kaniward's token, which no policy limits.
    fn call_as_operator(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let token = self.secret("idm-api-tokens", "operator-token").into();
        crate::client::block_on(self.client(PODS[0]).unwrap().server.call(&token, method, path, body)).unwrap()
    }

    fn policy_value(&self, group: &str, attribute: &str) -> Value {
        self.call_as_operator(Method::GET, &format!("/v1/group/{group}"), None)["attrs"][attribute].take()
    }
}

fn no_policy_weakens_a_default_by_omission_or_keeps_its_own_correction_out() {
    const PASSWORD_SECRET: &str = "robot-0-kanidm-service-account-credentials";
    let site = open_site("policies");
    for earlier in [json!({}), json!({"credentialTypeMinimum": "any"})] {
        site.apply_policy("idm_all_persons", &earlier);
        site.apply_policy("idm_all_persons", &json!({"authSessionExpiry": 2_592_000}));
        assert_eq!(site.policy_value("idm_all_persons", "credential_type_minimum"), json!(["mfa"]));
    }

    // More than fit into one search by name.
    let robots: Vec<_> = (0..30).map(|number| site.robot(&format!("robot-{number}"), &json!({}))).collect();
    site.kubectl.send("apply", &json!({"apiVersion": "v1", "kind": "List", "items": robots})).unwrap();
    applied(&site.kubectl, &site.robot("robot-0", &json!({"generateCredentials": true})));
    let password = site.secret(PASSWORD_SECRET, "password");
    site.apply_policy("idm_all_accounts", &json!({"limitSearchMaxResults": 3, "privilegeExpiry": 60}));
    site.await_resyncs(1);
    let expiring = json!({"serviceAccountAttributes": {"accountExpire": "2040-01-01T00:00:00Z"}});
    applied(&site.kubectl, &site.robot("robot-1", &expiring));
    site.apply_policy("idm_all_accounts", &json!({}));
    assert_eq!(site.policy_value("idm_all_accounts", "privilege_expiry"), json!(["600"]));

    // Admission denies this value, so it is set by hand, where no resource puts it right.
    site.run("delete kg idm-all-accounts");
    site.call_as_operator(Method::PUT, "/v1/group/idm_all_accounts/_attr/authsession_expiry", Some(json!(["0"])));
    site.run("delete secret idm-admin-passwords");
    let message = site.await_condition("DirectorySynced", "ResyncFailing");
    assert!(message.contains("Cannot read service accounts as idm_admin"), "{message}");
    until("the metric", || Ok(site.metric("kaniop_directory_synced", "") < 1.0)).unwrap();
    applied(&site.kubectl, &site.person("unhindered", &json!({})));

    site.apply_policy("idm_all_accounts", &json!({}));
    assert_eq!(site.policy_value("idm_all_accounts", "authsession_expiry"), json!(["86400"]));
    site.await_condition("DirectorySynced", "Synced");
    ready(&site.kubectl, "kanidmsa/robot-0");
    assert_eq!(site.secret(PASSWORD_SECRET, "password"), password, "one that could not be seen was not replaced");
}
