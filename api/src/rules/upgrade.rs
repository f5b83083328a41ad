//! The rule on a change of Kanidm's version, which compares it with the version that has opened the database.

use crate::{
    Finding, KanidmSpec, Rule,
    finding::quote,
    version::{Minor, SUPPORTED},
};

const FIELD: &str = "spec.image";
const OVERRIDE: &str = "or set disableUpgradeChecks: true";

/// What stands against the image in `spec`. `running` is absent if no server has run yet.
pub fn check_version(running: Option<Minor>, spec: &KanidmSpec) -> Option<Finding> {
    if spec.disable_upgrade_checks == Some(true) || spec.external.is_some() {
        return None;
    }
    let Some(wanted) = Minor::of_image(spec.image()) else {
        let problem = format!("{} names no version, so upgrades cannot be checked", quote(spec.image()));
        return Some(Finding::warning(Rule::VersionUnknown, FIELD, problem).remedy("Use a tag such as 1.11.1"));
    };
    // One untested version is admitted, so that nobody has to wait for a Kaniward release to get a security fix in
    // Kanidm.
    let untested = SUPPORTED.end().next();
    let is_admitted = |minor: Minor| SUPPORTED.contains(&minor) || minor == untested;
    let (rule, problem) = match running {
        Some(running) if wanted == running => return None,
        Some(running) if wanted < running => {
            (Rule::VersionDowngrade, format!("Kanidm {wanted} cannot open a database that {running} has opened"))
        }
        _ if !is_admitted(wanted) => {
            (Rule::VersionUnsupported, format!("this Kaniward does not support Kanidm {wanted}"))
        }
        Some(running) if wanted != running.next() => {
            (Rule::VersionSkipped, format!("Kanidm cannot go from {running} to {wanted} in one step"))
        }
        _ if wanted == untested => {
            let problem = format!("this Kaniward has not been tested with Kanidm {wanted}");
            let remedy = "Take a backup first, since Kanidm cannot be downgraded";
            return Some(Finding::warning(Rule::VersionUntested, FIELD, problem).remedy(remedy));
        }
        _ => return None,
    };
    let remedy = match running {
        None => format!("Use {} to {}, {OVERRIDE}", SUPPORTED.start(), SUPPORTED.end()),
        Some(running) if is_admitted(running.next()) => {
            format!("Stay on {running}, go to {} next, {OVERRIDE}", running.next())
        }
        Some(running) => format!("Stay on {running}, {OVERRIDE}"),
    };
    Some(Finding::error(rule, FIELD, problem).remedy(remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(running: Option<u32>, tag: &str) -> String {
        let spec = KanidmSpec { image: Some(format!("kanidm/server:{tag}")), ..KanidmSpec::default() };
        let running = running.map(|minor| Minor(1, minor));
        assert_eq!(check_version(running, &KanidmSpec { disable_upgrade_checks: Some(true), ..spec.clone() }), None);
        check_version(running, &spec).map(|found| format!("{}: {}", found.rule.id(), found.remedy)).unwrap_or_default()
    }

    #[test]
    fn one_minor_forward_and_any_patch_pass() {
        for (running, tag) in [(None, "1.9.4"), (None, "1.11.1"), (Some(10), "1.10.0"), (Some(10), "1.11.1")] {
            assert_eq!(outcome(running, tag), "", "{tag}");
        }
        assert_eq!(outcome(Some(12), "1.12.1"), "", "what already runs may be patched");
    }

    #[test]
    fn the_minor_after_the_newest_tested_one_only_warns() {
        let spec = KanidmSpec { image: Some("kanidm/server:1.12.1".to_owned()), ..KanidmSpec::default() };
        for running in [None, Some(Minor(1, 11))] {
            let finding = check_version(running, &spec).unwrap();
            assert_eq!((finding.rule, finding.is_error()), (Rule::VersionUntested, false));
        }
    }

    #[test]
    fn anything_else_names_the_next_legal_version() {
        for (running, tag, expected) in [
            (Some(9), "1.11.0", "version-skipped: Stay on 1.9, go to 1.10 next,"),
            (Some(10), "1.9.4", "version-downgrade: Stay on 1.10, go to 1.11 next,"),
            (Some(10), "2.0.0", "version-unsupported: Stay on 1.10, go to 1.11 next,"),
            (Some(10), "1.12.0", "version-skipped: Stay on 1.10, go to 1.11 next,"),
            (Some(11), "1.13.0", "version-unsupported: Stay on 1.11, go to 1.12 next,"),
            (Some(12), "1.13.0", "version-unsupported: Stay on 1.12, or"),
            (None, "1.8.0", "version-unsupported: Use 1.9 to 1.11,"),
            (Some(10), "latest", "version-unknown"),
        ] {
            assert!(outcome(running, tag).starts_with(expected), "{}", outcome(running, tag));
        }
    }
}
