//! The mail with which a new person sets their credentials.
//!
//! Kanidm queues a mail each time that it is asked. So the record notes the attempt first, and the success after it. If
//! a pass finds only the attempt, Kanidm's queue says whether that went through.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kaniward_api::{
    annotations::{self, RESEND_REVISION},
    identity::{BootstrapDelivery, BootstrapStatus, PersonSpec, record::Invitation},
};
use kaniward_client::kanidm::{entries, persons};
use kaniward_directory::{Attribute, Entry, Validity};
use kube::runtime::events::EventType;

use crate::{
    identity::managed::Managed,
    runtime::{
        conditions::Blocker,
        failure::{Failure, unless_transient},
    },
};

const CONDITION: &str = "CredentialBootstrapDelivery";
const COMPLETE: &str = "complete";
const NO_SENDER: &str = "MailSenderNotConfigured";
const NO_ADDRESS: &str = "MissingEmail";
/// How long an attempt may take to show in the queue: the request may be under way, or on a server that has since failed.
const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(30);
/// How far Kanidm's clock may be behind ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);
const RECHECK: Duration = Duration::from_secs(2);

pub async fn maintain(managed: &mut Managed<'_>, spec: &PersonSpec) -> Result<(), Failure> {
    if spec.credential_bootstrap_delivery != Some(BootstrapDelivery::Email) {
        managed.pass.report.status.credential_bootstrap = None;
        return Ok(());
    }
    let outcome = unless_transient(ensure(managed, spec).await)?;
    let queued = last_invitation(managed).filter(|invitation| invitation.is_queued);
    let error =
        outcome.as_ref().err().map(|blocker| blocker.reason).filter(|each| [NO_SENDER, NO_ADDRESS].contains(each));
    let unfinished = if queued.is_some() { "tokenIssued" } else { "pending" };
    // Kanidm keeps the life of a link within these limits.
    let life = SignedDuration::from_secs(spec.link_seconds().clamp(300, 86_400));
    let status = BootstrapStatus {
        state: Some(if is_complete(managed) { COMPLETE } else { unfinished }.to_owned()),
        delivery_method: Some(BootstrapDelivery::Email),
        email_queued_at: queued.map(|invitation| format!("{:.0}", invitation.at)),
        token_expires_at: queued.map(|invitation| format!("{:.0}", invitation.at + life)),
        last_queued_resend_revision: queued.map(|invitation| invitation.revision.into()),
        delivery_error: error.map(str::to_owned),
    };
    let report = &mut managed.pass.report;
    report.status.credential_bootstrap = Some(status);
    match outcome {
        Ok(reason) => report.note_reason(CONDITION, reason),
        Err(blocker) => report.note(CONDITION, Err(blocker)),
    }
    Ok(())
}

/// Returns the reason of the condition.
async fn ensure(managed: &mut Managed<'_>, spec: &PersonSpec) -> Result<&'static str, Failure> {
    let revision = annotations::get(&managed.pass.identity.metadata, RESEND_REVISION);
    let facts = Facts {
        person: &managed.entry,
        is_complete: is_complete(managed),
        last: last_invitation(managed),
        revision: revision.and_then(|text| text.parse().ok()).unwrap_or(0),
        has_sender: managed.directory.connection.can_mail,
        now: managed.pass.now,
    };
    let invitation = match decide(&facts)? {
        Step::Nothing(reason) => return Ok(reason),
        Step::Send(invitation) => invitation,
        Step::Verify(attempt) if is_in_queue(managed, attempt).await? => return note_queued(managed, attempt).await,
        Step::Verify(attempt) if facts.now.duration_since(attempt.at) < SETTLING_TIME => {
            managed.pass.requeue_after = Some(RECHECK);
            return Ok("Verifying");
        }
        Step::Verify(attempt) => Invitation { at: Timestamp::now(), ..attempt },
    };
    let earlier = facts.last;
    let request = invitation.revision.to_string();
    managed.pass.memory.refusals.check(CONDITION, &request)?;
    managed.edit_record(|record| record.invitation = Some(invitation)).await?;
    let send = persons::mail_reset_link(managed.entry.uuid(), spec.link_seconds());
    let outcome = managed.directory.execute(managed.pass.lane, &managed.directory.connection.operator, send).await;
    match managed.pass.memory.refusals.note(CONDITION, &request, outcome.map_err(Failure::from)) {
        Ok(()) => note_queued(managed, invitation).await,
        // A refusal leaves no doubt that nothing was queued.
        Err(Failure::Blocked(blocker)) => {
            managed.edit_record(|record| record.invitation = earlier).await?;
            Err(blocker.into())
        }
        Err(failure) => Err(failure),
    }
}

async fn note_queued(managed: &mut Managed<'_>, invitation: Invitation) -> Result<&'static str, Failure> {
    managed.edit_record(|record| record.invitation = Some(Invitation { is_queued: true, ..invitation })).await?;
    let note = "Kanidm has queued a mail with a link for setting credentials";
    managed.pass.announce(EventType::Normal, "CredentialEmailQueued", note).await;
    Ok("EmailQueued")
}

async fn is_in_queue(managed: &Managed<'_>, attempt: Invitation) -> Result<bool, Failure> {
    let address = managed.entry.first(Attribute::Mail).unwrap_or_default();
    let messages = managed.directory.connection.operator.query(entries::messages_to(address)).await?;
    Ok(messages.iter().filter_map(|message| message.time(Attribute::SendAfter)).any(|at| at >= attempt.at - CLOCK_SKEW))
}

/// The one in the record, or else the one that Kaniop has noted in the status.
fn last_invitation(managed: &Managed<'_>) -> Option<Invitation> {
    let identity = &managed.pass.identity;
    let noted = || {
        let status = identity.status.credential_bootstrap.as_ref().filter(|_| is_status_current(managed))?;
        let revision = status.last_queued_resend_revision.and_then(|revision| revision.try_into().ok()).unwrap_or(0);
        Some(Invitation { revision, at: status.email_queued_at.as_ref()?.parse().ok()?, is_queued: true })
    };
    managed.record()?.invitation.or_else(noted)
}

/// Whether the person has had a credential. One who has lost it since needs a link that someone has asked for.
fn is_complete(managed: &Managed<'_>) -> bool {
    let state = managed.pass.identity.status.credential_bootstrap.as_ref().and_then(|status| status.state.as_deref());
    managed.entry.has_credential() || (state == Some(COMPLETE) && is_status_current(managed))
}

/// Whether the status is about this entry, and not about one that was lost.
fn is_status_current(managed: &Managed<'_>) -> bool {
    managed.pass.identity.status.uuid.as_ref().is_none_or(|uuid| uuid == managed.entry.uuid())
}

struct Facts<'a> {
    person: &'a Entry,
    is_complete: bool,
    last: Option<Invitation>,
    /// The value of the resend annotation.
    revision: u32,
    has_sender: bool,
    now: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    /// No mail is due, for this reason.
    Nothing(&'static str),
    Send(Invitation),
    /// Find out whether this attempt went through.
    Verify(Invitation),
}

fn decide(facts: &Facts<'_>) -> Result<Step, Blocker> {
    let is_sent = |last: Invitation| last.is_queued && last.revision >= facts.revision;
    if facts.is_complete {
        return Ok(Step::Nothing("Complete"));
    }
    if facts.last.is_some_and(is_sent) {
        return Ok(Step::Nothing("EmailQueued"));
    }
    // A link that was sent before someone's first day would have expired by then.
    if Validity::of(facts.person, facts.now) != Validity::Valid {
        return Ok(Step::Nothing("AccountNotValid"));
    }
    if !facts.has_sender {
        return Err(Blocker::new(NO_SENDER, "Nothing would send the mail. Set spec.mailSender on the Kanidm"));
    }
    if facts.person.first(Attribute::Mail).is_none() {
        return Err(Blocker::new(NO_ADDRESS, "The person has no address. Set personAttributes.mail"));
    }
    Ok(match facts.last {
        Some(attempt) if !attempt.is_queued => Step::Verify(attempt),
        _ => Step::Send(Invitation { revision: facts.revision, at: facts.now, is_queued: false }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::testing::{entry, minute};

    #[test]
    fn a_mail_is_sent_once_for_each_revision_and_only_to_someone_who_can_use_it() {
        let ada = entry(&[]).with(Attribute::Mail, &["ada@example.com"]);
        let early = ada.clone().with(Attribute::ValidFrom, &[minute(9)]);
        let unreachable = entry(&[]);
        let invitation = |revision, is_queued| Invitation { revision, at: minute(1), is_queued };
        let new =
            || Facts { person: &ada, is_complete: false, last: None, revision: 0, has_sender: true, now: minute(1) };
        let cases = [
            (new(), Ok(Step::Send(invitation(0, false)))),
            (Facts { last: Some(invitation(0, false)), ..new() }, Ok(Step::Verify(invitation(0, false)))),
            (Facts { last: Some(invitation(2, true)), revision: 1, ..new() }, Ok(Step::Nothing("EmailQueued"))),
            (Facts { last: Some(invitation(0, true)), revision: 1, ..new() }, Ok(Step::Send(invitation(1, false)))),
            (Facts { is_complete: true, revision: 1, ..new() }, Ok(Step::Nothing("Complete"))),
            (Facts { person: &early, ..new() }, Ok(Step::Nothing("AccountNotValid"))),
            (Facts { person: &unreachable, ..new() }, Err(NO_ADDRESS)),
            (Facts { has_sender: false, ..new() }, Err(NO_SENDER)),
        ];
        for (row, (facts, expected)) in cases.into_iter().enumerate() {
            assert_eq!(decide(&facts).map_err(|blocker| blocker.reason), expected, "row {row}");
        }
    }
}
