//! The small checks that rules are made of. An absent value passes each of them.

use std::{collections::BTreeSet, ops::RangeInclusive};

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector};

use url::Url;

use super::syntax::{self, Syntax};
use crate::{
    Finding, Findings, PodMetadata, Rule, finding::quote, names::Map, quantity, repository::KeyRef, schedule::time_zone,
};

pub(super) const PORTS: RangeInclusive<i64> = 1..=65535;
pub(super) const NOT_NEGATIVE: RangeInclusive<i64> = 0..=i32::MAX as i64;
pub(super) const POSITIVE: RangeInclusive<i64> = 1..=i32::MAX as i64;

/// The items of an optional list, each with its path.
pub(super) fn each<'a, T: 'a>(
    field: &str,
    list: impl IntoIterator<Item = &'a Vec<T>>,
) -> impl Iterator<Item = (String, &'a T)> {
    let field = field.to_owned();
    list.into_iter().flatten().enumerate().map(move |(index, item)| (format!("{field}[{index}]"), item))
}

/// Collects findings.
#[derive(Default)]
pub(super) struct Checker(Findings);

impl Checker {
    pub fn finish(mut self) -> Findings {
        self.0.dedup();
        self.0
    }

    pub fn deny(&mut self, rule: Rule, field: &str, problem: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding::error(rule, field, problem).remedy(remedy));
    }

    pub fn warn(&mut self, rule: Rule, field: &str, problem: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding::warning(rule, field, problem).remedy(remedy));
    }

    /// Denies a value that Kubernetes or Kanidm would refuse later.
    pub fn invalid(&mut self, field: &str, problem: impl Into<String>, remedy: impl Into<String>) {
        self.deny(Rule::ValueInvalid, field, problem, remedy);
    }

    /// Runs checks whose findings belong to a rule of their own.
    pub fn with_rule(&mut self, rule: Rule, checks: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        checks(&mut inner);
        self.0.extend(inner.0.into_iter().map(|finding| Finding { rule, ..finding }));
    }

    pub fn syntax<'a>(&mut self, field: &str, value: impl Into<Option<&'a String>>, syntax: Syntax) {
        if let Some(value) = value.into().filter(|value| !syntax.accepts(value)) {
            self.invalid(field, format!("{} is not a valid {}", quote(value), syntax.noun), syntax.remedy);
        }
    }

    pub fn one_of<'a>(&mut self, field: &str, value: impl Into<Option<&'a String>>, allowed: &[&str]) {
        if let Some(value) = value.into().filter(|value| !allowed.contains(&value.as_str())) {
            let named: Vec<_> = allowed.iter().copied().filter(|name| !name.is_empty()).collect();
            self.invalid(
                field,
                format!("{} is not supported", quote(value)),
                format!("Use one of {}", named.join(", ")),
            );
        }
    }

    pub fn range(&mut self, field: &str, value: Option<impl Into<i64>>, range: RangeInclusive<i64>) {
        if let Some(value) = value.map(Into::into).filter(|value| !range.contains(value)) {
            let remedy = match range.into_inner() {
                (start, end) if value < start && end == i64::from(i32::MAX) => {
                    format!("Use {start} or more")
                }
                (start, end) => format!("Use {start} to {end}"),
            };
            self.invalid(field, format!("{value} is out of range"), remedy);
        }
    }

    /// Denies each value that an earlier one repeats.
    pub fn unique(&mut self, values: impl IntoIterator<Item = (String, impl Into<String>)>) {
        let mut seen = BTreeSet::new();
        for (field, value) in values {
            if let Some(value) = seen.replace(value.into()) {
                self.invalid(&field, format!("{} is used twice", quote(&value)), "Change or remove one of them");
            }
        }
    }

    /// Denies anything but exactly one of some fields, each given by its name and whether it is set.
    pub fn exactly_one(&mut self, field: &str, problem: &str, choices: &[(&str, bool)]) {
        if let [others @ .., (last, _)] = choices
            && choices.iter().filter(|(_, is_set)| *is_set).count() != 1
        {
            let others: Vec<_> = others.iter().map(|(name, _)| *name).collect();
            self.invalid(field, problem, format!("Set exactly one of {} and {last}", others.join(", ")));
        }
    }

    pub fn time_zone(&mut self, field: &str, name: Option<&String>) {
        if let Some(name) = name.filter(|name| time_zone(Some(name)).is_none()) {
            self.invalid(field, format!("{} is not a time zone", quote(name)), "Use a name such as Europe/Oslo or UTC");
        }
    }

    pub fn url(&mut self, field: &str, url: &str, schemes: &[&str]) {
        if !Url::parse(url).is_ok_and(|url| url.has_host() && schemes.contains(&url.scheme())) {
            let remedy = format!("Start it with {}:// and a host", schemes.join(":// or "));
            self.invalid(field, format!("{} is not a usable URL", quote(url)), remedy);
        }
    }

    pub fn quantity(&mut self, field: &str, value: &Quantity) {
        if quantity::value(value).is_none_or(|amount| amount < 0.0) {
            let problem = format!("{} is not a valid quantity", quote(&value.0));
            self.invalid(field, problem, "Use an amount of 0 or more, such as 250m, 512Mi or 2Gi");
        }
    }

    pub fn labels(&mut self, field: &str, labels: Option<&Map>) {
        for (key, value) in labels.into_iter().flatten() {
            self.syntax(field, key, syntax::METADATA_KEY);
            self.syntax(field, value, syntax::LABEL_VALUE);
        }
    }

    pub fn annotations(&mut self, field: &str, annotations: Option<&Map>) {
        for key in annotations.into_iter().flat_map(Map::keys) {
            self.syntax(field, key, syntax::ANNOTATION_KEY);
        }
    }

    pub fn pod_metadata(&mut self, field: &str, metadata: Option<&PodMetadata>) {
        let Some(PodMetadata { labels, annotations }) = metadata else { return };
        self.labels(&format!("{field}.labels"), labels.as_ref());
        self.annotations(&format!("{field}.annotations"), annotations.as_ref());
        for (part, entries) in [("labels", labels), ("annotations", annotations)] {
            for key in entries.iter().flat_map(Map::keys).filter(|key| PodMetadata::is_reserved(key)) {
                let problem = format!("{} is reserved, and is left out", quote(key));
                self.warn(Rule::ValueIgnored, &format!("{field}.{part}"), problem, "Choose another key");
            }
        }
    }

    pub fn key_ref(&mut self, field: &str, reference: Option<&KeyRef>) {
        self.syntax(&format!("{field}.name"), reference.map(|reference| &reference.name), syntax::OBJECT_NAME);
        self.syntax(&format!("{field}.key"), reference.map(|reference| &reference.key), syntax::SECRET_KEY);
    }

    pub fn selector(&mut self, field: &str, selector: Option<&LabelSelector>) {
        let Some(selector) = selector else { return };
        self.with_rule(Rule::SelectorInvalid, |check| {
            check.labels(&format!("{field}.matchLabels"), selector.match_labels.as_ref());
            for (field, term) in each(&format!("{field}.matchExpressions"), &selector.match_expressions) {
                let operators = ["In", "NotIn", "Exists", "DoesNotExist"];
                check.syntax(&format!("{field}.key"), &term.key, syntax::METADATA_KEY);
                check.one_of(&format!("{field}.operator"), &term.operator, &operators);
                let field = format!("{field}.values");
                match (term.operator.as_str(), term.values.as_deref().unwrap_or_default()) {
                    (op @ ("In" | "NotIn"), []) => {
                        check.invalid(&field, format!("{op} needs values"), "List at least one");
                    }
                    (op @ ("Exists" | "DoesNotExist"), [_, ..]) => {
                        check.invalid(&field, format!("{op} takes no values"), "Remove them");
                    }
                    _ => {}
                }
                for (field, value) in each(&field, &term.values) {
                    check.syntax(&field, value, syntax::LABEL_VALUE);
                }
            }
        });
    }
}
