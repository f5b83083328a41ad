//! The checks on fields that several identity kinds have.

use std::ops::RangeInclusive;

use crate::{
    identity::Rotation,
    rules::{
        checker::{Checker, each},
        syntax,
    },
};

pub(super) const UINT: RangeInclusive<i64> = 0..=u32::MAX as i64;

/// What Kanidm takes. The gaps belong to the system and to systemd.
const GIDS: [RangeInclusive<i64>; 4] = [1000..=60_000, 60_578..=61_183, 65_520..=65_533, 65_536..=i32::MAX as i64];

pub(super) fn check_mail(check: &mut Checker, field: &str, mail: Option<&Vec<String>>) {
    for (field, address) in each(field, mail) {
        check.syntax(&field, address, syntax::ENTRY_MAIL);
    }
    check.unique(each(field, mail).map(|(field, address)| (field, address.to_lowercase())));
}

pub(super) fn check_description(check: &mut Checker, description: Option<&String>) {
    check.syntax("spec.description", description.filter(|text| !text.is_empty()), syntax::ONE_LINE);
}

pub(super) fn check_gid(check: &mut Checker, gid: Option<i64>) {
    if let Some(gid) = gid.filter(|gid| !GIDS.iter().any(|range| range.contains(gid))) {
        let remedy = "Use 1000 to 60000 or 65536 to 524287, or omit it";
        check.invalid("spec.posixAttributes.gidnumber", format!("Kanidm does not give out the id {gid}"), remedy);
    }
}

pub(super) fn check_rotation(check: &mut Checker, field: &str, rotation: Option<Rotation>) {
    check.range(&format!("{field}.periodDays"), rotation.and_then(|rotation| rotation.period_days), 1..=*UINT.end());
}
