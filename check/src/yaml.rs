//! YAML and JSON as kubectl reads them, with the position of every value.
//!
//! kubectl follows YAML 1.1, where a bare `no` is a boolean and `0755` is octal. Reading those as text
//! would pass a manifest that the API server then refuses.

use std::{collections::HashMap, rc::Rc};

use granit_parser::{Event, Marker, Parser, ScalarStyle, Tag};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::input::{Fault, Position};

const MAX_DEPTH: usize = 64;
/// What the aliases of one input may add up to, in bytes of text.
const MAX_EXPANSION: usize = 16 << 20;
/// What a value weighs beyond its text.
const NODE_WEIGHT: usize = 32;
const SYNTAX: &str = "Correct the syntax. A template must be rendered first";

pub struct Node {
    pub at: Position,
    pub content: Content,
    /// Its size and its nesting, with every alias expanded.
    weight: usize,
    depth: usize,
}

pub enum Content {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    /// Of several fields with one key, the last counts.
    Map(Vec<Field>),
}

#[derive(Clone)]
pub struct Field {
    pub key: String,
    pub at: Position,
    pub value: Rc<Node>,
    /// Whether it came through `<<`, and so is meant to be overridden.
    pub is_merged: bool,
}

impl Node {
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Content::Map(fields) => fields.iter().map(|field| (field.key.clone(), field.value.to_json())).collect(),
        }
    }

    /// Another value in the same place.
    pub fn with_content(&self, content: Content) -> Self {
        Self { content, ..*self }
    }

    pub fn fields(&self) -> &[Field] {
        if let Content::Map(fields) = &self.content { fields } else { &[] }
    }

    pub fn items(&self) -> &[Rc<Self>] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn field(&self, key: &str) -> Option<&Field> {
        self.fields().iter().rfind(|field| field.key == key)
    }

    /// Where a field such as `spec.groups[0].labels[a.b/c]` is written, or else the nearest one around it.
    pub fn locate(&self, path: &str) -> Position {
        let mut node = self;
        let mut at = self.at;
        let mut rest = path;
        while !rest.is_empty() {
            let (step, after) = match rest.strip_prefix('[') {
                Some(inner) => inner.split_once(']').unwrap_or((inner, "")),
                None => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            };
            let item = step.parse().ok().and_then(|index: usize| node.items().get(index));
            (node, at) = match (item, node.field(step)) {
                (Some(item), _) => (item, item.at),
                (_, Some(field)) => (&field.value, field.at),
                _ => break,
            };
            rest = after.strip_prefix('.').unwrap_or(after);
        }
        at
    }
}

/// Every document of a text.
pub fn parse(text: &str) -> Result<Vec<Rc<Node>>, Fault> {
    let mut builder = Builder::default();
    let mut origin = Position::START;
    for part in json_values(text).unwrap_or_else(|| vec![text]) {
        let position = |marker: &Marker| Position {
            line: origin.line + marker.line().saturating_sub(1),
            column: marker.col() + if marker.line() > 1 { 1 } else { origin.column },
        };
        for event in Parser::new_from_str(part) {
            let (event, span) =
                event.map_err(|error| Fault { at: position(error.marker()), problem: error.info(), remedy: SYNTAX })?;
            builder.take(event, position(&span.start))?;
        }
        origin = match part.rsplit_once('\n') {
            Some((_, last)) => {
                Position { line: origin.line + part.matches('\n').count(), column: last.chars().count() + 1 }
            }
            None => Position { column: origin.column + part.chars().count(), ..origin },
        };
    }
    Ok(builder.documents)
}

/// What a text is when it is written at `at` without quotes. One that is no YAML stays a text.
pub fn content_of(text: &str, at: Position) -> Content {
    fn moved(node: &Node, at: Position) -> Content {
        let child = |node: &Rc<Node>| Rc::new(Node { at, ..node.with_content(moved(node, at)) });
        match &node.content {
            Content::Scalar(value) => Content::Scalar(value.clone()),
            Content::List(items) => Content::List(items.iter().map(child).collect()),
            Content::Map(fields) => Content::Map(
                fields.iter().map(|field| Field { at, value: child(&field.value), ..field.clone() }).collect(),
            ),
        }
    }
    match parse(text).as_deref() {
        Ok([]) => Content::Scalar(Value::Null),
        Ok([node]) => moved(node, at),
        _ => Content::Scalar(json!(text)),
    }
}

/// Splits JSON objects that follow one another, as jq writes them. Together they are no YAML.
fn json_values(text: &str) -> Option<Vec<&str>> {
    text.trim_start().strip_prefix('{')?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = vec![];
    let mut start = 0;
    while let Some(value) = values.next() {
        value.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    Some(parts)
}

/// A list or a map whose end has not come yet.
struct Open {
    at: Position,
    anchor: usize,
    is_map: bool,
    children: Vec<(Position, Rc<Node>)>,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Rc<Node>>,
    open: Vec<Open>,
    anchors: HashMap<usize, Rc<Node>>,
    expansion: usize,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, at: Position) -> Result<(), Fault> {
        let fault = |problem: String, remedy| Fault { at, problem, remedy };
        let too_deep = || fault(format!("it is nested more than {MAX_DEPTH} deep"), "Flatten it");
        let (anchor, at, node) = match event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open.push(Open { at, anchor, is_map: matches!(event, Event::MappingStart(..)), children: vec![] });
                return if self.open.len() > MAX_DEPTH { Err(too_deep()) } else { Ok(()) };
            }
            Event::SequenceEnd | Event::MappingEnd if let Some(open) = self.open.pop() => {
                (open.anchor, open.at, Rc::new(open.close()?))
            }
            Event::Scalar(text, style, anchor, tag) => {
                let content = Content::Scalar(scalar(&text, style, tag.as_deref()));
                (anchor, at, Rc::new(Node { at, content, weight: NODE_WEIGHT + text.len(), depth: 0 }))
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor);
                let node = node.ok_or_else(|| fault("this alias is inside its own anchor".to_owned(), SYNTAX))?;
                self.expansion += node.weight;
                if self.expansion > MAX_EXPANSION {
                    return Err(fault(format!("its aliases expand to over {} MiB", MAX_EXPANSION >> 20), "Use fewer"));
                }
                if self.open.len() + node.depth > MAX_DEPTH {
                    return Err(too_deep());
                }
                (0, at, node.clone())
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push((at, node)),
            None => self.documents.push(node),
        }
        Ok(())
    }
}

impl Open {
    fn close(self) -> Result<Node, Fault> {
        let weight = NODE_WEIGHT + self.children.iter().map(|(_, child)| child.weight).sum::<usize>();
        let depth = 1 + self.children.iter().map(|(_, child)| child.depth).max().unwrap_or(0);
        if !self.is_map {
            let content = Content::List(self.children.into_iter().map(|(_, child)| child).collect());
            return Ok(Node { at: self.at, content, weight, depth });
        }
        let mut fields = vec![];
        for [(at, key), (_, value)] in self.children.as_chunks().0 {
            let key = match &key.content {
                Content::Scalar(Value::String(text)) => text.clone(),
                Content::Scalar(other) => other.to_string(),
                _ => return Err(Fault { at: *at, problem: "this key is a list or a map".to_owned(), remedy: SYNTAX }),
            };
            if key == "<<" {
                // In a list of maps, the first wins.
                let sources = value.items().iter().rev().chain([value]);
                let merged = sources.flat_map(|source| source.fields());
                fields.extend(merged.map(|field| Field { is_merged: true, ..field.clone() }));
            } else {
                fields.push(Field { key, at: *at, value: value.clone(), is_merged: false });
            }
        }
        Ok(Node { at: self.at, content: Content::Map(fields), weight, depth })
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let is_typed = tag.map(|tag| ["bool", "int", "float", "null"].contains(&tag.suffix()));
    if !is_typed.unwrap_or(style == ScalarStyle::Plain) {
        return json!(text);
    }
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => json!(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => json!(false),
        _ => number(text).unwrap_or_else(|| json!(text)),
    }
}

fn number(text: &str) -> Option<Value> {
    text.strip_prefix(|c: char| c.is_ascii_digit() || "+-.".contains(c))?;
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter();
    let mut integers = prefixed.filter_map(|(prefix, radix)| {
        let digits = digits.strip_prefix(prefix).filter(|digits| !digits.starts_with(['+', '-']))?;
        i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
    });
    integers.next().map(Value::from).or_else(|| {
        let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
        // On its way through JSON, 2.0 becomes 2.
        Some(float.to_string().parse::<i64>().map_or_else(|_| json!(float), Value::from))
    })
}
