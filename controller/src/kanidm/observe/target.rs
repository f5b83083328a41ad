//! Reading a Kanidm that another resource refers to.

use kaniward_api::{
    Kanidm,
    finding::quote,
    task::{Reason, Writer},
};
use kube::{ResourceExt, api::DynamicObject};

use crate::{
    kanidm::{Context, plan::spec, secrets::StoredPin, state::Pin},
    runtime::Error,
};

pub struct Target {
    /// With the spec that is in force.
    pub kanidm: Kanidm,
    /// As it is stored.
    pub object: DynamicObject,
    pub pin: Pin,
}

impl Target {
    /// Nothing if it is absent or being deleted.
    pub async fn read(context: &Context, namespace: &str, name: &str) -> Result<Option<Self>, Error> {
        let found = context.kanidms(namespace).get(name).await?;
        let Some(object) = found.filter(|object| object.metadata.deletion_timestamp.is_none()) else {
            return Ok(None);
        };
        let kanidm = spec::typed(&object)
            .map_err(|finding| Error::Precondition(format!("Kanidm {}: {finding}", quote(name))))?;
        if kanidm.spec.external.is_some() {
            return Err(Error::Precondition(format!(
                "Kanidm {} is external, so Kaniward has no data of it",
                quote(name)
            )));
        }
        let pin = StoredPin::read(context.pass(&kanidm)).await?.pin;
        let takeover = pin.history.takeover.as_ref();
        let is_taking_over = takeover.is_some_and(|takeover| takeover.rolling.is_some());
        // A Job must run the servers' version, and the spec may name an upgrade that has yet to be cleared.
        let kanidm = spec::with_running_image(&spec::during_takeover(&kanidm, takeover), &pin, !is_taking_over);
        Ok(Some(Self { kanidm, object, pin }))
    }
}

/// A Kanidm, as the source of backups in a repository.
pub fn writer(kanidm: &Kanidm, domain_uuid: String, reason: Reason) -> Writer {
    Writer {
        namespace: kanidm.namespace().unwrap_or_default(),
        name: kanidm.name_any(),
        uid: kanidm.uid().unwrap_or_default(),
        domain: kanidm.spec.domain.clone(),
        domain_uuid,
        reason,
    }
}
