//! Yielding to someone else's PodDisruptionBudget. A pod that two of them select cannot be evicted at all.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kaniward_api::{Kanidm, names::Map, tenancy::selects};
use kube::ResourceExt;

use crate::kanidm::{
    render::{BUDGET, Child},
    state::Ownership,
};

/// The budget that stands in the way of the one in `desired`: it selects a server, or has the same name.
pub fn other(
    kanidm: &Kanidm,
    budgets: &[PodDisruptionBudget],
    desired: &[Child],
    pods: &BTreeMap<String, Pod>,
) -> Option<String> {
    let own = desired.iter().find(|child| child.kind == BUDGET)?;
    let sets = desired.iter().filter(|child| child.kind == "StatefulSet");
    let templates =
        sets.map(|set| serde_json::from_value(set.object["spec"]["template"]["metadata"]["labels"].clone()));
    let servers: Vec<Map> = templates.flatten().chain(pods.values().map(|pod| pod.labels().clone())).collect();
    let is_in_the_way = |budget: &&PodDisruptionBudget| {
        if budget.name_any() == own.name {
            return !Ownership::of(&budget.metadata, kanidm).is_writable();
        }
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        selector.is_some_and(|selector| servers.iter().any(|labels| selects(selector, labels)))
    };
    budgets.iter().find(is_in_the_way).map(ResourceExt::name_any)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, kanidm};

    #[test]
    fn ours_yields_to_a_budget_that_selects_a_server_or_has_its_name() {
        let kanidm = kanidm(json!({}));
        let template = json!({"spec": {"template": {"metadata": {"labels": {"team": "a"}}}}});
        let desired = [
            Child { kind: BUDGET, name: "idm".to_owned(), object: json!({}) },
            Child { kind: "StatefulSet", name: "idm-a".to_owned(), object: template },
        ];
        let team = |name| json!({"matchLabels": {"team": name}});
        let cases = [
            (json!({"name": "theirs"}), team("a"), true),
            (json!({"name": "theirs"}), json!({}), true),
            (json!({"name": "theirs"}), json!(null), false),
            (json!({"name": "theirs"}), team("b"), false),
            (json!({"name": "idm"}), team("b"), true),
            (json!({"name": "idm", "labels": kanidm.names().labels()}), team("a"), false),
        ];
        for (metadata, selector, yields) in cases {
            let budget = from_json(json!({"metadata": metadata, "spec": {"selector": selector}}));
            assert_eq!(
                other(&kanidm, &[budget], &desired, &BTreeMap::new()).is_some(),
                yields,
                "{metadata} {selector}"
            );
        }
    }
}
