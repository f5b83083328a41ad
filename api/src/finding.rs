//! What a rule has to say: which rule, which field, what is wrong and what to do.

use std::fmt;

macro_rules! rules {
    ($($variant:ident = $id:literal,)*) => {
        /// A rule. Its id is public interface, and `docs/admission.md` describes it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule {
            $(#[doc = $id] $variant,)*
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The id that ends each of the rule's messages.
            pub fn id(self) -> &'static str {
                match self {
                    $(Self::$variant => $id,)*
                }
            }
        }
    };
}

rules! {
    ReplicationSecretMissing = "replication-secret-missing",
    AdminSecretExists = "admin-secret-exists",
    ReplaceForceProhibited = "replace-force-prohibited",
    NameInvalid = "name-invalid",
    NameTooLong = "name-too-long",
    DomainInvalid = "domain-invalid",
    DomainChanged = "domain-changed",
    OriginInvalid = "origin-invalid",
    GroupCount = "replica-group-count",
    GroupDuplicate = "replica-group-duplicate",
    PrimaryReadOnly = "primary-read-only",
    PrimaryAmbiguous = "primary-ambiguous",
    PeerInvalid = "peer-invalid",
    PeerDuplicate = "peer-duplicate",
    ReplicationNeedsStorage = "replication-needs-storage",
    StorageAmbiguous = "storage-ambiguous",
    StorageEphemeral = "storage-ephemeral",
    StorageAbandoned = "storage-abandoned",
    VersionUnsupported = "version-unsupported",
    VersionSkipped = "version-skipped",
    VersionDowngrade = "version-downgrade",
    VersionUnknown = "version-unknown",
    VersionUntested = "version-untested",
    JoinNeedsReinitialize = "join-needs-reinitialize",
    ExternalInvalid = "external-invalid",
    EntryNameInvalid = "entry-name-invalid",
    EntryNameTaken = "entry-name-taken",
    ValueTaken = "value-taken",
    EntryReserved = "entry-reserved",
    EntryBuiltIn = "entry-built-in",
    EntryChanged = "entry-changed",
    EntryKept = "entry-kept",
    GroupTooLarge = "group-too-large",
    TooManyIdentities = "too-many-identities",
    FieldLeft = "field-left",
    NamespaceNotSelected = "namespace-not-selected",
    KanidmMissing = "kanidm-missing",
    ClientTypeConflict = "client-type-conflict",
    MigrationPending = "migration-pending",
    BackupInvalid = "backup-invalid",
    RepositoryInvalid = "repository-invalid",
    BreakGlassMissing = "break-glass-missing",
    SnapshotMissing = "snapshot-missing",
    SpecChanged = "spec-changed",
    RestoreInProgress = "restore-in-progress",
    RestorePathInvalid = "restore-path-invalid",
    RestoreTargetInvalid = "restore-target-invalid",
    CronInvalid = "cron-invalid",
    SelectorInvalid = "selector-invalid",
    ValueInvalid = "value-invalid",
    ValueIgnored = "value-ignored",
    DecodeFailed = "decode-failed",
    KindUnknown = "kind-unknown",
    ClusterUnreadable = "cluster-unreadable",
    FieldUnknown = "field-unknown",
    FieldDuplicate = "field-duplicate",
    ObjectDuplicate = "object-duplicate",
    FileUnreadable = "file-unreadable",
    VariableUnfilled = "variable-unfilled",
}

/// Whether a finding stops the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The request is denied.
    Error,
    /// The request passes, and the client is told.
    Warning,
}

/// One thing that is wrong with an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The rule that found it.
    pub rule: Rule,
    /// Whether it stops the request.
    pub severity: Severity,
    /// The path of the field.
    pub field: String,
    /// What is wrong. It holds no list index, so that it stays the same when a list is reordered.
    pub problem: String,
    /// What to do about it.
    pub remedy: String,
}

/// A finding that still lacks its remedy.
#[must_use]
pub struct Draft(Finding);

impl Draft {
    /// Says what to do about it.
    pub fn remedy(self, remedy: impl Into<String>) -> Finding {
        Finding { remedy: remedy.into(), ..self.0 }
    }
}

impl Finding {
    /// Starts a finding that denies the request.
    pub fn error(rule: Rule, field: impl Into<String>, problem: impl Into<String>) -> Draft {
        Draft(Self {
            rule,
            severity: Severity::Error,
            field: field.into(),
            problem: problem.into(),
            remedy: String::new(),
        })
    }

    /// Starts a finding that only warns.
    pub fn warning(rule: Rule, field: impl Into<String>, problem: impl Into<String>) -> Draft {
        Draft(Self::error(rule, field, problem).0.into_warning())
    }

    /// The same finding, no longer stopping the request.
    #[must_use]
    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Whether it stops the request.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Whether both describe one fault, wherever in a list it now stands.
    fn is_same_fault(&self, other: &Self) -> bool {
        let shape = |field: &str| field.replace(|c: char| c.is_ascii_digit(), "");
        self.rule == other.rule && self.problem == other.problem && shape(&self.field) == shape(&other.field)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, problem, remedy, .. } = self;
        write!(f, "{field}: {problem}. {remedy}. [{}]", self.rule.id())
    }
}

/// Everything that the rules found.
pub type Findings = Vec<Finding>;

/// Turns each finding that the stored object already had into a warning, so that an update is denied only for what it
/// changes.
pub fn excuse_existing(new: Findings, mut old: Findings) -> Findings {
    let excuse = |finding: Finding| match old.iter().position(|old| old.is_same_fault(&finding)) {
        Some(index) => {
            // Each old fault excuses one new one, so a second copy of it is still denied.
            old.swap_remove(index);
            finding.into_warning()
        }
        None => finding,
    };
    new.into_iter().map(excuse).collect()
}

/// User text for a message: quoted, escaped, and short enough to leave room for the remedy.
pub fn quote(text: &str) -> String {
    const LIMIT: usize = 100;
    match text.char_indices().nth(LIMIT) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(field: &str, problem: &str) -> Finding {
        Finding::error(Rule::ValueInvalid, field, problem).remedy("Fix it")
    }

    fn errors(new: Findings, old: Findings) -> Vec<bool> {
        excuse_existing(new, old).iter().map(Finding::is_error).collect()
    }

    #[test]
    fn an_old_fault_is_excused_after_a_reorder() {
        assert_eq!(errors(vec![fault("a[1].b", "x")], vec![fault("a[0].b", "x")]), [false]);
    }

    #[test]
    fn another_bad_value_or_a_second_copy_is_not() {
        let new = vec![fault("a[0]", "x"), fault("a[1]", "x"), fault("a[2]", "y")];
        assert_eq!(errors(new, vec![fault("a[0]", "x")]), [false, true, true]);
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(quote(&"é".repeat(500)), format!("\"{}\"...", "é".repeat(100)));
    }
}
