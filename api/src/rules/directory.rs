//! A Kanidm's policy for identities, and the settings of its domain.

use super::{
    checker::{Checker, NOT_NEGATIVE, each},
    syntax,
};
use crate::{KanidmSpec, Rule, kanidm::DomainSettings};

/// Kanidm's recycle bin keeps an entry for seven days, and its deletion is counted no longer.
const MAX_WINDOW_MINUTES: i64 = 7 * 24 * 60;
/// With these limits the badlist fits into one request to Kanidm.
const MAX_BADLIST_WORDS: usize = 2000;
const MAX_BADLIST_BYTES: usize = 100_000;

pub(super) fn check(check: &mut Checker, spec: &KanidmSpec) {
    if let Some(brake) = spec.identity_policy.and_then(|policy| policy.deletion_brake) {
        check.range("spec.identityPolicy.deletionBrake.count", Some(brake.count), NOT_NEGATIVE);
        check.range("spec.identityPolicy.deletionBrake.windowMinutes", brake.window_minutes, 1..=MAX_WINDOW_MINUTES);
    }
    if let Some(settings) = &spec.domain_settings {
        check_settings(check, settings, spec);
    }
}

fn check_settings(check: &mut Checker, settings: &DomainSettings, spec: &KanidmSpec) {
    check.syntax("spec.domainSettings.ldapBaseDn", &settings.ldap_base_dn, syntax::BASE_DN);
    if settings.allow_account_recovery == Some(true) && spec.mail_sender.is_none() {
        let field = "spec.domainSettings.allowAccountRecovery";
        check.warn(Rule::ValueIgnored, field, "nothing sends the mail with the link", "Set spec.mailSender");
    }
    let field = "spec.domainSettings.passwordBadlist";
    let words = settings.password_badlist.as_deref().unwrap_or_default();
    if words.len() > MAX_BADLIST_WORDS || words.iter().map(String::len).sum::<usize>() > MAX_BADLIST_BYTES {
        let problem = format!("it has more than {MAX_BADLIST_WORDS} words or {MAX_BADLIST_BYTES} bytes");
        return check.invalid(field, problem, "Upload a long list with Kanidm's own command");
    }
    for (field, word) in each(field, &settings.password_badlist) {
        check.syntax(&field, word, syntax::ONE_LINE);
    }
}
