//! The rules on identities, against the table of faults in `tests/samples`.

use serde_json::json;

use super::*;
use crate::identity::Kind;

fn table() -> Vec<Value> {
    serde_saphyr::from_multiple(include_str!("../../../../tests/samples/identity-faults.yaml")).unwrap()
}

fn located(kind: Kind, name: &str, patch: &Value, version: Option<Minor>) -> Vec<(&'static str, String)> {
    let mut object = json!({"spec": table()[0][kind.name()]});
    json_patch::merge(&mut object["spec"], patch);
    let meta = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let findings = match Spec::decode(kind, &object) {
        Ok(spec) => check_identity(&meta, &Target::of("apps", name, &object["spec"]), &spec, version),
        Err(error) => vec![error.into()],
    };
    findings.into_iter().map(|finding| (finding.rule.id(), finding.field)).collect()
}

#[test]
fn each_fault_breaks_exactly_its_rule() {
    for kind in Kind::ALL {
        for case in table()[1][kind.name()].as_array().unwrap() {
            let found =
                located(kind, case["name"].as_str().unwrap_or("ada"), case.get("spec").unwrap_or(&json!({})), None);
            assert_eq!(json!(found), json!([[case["rule"], case["field"]]]), "{case}");
        }
    }
}

#[test]
fn values_at_the_edge_of_a_rule_pass() {
    for (kind, patch) in [
        (Kind::Person, json!({"kanidmName": "Ada_L.-1", "posixAttributes": {"gidnumber": 2_147_483_647}})),
        (Kind::Person, json!({"personAttributes": {"mail": ["o'neil+x@Example.com"], "displayname": "Åsa"}})),
        (Kind::Person, json!({"personAttributes": {"accountExpire": "2030-01-01T00:00:00.5+02:00"}})),
        (Kind::Group, json!({"kanidmName": "kaniward-admins", "members": ["a0995f8b-743c-44fb-bcd2-a8843dca435c"]})),
        (
            Kind::OAuth2Client,
            json!({"redirectUrl": ["app://done", "https://a.example.com/x", "https://a.example.com/X"]}),
        ),
        (Kind::ServiceAccount, json!({"apiTokens": [{"label": "Read_Only", "secretName": "reader"}]})),
    ] {
        assert_eq!(located(kind, "ada", &patch, None), [], "{patch}");
    }
}

#[test]
fn a_scope_is_judged_by_the_version_that_must_take_it() {
    let patch = json!({"scopeMap": [{"group": "a", "scopes": ["read:all"]}]});
    let found = [None, Some(10), Some(11)]
        .map(|minor| located(Kind::OAuth2Client, "app", &patch, minor.map(|minor| Minor(1, minor))));
    assert_eq!(found, [vec![], vec![("value-invalid", "spec.scopeMap[0].scopes[0]".to_owned())], vec![]]);
}

#[test]
fn only_a_change_of_the_entry_itself_is_a_transition() {
    for (old, new, field) in [
        (json!({}), json!({"kanidmName": "other"}), Some("spec.kanidmName")),
        (json!({"kanidmName": "other"}), json!({}), Some("spec.kanidmName")),
        (json!({}), json!({"kanidmName": "Ada", "kanidmRef": {"namespace": "apps"}, "public": false}), None),
        (json!({"kanidmName": "not a name"}), json!({}), None),
        (json!({}), json!({"kanidmRef": {"namespace": "other"}}), Some("spec.kanidmRef")),
        (json!({"public": true}), json!({}), Some("spec.public")),
    ] {
        let found = check_identity_transition("apps", "ada", &json!({"spec": old}), &new);
        assert_eq!(
            found.iter().map(|finding| finding.field.as_str()).collect::<Vec<_>>(),
            Vec::from_iter(field),
            "{old} {new}"
        );
    }
}
