//! Giving a resource its entry, and making that match the spec.

use std::{collections::HashMap, sync::Arc};

use jiff::SignedDuration;
use kaniward_api::{
    annotations::{self, RECORD, REVIVE},
    finding::quote,
    identity::{Kind, NAME_TAKEN, Spec, record::Record},
    tenancy::Access,
};
use kaniward_certs::digest;
use kaniward_client::{Method, kanidm::Entry};
use kaniward_index::Identity;
use kube::{ResourceExt, runtime::events::EventType};
use serde_json::json;

use super::{
    bind::{self, Facts, Step},
    departure::{self, Departure},
    describe::{Aspect, Description, Want},
    diff::{self, Gap, Surroundings},
    directory::{Directory, Request},
    seal::Seal,
    visit::Visit,
    wakes::Topic,
};
use crate::runtime::{
    backoff::Refusals,
    conditions::Blocker,
    failure::{Failure, unless_transient},
};

/// The longest way to an entry is: announce it, find its UUID used, announce another, create it, record it.
const MAX_STEPS: usize = 8;
pub const AWAITING_ENTRIES: &str = "AwaitingEntries";

/// A resource in the directory of its Kanidm.
pub struct Managed<'a, 'hub> {
    pub visit: &'a mut Visit<'hub>,
    pub directory: &'a Directory,
    pub description: Description,
    pub entry: Arc<Entry>,
    seal: Seal,
}

/// The record on a resource, if it is genuine.
pub fn record_of(identity: &Identity, seal: &Seal) -> Option<Record> {
    seal.verify(identity, annotations::get(&identity.metadata, RECORD)?)
}

/// The live entry that a resource has a record for.
pub fn held_by(identity: &Identity, seal: &Seal, directory: &Directory) -> Option<Arc<Entry>> {
    bind::recorded(&record_of(identity, seal)?, &identity.target, &|id| directory.get(id))
}

/// The name and the UUID under which its entry may be.
pub fn own_ids(identity: &Identity, seal: &Seal) -> Vec<String> {
    record_of(identity, seal)
        .and_then(|record| record.uuid)
        .into_iter()
        .chain([identity.target.entry.clone()])
        .collect()
}

impl<'a, 'hub> Managed<'a, 'hub> {
    /// Finds, takes back or makes the entry.
    pub async fn claim(
        visit: &'a mut Visit<'hub>,
        directory: &'a Directory,
        spec: &Spec,
        access: Access,
    ) -> Result<Self, Failure> {
        let identity = visit.identity.clone();
        let hub = visit.hub;
        let description = Description::of(&identity.target.entry, spec);
        let seal = directory.open().await?;
        let topic = |id: &&String| Topic::Entry(directory.kanidm.clone(), (*id).clone());
        hub.wakes.watch(&identity.key(), description.references().iter().map(topic));

        let mut managed = Self { visit, directory, description, entry: Arc::default(), seal };
        let is_woken = hub.wakes.take(&identity.key());
        if is_woken {
            managed.visit.memo.refusals = Refusals::default();
        }
        // The copy may be a resync old, which is too old to judge anything new by.
        if is_woken || identity.status.observed_generation != identity.metadata.generation {
            managed.refresh().await?;
        }
        match unless_transient(managed.bind(access).await)? {
            Ok(()) => managed.check_view().map(|()| managed),
            Err(blocker) => {
                managed.visit.report.absent(&blocker);
                Err(blocker.into())
            }
        }
    }

    pub fn record(&self) -> Option<Record> {
        record_of(&self.visit.identity, &self.seal)
    }

    /// Reads the entry again, and any that it names and that were missing.
    pub async fn refresh(&mut self) -> Result<(), Failure> {
        let mut ids = own_ids(&self.visit.identity, &self.seal);
        ids.extend(self.description.references().into_iter().filter(|id| self.directory.get(id).is_none()).cloned());
        self.directory.refresh(ids).await?;
        if !self.entry.is_empty() {
            let gone = || Failure::Transient("the entry was deleted meanwhile".to_owned());
            self.entry = self.directory.get(self.entry.uuid()).ok_or_else(gone)?;
        }
        self.check_view()
    }

    fn check_view(&self) -> Result<(), Failure> {
        if self.visit.identity.kind == Kind::ServiceAccount { self.directory.check_managers_view() } else { Ok(()) }
    }

    /// The finalizer goes on with the record, and so before anything is made.
    async fn write_record(&mut self, record: &Record) -> Result<(), Failure> {
        let identity = self.visit.identity.clone();
        let finalizer = identity.kind.finalizer().to_owned();
        let mut finalizers = identity.finalizers().to_vec();
        if !finalizers.contains(&finalizer) {
            finalizers.push(finalizer);
        } else if self.record().as_ref() == Some(record) {
            return Ok(());
        }
        self.visit
            .patch(json!({"finalizers": finalizers, "annotations": {RECORD: self.seal.sign(&identity, record)}}))
            .await
    }

    /// Whoever has the entry keeps it. Otherwise the older resource wins.
    fn check_rivals(&self, has_title: bool) -> Result<(), Blocker> {
        let identity = &self.visit.identity;
        let rank =
            |each: &Identity, has_title: bool| (!has_title, each.creation_timestamp(), each.metadata.uid.clone());
        let wins = |rival: &&Arc<Identity>| {
            rank(rival, held_by(rival, &self.seal, self.directory).is_some()) < rank(identity, has_title)
        };
        let rivals = self.visit.hub.index.rivals(&identity.key(), &identity.target);
        rivals.iter().find(wins).map_or(Ok(()), |winner| {
            Err(Blocker::new(NAME_TAKEN, format!("{winner} already has the name {}", quote(&identity.target.entry))))
        })
    }

    async fn bind(&mut self, access: Access) -> Result<(), Failure> {
        for _ in 0..MAX_STEPS {
            let (step, departure) = self.next_step(access).await?;
            match step {
                Step::Keep => {
                    let record = self.record().unwrap_or_default();
                    self.entry = held_by(&self.visit.identity, &self.seal, self.directory).unwrap_or_default();
                    if !self.entry.is_empty() {
                        return self.write_record(&record).await;
                    }
                }
                Step::Record(record) => {
                    if let Some(departure) = departure.as_ref().filter(|departure| departure.record.uuid == record.uuid)
                    {
                        self.visit.confirm().await?;
                        departure.hand_back(self.visit).await?;
                    }
                    self.write_record(&record).await?;
                    if let Some(departure) = departure {
                        departure.forget(self.visit).await?;
                    }
                }
                Step::Create => self.create().await?,
                Step::Revive(uuid) => {
                    let request =
                        Request { method: Method::POST, path: format!("/v1/recycle_bin/{uuid}/_revive"), body: None };
                    self.visit.memo.refusals.check("Exists", &uuid)?;
                    self.visit.confirm().await?;
                    let outcome = self.directory.send(&self.directory.connection.operator, &request).await;
                    self.directory.refresh(vec![uuid.clone(), self.visit.identity.target.entry.clone()]).await?;
                    self.visit.memo.refusals.note("Exists", &uuid, outcome)?;
                    self.visit
                        .announce(EventType::Normal, "Revived", &format!("Took {uuid} back from the recycle bin"))
                        .await;
                }
                Step::Wait(blocker) => return Err(blocker.into()),
            }
        }
        Err(Failure::Transient("the entry keeps changing".to_owned()))
    }

    async fn next_step(&self, access: Access) -> Result<(Step, Option<Departure>), Failure> {
        let identity = &self.visit.identity;
        let directory = self.directory;
        let record = self.record();
        let target = &identity.target;
        let uid = identity.uid().unwrap_or_default();
        let is_live = held_by(identity, &self.seal, directory).or_else(|| directory.get(&target.entry)).is_some();
        let bin = if is_live { Arc::<HashMap<_, _>>::default() } else { directory.bin().await? };

        let is_new = record.as_ref().is_none_or(|record| record.uid != uid);
        let is_binned = bin.values().any(|name| *name == target.entry);
        let has_past = is_new && (is_live || record.is_some() || is_binned);
        let departure = if has_past { Departure::read(self.visit, &self.seal).await? } else { None };
        let is_contested = identity.status.is_beaten() || (record.is_none() && departure.is_none() && is_binned);
        let former = if is_contested { departure::former(self.visit).await? } else { vec![] };
        let is_inherited = is_live && record.is_none() && self.visit.is_inherited(directory).await?;
        let facts = Facts {
            target,
            is_inherited,
            former: &former,
            now: self.visit.now,
            is_new_writer: directory.is_new(),
            description: &self.description,
            uid: &uid,
            created_at: identity.creation_timestamp().map_or(self.visit.now, |time| time.0),
            access,
            record: record.as_ref(),
            departed: departure.as_ref().map(|departure| (&departure.record, departure.at)),
            live: &|id| directory.get(id),
            bin: &bin,
            revive: annotations::get(&identity.metadata, REVIVE).and_then(|value| value.parse().ok()),
            window: self.visit.hub.settings.revive_window.try_into().unwrap_or(SignedDuration::MAX),
        };
        self.check_rivals(facts.has_title())?;
        Ok((bind::decide(&facts), departure))
    }

    fn resolve(&self, id: &str) -> Option<String> {
        self.directory.get(id).map(|entry| entry.name().to_owned())
    }

    async fn create(&mut self) -> Result<(), Failure> {
        let record = self.record().unwrap_or_default();
        let attributes = diff::creation(&self.description, &record, |id| self.resolve(id));
        let request = digest([json!(attributes).to_string()]);
        self.visit.memo.refusals.check("Exists", &request)?;
        self.visit.confirm().await?;
        let given: Vec<_> = attributes.keys().copied().collect();
        let outcome = self.directory.create(json!(attributes)).await;
        self.refresh().await?;
        let exists = own_ids(&self.visit.identity, &self.seal).iter().any(|id| self.directory.get(id).is_some());
        match (outcome, &record.uuid) {
            (Ok(()), _) if exists => {
                let mut sent = self.unshown(self.description.wants());
                sent.retain(|(attribute, _)| given.contains(attribute));
                self.note_sent(sent).await
            }
            _ if exists => Ok(()),
            // An entry that has left the recycle bin holds its UUID for another week.
            (Err(refusal), Some(uuid)) if refusal.says(r#"{"plugin":{"base""#) => {
                self.write_record(&Record { uuid: Some(bind::successor(uuid)), ..record.clone() }).await
            }
            (outcome, _) => self.visit.memo.refusals.note("Exists", &request, outcome.and_then(|()| Err(unreadable()))),
        }
    }

    /// Whether this is what was last sent under that name.
    pub fn was_sent(&self, name: &str, value: &str) -> bool {
        let fingerprint = self.seal.fingerprint(&self.visit.identity, value);
        self.record().is_some_and(|record| record.sent.get(name) == Some(&fingerprint))
    }

    /// Notes values that Kanidm has taken and may not give back.
    pub async fn note_sent(&mut self, values: impl IntoIterator<Item = (&'static str, String)>) -> Result<(), Failure> {
        let mut values = values.into_iter().peekable();
        let Some(mut record) = values.peek().and_then(|_| self.record()) else {
            return Ok(());
        };
        let fingerprint =
            |(name, value): (&str, String)| (name.to_owned(), self.seal.fingerprint(&self.visit.identity, &value));
        record.sent.extend(values.map(fingerprint));
        self.write_record(&record).await
    }

    /// Those of `wants` that Kanidm may not show. A service account can get another manager at any time.
    fn unshown<'w>(&self, wants: impl IntoIterator<Item = &'w Want>) -> Vec<(&'static str, String)> {
        let is_unshown =
            |want: &&Want| self.visit.identity.kind == Kind::ServiceAccount || matches!(want, Want::CaList(_));
        wants.into_iter().filter(is_unshown).filter_map(Want::as_sent).collect()
    }

    /// Brings each aspect in line. One that fails does not hold up the others.
    pub async fn align(&mut self) -> Result<(), Failure> {
        for aspect in self.description.aspects.clone() {
            let outcome = unless_transient(self.align_aspect(&aspect).await)?;
            self.visit.report.note(aspect.condition, outcome);
        }
        Ok(())
    }

    fn gap(&self, aspect: &Aspect) -> Gap {
        let around = Surroundings {
            kanidm: &self.directory.kanidm.name,
            resolve: &|id| self.resolve(id),
            was_sent: &|name, value| self.was_sent(name, value),
            hides_validity: self.directory.hides_validity(&self.entry),
        };
        diff::compare(&aspect.wants, &self.entry, &around)
    }

    async fn align_aspect(&mut self, aspect: &Aspect) -> Result<(), Failure> {
        let Gap { requests, missing } = self.gap(aspect);
        if !requests.is_empty() {
            self.send(aspect, &requests).await?;
        }
        if missing.is_empty() {
            return self.note_sent(self.unshown(&aspect.wants)).await;
        }
        let names: Vec<_> = missing.iter().take(20).map(String::as_str).collect();
        let more = if missing.len() > names.len() {
            format!(" and {} more", missing.len() - names.len())
        } else {
            String::new()
        };
        let blocker =
            Blocker::new(AWAITING_ENTRIES, format!("Waiting for {}{more} to exist in Kanidm", names.join(", ")));
        Err(blocker.into())
    }

    async fn send(&mut self, aspect: &Aspect, requests: &[Request]) -> Result<(), Failure> {
        let session = match self.directory.manager_of(&self.entry) {
            Ok(manager) if self.visit.identity.kind == Kind::ServiceAccount => manager,
            Err(blocker) if aspect.needs_manager => return Err(blocker.into()),
            _ => &self.directory.connection.operator,
        };
        let step = if aspect.needs_manager { "Validity" } else { aspect.condition };
        let asked = digest([format!("{requests:?}")]);
        self.visit.memo.refusals.check(step, &asked)?;
        self.visit.confirm().await?;
        let mut outcome = Ok(());
        for request in requests {
            outcome = outcome.and(unless_transient(self.directory.send(session, request).await)?);
        }
        if outcome.is_ok() {
            let is_whole = self.gap(aspect).missing.is_empty();
            let sent = aspect.wants.iter().filter(|want| is_whole || !matches!(want, Want::References(..)));
            self.note_sent(self.unshown(sent)).await?;
        }
        self.refresh().await?;
        let is_in_vain = self.gap(aspect).requests == requests;
        let outcome = outcome.map_err(Failure::from).and_then(|()| if is_in_vain { Err(unreadable()) } else { Ok(()) });
        self.visit.memo.refusals.note(step, &asked, outcome)
    }
}

/// Without this, a write that cannot be read back would be repeated at every visit.
fn unreadable() -> Failure {
    Blocker::new("NotReadBack", "Kanidm accepted the change, and does not show it").into()
}
