//! Testing the admin passwords, and replacing those that do not work.
//!
//! Failed logins lock an account, so a password is never used as a probe. One login opens a session,
//! and later passes only ask whether that still stands: a change of password ends it.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use kaniward_certs::digest;
use kaniward_client::{
    agent::Account,
    kanidm::{Login, Server},
};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    kanidm::{
        context::Pass,
        observe::nodes::ReachedNode,
        plan::passwords::{self as plan, NEEDED, Test, Verdict},
        secrets::{AdminSecret, StoredPin},
        state::{Pin, Refusal},
    },
    runtime::{Error, conditions::Blocker, kube::Mode},
};

/// What logins have shown, by a digest of the password.
#[derive(Default)]
pub struct Logins {
    /// The session that each password opened, and when.
    open: HashMap<String, (SecretString, Timestamp)>,
    /// The pin has this too. This copy protects the account while the pin cannot be written.
    refused: BTreeMap<String, Refusal>,
    /// The session of each administrator, if it stood when it was last asked about.
    pub admin: Option<SecretString>,
    pub idm_admin: Option<SecretString>,
}

impl Logins {
    /// Logs in as both administrators before there is a pin, or says why not. It resets and stores nothing.
    pub async fn open_both(
        &mut self,
        pass: Pass<'_>,
        admin: &AdminSecret,
        server: &Server,
        now: Timestamp,
    ) -> Result<(), String> {
        let verdicts = self.test_both(pass, admin, server, &Pin::default(), now).await;
        let remedy = format!("Put the current one into Secret {}", pass.kanidm.names().admin_secret());
        plan::decide(&verdicts, Some(Blocker::new(NEEDED, remedy)), &[], now)
            .map(drop)
            .map_err(|blocker| blocker.message)
    }

    /// Tests the passwords in the Secret, and forgets what was known of any others.
    async fn test_both(
        &mut self,
        pass: Pass<'_>,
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
            // The key has the epoch, because a session outlives a restore and says nothing about the restored password.
            let domain = pin.uuid.as_deref().unwrap_or_default();
            let epoch = pin.history.epoch.as_deref().unwrap_or_default();
            let key = digest([domain, epoch, account.name(), password.expose_secret()]);
            self.open.extend(known.open.remove_entry(&key));
            self.refused.extend(known.refused.remove_entry(&key));
            // A failed login counts towards the lock, so only the leader may try.
            let tested = pass.context.kube.as_leader(self.test(server, account, &password, key.clone(), now)).await;
            let verdict = tested.unwrap_or_else(|error| Verdict::Unknown(error.to_string()));
            let session = self.open.get(&key).filter(|_| verdict == Verdict::Works).map(|(token, _)| token.clone());
            match account {
                Account::Admin => self.admin = session,
                Account::IdmAdmin => self.idm_admin = session,
            }
            verdicts.push((account, verdict));
        }
        verdicts
    }

    async fn test(
        &mut self,
        server: &Server,
        account: Account,
        password: &SecretString,
        key: String,
        now: Timestamp,
    ) -> Result<Verdict, Error> {
        let earlier = self.refused.get(&key).copied();
        let session = self.open.get(&key);
        match (plan::next_test(earlier, session.map(|(_, opened)| *opened), now), session) {
            (Test::Skip, _) => return Ok(Verdict::Wrong),
            (Test::AskSession, Some((token, _))) if server.accepts(token).await? => return Ok(Verdict::Works),
            _ => {}
        }
        Ok(match server.login(account.name(), password).await? {
            Login::Accepted(token) => {
                self.refused.remove(&key);
                self.open.insert(key, (token, now));
                Verdict::Works
            }
            Login::Refused => {
                self.open.remove(&key);
                self.refused.insert(key, Refusal { count: earlier.map_or(1, |refusal| refusal.count + 1), at: now });
                Verdict::Wrong
            }
            Login::Blocked(reason) => Verdict::Unknown(reason),
        })
    }
}

/// Tests both passwords on a member, and resets those that are wrong if that is allowed.
pub async fn ensure(
    pass: Pass<'_>,
    admin: &mut AdminSecret,
    stored: &mut StoredPin,
    member: &ReachedNode,
    logins: &mut Logins,
    now: Timestamp,
) -> Result<Option<Blocker>, Error> {
    let mut pin = stored.pin.clone();
    let domain = pin.uuid.clone().unwrap_or_default();
    let verdicts = logins.test_both(pass, admin, &member.server()?, &pin, now).await;
    let forbidden = plan::forbidden(pass.kanidm, &pin.history).or_else(|| admin.write_fault());
    let decision = plan::decide(&verdicts, forbidden, &pin.history.resets, now);

    // The pin is written first, so that a crash cannot lose count of the failed logins or of the resets.
    pin.history.refused.clone_from(&logins.refused);
    if decision.as_ref().is_ok_and(|wrong| !wrong.is_empty()) {
        plan::note_reset(&mut pin.history, now);
    }
    if pin != stored.pin {
        stored.write(pass, pin).await?;
    }
    match decision {
        Ok(wrong) if !wrong.is_empty() => {
            reset(pass, admin, member, &domain, &wrong).await?;
            let note = format!("Reset the password of {}: the Secret held none that works", plan::names(&wrong));
            pass.announce("AdminPasswordsReset", &note).await;
            Ok(Some(Blocker::untested()))
        }
        other => Ok(other.err()),
    }
}

/// Gives accounts new passwords and stores them. A crash in between is cured by doing it again.
pub async fn reset(
    pass: Pass<'_>,
    admin: &mut AdminSecret,
    node: &ReachedNode,
    domain: &str,
    accounts: &[Account],
) -> Result<(), Error> {
    // A password that could not be stored would lock out whoever still knows the old one.
    let trial: Vec<_> = accounts.iter().map(|account| (*account, SecretString::from("trial"))).collect();
    admin.store(pass, &trial, Mode::DryRun).await?;

    let mut passwords = vec![];
    let mut outcome = Ok(());
    for &account in accounts {
        match node.agent()?.recover_account(&pass.context.kube, account, domain).await {
            Ok(password) => passwords.push((account, password)),
            Err(error) => outcome = Err(error),
        }
    }
    if !passwords.is_empty() {
        admin.store(pass, &passwords, Mode::Real).await?;
    }
    outcome
}
