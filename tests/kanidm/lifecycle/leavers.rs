//! Locks: those that `disabled` sets, and those that failed logins cause.

use std::net::IpAddr;

use jiff::Timestamp;
use kaniward_harness::until;
use serde_json::json;

use crate::{
    browser::Browser,
    cluster::{PODS, Site, merged},
    identities::{applied, credentials::PASSWORD},
};

crate::tests![
    a_disabled_service_account_loses_its_logins_for_good_and_its_tokens_until_it_is_enabled,
    a_service_account_that_a_team_manages_can_be_disabled_too,
    a_soft_lock_is_released_on_request,
];

fn a_disabled_service_account_loses_its_logins_for_good_and_its_tokens_until_it_is_enabled() {
    let site = Site::sharing_kanidm("disabled");
    let robot = |disabled: Option<bool>| {
        site.robot("locked", &json!({"apiTokens": [{"label": "a"}], "generateCredentials": true, "disabled": disabled}))
    };
    applied(&site.kubectl, &robot(None));
    let token = site.secret("locked-a-api-token", "token");
    let client = site.client(PODS[0]).unwrap();
    let session =
        client.login("locked", &site.secret("locked-kanidm-service-account-credentials", "password")).unwrap();
    until("the login to be stored", || Ok(!site.entry("service_account/locked")["user_auth_token_session"].is_null()))
        .unwrap();

    applied(&site.kubectl, &robot(Some(true)));
    site.kubectl.await_condition("kanidmsa/locked", "Valid", "Disabled").unwrap();
    assert!(!site.accepts(&token));
    applied(&site.kubectl, &robot(None));
    assert!(site.accepts(&token) && client.resume(session.token).unwrap().is_none());
}

fn a_service_account_that_a_team_manages_can_be_disabled_too() {
    let site = Site::sharing_kanidm("team-robot");
    applied(&site.kubectl, &site.group("robot-team", &json!({})));
    let robot = |disabled: bool| {
        site.robot(
            "team-robot",
            &json!({"serviceAccountAttributes": {"entryManagedBy": "robot-team"}, "disabled": disabled}),
        )
    };
    let route = "service_account/team-robot";
    let end = "2090-01-01T00:00:00Z";
    let ending = json!({"spec": {"serviceAccountAttributes": {"accountExpire": end}}});
    applied(&site.kubectl, &merged(robot(false), &ending));
    applied(&site.kubectl, &robot(true));
    assert_eq!(site.entry(route)["account_expire"], json!(["1970-01-01T00:00:01Z"]));
    applied(&site.kubectl, &robot(false));
    site.await_entry(route, "entry_managed_by", &json!(["robot-team@idm.example.com"]));
    applied(&site.kubectl, &site.group("robot-team", &json!({"members": ["idm_admin"]})));
    assert_eq!(site.entry(route)["account_expire"], json!([end]), "it was hidden from Kaniward, and is back");
    site.kubectl.await_condition("kanidmsa/team-robot", "Valid", "Valid").unwrap();
}

fn a_soft_lock_is_released_on_request() {
    let site = Site::sharing_kanidm("soft-lock");
    let address: IpAddr = site.kanidm_kubectl.text("service/idm", "/spec/clusterIP").unwrap().parse().unwrap();
    let browser = || Browser::new((address, 8443).into(), &site.tls.certificate);
    applied(&site.kubectl, &site.person("clumsy", &json!({})));
    let totp = browser().follow_reset_link(&site.kaniward("reset-link clumsy", "")).unwrap();
    let log_in = |code: u32| {
        let steps =
            [json!({"begin": "passwordmfa"}), json!({"cred": {"totp": code}}), json!({"cred": {"password": PASSWORD}})];
        browser().login_state("clumsy", &steps).unwrap()
    };
    // A release that finds no lock forgives the next failure, as one from an earlier round may. So each round has a spare.
    site.kaniward("unlock clumsy", "");
    // Three wrong codes lock the account until the next code is due, so only a login before then proves anything.
    let period = || Timestamp::now().as_second() / 30;
    until("a login in the period of the lock", || {
        let start = period();
        for _ in 0..4 {
            log_in(totp.code() ^ 1);
            std::thread::sleep(std::time::Duration::from_millis(2100));
        }
        let locked = log_in(totp.code());
        site.kaniward("unlock clumsy", "");
        let released = log_in(totp.code());
        if period() != start {
            return Ok(false);
        }
        assert_eq!(locked["denied"], "Account is temporarily locked");
        assert!(released["success"].is_string(), "{released}");
        Ok(true)
    })
    .unwrap();
}
