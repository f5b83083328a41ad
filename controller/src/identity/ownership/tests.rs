//! Which entry is a resource's own.

use std::sync::Arc;

use jiff::SignedDuration;
use kaniward_api::{
    identity::{
        Kind,
        record::{Record, Rename},
    },
    tenancy::Access,
};
use kaniward_directory::{Attribute, Class, Desired, Entry, creation_mark};
use kaniward_index::Identity;
use serde_json::json;

use super::decide::{Facts, Step, decide, next_uuid};
use crate::identity::{
    departure::FormerHolder,
    testing::{BUILT_IN, desired, entry, minute, resource},
};

fn group() -> Entry {
    entry(&[Class::Object, Class::Group])
}

fn service_account() -> Desired {
    desired(Kind::ServiceAccount, &json!({"serviceAccountAttributes": {"displayname": "A", "entryManagedBy": "b"}}))
}

fn record(uuid: &str, created: bool, uid: &str) -> Record {
    Record { uuid: Some(uuid.to_owned()), created, uid: uid.to_owned(), ..Record::default() }
}

/// A group called `ada` with the uid `new`, in a tenant's namespace. It came at minute 0, and it is minute 20.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
struct Case {
    record: Option<Record>,
    /// With how many minutes before the resource came.
    departed: Option<(Record, i64)>,
    listed: Option<Record>,
    live: Option<Entry>,
    bin: Option<&'static str>,
    is_home: bool,
    revive: Option<bool>,
    competitors: Vec<(Arc<Identity>, bool)>,
    former: Vec<FormerHolder>,
    is_new_writer: bool,
    is_inherited: bool,
    is_suspect: bool,
    former_name: Option<&'static str>,
    holder: Option<Arc<Identity>>,
    renamer: Option<Arc<Identity>>,
}

impl Case {
    fn step_for(&self, desired: &Desired) -> Step {
        let live =
            |id: &str| self.live.clone().filter(|entry| [entry.name(), entry.uuid()].contains(&id)).map(Arc::new);
        decide(&Facts {
            identity: &resource(Kind::Group, &json!({"metadata": {"creationTimestamp": minute(0)}})),
            desired,
            access: if self.is_home { Access::All } else { Access::Own },
            record: self.record.as_ref(),
            departed: self.departed.as_ref().map(|(record, ago)| (record, minute(-ago))),
            is_suspect: self.is_suspect,
            former_name: self.former_name,
            holder: self.holder.as_deref(),
            renamer: self.renamer.as_deref(),
            listed: self.listed.as_ref(),
            is_inherited: self.is_inherited,
            live: &live,
            recycle_bin: &self.bin.iter().map(|uuid| ((*uuid).to_owned(), "ada".to_owned())).collect(),
            competitors: &self.competitors,
            former_holders: &self.former,
            revive: self.revive,
            revive_window: SignedDuration::from_mins(10),
            is_new_writer: self.is_new_writer,
            now: minute(20),
        })
    }

    fn step(&self) -> Step {
        self.step_for(&desired(Kind::Group, &json!({})))
    }

    fn reason(&self) -> &'static str {
        if let Step::Wait(blocker) = self.step() { blocker.reason } else { "" }
    }
}

#[test]
fn an_entry_is_recorded_before_it_is_created() {
    let announced = record("new", true, "new");
    assert_eq!(Case::default().step(), Step::Record(announced.clone()));
    assert_eq!(Case { record: Some(announced), ..Case::default() }.step(), Step::Create);
}

#[test]
fn an_entry_whose_uuid_kanidm_chose_is_known_by_its_mark_after_a_crash() {
    let account = service_account();
    let announced = Case { record: Some(Record { uuid: None, ..record("", true, "new") }), ..Case::default() };
    assert_eq!(announced.step_for(&account), Step::Create);
    let made_by = |uid| Some(entry(account.classes).with(Attribute::Description, &[creation_mark(uid)]));
    assert_eq!(
        Case { live: made_by("new"), ..announced.clone() }.step_for(&account),
        Step::Record(record("1", true, "new"))
    );
    assert!(
        matches!(Case { live: made_by("other"), ..announced }.step_for(&account), Step::Wait(blocker) if blocker.reason == "EntryExists")
    );
}

#[test]
fn what_exists_is_only_found_and_only_from_home() {
    let existing = Case { live: Some(group()), ..Case::default() };
    assert_eq!(existing.reason(), "EntryExists");
    assert_eq!(Case { is_home: true, ..existing.clone() }.step(), Step::Record(record("1", false, "new")));
    assert_eq!(Case { is_inherited: true, ..existing.clone() }.step(), Step::Record(record("1", true, "new")));
    let replaced = Case { record: Some(record("0", true, "new")), ..existing.clone() };
    assert_eq!(replaced.reason(), "EntryExists", "a record is for one entry, not for a name");
    let built_in = Case {
        live: Some(group().with(Attribute::Uuid, &[BUILT_IN])),
        record: Some(record(BUILT_IN, false, "new")),
        ..existing
    };
    assert_eq!(built_in.reason(), "EntryBuiltIn");
    assert_eq!(Case { live: Some(entry(&[Class::Person])), is_home: true, ..Case::default() }.reason(), "NameTaken");
}

#[test]
fn a_record_follows_a_rename_a_restore_and_a_retained_entry() {
    let renamed = Case {
        record: Some(record("1", true, "new")),
        live: Some(group().with(Attribute::Name, &["eve"])),
        ..Case::default()
    };
    assert_eq!(renamed.step(), Step::Keep);
    let old = record("1", true, "old");
    let live = Some(group());
    for case in [
        Case { record: Some(old.clone()), live: live.clone(), ..Case::default() },
        Case { departed: Some((old, 100_000)), live, ..Case::default() },
    ] {
        assert_eq!(case.step(), Step::Record(record("1", true, "new")));
    }
}

#[test]
fn a_deleted_entry_comes_back_unasked_only_for_ten_minutes() {
    let deleted = |ago, revive| Case {
        departed: Some((record("1", true, "old"), ago)),
        bin: Some("1"),
        revive,
        ..Case::default()
    };
    let revival = Step::Revive("1".to_owned());
    let anew = Step::Record(record("new", true, "new"));
    assert_eq!(deleted(10, None).step(), revival);
    assert_eq!(deleted(11, None).reason(), "AwaitingRevive");
    assert_eq!(Case { record: Some(record("1", true, "old")), ..deleted(11, None) }.reason(), "AwaitingRevive");
    assert_eq!(deleted(11, Some(true)).step(), revival);
    assert_eq!(deleted(1, Some(false)).step(), Step::Record(declined("new", "new")));
    assert_eq!(Case { bin: None, ..deleted(11, None) }.step(), anew, "it has left the recycle bin");
    assert_eq!(
        Case { departed: None, is_home: true, ..deleted(1, Some(true)) }.step(),
        anew,
        "it was another resource's"
    );

    let by_hand = Case { record: Some(record("new", true, "new")), bin: Some("new"), ..Case::default() };
    assert_eq!(by_hand.step(), Step::Revive("new".to_owned()));
    assert_eq!(Case { revive: Some(false), ..by_hand }.step(), Step::Record(declined(&next_uuid("new"), "new")));
}

fn declined(uuid: &str, uid: &str) -> Record {
    Record { declined: true, ..record(uuid, true, uid) }
}

#[test]
fn an_old_no_does_not_turn_a_later_accident_into_a_loss() {
    let binned = Case { bin: Some("1"), revive: Some(false), ..Case::default() };
    let left = |ago| Case { departed: Some((declined("1", "old"), ago)), ..binned.clone() };
    assert_eq!(left(1).step(), Step::Revive("1".to_owned()));
    assert_eq!(left(11).step(), Step::Record(declined("new", "new")));
    assert_eq!(Case { record: Some(declined("1", "new")), ..binned }.step(), Step::Revive("1".to_owned()));
}

#[test]
fn a_deleted_entrys_name_is_kept_from_other_tenants_and_for_a_while_from_its_competitors() {
    // The resource came at minute 0, and it is minute 20.
    let after = |deleted: i64, is_same_namespace| Case {
        bin: Some("1"),
        former: vec![FormerHolder { uuid: "1".to_owned(), deleted_at: minute(deleted), is_same_namespace }],
        ..Case::default()
    };
    let anew = Step::Record(record("new", true, "new"));
    assert_eq!(after(-1, false).reason(), "NameTaken");
    assert_eq!(Case { former: vec![], ..after(-1, false) }.reason(), "NameTaken");
    assert_eq!(Case { is_home: true, ..after(-1, false) }.step(), anew);
    assert_eq!(after(-1, true).step(), anew);
    assert_eq!(after(10, true).reason(), "NameTaken");
    assert_eq!(after(9, true).step(), anew);
}

#[test]
fn a_new_writer_is_given_time_to_receive_an_entry_whose_uuid_kanidm_chose() {
    let account = service_account();
    let step = |is_new_writer| {
        Case { record: Some(record("1", true, "new")), is_new_writer, ..Case::default() }.step_for(&account)
    };
    assert!(matches!(step(true), Step::Wait(blocker) if blocker.reason == "AwaitingEntries"));
    assert_eq!(step(false), Step::Record(Record { uuid: None, ..record("", true, "new") }));
}

#[test]
fn of_two_that_ask_for_a_name_the_owner_of_the_entry_wins_and_otherwise_the_older() {
    let nothing = Case::default();
    let live = Case { record: Some(record("1", true, "new")), live: Some(group()), ..Case::default() };
    let replaced = Case { departed: Some((record("1", true, "old"), 1)), bin: Some("1"), ..Case::default() };
    // What this resource has; the competitor's minute of creation, its uid, and whether it has the entry.
    let cases = [
        (&nothing, -1, "other", false, "NameTaken"),
        (&nothing, 1, "other", false, ""),
        (&nothing, 1, "other", true, "NameTaken"),
        (&nothing, 0, "a", false, "NameTaken"),
        (&nothing, 0, "z", false, ""),
        (&live, -1, "other", false, ""),
        (&replaced, -1, "other", false, ""),
    ];
    for (row, (own, created, uid, owns_entry, reason)) in cases.into_iter().enumerate() {
        let metadata = json!({"name": "other", "uid": uid, "creationTimestamp": minute(created)});
        let competitors = vec![(Arc::new(resource(Kind::Person, &json!({"metadata": metadata}))), owns_entry)];
        assert_eq!(Case { competitors, ..own.clone() }.reason(), reason, "row {row}");
    }
}

#[test]
fn a_tenant_takes_back_what_the_list_of_owners_gives_it_even_from_an_older_competitor() {
    let uuid = group().uuid().to_owned();
    let older = resource(Kind::Group, &json!({"metadata": {"uid": "other", "creationTimestamp": minute(-5)}}));
    let unlisted = Case { live: Some(group()), ..Case::default() };
    assert_eq!(unlisted.reason(), "EntryExists");
    for created in [true, false] {
        let listed = Some(record(&uuid, created, ""));
        let case = Case { listed, competitors: vec![(Arc::new(older.clone()), false)], ..unlisted.clone() };
        assert_eq!(case.step(), Step::Record(record(&uuid, created, "new")));
    }
}

#[test]
fn a_rename_takes_only_an_entry_that_the_resource_could_have_had_under_its_old_name() {
    let eve = Some(group().with(Attribute::Name, &["eve"]));
    let renaming = Case { former_name: Some("eve"), live: eve, ..Case::default() };
    let departed = Some((record("1", true, "old"), 1));
    let holder = Some(Arc::new(resource(Kind::Group, &json!({"metadata": {"name": "eve"}}))));
    let cases = [
        (renaming.clone(), "EntryExists"),
        (Case { is_home: true, ..renaming.clone() }, "found 1"),
        (Case { is_home: true, holder: holder.clone(), ..renaming.clone() }, "AwaitingRename"),
        (Case { departed: departed.clone(), ..renaming.clone() }, "created 1"),
        (Case { departed: departed.clone(), live: None, bin: Some("1"), ..renaming.clone() }, "revive 1"),
        (Case { departed: departed.clone(), live: None, bin: Some("1"), holder, ..renaming.clone() }, "AwaitingRename"),
        (Case { departed, live: Some(group().with(Attribute::Uuid, &["2"])), ..renaming.clone() }, "NameTaken"),
        (Case { live: None, ..renaming }, "created new"),
    ];
    for (row, (case, expected)) in cases.into_iter().enumerate() {
        let outcome = match case.step() {
            Step::Wait(blocker) => blocker.reason.to_owned(),
            Step::Revive(uuid) => format!("revive {uuid}"),
            Step::Record(own) => format!("{} {}", if own.created { "created" } else { "found" }, own.uuid.unwrap()),
            other => format!("{other:?}"),
        };
        assert_eq!(outcome, expected, "row {row}");
    }
}

#[test]
fn an_entry_that_a_braked_prune_deleted_comes_back_unasked_however_late() {
    let late = Case { departed: Some((record("1", true, "old"), 600)), bin: Some("1"), ..Case::default() };
    assert!(matches!(late.step(), Step::Wait(blocker) if blocker.reason == "AwaitingRevive"));
    assert_eq!(Case { is_suspect: true, ..late }.step(), Step::Revive("1".to_owned()));
}

#[test]
fn a_rename_gets_no_name_that_is_kept_from_a_new_entry() {
    let renamed = Some(Rename { from: "eve".to_owned(), to: "ada".to_owned(), subject: None });
    let eve = Some(group().with(Attribute::Name, &["eve"]));
    let renaming = Case { record: Some(Record { renamed, ..record("1", true, "new") }), live: eve, ..Case::default() };
    let renamer = Some(Arc::new(resource(Kind::Group, &json!({"metadata": {"name": "king"}}))));
    let cases = [
        (renaming.clone(), ""),
        (Case { bin: Some("2"), ..renaming.clone() }, "recycle bin"),
        (Case { bin: Some("2"), live: Some(group()), ..renaming.clone() }, ""),
        (Case { renamer: renamer.clone(), ..renaming }, "Remove renamedFrom"),
        (Case { renamer, is_home: true, ..Case::default() }, "Remove renamedFrom"),
    ];
    for (case, cause) in cases {
        match case.step() {
            Step::Wait(blocker) => assert!(!cause.is_empty() && blocker.message.contains(cause), "{blocker:?}"),
            other => assert_eq!((other, cause), (Step::Keep, "")),
        }
    }
}
