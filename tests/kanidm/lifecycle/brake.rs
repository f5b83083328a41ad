//! The limit on deletions.

use kaniward_harness::{Kubectl, until};
use reqwest::Method;
use serde_json::json;

use crate::{
    cluster::{Site, merged, open_to_all},
    identities::{applied, held},
    operator::{REVIVE_WINDOW, while_operator_is_down},
};

crate::tests![; alone: the_count_outlasts_a_leader_and_a_command_confirms_exactly_what_is_held];

/// Waits until the brake holds this many, and returns the arguments of the command that confirms them.
fn await_held(site: &Site, count: usize) -> String {
    let message = || site.await_condition("DeletionsAllowed", "DeletionsHeld");
    until("the count", || Ok(message().contains(&format!("of {count} deleted")))).unwrap();
    message().split('`').nth(1).unwrap().strip_prefix("kubectl ").unwrap().to_owned()
}

fn the_count_outlasts_a_leader_and_a_command_confirms_exactly_what_is_held() {
    Site::new("brake").alone(prune_in_three_steps);
}

fn prune_in_three_steps(site: &Site, operator: &Kubectl) {
    site.apply(&merged(open_to_all(), &json!({"spec": {"identityPolicy": {"deletionBrake": {"count": 3}}}})));
    site.await_ready();
    let persons: Vec<_> = (0..150).map(|number| site.person(&format!("p{number}"), &json!({}))).collect();
    site.kubectl.send("create", &json!({"apiVersion": "v1", "kind": "List", "items": persons})).unwrap();
    until("every person", || Ok(site.kubectl.list("person")?.iter().all(|each| each["status"]["ready"] == true)))
        .unwrap();
    let alive = || site.call(Method::GET, "/v1/person", None).as_array().unwrap().len();

    site.run("delete person p0 p1");
    while_operator_is_down(operator, || {});
    site.run("delete person p2 p3 p4");
    let stale = await_held(site, 2);
    assert_eq!(alive(), 147);
    until("the metric", || Ok(site.metric("kaniop_deletions_held", "") > 0.5)).unwrap();

    // What goes with its namespace is neither deleted nor held, and nothing waits for the brake.
    let tenant = site.neighbour("brake-tenant");
    applied(&tenant.kubectl, &site.person("guest", &json!({})));
    site.run(&format!("delete namespace {}", tenant.kubectl.namespace));

    site.run("delete person --all");
    await_held(site, 147);
    site.run(&stale);
    applied(&site.kubectl, &persons[149]);
    let current = await_held(site, 146);
    site.await_passes(1);
    assert_eq!(alive(), 148);

    site.run(&current);
    site.await_condition("DeletionsAllowed", "NoneHeld");
    assert!(alive() == 2 && !site.entry("person/guest").is_null() && !site.entry("person/p149").is_null());
    // The prune was meant, so a namesake gets no credentials unasked.
    std::thread::sleep(REVIVE_WINDOW);
    held(&site.kubectl, &persons[0], "AwaitingRevive");
}
