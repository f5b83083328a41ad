//! The state of one pass over one resource, and every write to that resource.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kaniward_index::{Identity, Lane};
use kube::{Resource, ResourceExt, api::DynamicObject, runtime::events::EventType};
use serde_json::{Value, json};

use super::{
    controller::Controller,
    memory::Memory,
    status::{self, Report},
    triggers::Trigger,
};
use crate::{
    connection::Connection,
    runtime::{
        Error,
        failure::Failure,
        kube::{Api, Kube, Mode},
    },
};

pub struct Pass {
    pub controller: Arc<Controller>,
    pub kube: Kube,
    /// The resource, with whatever this pass has written.
    pub identity: Arc<Identity>,
    /// Why it has this pass.
    pub lane: Lane,
    pub memory: Memory,
    pub report: Report,
    pub now: Timestamp,
    /// When to look again at something whose end no watch will report.
    pub requeue_after: Option<Duration>,
    /// Whether the API server has shown, in this pass, that the index was not behind.
    is_confirmed: bool,
}

impl Pass {
    pub fn new(controller: Arc<Controller>, identity: Arc<Identity>, lane: Lane, memory: Memory) -> Self {
        Self {
            kube: controller.kube.managing(identity.kind.field_manager()),
            report: Report::new(&identity),
            controller,
            identity,
            lane,
            memory,
            now: Timestamp::now(),
            requeue_after: None,
            is_confirmed: false,
        }
    }

    /// Asks for another pass when any of these happens. To miss nothing, ask first and then look.
    pub fn watch<'a>(&self, triggers: impl IntoIterator<Item = Trigger<'a>>) {
        self.controller.triggers.watch(&self.identity.key(), triggers);
    }

    /// Whether the entry was made for this resource by the operator that ran before.
    pub async fn is_inherited(&self, connection: &Connection) -> Result<bool, Error> {
        match connection.taken_over {
            Some(at) => self.controller.prior_owner.has_managed(&self.identity, at).await,
            None => Ok(false),
        }
    }

    /// Checks that the resource is still as the index showed it.
    ///
    /// This must precede every change to an entry or a Secret, since acting on an old version would undo what a former
    /// leader did for a newer one.
    pub async fn confirm(&mut self) -> Result<(), Failure> {
        if !self.is_confirmed {
            let live = self.in_turn(self.api().get_metadata(self.identity.name())).await?;
            self.is_confirmed = live.is_some_and(|live| live.resource_version == self.identity.resource_version());
        }
        if self.is_confirmed { Ok(()) } else { Err(Failure::Transient("the watch is behind".to_owned())) }
    }

    /// Applies a merge patch to the resource, unless that has changed since it was read.
    pub async fn patch(&mut self, mut patch: Value) -> Result<(), Failure> {
        patch["metadata"]["resourceVersion"] = json!(self.identity.resource_version());
        let object = self.in_turn(self.api().patch(self.identity.name(), &patch, Mode::Real)).await?;
        self.is_confirmed = true;
        self.continue_with(object);
        Ok(())
    }

    /// Writes the status that the report amounts to, unless the resource has it already.
    pub async fn write_status(&mut self) -> Result<(), Failure> {
        let before = self.identity.clone();
        let status = self.report.finish(&before, self.now);
        if status == before.status {
            return Ok(());
        }
        let patch = status::as_patch(before.kind, &status);
        let object = self.in_turn(self.api().patch_status(&before.metadata, &patch)).await?;
        self.continue_with(object);
        if let Some(cause) = status::cause_for_event(&before.status, &status) {
            self.kube.event(&before.object_ref(&before.kind), EventType::Warning, &cause.reason, &cause.message).await;
        }
        Ok(())
    }

    /// Makes a request to the API server, once its lane may.
    async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let _permit = if self.lane.is_bulk() { self.controller.bulk_requests.acquire().await.ok() } else { None };
        Box::pin(request).await
    }

    fn api(&self) -> Api<DynamicObject> {
        self.kube.untyped(self.identity.namespace(), &self.identity.kind.resource())
    }

    /// Takes the resource as the API server has returned it after a write.
    fn continue_with(&mut self, object: DynamicObject) {
        if object.metadata.resource_version != self.identity.metadata.resource_version {
            self.memory.superseded.extend(self.identity.resource_version());
        }
        self.identity = Arc::new(Identity::new(self.identity.kind, object));
    }
}
