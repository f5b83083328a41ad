//! The domain's settings: its LDAP base DN, POSIX binds, self-service recovery and the password badlist.

use std::collections::BTreeSet;

use kaniward_api::kanidm::DomainSettings;
use kaniward_client::kanidm::{attribute_name, domain};

use crate::{
    connection::Session,
    kanidm::{
        context::Pass,
        plan::settings::{self, Changes},
    },
    runtime::{
        Error,
        backoff::Refusals,
        conditions::{Blocker, UNTESTED},
        failure::Failure,
    },
};

const STEP: &str = "domain settings";

/// `applied` is what we have set, which status remembers.
pub async fn ensure(
    pass: Pass<'_>,
    operator: &Session,
    applied: &mut DomainSettings,
    refusals: &mut Refusals,
) -> Result<(), Failure> {
    let spec = &pass.kanidm.spec;
    let wanted = spec.domain_settings.clone().unwrap_or_default();
    if wanted == DomainSettings::default() && *applied == wanted {
        return Ok(());
    }
    let has_words = wanted.password_badlist.is_some() || applied.password_badlist.is_some();
    let badlist = if has_words { operator.query(domain::badlist()).await? } else { vec![] };
    let entry = operator.query(domain::entry()).await?;
    let withdraws = spec.identity_policy.unwrap_or_default().withdraws();
    let changes = settings::decide(&wanted, applied, withdraws, &entry, &badlist);
    // A word that is sent before status has it would pass for one of Kanidm's own after a crash.
    let noted: BTreeSet<_> = applied.password_badlist.iter().flatten().collect();
    if !changes.forbid.iter().all(|word| noted.contains(word)) {
        let all: BTreeSet<_> = noted.into_iter().chain(&changes.forbid).cloned().collect();
        applied.password_badlist = Some(all.into_iter().collect());
        return Err(Blocker::new(UNTESTED, "The new words of the badlist are about to be sent").into());
    }
    let request = format!("{changes:?}");
    refusals.check(STEP, &request)?;
    refusals.note(STEP, &request, send(pass, operator, &changes).await.map_err(Failure::from))?;
    *applied = changes.applied;
    Ok(())
}

async fn send(pass: Pass<'_>, operator: &Session, changes: &Changes) -> Result<(), Error> {
    let mut notes = vec![];
    for (attribute, value) in &changes.attributes {
        operator.execute(domain::set(*attribute, value.as_deref())).await?;
        notes.push(format!("{} is now {}", attribute_name(*attribute), value.as_deref().unwrap_or("the default")));
    }
    if let Some(remove) = domain::remove_from_badlist(&changes.allow) {
        operator.execute(remove).await?;
        notes.push(format!("{} words have left the badlist", changes.allow.len()));
    }
    if !changes.forbid.is_empty() {
        operator.execute(domain::add_to_badlist(&changes.forbid)).await?;
        notes.push(format!("{} words have joined the badlist", changes.forbid.len()));
    }
    if !notes.is_empty() {
        pass.announce("DomainSettingsChanged", &notes.join("; ")).await;
    }
    Ok(())
}
