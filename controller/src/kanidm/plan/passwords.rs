//! When an admin password may be tried, and when it is reset.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{Kanidm, kanidm::PasswordPolicy};
use kaniward_client::agent::Account;

use crate::{
    kanidm::state::{History, Refusal},
    runtime::{backoff::Backoff, conditions::Blocker},
};

/// The reason while the user must supply a password. That was asked for, and leaves the servers usable.
pub const NEEDED: &str = "AdminPasswordsNeeded";
/// Seconds until a refused password is tried again: it may not have reached that node yet. This
/// makes under 30 failures a day, and Kanidm locks at 100.
const RETRY_REFUSED_AFTER: [i64; 4] = [30, 240, 1800, 3600];
/// A session lasts an hour, and must not end under those who use it.
const SESSION_RENEWAL: SignedDuration = SignedDuration::from_mins(50);
/// Resets count towards the back-off for this long.
const RESET_WINDOW: SignedDuration = SignedDuration::from_hours(6);
const RESETS_WITHOUT_DELAY: u32 = 3;
const BETWEEN_RESETS: Backoff = Backoff { first: Duration::from_mins(1), factor: 2, max: Duration::from_mins(64) };

/// What is known of a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Works,
    /// It is absent, or Kanidm refused it.
    Wrong,
    /// It could not be tested, for this reason.
    Unknown(String),
}

/// The cheapest way to learn whether a password works.
#[derive(Debug, PartialEq, Eq)]
pub enum Test {
    /// It was refused too lately to be tried again.
    Skip,
    /// Ask whether its session still stands, and log in only if that has ended.
    AskSession,
    LogIn,
}

pub fn next_test(refusal: Option<Refusal>, session_opened: Option<Timestamp>, now: Timestamp) -> Test {
    if refusal.is_some_and(|refusal| is_too_early(refusal, now)) {
        Test::Skip
    } else if session_opened.is_some_and(|opened| now.duration_since(opened) < SESSION_RENEWAL) {
        Test::AskSession
    } else {
        Test::LogIn
    }
}

fn is_too_early(refusal: Refusal, now: Timestamp) -> bool {
    let delay = RETRY_REFUSED_AFTER.into_iter().take(refusal.count as usize).next_back();
    now.duration_since(refusal.at).as_secs() < delay.unwrap_or(0)
}

/// Why `adminPasswords` allows no reset. A cluster that has joined another must not change that one's passwords.
pub fn forbidden(kanidm: &Kanidm, history: &History) -> Option<Blocker> {
    let is_joined = history.joined || kanidm.spec.upstream().is_some();
    let default = if is_joined { PasswordPolicy::Report } else { PasswordPolicy::Reset };
    let whose = if is_joined { "those of the cluster that was joined" } else { "the current ones" };
    let message = format!(
        "Supply {whose} as ADMIN_PASSWORD and IDM_ADMIN_PASSWORD in Secret {}, or set adminPasswords: Reset",
        kanidm.names().admin_secret()
    );
    (kanidm.spec.admin_passwords.unwrap_or(default) == PasswordPolicy::Report).then(|| Blocker::new(NEEDED, message))
}

/// The accounts to reset now, or why the passwords stay as they are.
pub fn decide(
    verdicts: &[(Account, Verdict)],
    forbidden: Option<Blocker>,
    resets: &[Timestamp],
    now: Timestamp,
) -> Result<Vec<Account>, Blocker> {
    let wrong: Vec<_> =
        verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Wrong).map(|(account, _)| *account).collect();
    if wrong.is_empty() {
        // An account that cannot be tested is left alone, since a reset would also undo a second factor, or the disabling of an account.
        return verdicts.iter().try_fold(wrong, |none, (account, verdict)| match verdict {
            Verdict::Unknown(reason) => {
                Err(Blocker::new("LoginBlocked", format!("Cannot test the password of {}: {reason}", account.name())))
            }
            _ => Ok(none),
        });
    }
    let fault = format!("The admin Secret holds no working password for {}", names(&wrong));
    if let Some(Blocker { reason, message }) = forbidden {
        return Err(Blocker::new(reason, format!("{fault}. {message}")));
    }
    let recent = resets.iter().filter(|at| now.duration_since(**at) < RESET_WINDOW).count();
    let beyond = u32::try_from(recent + 1).unwrap_or(u32::MAX).saturating_sub(RESETS_WITHOUT_DELAY);
    let delay = Some(BETWEEN_RESETS.delay(beyond)).filter(|delay| !delay.is_zero());
    match resets.last().zip(delay).and_then(|(last, delay)| last.checked_add(delay).ok()).filter(|due| now < *due) {
        Some(due) => Err(Blocker::new(
            "ResetDelayed",
            format!("{fault}, again. Something keeps changing it; the next reset is at {due:.0}"),
        )),
        None => Ok(wrong),
    }
}

/// Counts a reset towards the back-off.
pub fn note_reset(history: &mut History, now: Timestamp) {
    history.resets.retain(|at| now.duration_since(*at) < RESET_WINDOW);
    history.resets.push(now);
}

pub fn names(accounts: &[Account]) -> String {
    accounts.iter().map(|account| account.name()).collect::<Vec<_>>().join(" and ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Verdict::*, *};
    use crate::testing::kanidm;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    fn decided(admin: Verdict, idm_admin: Verdict, resets: &[i64], now: i64) -> Result<Vec<Account>, &'static str> {
        let resets: Vec<_> = resets.iter().copied().map(minute).collect();
        decide(&[(Account::Admin, admin), (Account::IdmAdmin, idm_admin)], None, &resets, minute(now))
            .map_err(|blocker| blocker.reason)
    }

    #[test]
    fn only_a_password_known_to_be_wrong_is_reset() {
        assert_eq!(decided(Works, Works, &[], 0), Ok(vec![]));
        assert_eq!(decided(Works, Wrong, &[], 0), Ok(vec![Account::IdmAdmin]));
        assert_eq!(decided(Unknown("account expired".into()), Works, &[], 0), Err("LoginBlocked"));
        assert_eq!(decided(Unknown("account expired".into()), Wrong, &[], 0), Ok(vec![Account::IdmAdmin]));
    }

    #[test]
    fn a_refused_password_is_tried_too_rarely_to_lock_the_account() {
        let mut refusal = Refusal { count: 1, at: minute(0) };
        for now in (0..24 * 60).map(minute) {
            if !is_too_early(refusal, now) {
                refusal = Refusal { count: refusal.count + 1, at: now };
            }
        }
        assert_eq!(refusal.count, 27);
    }

    #[test]
    fn repeated_resets_back_off_and_are_forgiven_in_time() {
        assert!(decided(Wrong, Works, &[0, 0], 0).is_ok());
        assert_eq!(decided(Wrong, Works, &[0, 0, 0], 0), Err("ResetDelayed"));
        assert!(decided(Wrong, Works, &[0, 0, 0], 1).is_ok());
        assert_eq!(decided(Wrong, Works, &[0, 0, 0, 1, 3], 6), Err("ResetDelayed"));
        assert!(decided(Wrong, Works, &[0, 0, 0, 1, 400], 400).is_ok());
    }

    #[test]
    fn a_cluster_that_has_joined_another_resets_nothing_unless_it_is_told_to() {
        let cases =
            [(None, false, false), (None, true, true), (Some("Reset"), true, false), (Some("Report"), false, true)];
        for (policy, joined, is_forbidden) in cases {
            let kanidm = kanidm(json!({"spec": {"adminPasswords": policy}}));
            let blocker = forbidden(&kanidm, &History { joined, ..History::default() });
            let outcome = decide(&[(Account::Admin, Wrong)], blocker, &[], minute(0)).map_err(|blocker| blocker.reason);
            assert_eq!(
                outcome,
                if is_forbidden { Err(NEEDED) } else { Ok(vec![Account::Admin]) },
                "{policy:?} {joined}"
            );
        }
    }

    #[test]
    fn a_login_is_tried_only_without_a_young_session_or_a_fresh_refusal() {
        let refused = Some(Refusal { count: 2, at: minute(0) });
        let cases = [
            (None, None, 0, Test::LogIn),
            (None, Some(0), 49, Test::AskSession),
            (None, Some(0), 50, Test::LogIn),
            (refused, None, 3, Test::Skip),
            (refused, None, 4, Test::LogIn),
        ];
        for (refusal, opened, now, expected) in cases {
            assert_eq!(next_test(refusal, opened.map(minute), minute(now)), expected, "{refusal:?} {opened:?} {now}");
        }
    }
}
