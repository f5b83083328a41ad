//! Findings with their places, for people, for scripts, and for code scanning.

use std::{collections::BTreeSet, fmt::Write};

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use kaniward_api::{Finding, GROUP, Rule, crd::RELEASE};
use serde_json::{Value, json};

use crate::{
    input::{Fault, Input, Position},
    manifest::Manifest,
};

/// A longer line is a whole file of JSON, and is not shown.
const MAX_EXCERPT: usize = 400;

pub struct Located {
    finding: Finding,
    file: String,
    at: Position,
    /// Its kind, namespace and name.
    object: Option<String>,
    /// The line that it is on.
    excerpt: Option<String>,
}

fn excerpt(input: &Input, at: Position) -> Option<String> {
    let line: String = input.starting_at(at.line)?.chars().take_while(|c| *c != '\n').take(MAX_EXCERPT + 1).collect();
    (line.len() <= MAX_EXCERPT).then_some(line)
}

impl Located {
    pub fn new(manifest: &Manifest<'_>, finding: Finding) -> Self {
        let input = manifest.input;
        let at = manifest.node.locate(&finding.field);
        let object = format!("{} {}/{}", manifest.kind(), manifest.namespace(), manifest.name());
        Self { finding, file: input.name.clone(), at, object: Some(object), excerpt: excerpt(input, at) }
    }

    pub fn unreadable(input: &Input, Fault { at, problem, remedy }: Fault) -> Self {
        let concerns_us = [GROUP, "Kanidm", "argoproj.io", "fluxcd.io"].iter().any(|word| input.text.contains(word));
        // A line that may be from a Secret is not quoted, because the logs of a pull request are widely read.
        let may_be_secret =
            !concerns_us || input.text.lines().any(|line| line.contains("kind") && line.contains("Secret"));
        // A folder may well hold templates for other things.
        let is_foreign = input.is_from_folder && !concerns_us;
        let finding = Finding::error(Rule::FileUnreadable, "", problem).remedy(remedy);
        Self {
            finding: if is_foreign { finding.into_warning() } else { finding },
            file: input.name.clone(),
            at,
            object: None,
            excerpt: excerpt(input, at).filter(|_| !may_be_secret),
        }
    }

    pub fn is_error(&self) -> bool {
        self.finding.is_error()
    }

    fn level(&self) -> &'static str {
        if self.is_error() { "error" } else { "warning" }
    }

    fn title(&self) -> String {
        let Finding { field, problem, .. } = &self.finding;
        if field.is_empty() { problem.clone() } else { format!("{field}: {problem}") }
    }

    fn render(&self, renderer: &Renderer) -> String {
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(self.title().replace(char::is_control, " ")).id(self.finding.rule.id());
        let group = match &self.excerpt {
            Some(line) => {
                let start = line.char_indices().nth(self.at.column - 1).map_or(line.len(), |(start, _)| start);
                let length = line[start..].find([':', ',', ']', '}', ' ']).unwrap_or(line.len() - start);
                let mark = AnnotationKind::Primary.span(start..start + length).label(self.object.as_deref());
                title.element(Snippet::source(line).line_start(self.at.line).path(&self.file).annotation(mark))
            }
            None => title.element(Origin::path(&self.file).line(self.at.line).char_column(self.at.column)),
        };
        renderer.render(&[group.element(Level::HELP.message(self.finding.remedy.replace(char::is_control, " ")))])
    }
}

/// All that was found.
pub struct Report {
    findings: Vec<Located>,
    files: usize,
    objects: usize,
}

impl Report {
    pub(crate) fn new(mut findings: Vec<Located>, files: usize, objects: usize) -> Self {
        findings.sort_by(|a, b| (&a.file, a.at).cmp(&(&b.file, b.at)));
        Self { findings, files, objects }
    }

    /// How many findings would stop a sync.
    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|found| found.is_error()).count()
    }

    /// Each finding under its line of source, and a summary.
    pub fn to_text(&self, is_coloured: bool) -> String {
        let renderer = if is_coloured { Renderer::styled() } else { Renderer::plain() };
        let mut text: String = self.findings.iter().map(|found| found.render(&renderer) + "\n\n").collect();
        let counts = [
            (self.objects, "object"),
            (self.files, "file"),
            (self.errors(), "error"),
            (self.findings.len() - self.errors(), "warning"),
        ];
        let [objects, files, errors, warnings] =
            counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        writeln!(text, "Checked {objects} in {files}: {errors}, {warnings}").ok();
        text
    }

    /// The format that `docs/cli.md` describes.
    pub fn to_json(&self) -> Value {
        let entry = |found: &Located| {
            let Finding { rule, field, problem, remedy, .. } = &found.finding;
            json!({
                "file": found.file, "line": found.at.line, "column": found.at.column, "object": found.object,
                "severity": found.level(), "rule": rule.id(), "field": field, "problem": problem, "remedy": remedy,
                "excerpt": found.excerpt,
            })
        };
        let findings: Vec<_> = self.findings.iter().map(entry).collect();
        json!({
            "files": self.files, "objects": self.objects, "findings": findings,
            "errors": self.errors(), "warnings": self.findings.len() - self.errors(),
        })
    }

    /// SARIF 2.1.0.
    pub fn to_sarif(&self) -> Value {
        let result = |found: &Located| {
            let mut region = json!({"startLine": found.at.line, "startColumn": found.at.column});
            if let Some(line) = &found.excerpt {
                region["snippet"] = json!({"text": line});
            }
            json!({
                "ruleId": found.finding.rule.id(),
                "level": found.level(),
                "message": {"text": format!("{}. {}.", found.title(), found.finding.remedy)},
                "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri(&found.file)}, "region": region}}],
            })
        };
        let rules: BTreeSet<_> = self.findings.iter().map(|found| found.finding.rule.id()).collect();
        let rules: Vec<_> = rules.into_iter().map(|id| json!({"id": id})).collect();
        json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {"name": "kaniward", "version": RELEASE, "rules": rules}},
                "columnKind": "unicodeCodePoints",
                "results": self.findings.iter().map(result).collect::<Vec<_>>(),
            }],
        })
    }
}

fn uri(path: &str) -> String {
    let escape = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.bytes().map(escape).collect()
}
