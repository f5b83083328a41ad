//! Which entry, in which Kanidm, a resource asks for.

use serde_json::Value;

/// A Kanidm resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KanidmKey {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl std::fmt::Display for KanidmKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The entry that a resource asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    /// Whose directory it is in.
    pub kanidm: KanidmKey,
    /// Its name, as Kanidm stores it.
    pub entry: String,
}

impl Target {
    /// Reads JSON, so that a resource keeps its entry even if the rest of its spec does not decode.
    pub fn of(namespace: &str, name: &str, spec: &Value) -> Self {
        let text = |value: &Value, default: &str| value.as_str().unwrap_or(default).to_owned();
        let kanidm = &spec["kanidmRef"];
        Self {
            kanidm: KanidmKey { namespace: text(&kanidm["namespace"], namespace), name: text(&kanidm["name"], "") },
            entry: text(&spec["kanidmName"], name).to_lowercase(),
        }
    }

    /// The field from which the resource called `name` has the entry's name.
    pub fn name_field(&self, name: &str) -> &'static str {
        if self.entry == name { "metadata.name" } else { "spec.kanidmName" }
    }
}

/// A name or an SPN as the name that Kanidm stores.
pub fn bare_name(reference: &str) -> String {
    reference.split('@').next().unwrap_or_default().to_lowercase()
}
