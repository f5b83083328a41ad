//! The Kubernetes objects in an input.

use std::rc::Rc;

use kaniward_api::{Findings, GROUP};
use serde_json::{Value, json};

use crate::{
    input::{Fault, Input},
    template, variables,
    yaml::{self, Field, Node},
};

pub struct Manifest<'a> {
    pub input: &'a Input,
    pub node: Rc<Node>,
    /// With its namespace filled in, if it has metadata.
    pub object: Value,
    /// The fields that have a variable without a value.
    pub unfilled: Findings,
}

impl<'a> Manifest<'a> {
    /// Lists are unpacked. A document that is no Kubernetes object, such as a chart's values, is left out.
    pub fn all_in(input: &'a Input, namespace: &str) -> Result<Vec<Self>, Fault> {
        let parsed = || yaml::parse(&input.text).map_err(|fault| template::fault(&input.text).unwrap_or(fault));
        let mut nodes = input.fault.clone().map_or_else(parsed, Err)?;
        let has_variables = input.text.contains('$');
        let mut manifests = vec![];
        nodes.reverse();
        while let Some(node) = nodes.pop() {
            let kind = node.field("kind").map(|kind| kind.value.to_json()).unwrap_or_default();
            let items = node.field("items").filter(|_| kind.as_str().is_some_and(|kind| kind.ends_with("List")));
            let is_typed = |field: &Field| ["kind", "apiVersion"].iter().any(|key| field.key.eq_ignore_ascii_case(key));
            if items.is_some() || !node.items().is_empty() {
                nodes.extend(items.map_or(&node, |items| &items.value).items().iter().rev().cloned());
            } else if node.fields().iter().any(is_typed) {
                let (node, unfilled) =
                    if has_variables { variables::fill(&node, &input.variables) } else { (node, vec![]) };
                let mut object = node.to_json();
                if let Some(Value::Object(metadata)) = object.get_mut("metadata")
                    && metadata.get("namespace").is_none_or(|own| own.is_null() || own == "")
                {
                    metadata.insert("namespace".to_owned(), json!(namespace));
                }
                manifests.push(Self { input, node, object, unfilled });
            }
        }
        // A template parses if all its actions are in quotes.
        let is_ours = |manifest: &&Self| manifest.group() == GROUP;
        if let Some(fault) = template::fault(&input.text)
            && manifests.iter().filter(is_ours).any(|manifest| template::has_helm_action(&manifest.object.to_string()))
        {
            return Err(fault);
        }
        Ok(manifests)
    }

    /// The text at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        let version = self.text("/apiVersion");
        version.split_once('/').map_or(if version == "v1" { "" } else { version }, |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }
}
