//! A link with which a person sets their own credentials. An annotation asks for one, and it goes into a Secret.

use kaniward_api::{
    annotations::{self, RESET_LINK},
    identity::PersonSpec,
};
use kaniward_client::kanidm::persons;
use kube::runtime::events::EventType;

use super::step;
use crate::{
    identity::{
        managed::Managed,
        secrets::{content::Content, rotation, store},
    },
    runtime::{failure::Failure, kube::Mode},
};

const CONDITION: &str = "ResetLinkIssued";

/// Returns whether a link was asked for and is now in its Secret.
pub async fn maintain(managed: &mut Managed<'_>, spec: &PersonSpec) -> Result<bool, Failure> {
    if annotations::get(&managed.pass.identity.metadata, RESET_LINK).is_none() {
        return Ok(false);
    }
    let outcome = ensure(managed, spec).await;
    let outcome = step::conclude(managed, CONDITION, outcome)?;
    let is_issued = outcome.is_ok();
    if !is_issued {
        managed.pass.report.note(CONDITION, outcome);
    }
    Ok(is_issued)
}

async fn ensure(managed: &mut Managed<'_>, spec: &PersonSpec) -> Result<(), Failure> {
    step::begin(managed, CONDITION)?;
    let pass = &mut *managed.pass;
    let connection = &managed.directory.connection;
    pass.confirm().await?;
    let name = format!("{}-kanidm-reset-link", pass.identity.name());
    let mut secret = store::open(pass, name.clone()).await?;
    if rotation::is_requested(secret.stored(), &pass.identity, RESET_LINK) {
        let ttl = spec.link_seconds();
        let token = connection.operator.execute(persons::issue_reset_token(managed.entry.uuid(), ttl)).await?;
        let expires = token.expires().unwrap_or(pass.now);
        let data = vec![
            ("link".to_owned(), token.link(&connection.origin)),
            ("expires".to_owned(), expires.to_string().into()),
        ];
        store::save(pass, &mut secret, Content { data, is_new: true, ..Content::default() }, Mode::Real).await?;
        let note = format!("Secret {name} holds a link that lasts until {expires}");
        pass.announce(EventType::Normal, CONDITION, &note).await;
    }
    pass.report.status.reset_link_secret = Some(name);
    Ok(())
}
