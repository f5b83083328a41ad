//! The Secret that holds the pin.

use kaniward_api::layout::PIN_FILE;

use super::child::{ChildSecret, labelled};
use crate::{
    kanidm::{
        context::Pass,
        state::{Ownership, Pin},
    },
    runtime::{Error, secrets},
};

const HISTORY_KEY: &str = "history.json";

/// The pin, with the Secret that it was read from.
#[derive(Clone)]
pub struct StoredPin {
    pub pin: Pin,
    pub secret: ChildSecret,
}

impl StoredPin {
    pub async fn read(pass: Pass<'_>) -> Result<Self, Error> {
        let name = pass.kanidm.names().domain_secret();
        let secret = ChildSecret::read(pass, name.clone()).await?;
        // The pin of a deleted Kanidm awaits garbage collection, and speaks of volumes that may be gone.
        let current = secret.stored().filter(|secret| Ownership::of(&secret.metadata, pass.kanidm).is_current());
        let history = secrets::bytes(current, HISTORY_KEY).map(serde_json::from_slice).transpose();
        let history = history
            .map_err(|error| Error::Precondition(format!("{HISTORY_KEY} in Secret {name} is damaged: {error}")))?;
        let uuid = secrets::text(current, PIN_FILE).filter(|uuid| !uuid.is_empty());
        Ok(Self { pin: Pin { uuid, history: history.unwrap_or_default() }, secret })
    }

    /// Stores `pin`, unless the Secret has changed since it was read.
    pub async fn write(&mut self, pass: Pass<'_>, pin: Pin) -> Result<(), Error> {
        let data =
            [(PIN_FILE, pin.uuid.clone().unwrap_or_default()), (HISTORY_KEY, serde_json::to_string(&pin.history)?)];
        self.secret.write(pass, labelled(pass.kanidm, "domain-pin", data)).await?;
        self.pin = pin;
        Ok(())
    }

    /// Takes over a Secret that a restore left without an owner, or that a deleted Kanidm left.
    pub async fn adopt(&mut self, pass: Pass<'_>) -> Result<(), Error> {
        if self.secret.needs_adoption(pass.kanidm) { self.write(pass, self.pin.clone()).await } else { Ok(()) }
    }
}
