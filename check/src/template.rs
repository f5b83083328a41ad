//! Telling a Helm template from a manifest with a fault.

use crate::input::{Fault, Position};

/// What follows `{{` in Helm's actions.
const HELMS_OWN: [&str; 5] = [".Values", ".Release", ".Chart", ".Capabilities", "include "];
/// The same for any Go template. A valid manifest may carry one for another program, such as in an annotation.
const ANY: [&str; 9] = ["$", "template ", "tpl ", "required ", "toYaml ", "if ", "range ", "with ", "define "];

fn first_action(text: &str, starts: &[&str]) -> Option<usize> {
    let is_action = |rest: &str| starts.iter().any(|start| rest.trim_start_matches(['-', ' ']).starts_with(start));
    text.match_indices("{{").map(|(offset, _)| offset).find(|offset| is_action(&text[offset + 2..]))
}

pub fn has_helm_action(text: &str) -> bool {
    first_action(text, &HELMS_OWN).is_some()
}

/// The one thing to say about a text that has an action.
pub fn fault(text: &str) -> Option<Fault> {
    let before = &text[..first_action(text, &[&HELMS_OWN[..], &ANY].concat())?];
    let line = before.rsplit('\n').next().unwrap_or_default();
    Some(Fault {
        at: Position { line: before.matches('\n').count() + 1, column: line.chars().count() + 1 },
        problem: "this is a Helm template, which has not been rendered".to_owned(),
        remedy: "Pipe the output of `helm template` in, with - as the path",
    })
}
