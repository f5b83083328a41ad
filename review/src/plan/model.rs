//! A plan as data. Its JSON is public interface, which `docs/reviewing.md` describes.

use std::collections::BTreeSet;

use kaniward_directory::Difference;
use serde::Serialize;

/// The fields of a spec that give an account a credential.
pub const CREDENTIAL_FIELDS: [&str; 4] =
    ["passwordSecretRef", "posixPasswordSecretRef", "apiTokens", "generateCredentials"];

/// What a change does to one Kanidm.
#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// Its namespace and name.
    pub kanidm: String,
    /// What happens to accounts.
    pub access: Vec<AccessChange>,
    /// What may happen to accounts that the manifests do not show. Each is named by the group or name that it is behind.
    pub possible: Vec<AccessChange>,
    /// What happens to entries.
    pub entries: Vec<EntryChange>,
    /// The entries that exist, and that a new resource would take as it finds them.
    pub found: Vec<String>,
    /// What happens to the servers.
    pub servers: Vec<ServerChange>,
    /// What the plan cannot know, and what would not go through.
    pub notes: Vec<String>,
}

/// A kind of change on which a run can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    /// Someone gains admin rights, or comes to manage an entry.
    Admin,
    /// Someone gains anything, or is unlocked.
    Gain,
    /// Someone loses anything.
    Loss,
    /// An account that exists gets a password, an API token or an SSH key from its resource.
    Credential,
    /// Someone's account policy becomes weaker.
    WeakerPolicy,
    /// An account is locked out, now or at a set time.
    Lockout,
    /// An entry or a Kanidm is deleted.
    Deletion,
    /// The version of Kanidm changes.
    Upgrade,
    /// Servers are replaced or restarted.
    Restart,
    /// A volume is given up.
    Volume,
}

impl Category {
    /// Each, with its name in JSON and on the command line.
    pub const ALL: [(Self, &str); 10] = [
        (Self::Admin, "admin"),
        (Self::Gain, "gain"),
        (Self::Loss, "loss"),
        (Self::Credential, "credential"),
        (Self::WeakerPolicy, "weaker-policy"),
        (Self::Lockout, "lockout"),
        (Self::Deletion, "deletion"),
        (Self::Upgrade, "upgrade"),
        (Self::Restart, "restart"),
        (Self::Volume, "volume"),
    ];
}

/// One thing that happens to some accounts.
#[derive(Debug, Serialize)]
pub struct AccessChange {
    /// What kind of thing.
    pub change: Verb,
    /// What it is about: `admin`, `manager`, `built-in`, `client`, `supplementary-scopes`, `claim`, `posix-login`,
    /// `posix-group`, `policy` or `account`.
    #[serde(rename = "type")]
    pub type_: &'static str,
    /// The client, group or setting.
    pub target: String,
    /// The name of the claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// The scopes or claim values, a setting's old and new value, or a time.
    pub values: Vec<String>,
    /// All that in words, such as `grafana (openid)`.
    pub description: String,
    /// To whom it happens.
    pub accounts: Vec<Account>,
}

/// What happens to an account, in the order in which a reviewer should read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Verb {
    Deleted,
    LockedOut,
    Unlocked,
    Gains,
    WeakerPolicy,
    Loses,
    StrongerPolicy,
}

/// An account in an [`AccessChange`].
#[derive(Debug, Serialize)]
pub struct Account {
    /// Its name.
    pub name: String,
    /// The groups through which it is affected, from its own to the one that gives or gave the right.
    pub path: Vec<String>,
}

/// What happens to one entry.
#[derive(Debug, Serialize)]
pub struct EntryChange {
    /// What is done.
    pub action: Action,
    /// `person`, `group`, `client` or `service account`.
    pub kind: &'static str,
    /// Its name.
    pub name: String,
    /// What changes in it.
    pub fields: Vec<Difference>,
}

/// What is done to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// It is made.
    Create,
    /// It is changed.
    Update,
    /// It goes to the recycle bin.
    Delete,
    /// Its resource goes, and it stays as it is.
    Release,
}

/// What happens to the servers.
#[derive(Debug, Serialize)]
pub struct ServerChange {
    /// Its kind, if a run can fail on that.
    pub category: Option<Category>,
    /// What happens, in words.
    pub description: String,
}

impl Plan {
    /// Whether anything in Kanidm or in its pods would change.
    pub fn has_changes(&self) -> bool {
        !(self.access.is_empty() && self.possible.is_empty() && self.entries.is_empty() && self.servers.is_empty())
    }

    /// The kinds of change that it has. What only may happen counts too.
    pub fn categories(&self) -> BTreeSet<Category> {
        let of_access = self.access.iter().chain(&self.possible).flat_map(|change| match change.change {
            Verb::Gains if change.is_about_admins() => &[Category::Admin, Category::Gain][..],
            Verb::Gains | Verb::Unlocked => &[Category::Gain],
            Verb::Loses => &[Category::Loss],
            Verb::WeakerPolicy => &[Category::WeakerPolicy],
            Verb::LockedOut => &[Category::Lockout],
            Verb::Deleted | Verb::StrongerPolicy => &[],
        });
        let deletion = self.entries.iter().any(|entry| entry.action == Action::Delete).then_some(Category::Deletion);
        let mut updates =
            self.entries.iter().filter(|entry| entry.action == Action::Update).flat_map(|entry| &entry.fields);
        let is_credential = |each: &Difference| {
            (CREDENTIAL_FIELDS.contains(&each.field.as_str()) || each.field == "sshPublicKeys")
                && !each.added.is_empty()
        };
        let credential = updates.any(is_credential).then_some(Category::Credential);
        of_access
            .copied()
            .chain(deletion)
            .chain(credential)
            .chain(self.servers.iter().filter_map(|change| change.category))
            .collect()
    }
}

impl AccessChange {
    fn is_about_admins(&self) -> bool {
        ["admin", "manager"].contains(&self.type_)
    }
}
