//! Testing the admin passwords, and replacing those that do not work.
//!
//! Failed logins lock an account, so a password is never used as a probe. One login opens a session,
//! and later passes only ask whether that still stands: a change of password ends it.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use kaniward_api::kanidm::PasswordPolicy;
use kaniward_certs::digest;
use kaniward_client::{
    agent::Account,
    kanidm::{Login, Server},
};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Pass,
    admin_secret::AdminSecret,
    agents::Contact,
    pin::{Pin, Refusal, StoredPin},
    plan::Blocker,
};
use crate::runtime::{Error, conditions::UNTESTED, kube::Mode};

/// Seconds until a refused password is tried again: it may not have reached that node yet. This
/// makes under 30 failures a day, and Kanidm locks at 100.
const RETRY_REFUSED_AFTER: [i64; 4] = [30, 240, 1800, 3600];
/// A session lasts an hour, and must not end under those who use it.
const SESSION_RENEWAL: SignedDuration = SignedDuration::from_mins(50);
/// Resets count towards the back-off for this long.
const RESET_WINDOW: SignedDuration = SignedDuration::from_hours(6);
const RESETS_WITHOUT_DELAY: usize = 3;

/// What logins have shown, by the digest of the password.
#[derive(Default)]
pub struct Sessions {
    open: HashMap<String, (SecretString, Timestamp)>,
    /// Also kept in the pin. This copy protects the account while the pin cannot be written.
    refused: BTreeMap<String, Refusal>,
    /// The session of each administrator, if it stood when it was last asked about.
    pub admin: Option<SecretString>,
    pub idm_admin: Option<SecretString>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Verdict {
    Works,
    /// Absent, or refused.
    Wrong,
    Unknown(String),
}

impl Sessions {
    async fn test_both(
        &mut self,
        pass: &Pass<'_>,
        admin: &AdminSecret,
        server: &Server,
        pin: &Pin,
        now: Timestamp,
    ) -> Vec<(Account, Verdict)> {
        let mut known = std::mem::take(self);
        for (key, stored) in &pin.history.refused {
            known.refused.entry(key.clone()).or_insert(*stored);
        }
        let mut verdicts = vec![];
        for account in Account::ALL {
            let Some(password) = admin.password(account) else {
                verdicts.push((account, Verdict::Wrong));
                continue;
            };
            // A session outlives a restore for minutes, and says nothing about the restored password.
            let [domain, epoch] = [&pin.uuid, &pin.history.epoch].map(|part| part.as_deref().unwrap_or_default());
            let key = digest([domain, epoch, account.name(), password.expose_secret()]);
            self.open.extend(known.open.remove_entry(&key));
            self.refused.extend(known.refused.remove_entry(&key));
            let tested = pass.kube.as_leader(test(server, account, &password, key.clone(), self, now)).await;
            let session =
                self.open.get(&key).filter(|_| matches!(tested, Ok(Verdict::Works))).map(|(token, _)| token.clone());
            match account {
                Account::Admin => self.admin = session,
                Account::IdmAdmin => self.idm_admin = session,
            }
            verdicts.push((account, tested.unwrap_or_else(|error| Verdict::Unknown(error.to_string()))));
        }
        verdicts
    }

    /// Logs in as both administrators before there is a pin, or says why not. It resets and stores nothing.
    pub async fn open_both(
        &mut self,
        pass: &Pass<'_>,
        admin: &AdminSecret,
        server: &Server,
        now: Timestamp,
    ) -> Result<(), String> {
        let verdicts = self.test_both(pass, admin, server, &Pin::default(), now).await;
        let remedy = format!("Put the current one into Secret {}", pass.kanidm.names().admin_secret());
        decide(&verdicts, Some(Blocker::new(NEEDED, remedy)), &[], now).map(drop).map_err(|blocker| blocker.message)
    }
}

/// Tests both passwords on a member, and resets those that are wrong if that is allowed.
pub async fn maintain(
    pass: &Pass<'_>,
    admin: &mut AdminSecret,
    pin: &mut StoredPin,
    member: &Contact,
    sessions: &mut Sessions,
    now: Timestamp,
) -> Result<Option<Blocker>, Error> {
    let server = member.server()?;
    let domain = pin.pin.uuid.clone().unwrap_or_default();
    let verdicts = sessions.test_both(pass, admin, &server, &pin.pin, now).await;

    let mut next: Pin = pin.pin.clone();
    let decision = decide(&verdicts, forbidden(pass, &next).or_else(|| admin.write_fault()), &next.history.resets, now);
    next.history.refused.clone_from(&sessions.refused);
    if decision.as_ref().is_ok_and(|wrong| !wrong.is_empty()) {
        next.history.resets.retain(|at| now.duration_since(*at) < RESET_WINDOW);
        next.history.resets.push(now);
    }
    if next != pin.pin {
        pin.write(pass, next).await?;
    }
    match decision {
        Ok(wrong) if wrong.is_empty() => Ok(None),
        Ok(wrong) => {
            reset(pass, admin, member, &domain, &wrong).await?;
            let note = format!("Reset the password of {}: the Secret held none that works", names(&wrong));
            pass.announce("AdminPasswordsReset", &note).await;
            Ok(Some(untested()))
        }
        Err(blocker) => Ok(Some(blocker)),
    }
}

/// The reason of a hold that the user has asked for, and that leaves the servers usable.
pub const NEEDED: &str = "AdminPasswordsNeeded";

/// Why the policy allows no reset.
fn forbidden(pass: &Pass<'_>, pin: &Pin) -> Option<Blocker> {
    let is_joined = pin.history.joined || pass.kanidm.spec.upstream().is_some();
    let default = if is_joined { PasswordPolicy::Report } else { PasswordPolicy::Reset };
    let whose = if is_joined { "those of the cluster that was joined" } else { "the current ones" };
    let message = format!(
        "Supply {whose} as ADMIN_PASSWORD and IDM_ADMIN_PASSWORD in Secret {}, or set adminPasswords: Reset",
        pass.kanidm.names().admin_secret()
    );
    (pass.kanidm.spec.admin_passwords.unwrap_or(default) == PasswordPolicy::Report)
        .then(|| Blocker::new(NEEDED, message))
}

fn is_resting(refusal: Refusal, now: Timestamp) -> bool {
    let delay = RETRY_REFUSED_AFTER.into_iter().take(refusal.count as usize).next_back();
    now.duration_since(refusal.at).as_secs() < delay.unwrap_or(0)
}

/// The state of passwords that no member has been asked about.
pub fn untested() -> Blocker {
    Blocker::new(UNTESTED, "Waiting for a Ready server to test on")
}

async fn test(
    server: &Server,
    account: Account,
    password: &SecretString,
    key: String,
    sessions: &mut Sessions,
    now: Timestamp,
) -> Result<Verdict, Error> {
    let earlier = sessions.refused.get(&key).copied();
    if earlier.is_some_and(|refusal| is_resting(refusal, now)) {
        return Ok(Verdict::Wrong);
    }
    if let Some((token, opened)) = sessions.open.get(&key)
        && now.duration_since(*opened) < SESSION_RENEWAL
        && server.accepts(token).await?
    {
        return Ok(Verdict::Works);
    }
    Ok(match server.login(account.name(), password).await? {
        Login::Accepted(token) => {
            sessions.refused.remove(&key);
            sessions.open.insert(key, (token, now));
            Verdict::Works
        }
        Login::Refused => {
            sessions.open.remove(&key);
            sessions.refused.insert(key, Refusal { count: earlier.map_or(1, |refusal| refusal.count + 1), at: now });
            Verdict::Wrong
        }
        Login::Blocked(reason) => Verdict::Unknown(reason),
    })
}

/// The accounts to reset now, or why the passwords stay as they are.
fn decide(
    verdicts: &[(Account, Verdict)],
    forbidden: Option<Blocker>,
    resets: &[Timestamp],
    now: Timestamp,
) -> Result<Vec<Account>, Blocker> {
    let wrong: Vec<_> =
        verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Wrong).map(|(account, _)| *account).collect();
    if wrong.is_empty() {
        // A reset would also undo a second factor, or the disabling of an account.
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
    let delay = recent.checked_sub(RESETS_WITHOUT_DELAY).map(|beyond| SignedDuration::from_mins(1 << beyond.min(6)));
    match resets.last().zip(delay).and_then(|(last, delay)| last.checked_add(delay).ok()).filter(|due| now < *due) {
        Some(due) => Err(Blocker::new(
            "ResetDelayed",
            format!("{fault}, again. Something keeps changing it; the next reset is at {due:.0}"),
        )),
        None => Ok(wrong),
    }
}

/// Gives accounts new passwords and stores them. A crash in between is cured by doing it again.
pub async fn reset(
    pass: &Pass<'_>,
    admin: &mut AdminSecret,
    node: &Contact,
    domain: &str,
    accounts: &[Account],
) -> Result<(), Error> {
    // A password that could not be stored would lock out whoever still knows the old one.
    let trial: Vec<_> = accounts.iter().map(|account| (*account, SecretString::from("trial"))).collect();
    admin.store(pass, &trial, Mode::DryRun).await?;

    let mut passwords = vec![];
    let mut outcome = Ok(());
    for &account in accounts {
        match pass.kube.as_leader(node.agent()?.recover_account(account, domain)).await {
            Ok(password) => passwords.push((account, password)),
            Err(error) => outcome = Err(error),
        }
    }
    if !passwords.is_empty() {
        admin.store(pass, &passwords, Mode::Real).await?;
    }
    outcome
}

fn names(accounts: &[Account]) -> String {
    accounts.iter().map(|account| account.name()).collect::<Vec<_>>().join(" and ")
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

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
            if !is_resting(refusal, now) {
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
}
