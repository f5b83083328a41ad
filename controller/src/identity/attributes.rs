//! Making an entry's attributes match the spec: plan the changes, send them, and check that they show.

use std::collections::BTreeSet;

use kaniward_api::identity::Kind;
use kaniward_certs::digest;
use kaniward_client::kanidm::entries::{self, MODIFICATIONS_PER_REQUEST};
use kaniward_directory::{Attribute, Change, Context, Entry, Plan, Requirement, Section, WITHDRAWN, differences};

use super::{
    managed::{Managed, not_read_back},
    status::AWAITING_ENTRIES,
    trail::Cause,
};
use crate::{
    connection::Session,
    runtime::{
        conditions::Blocker,
        failure::{Failure, unless_transient},
    },
};

/// How many missing entries a condition names.
const MAX_NAMES: usize = 20;

/// Brings each section of the spec in line. One that is refused does not hold up the others.
///
/// Returns whether nothing is left to do but wait for other entries.
pub async fn maintain(managed: &mut Managed<'_>) -> Result<bool, Failure> {
    let mut is_done = true;
    for section in managed.desired.sections.clone() {
        let outcome = unless_transient(maintain_section(managed, &section).await)?;
        is_done &= outcome.as_ref().err().is_none_or(|blocker| blocker.reason == AWAITING_ENTRIES);
        // It goes with the next pass, so it is only worth a write if it has failed.
        if section.condition != WITHDRAWN || outcome.is_err() {
            managed.pass.report.note(section.condition, outcome);
        }
    }
    Ok(is_done)
}

pub async fn maintain_section(managed: &mut Managed<'_>, section: &Section) -> Result<(), Failure> {
    // A value that Kanidm hides from us would pass for withdrawn.
    if section.condition == WITHDRAWN && section.needs_manager {
        managed.directory.manager_of(&managed.entry)?;
    }
    let plan = plan(managed, section);
    if managed.pass.lane.is_bulk() && managed.directory.is_importing() && can_await_import(section, &plan) {
        // It names nobody, or the status would change with every resync.
        return Err(Blocker::new(AWAITING_ENTRIES, "Waiting for the rest of its members to be imported").into());
    }
    let Plan { changes, missing } = plan;
    if !changes.is_empty() {
        apply(managed, section, &changes).await?;
    }
    check_missing(&missing)?;
    managed.note_sent(&managed.desired.write_only(&section.requirements)).await
}

/// Whether a group lacks members, and all that could be done now is to add a few others.
///
/// An import would otherwise have Kanidm rewrite a thousand groups at every resync. Nobody's removal ever waits.
fn can_await_import(section: &Section, Plan { changes, missing }: &Plan) -> bool {
    section.condition == "MembersUpdated"
        && !missing.is_empty()
        && changes.len() < MODIFICATIONS_PER_REQUEST
        && changes.iter().all(|change| matches!(change, Change::Add(Attribute::Member, _)))
}

fn plan(managed: &Managed<'_>, section: &Section) -> Plan {
    let context = Context {
        is_reserved: &|name| managed.directory.is_reserved(name),
        resolve: &|id| managed.directory.name_of(id),
        was_sent: &|attribute, value| managed.was_sent(attribute, value),
        hides_validity: managed.directory.hides_validity(&managed.entry),
    };
    kaniward_directory::plan(&section.requirements, &managed.entry, &context)
}

async fn apply(managed: &mut Managed<'_>, section: &Section, changes: &[Change]) -> Result<(), Failure> {
    let directory = managed.directory;
    let session = match directory.manager_of(&managed.entry) {
        Ok(manager) if managed.pass.identity.kind == Kind::ServiceAccount => manager,
        Err(blocker) if section.needs_manager => return Err(blocker.into()),
        _ => &directory.connection.operator,
    };
    // A section that only the manager can write may share its condition with another, and needs its own back-off.
    let step = match (section.needs_manager, section.condition) {
        (true, "Updated") => "Validity",
        (true, WITHDRAWN) => "WithdrawnByManager",
        (_, condition) => condition,
    };
    let request = digest([managed.entry.uuid(), managed.entry.name(), &format!("{changes:?}")]);
    managed.pass.memory.refusals.check(step, &request)?;
    managed.pass.confirm().await?;

    let before = managed.entry.clone();
    let outcome = send(managed, session, changes).await;
    // After a failure, only Kanidm can say how many of the changes were made.
    let after = match outcome {
        Ok(()) => Entry::clone(&before).changed(changes),
        Err(_) => managed.refresh().await.map(|()| Entry::clone(&managed.entry))?,
    };
    let made = differences(&before, &after);
    if !made.is_empty() {
        managed.pass.announce_update(Cause::of(&managed.pass.identity, section.condition, &made), &made).await;
    }
    let outcome = unless_transient(outcome)?;
    if outcome.is_ok() {
        // A reference to an entry that does not exist was left out, so it must not be noted as sent.
        let is_complete = plan(managed, section).missing.is_empty();
        let sent =
            section.requirements.iter().filter(|each| is_complete || !matches!(each, Requirement::References(..)));
        managed.note_sent(&managed.desired.write_only(sent)).await?;
        managed.refresh().await?;
    }
    let outcome = match outcome {
        Ok(()) if plan(managed, section).changes == changes => Err(not_read_back()),
        outcome => outcome.map_err(Failure::from),
    };
    managed.pass.memory.refusals.note(step, &request, outcome)
}

/// A command that is refused does not hold up the others.
async fn send(managed: &Managed<'_>, session: &Session, changes: &[Change]) -> Result<(), Failure> {
    let mut outcome = Ok(());
    for command in entries::modify(&managed.entry, changes) {
        outcome = outcome.and(unless_transient(
            managed.directory.execute(managed.pass.lane, session, command).await.map_err(Failure::from),
        )?);
    }
    Ok(outcome?)
}

/// Says which entries a section is waiting for, if any.
fn check_missing(missing: &BTreeSet<String>) -> Result<(), Blocker> {
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.iter().take(MAX_NAMES).map(String::as_str).collect::<Vec<_>>().join(", ");
    let more = match missing.len().saturating_sub(MAX_NAMES) {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Err(Blocker::new(AWAITING_ENTRIES, format!("Waiting for {names}{more} to exist in Kanidm")))
}

#[cfg(test)]
mod tests {
    use kaniward_api::{
        Finding,
        identity::{Spec, Target},
        rules::check_identity,
    };
    use kube::api::ObjectMeta;
    use serde_json::json;

    use super::*;
    use crate::{identity::testing::entry, testing::hostile};

    #[test]
    fn a_wait_names_the_first_twenty_entries() {
        let message = |count: u8| check_missing(&(0..count).map(|n| format!("{n:02}")).collect()).unwrap_err().message;
        assert_eq!(check_missing(&BTreeSet::new()), Ok(()));
        assert_eq!(message(2), "Waiting for 00, 01 to exist in Kanidm");
        assert!(message(20).ends_with("18, 19 to exist in Kanidm"));
        assert!(message(23).ends_with("18, 19 and 3 more to exist in Kanidm"));
    }

    #[test]
    fn only_a_few_new_members_of_an_incomplete_group_await_an_import() {
        let add = Change::Add(Attribute::Member, "ada".to_owned());
        let remove = Change::Remove(Attribute::Member, "eve".to_owned());
        let cases = [
            ("MembersUpdated", vec![add.clone()], true, true),
            ("MembersUpdated", vec![add.clone()], false, false),
            ("MembersUpdated", vec![remove, add.clone()], true, false),
            ("MembersUpdated", vec![add; MODIFICATIONS_PER_REQUEST], true, false),
            ("ManagedUpdated", vec![], true, false),
        ];
        for (row, (condition, changes, is_incomplete, expected)) in cases.into_iter().enumerate() {
            let section = Section { condition, requirements: vec![], needs_manager: false };
            let missing = is_incomplete.then(|| "bob".to_owned()).into_iter().collect();
            assert_eq!(can_await_import(&section, &Plan { changes, missing }), expected, "row {row}");
        }
    }

    #[test]
    fn no_admitted_name_breaks_out_of_its_place_in_a_url() {
        let context = Context {
            is_reserved: &|_| false,
            resolve: &|id| Some(id.to_owned()),
            was_sent: &|_, _| true,
            hides_validity: false,
        };
        let mut admitted = 0;
        for text in hostile::texts() {
            for (name, group, claim) in [(text.as_str(), "g", "c"), ("ada", &text, "c"), ("ada", "g", &text)] {
                let spec = json!({
                    "kanidmRef": {"name": "idm"}, "kanidmName": name, "displayname": "App",
                    "origin": "https://a.example", "redirectUrl": [],
                    "claimMap": [{"name": claim, "valuesMap": [{"group": group, "values": ["v"]}]}],
                });
                let target = Target::of("a", "a", &spec);
                let spec = Spec::decode(Kind::OAuth2Client, &json!({"spec": spec})).unwrap();
                if check_identity(&ObjectMeta::default(), &target, &spec, None).iter().any(Finding::is_error) {
                    continue;
                }
                let entry = entry(&[]).with(Attribute::Name, &[name]);
                let requirements: Vec<_> = kaniward_directory::desired(name, &spec).requirements().cloned().collect();
                let changes = kaniward_directory::plan(&requirements, &entry, &context).changes;
                let sent = entries::modify(&entry, &changes)[0].to_string();
                let path = sent.strip_prefix("POST ").filter(|path| path.contains("_claimmap")).unwrap();
                let url = url::Url::parse(&format!("https://kanidm{path}")).unwrap();
                assert!(
                    url.path() == path && !path.contains('%') && url.path_segments().unwrap().count() == 6,
                    "{text:?}: {path}"
                );
                admitted += 1;
            }
        }
        assert!(admitted > 100, "{admitted}");
    }
}
