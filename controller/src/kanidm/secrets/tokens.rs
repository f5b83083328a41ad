//! The Secret with the API tokens of the controller and of the agents.

use kaniward_api::layout::HEARTBEAT_FILE;
use kaniward_certs::digest;
use kaniward_client::heartbeat::Heartbeats;
use secrecy::SecretString;

use super::child::{ChildSecret, labelled};
use crate::{
    kanidm::context::Pass,
    runtime::{Error, secrets},
};

const ACCOUNT_KEY: &str = "operator-account";
const TOKEN_KEY: &str = "operator-token";

pub struct TokenSecret(pub ChildSecret);

impl TokenSecret {
    /// The service account that the controller's token was issued for.
    pub fn operator_account(&self) -> Option<String> {
        secrets::text(self.0.stored(), ACCOUNT_KEY)
    }

    pub fn operator_token(&self) -> Option<SecretString> {
        secrets::credential(self.0.stored(), TOKEN_KEY)
    }

    pub fn heartbeats(&self) -> Option<Heartbeats> {
        serde_json::from_slice(secrets::bytes(self.0.stored(), HEARTBEAT_FILE)?).ok()
    }

    /// What the agents should report as mounted.
    pub fn heartbeats_digest(&self) -> Option<String> {
        secrets::bytes(self.0.stored(), HEARTBEAT_FILE).map(|json| digest([json]))
    }

    /// Takes over a Secret that a restore left without an owner, or that a deleted Kanidm left.
    pub async fn adopt(&mut self, pass: Pass<'_>) -> Result<(), Error> {
        if self.0.needs_adoption(pass.kanidm) { self.store(pass, vec![]).await } else { Ok(()) }
    }

    pub async fn store_operator(&mut self, pass: Pass<'_>, account: &str, token: &SecretString) -> Result<(), Error> {
        self.store(pass, vec![(ACCOUNT_KEY, account.into()), (TOKEN_KEY, token.clone())]).await
    }

    pub async fn store_heartbeats(&mut self, pass: Pass<'_>, heartbeats: &Heartbeats) -> Result<(), Error> {
        self.store(pass, vec![(HEARTBEAT_FILE, serde_json::to_value(heartbeats)?.to_string().into())]).await
    }

    /// Stores some keys, and keeps the others.
    async fn store(&mut self, pass: Pass<'_>, changes: Vec<(&str, SecretString)>) -> Result<(), Error> {
        let kept =
            [ACCOUNT_KEY, TOKEN_KEY, HEARTBEAT_FILE].map(|key| Some((key, secrets::credential(self.0.stored(), key)?)));
        self.0.write(pass, labelled(pass.kanidm, "api-tokens", kept.into_iter().flatten().chain(changes))).await
    }
}
