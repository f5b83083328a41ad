//! Which namespaces may use a Kanidm, and how far. The webhook and the reconciler both ask here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use crate::{
    Finding, Rule,
    finding::quote,
    identity::{KanidmKey, Kind, Target},
    names::Map,
};

/// The field of a Kanidm that gives other namespaces [`Access::All`].
pub const ADOPTION: &str = "adoptionNamespaceSelector";

/// The field that says which namespaces may have RADIUS servers.
pub const RADIUS: &str = "radiusServerNamespaceSelector";

/// The namespace selectors of one Kanidm.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenancy {
    kinds: [Option<LabelSelector>; 4],
    adoption: Option<LabelSelector>,
    radius: Option<LabelSelector>,
}

/// What a namespace may do with the entries of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    None,
    /// Create entries, and manage those.
    Own,
    /// Also manage built-in entries, and take over those that exist.
    All,
}

impl Tenancy {
    /// Reads the JSON of a Kanidm's spec. A selector that does not decode counts as absent.
    pub fn of(spec: &Value) -> Self {
        let read = |field: &str| serde_json::from_value(spec[field].clone()).ok();
        Self {
            kinds: Kind::ALL.map(|kind| read(kind.selector_field())),
            adoption: read(ADOPTION),
            radius: read(RADIUS),
        }
    }

    /// What a namespace with these labels may do. `is_home` says that the Kanidm is in it.
    pub fn access(&self, kind: Kind, is_home: bool, labels: &Map) -> Access {
        let matches = |selector| selects(selector, labels);
        if !self.kinds[kind as usize].as_ref().map_or(is_home, matches) {
            Access::None
        } else if is_home || self.adoption.as_ref().is_some_and(matches) {
            Access::All
        } else {
            Access::Own
        }
    }

    /// Whether a namespace with these labels may have RADIUS servers.
    pub fn admits_radius(&self, is_home: bool, labels: &Map) -> bool {
        self.radius.as_ref().map_or(is_home, |selector| selects(selector, labels))
    }
}

/// Whether a selector matches some labels. One that is invalid matches none.
pub fn selects(selector: &LabelSelector, labels: &Map) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

/// The finding for [`Access::None`].
pub fn not_selected(kind: Kind, namespace: &str, target: &Target) -> Finding {
    not_selected_by(kind.selector_field(), namespace, &target.kanidm)
}

/// The finding for a namespace that the Kanidm's selector in this field does not match.
pub fn not_selected_by(selector: &str, namespace: &str, kanidm: &KanidmKey) -> Finding {
    let problem = format!("Kanidm {kanidm} does not select namespace {}", quote(namespace));
    Finding::error(Rule::NamespaceNotSelected, "spec.kanidmRef", problem)
        .remedy(format!("Make its {selector} match this namespace"))
}

/// How to get [`Access::All`].
pub fn how_to_adopt(target: &Target) -> String {
    format!("Manage it from namespace {}, or set {ADOPTION} on the Kanidm", quote(&target.kanidm.namespace))
}

/// The finding for a built-in entry without [`Access::All`].
pub fn built_in(field: &str, target: &Target) -> Finding {
    let problem = format!("{} is built into Kanidm", quote(&target.entry));
    Finding::error(Rule::EntryBuiltIn, field, problem).remedy(how_to_adopt(target))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn access(spec: &Value, is_home: bool, team: &str) -> Access {
        Tenancy::of(spec).access(Kind::Person, is_home, &[("team".to_owned(), team.to_owned())].into())
    }

    #[test]
    fn selectors_are_evaluated_in_full() {
        let term =
            |operator: &str| json!({"matchExpressions": [{"key": "team", "operator": operator, "values": ["a"]}]});
        for (selector, is_home, team, expected) in [
            (json!(null), true, "a", Access::All),
            (json!(null), false, "a", Access::None),
            (json!({}), false, "a", Access::Own),
            (json!({"matchLabels": {"team": "a"}}), true, "b", Access::None),
            (term("In"), false, "a", Access::Own),
            (term("In"), false, "b", Access::None),
            (term("NotIn"), false, "a", Access::None),
            (term("Unknown"), false, "a", Access::None),
        ] {
            let spec = json!({"personNamespaceSelector": selector, "groupNamespaceSelector": {}});
            assert_eq!(access(&spec, is_home, team), expected, "{spec}");
        }
    }

    #[test]
    fn adoption_widens_only_what_is_selected() {
        let spec = json!({"personNamespaceSelector": {}, ADOPTION: {"matchLabels": {"team": "a"}}});
        assert_eq!([access(&spec, false, "a"), access(&spec, false, "b")], [Access::All, Access::Own]);
        assert_eq!(access(&json!({ADOPTION: {}}), false, "a"), Access::None);
    }
}
