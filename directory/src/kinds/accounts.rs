//! What persons and service accounts ask of their entries.

use kaniward_api::identity::{PersonSpec, PosixAccount, ServiceAccountSpec};

use crate::{
    desired::{Desired, Requirement, Section},
    entry::DISABLED,
    schema::{
        Attribute::{
            Description, DisplayName, Expire, GidNumber, LegalName, LoginShell, Mail, ManagedBy, Name, Uuid, ValidFrom,
        },
        Class,
    },
};

/// The condition for `disabled`.
pub const LOCK_UPDATED: &str = "LockUpdated";
const CLASS_CONDITIONS: &[(&str, Class)] = &[("PosixInitialized", Class::PosixAccount)];

pub fn person(name: &str, spec: &PersonSpec) -> Desired {
    let person = &spec.person_attributes;
    let attributes = [
        Requirement::text(Name, Some(name)),
        Requirement::text(DisplayName, Some(&person.displayname)),
        Requirement::text(LegalName, person.legalname.as_ref()),
        person.mail.clone().map(Requirement::Mail),
        Requirement::time(ValidFrom, person.account_valid_from.as_ref()),
        Requirement::time(Expire, person.account_expire.as_ref()).filter(|_| spec.disabled != Some(true)),
    ];
    let sections = [lock(spec.disabled), Section::of("Updated", attributes), posix(spec.posix_attributes.as_ref())];
    Desired {
        classes: &[Class::Object, Class::Account, Class::Person],
        creatable: &[Uuid, Name, DisplayName, Mail, ValidFrom, Expire],
        sections: sections.into_iter().flatten().collect(),
        class_conditions: CLASS_CONDITIONS,
    }
}

pub fn service_account(name: &str, spec: &ServiceAccountSpec) -> Desired {
    let account = &spec.service_account_attributes;
    let attributes = [
        Requirement::text(Name, Some(name)),
        Requirement::text(DisplayName, Some(&account.displayname)),
        account.mail.clone().map(Requirement::Mail),
        Some(Requirement::references(ManagedBy, [&account.entry_managed_by])),
    ];
    let validity = [
        Requirement::time(ValidFrom, account.account_valid_from.as_ref()),
        Requirement::time(Expire, account.account_expire.as_ref()).filter(|_| spec.disabled != Some(true)),
    ];
    let sections = [
        Section::of("Updated", attributes),
        lock(spec.disabled).map(Section::by_manager),
        Section::of("Updated", validity).map(Section::by_manager),
        posix(spec.posix_attributes.as_ref()),
    ];
    Desired {
        classes: &[Class::Object, Class::Account, Class::ServiceAccount],
        creatable: &[Description, Name, DisplayName, Mail, ManagedBy, ValidFrom, Expire],
        sections: sections.into_iter().flatten().collect(),
        class_conditions: CLASS_CONDITIONS,
    }
}

/// It is a section of its own, so that no other field that Kanidm refuses can keep an account open.
fn lock(disabled: Option<bool>) -> Option<Section> {
    Section::of(LOCK_UPDATED, [(disabled == Some(true)).then_some(Requirement::Time(Expire, DISABLED))])
}

fn posix(posix: Option<&PosixAccount>) -> Option<Section> {
    let PosixAccount { gidnumber, loginshell } = posix?;
    let requirements = [
        Some(Requirement::Class(Class::PosixAccount)),
        Requirement::text(GidNumber, *gidnumber),
        Requirement::text(LoginShell, loginshell.as_ref().map(|shell| shell.to_lowercase())),
    ];
    Section::of("PosixUpdated", requirements)
}
