//! AdmissionReviews on the wire.
//!
//! Objects stay JSON here, so that one that does not decode can still be answered under its uid.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use json_patch::Patch;
use kaniward_api::{
    DecodeError, Finding, Findings, GROUP, Rule, Severity,
    finding::{excuse_existing, quote},
    identity,
    rules::check_fields,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const API_VERSION: &str = "admission.k8s.io/v1";
pub const KIND: &str = "AdmissionReview";
/// The most bytes of errors in an answer, and likewise of warnings. It is limited because an answer stays in memory
/// until its client reads it.
const MAX_TEXT: usize = 32 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub api_version: String,
    pub kind: String,
    pub request: Option<Request>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    kind: GroupKind,
    #[serde(default)]
    pub resource: Resource,
    pub operation: Operation,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: User,
    /// Null on a delete.
    #[serde(default)]
    pub object: Value,
    /// Null on a create.
    #[serde(default)]
    pub old_object: Value,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Deserialize)]
struct GroupKind {
    #[serde(default)]
    group: String,
    kind: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    /// The plural.
    pub resource: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

/// The kinds that the webhook has rules for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Kanidm,
    /// The scale subresource of a Kanidm.
    Scale,
    Identity(identity::Kind),
    Backup,
    Restore,
    Repository,
    Schedule,
    Radius,
    Crd,
    Namespace,
    /// Argo CD's.
    Application,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kanidm => "Kanidm",
            Self::Scale => "Scale",
            Self::Identity(kind) => kind.name(),
            Self::Backup => "KanidmBackup",
            Self::Restore => "KanidmRestore",
            Self::Repository => "KanidmBackupRepository",
            Self::Schedule => "KanidmBackupSchedule",
            Self::Radius => "KanidmRadiusServer",
            Self::Crd => "CustomResourceDefinition",
            Self::Namespace => "Namespace",
            Self::Application => "Application",
        }
    }
}

impl Request {
    /// What the API server would send for a manifest: a create, or an update of what is stored.
    pub fn for_manifest(object: Value, stored: Option<Value>) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let group = text(&object["apiVersion"]).rsplit_once('/').map(|(group, _)| group.to_owned()).unwrap_or_default();
        Self {
            uid: String::new(),
            kind: GroupKind { group, kind: text(&object["kind"]) },
            resource: Resource::default(),
            operation: if stored.is_some() { Operation::Update } else { Operation::Create },
            namespace: text(&object["metadata"]["namespace"]),
            user_info: User::default(),
            object,
            old_object: stored.unwrap_or_default(),
            dry_run: false,
        }
    }

    pub fn kind(&self) -> Result<Kind, Finding> {
        match (self.kind.group.as_str(), self.kind.kind.as_str()) {
            (GROUP, "Kanidm") => Ok(Kind::Kanidm),
            (GROUP, "KanidmBackup") => Ok(Kind::Backup),
            (GROUP, "KanidmRestore") => Ok(Kind::Restore),
            (GROUP, "KanidmBackupRepository") => Ok(Kind::Repository),
            (GROUP, "KanidmBackupSchedule") => Ok(Kind::Schedule),
            (GROUP, "KanidmRadiusServer") => Ok(Kind::Radius),
            (GROUP, name) if let Some(kind) = identity::Kind::named(name) => Ok(Kind::Identity(kind)),
            ("", "Namespace") => Ok(Kind::Namespace),
            ("argoproj.io", "Application") => Ok(Kind::Application),
            ("autoscaling", "Scale") => Ok(Kind::Scale),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Ok(Kind::Crd),
            (group, kind) => {
                let problem = format!("Kaniward has no rules for {} in group {}", quote(kind), quote(group));
                Err(Finding::error(Rule::KindUnknown, "kind", problem)
                    .remedy("Take it out of the webhook configuration"))
            }
        }
    }

    /// The object that the request is about.
    pub fn subject(&self) -> &Value {
        if self.operation == Operation::Delete { &self.old_object } else { &self.object }
    }

    /// The name is taken from the object, since a collection delete has none of its own.
    pub fn name(&self) -> &str {
        self.subject()["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// A stored spec that does not decode only warns, so that its finalizer can still be removed.
    pub fn excuse_unchanged<T>(&self, decoded: Result<T, DecodeError>) -> Result<T, Finding> {
        let unchanged = self.operation == Operation::Update && self.object["spec"] == self.old_object["spec"];
        decoded.map_err(Finding::from).map_err(|finding| if unchanged { finding.into_warning() } else { finding })
    }

    /// An unknown field that is stored already only warns, whatever its new value, since a newer Kaniop may have taken it.
    pub fn excuse_stored_fields(&self, unknown: Findings) -> Findings {
        if unknown.is_empty() {
            return unknown;
        }
        excuse_existing(unknown, check_fields(self.kind().map_or("", Kind::name), &self.old_object))
    }

    /// Softens a finding that depends on another object, if this is a dry run.
    ///
    /// Flux dry-runs a whole stage before it applies any of it, so a denial here would stop it from
    /// ever creating that other object.
    pub fn warn_if_dry_run(&self, mut finding: Finding) -> Finding {
        if self.dry_run && finding.is_error() {
            finding.problem.push_str(", so the real request will be denied");
            return finding.into_warning();
        }
        finding
    }
}

/// Our answer to a request.
#[derive(Debug, Default)]
pub struct Verdict {
    pub findings: Findings,
    pub patch: Patch,
}

impl From<Findings> for Verdict {
    fn from(findings: Findings) -> Self {
        Self { findings, patch: Patch::default() }
    }
}

impl Verdict {
    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_error())
    }

    /// The ids of the rules that have findings of this severity.
    pub fn rules(&self, severity: Severity) -> Vec<&'static str> {
        let found = self.findings.iter().filter(|finding| finding.severity == severity);
        found.map(|finding| finding.rule.id()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn to_review(&self, uid: String) -> Reply {
        let errors = lines(self.errors());
        let warnings = lines(self.findings.iter().filter(|finding| !finding.is_error()));
        let mut response = Response { uid, allowed: errors.is_empty(), warnings, ..Response::default() };
        if !errors.is_empty() {
            // A forced apply answers any other code or reason by deleting the object.
            response.status =
                Some(json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": errors.join("\n")}));
        } else if !self.patch.is_empty() {
            response.patch_type = Some("JSONPatch");
            response.patch = Some(BASE64_STANDARD.encode(json!(self.patch).to_string()));
        }
        Reply { api_version: API_VERSION, kind: KIND, response }
    }
}

/// The review that goes back.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

/// A line for each finding while there is room, and then one that counts the rest.
fn lines<'a>(mut findings: impl Iterator<Item = &'a Finding>) -> Vec<String> {
    let mut lines = vec![];
    let mut room = MAX_TEXT;
    while let Some(line) = findings.next().map(safe_line) {
        let Some(left) = room.checked_sub(line.len()) else {
            lines.push(format!("{} more did not fit; `kaniward check` lists them all", findings.count() + 1));
            break;
        };
        room = left;
        lines.push(line);
    }
    lines
}

/// A finding as one line, without the two phrases on which a forced Flux apply deletes the object. They can arrive in
/// user text.
fn safe_line(finding: &Finding) -> String {
    let line = finding.to_string().replace(char::is_control, " ");
    line.replace("is immutable", "is_immutable").replace("immutable field", "immutable_field")
}
