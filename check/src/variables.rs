//! Flux's variables: `${NAME}`, and the functions of bash that its post-build substitution has.

use std::{collections::BTreeMap, rc::Rc};

use kaniward_api::{Finding, Rule, finding::quote};
use serde_json::Value;

use crate::yaml::{self, Content, Field, Node};

/// The label or annotation with which an object opts out.
const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";
/// How deep defaults may nest.
const MAX_DEPTH: usize = 8;

/// The value of each variable.
pub type Variables = BTreeMap<String, String>;

/// Reads `NAME=VALUE`.
pub fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    if split_name(name) != (name, "") || name.is_empty() {
        return Err("a name has letters, digits and underscores, and does not start with a digit");
    }
    // Flux drops the line breaks in a value.
    Ok((name.to_owned(), value.replace('\n', "")))
}

/// An object with its variables filled in, and a finding for each field where that fails. Such a field stays as it is.
pub fn fill(object: &Rc<Node>, variables: &Variables) -> (Rc<Node>, Vec<Finding>) {
    let metadata = object.field("metadata").map(|field| &field.value);
    let opts_out = |part| Some(metadata?.field(part)?.value.field(OPT_OUT)?.value.to_json() == "disabled");
    let mut findings = vec![];
    if ["labels", "annotations"].into_iter().any(|part| opts_out(part) == Some(true)) {
        return (object.clone(), findings);
    }
    (fill_node(object, "", variables, &mut findings), findings)
}

fn fill_node(node: &Rc<Node>, path: &str, variables: &Variables, findings: &mut Vec<Finding>) -> Rc<Node> {
    let content = match &node.content {
        Content::Scalar(Value::String(text)) if text.contains('$') => match expand(text, variables, 0) {
            // Flux substitutes in YAML that has lost its quotes, so a value can be a number or a list.
            Ok(filled) if text.starts_with("${") && !text.contains('\n') => yaml::content_of(&filled, node.at),
            Ok(filled) => Content::Scalar(filled.into()),
            Err((problem, remedy)) => {
                findings.push(Finding::error(Rule::VariableUnfilled, path, problem).remedy(remedy));
                return node.clone();
            }
        },
        Content::Scalar(_) => return node.clone(),
        Content::List(items) => {
            let item = |(index, item)| fill_node(item, &format!("{path}[{index}]"), variables, findings);
            Content::List(items.iter().enumerate().map(item).collect())
        }
        Content::Map(fields) => {
            let field = |field: &Field| {
                let path = match field.key.as_str() {
                    key if key.contains('.') => format!("{path}[{key}]"),
                    key if path.is_empty() => key.to_owned(),
                    key => format!("{path}.{key}"),
                };
                Field { value: fill_node(&field.value, &path, variables, findings), ..field.clone() }
            };
            Content::Map(fields.iter().map(field).collect())
        }
    };
    Rc::new(node.with_content(content))
}

/// What is wrong, and the remedy.
type Unfilled = (String, String);

fn expand(text: &str, variables: &Variables, depth: usize) -> Result<String, Unfilled> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((plain, after)) = rest.split_once('$') {
        filled.push_str(plain);
        let Some(inner) = after.strip_prefix('{') else {
            filled.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        let end = closing_brace(inner).filter(|_| depth < MAX_DEPTH).ok_or_else(|| unreadable(inner))?;
        filled.push_str(&evaluate(&inner[..end], variables, depth)?);
        rest = &inner[end + 1..];
    }
    Ok(filled + rest)
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.char_indices().find_map(|(index, c)| {
        open += i32::from(c == '{' && text[..index].ends_with('$')) - i32::from(c == '}');
        (open == 0).then_some(index)
    })
}

fn split_name(text: &str) -> (&str, &str) {
    let is_part = |(index, c): (usize, char)| c == '_' || c.is_ascii_alphabetic() || (index > 0 && c.is_ascii_digit());
    text.split_at(text.char_indices().take_while(|each| is_part(*each)).count())
}

fn unreadable(expression: &str) -> Unfilled {
    let problem = format!("{} is not a variable that can be filled in here", quote(&format!("${{{expression}")));
    (problem, "Render it with `flux envsubst` first, or write $${ for the text itself".to_owned())
}

/// The value of what is between `${` and `}`.
fn evaluate(expression: &str, variables: &Variables, depth: usize) -> Result<String, Unfilled> {
    let (name, function) = split_name(expression);
    let value = variables.get(name);
    if let Some(default) = [":=", ":-", "="].into_iter().find_map(|sign| function.strip_prefix(sign)) {
        return value
            .filter(|value| !value.is_empty())
            .map_or_else(|| expand(default, variables, depth + 1), |value| Ok(value.clone()));
    }
    match value {
        None if !name.is_empty() => {
            Err((format!("the variable {name} has no value"), format!("Give it one with --var {name}=VALUE")))
        }
        _ => value.and_then(|value| apply(function, value)).ok_or_else(|| unreadable(&format!("{expression}}}"))),
    }
}

/// Nothing for a function that is not known, or that takes a pattern with wildcards.
fn apply(function: &str, value: &str) -> Option<String> {
    let (first, others) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let signs = ["^^", "^", ",,", ",", "//", "/#", "/%", "/", "##", "#", "%%", "%", ":", ""];
    let (sign, argument) = signs.into_iter().find_map(|sign| Some((sign, function.strip_prefix(sign)?)))?;
    let (old, new) = argument.split_once('/').unwrap_or((argument, ""));
    let is_literal = !argument.contains(['*', '?', '[', '\\', '$']);
    let filled = match (sign, argument) {
        ("", "") => value.to_owned(),
        ("^^", "") => value.to_uppercase(),
        (",,", "") => value.to_lowercase(),
        ("^", "") => first.to_uppercase() + others,
        (",", "") => first.to_lowercase() + others,
        ("/", _) => value.replacen(old, new, 1),
        ("//", _) => value.replace(old, new),
        ("/#", _) => value.strip_prefix(old).map_or_else(|| value.to_owned(), |rest| format!("{new}{rest}")),
        ("/%", _) => value.strip_suffix(old).map_or_else(|| value.to_owned(), |rest| format!("{rest}{new}")),
        ("#" | "##", _) => value.strip_prefix(argument).unwrap_or(value).to_owned(),
        ("%" | "%%", _) => value.strip_suffix(argument).unwrap_or(value).to_owned(),
        (":", _) => match argument.split_once(':') {
            Some((start, length)) => value.chars().skip(start.parse().ok()?).take(length.parse().ok()?).collect(),
            None => value.chars().skip(argument.parse().ok()?).collect(),
        },
        _ => return None,
    };
    is_literal.then_some(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fluxs_functions_give_what_bash_would() {
        let variables =
            Variables::from([("A", "Example.com"), ("EMPTY", "")].map(|(k, v)| (k.to_owned(), v.to_owned())));
        let cases = [
            ("idm.${A}", "idm.Example.com"),
            ("${B:=dev} ${EMPTY:-x} ${B=${A,}} ${A:=no}", "dev x example.com Example.com"),
            ("${A:8} ${A:0:2} ${A^^} ${A,,}", "com Ex EXAMPLE.COM example.com"),
            ("${A/./-} ${A//m/_} ${A/#Ex/s} ${A/%com/org}", "Example-com Exa_ple.co_ sample.com Example.org"),
            ("${A%.com} ${A#Ex}", "Example ample.com"),
            ("$A $${A} 5$ $$", "$A ${A} 5$ $"),
        ];
        for (text, expected) in cases {
            assert_eq!(expand(text, &variables, 0).unwrap(), expected);
        }
        assert_eq!(expand("${B/a/b}", &variables, 0).unwrap_err().0, "the variable B has no value");
        for text in ["${A", "${}", "${A%%.*}", "${A:x}", &format!("{}{}", "${B:=".repeat(99), "}".repeat(99))] {
            assert!(expand(text, &variables, 0).unwrap_err().0.contains("is not a variable"), "{text}");
        }
    }
}
