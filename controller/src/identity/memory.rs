//! What is remembered of one resource between its passes. It only saves work: losing it loses nothing.

use std::collections::HashMap;

use kaniward_client::kanidm::ApiToken;
use tokio::time::Instant;

use crate::runtime::backoff::Refusals;

#[derive(Default)]
pub struct Memory {
    /// The resource that it is about. A successor of the same name starts afresh.
    pub uid: Option<String>,
    /// The resource versions that our own writes have replaced. The index may still show one of them.
    pub superseded: Vec<String>,
    /// How many passes in a row have failed.
    pub failures: u32,
    pub refusals: Refusals,
    /// A digest of each stored credential that was found to match Kanidm's, and when.
    pub verified: HashMap<&'static str, (String, Instant)>,
    /// The account's API tokens as they were last listed. Nothing about a token changes during its life.
    pub tokens: Option<Vec<ApiToken>>,
    /// A digest of all that its credentials depend on, from when they were last found in order.
    pub credentials_inputs: Option<String>,
}

impl Memory {
    /// This is true of most resources most of the time, and then nothing is kept for them.
    pub fn is_empty(&self) -> bool {
        let Self { uid: _, superseded, failures, refusals, verified, tokens, credentials_inputs } = self;
        superseded.is_empty()
            && *failures == 0
            && refusals.is_empty()
            && verified.is_empty()
            && tokens.is_none()
            && credentials_inputs.is_none()
    }
}
