//! What persons and service accounts ask of their entries.

use kaniward_api::identity::{PersonSpec, PosixAccount, ServiceAccountSpec};

use crate::{
    desired::{Desired, Requirement, Section},
    schema::{
        Attribute::{
            Description, DisplayName, Expire, GidNumber, LegalName, LoginShell, Mail, ManagedBy, Name, Uuid, ValidFrom,
        },
        Class,
    },
};

const CLASS_CONDITIONS: &[(&str, Class)] = &[("PosixInitialized", Class::PosixAccount)];

pub fn person(name: &str, spec: &PersonSpec) -> Desired {
    let person = &spec.person_attributes;
    let attributes = [
        Requirement::text(Name, Some(name)),
        Requirement::text(DisplayName, Some(&person.displayname)),
        Requirement::text(LegalName, person.legalname.as_ref()),
        person.mail.clone().map(Requirement::Mail),
        Requirement::time(ValidFrom, person.account_valid_from.as_ref()),
        Requirement::time(Expire, person.account_expire.as_ref()),
    ];
    let sections = [Section::of("Updated", attributes), posix(spec.posix_attributes.as_ref())];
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
        Requirement::time(Expire, account.account_expire.as_ref()),
    ];
    let sections = [
        Section::of("Updated", attributes),
        Section::of("Updated", validity).map(|section| Section { needs_manager: true, ..section }),
        posix(spec.posix_attributes.as_ref()),
    ];
    Desired {
        classes: &[Class::Object, Class::Account, Class::ServiceAccount],
        creatable: &[Description, Name, DisplayName, Mail, ManagedBy, ValidFrom, Expire],
        sections: sections.into_iter().flatten().collect(),
        class_conditions: CLASS_CONDITIONS,
    }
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
