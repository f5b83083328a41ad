//! How Kanidm combines the account policies of an account's groups.

use std::collections::BTreeSet;

use crate::{
    entry::Entry,
    schema::{Attribute, Class},
};

const CREDENTIAL_TYPES: [&str; 4] = ["any", "mfa", "passkey", "attested_passkey"];

/// One setting of an account policy that is a matter of degree.
pub struct Setting {
    /// Where a group has it.
    pub attribute: Attribute,
    /// What holds if no group has it.
    default: u64,
    winner: Winner,
    is_larger_stricter: bool,
}

/// Which of the values of several groups counts.
#[derive(PartialEq)]
enum Winner {
    /// The strictest, and never one that is laxer than the default.
    Strictest,
    /// The smallest, whatever the default is.
    Smallest,
    /// The largest, whatever the default is.
    Largest,
}

/// All of them. A switch counts as 0 or 1, and a type of credential by its rank.
pub const SETTINGS: [Setting; 7] = [
    Setting::new(Attribute::CredentialTypeMinimum, 0, Winner::Strictest, true),
    Setting::new(Attribute::PasswordMinimumLength, 10, Winner::Strictest, true),
    Setting::new(Attribute::AuthSessionExpiry, u32::MAX as u64, Winner::Strictest, false),
    Setting::new(Attribute::PrivilegeExpiry, 3600, Winner::Strictest, false),
    Setting::new(Attribute::AllowPrimaryCredFallback, 0, Winner::Smallest, false),
    Setting::new(Attribute::LimitSearchMaxResults, 1024, Winner::Largest, false),
    Setting::new(Attribute::LimitSearchMaxFilterTest, 2048, Winner::Largest, false),
];

/// What a setting comes to for one account.
#[derive(Clone, Copy, Debug)]
pub struct SettingValue<'a> {
    /// The value.
    pub value: u64,
    /// The group that decides it, unless it is the default.
    pub group: Option<&'a str>,
}

impl Setting {
    const fn new(attribute: Attribute, default: u64, winner: Winner, is_larger_stricter: bool) -> Self {
        Self { attribute, default, winner, is_larger_stricter }
    }

    /// Its value for a member of these groups.
    pub fn among<'a>(&self, groups: &[&'a Entry]) -> SettingValue<'a> {
        let default = SettingValue { value: self.default, group: None };
        let own = |group: &&'a Entry| Some(SettingValue { value: self.read(group)?, group: Some(group.name()) });
        let values =
            (self.winner == Winner::Strictest).then_some(default).into_iter().chain(groups.iter().filter_map(own));
        let takes_largest =
            self.winner == Winner::Largest || (self.winner == Winner::Strictest && self.is_larger_stricter);
        let winner =
            if takes_largest { values.max_by_key(|each| each.value) } else { values.min_by_key(|each| each.value) };
        winner.unwrap_or(default)
    }

    /// Whether going from one value to another protects an account less.
    pub fn weakens(&self, from: u64, to: u64) -> bool {
        if self.is_larger_stricter { to < from } else { to > from }
    }

    /// A value as a spec has it.
    pub fn show(&self, value: u64) -> String {
        match self.attribute {
            Attribute::CredentialTypeMinimum => {
                (0..).zip(CREDENTIAL_TYPES).find(|(rank, _)| *rank == value).map_or("", |(_, name)| name).to_owned()
            }
            Attribute::AllowPrimaryCredFallback => (value == 1).to_string(),
            Attribute::AuthSessionExpiry if value == self.default => "unlimited".to_owned(),
            _ => value.to_string(),
        }
    }

    fn read(&self, group: &Entry) -> Option<u64> {
        let text = group.first(self.attribute).filter(|_| group.is(Class::AccountPolicy))?;
        match self.attribute {
            Attribute::CredentialTypeMinimum => {
                (0..).zip(CREDENTIAL_TYPES).find(|(_, name)| *name == text).map(|(rank, _)| rank)
            }
            Attribute::AllowPrimaryCredFallback => Some((text == "true").into()),
            _ => text.parse().ok(),
        }
    }
}

/// The devices that all of these groups allow for attested passkeys. Nothing if none of them has a list.
pub(crate) fn attested_devices<'a>(groups: &[&'a Entry]) -> Option<BTreeSet<&'a str>> {
    let lists = groups.iter().map(|group| group.all(Attribute::AttestationCaList).collect::<BTreeSet<_>>());
    lists.filter(|list| !list.is_empty()).reduce(|all, list| &all & &list)
}
