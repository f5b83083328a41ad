//! The service account of a KanidmRadiusServer. Its name, display name and labels are those that Kaniop gives it.

use kaniward_api::identity::{Purpose, reserved::RADIUS_PREFIX};
use kaniward_certs::digest;
use kaniward_client::kanidm::{
    ApiToken,
    builtin::{IDM_ADMINS, RADIUS_SERVERS},
    groups, service_accounts, token_id,
};
use kaniward_directory::{Attribute, Entry};
use secrecy::ExposeSecret;

use super::{Pass, children::Credential};
use crate::{
    connection::{Connection, Session},
    runtime::{Error, conditions::Blocker, failure::Failure},
};

const LABEL_PREFIX: &str = "kaniop-radius-";

pub struct Account {
    name: String,
    /// It shows that the account was made for this very resource.
    display_name: String,
    session: Session,
}

impl Account {
    pub fn new(pass: &Pass<'_>, connection: Connection) -> Self {
        let uid = &pass.owner.uid;
        // Only `idm_admin` manages an account that Kaniop has made. Either account manages one of ours.
        let session = connection.idm_admin.unwrap_or(connection.operator);
        Self {
            name: format!("{RADIUS_PREFIX}{}", uid.replace('-', "")),
            display_name: format!("Kaniop RADIUS: {}/{} [{uid}]", pass.namespace(), pass.owner.name),
            session,
        }
    }

    fn is_ours(&self, entry: &Entry) -> bool {
        entry.has(Attribute::DisplayName, &self.display_name)
    }

    /// Creates it unless it exists, and lets it read RADIUS passwords.
    pub async fn ensure(&self) -> Result<(), Failure> {
        match self.session.query(service_accounts::get(&self.name)).await? {
            None => {
                self.session.execute(service_accounts::create(&self.name, &self.display_name, IDM_ADMINS)).await?;
            }
            Some(entry) if !self.is_ours(&entry) => {
                let message = format!(
                    "Service account {} exists, and its display name is not {:?}",
                    self.name, self.display_name
                );
                return Err(Blocker::new("EntryExists", message).into());
            }
            Some(entry) if entry.refers(Attribute::MemberOf, RADIUS_SERVERS) => return Ok(()),
            Some(_) => {}
        }
        Ok(self.session.execute(groups::add_member(RADIUS_SERVERS, &self.name)).await?)
    }

    /// The tokens that an operator has issued. Any other is left alone.
    pub async fn tokens(&self) -> Result<Vec<ApiToken>, Error> {
        let mut tokens = self.session.query(service_accounts::tokens(&self.name)).await?;
        tokens.retain(|token| token.label.starts_with(LABEL_PREFIX));
        Ok(tokens)
    }

    /// `expiry` is in Unix seconds.
    pub async fn issue(&self, expiry: Option<i64>, rotation_request: Option<&str>) -> Result<Credential, Error> {
        let label = format!("{LABEL_PREFIX}{:.32}", digest([jiff::Timestamp::now().to_string()]));
        let token =
            self.session.execute(service_accounts::issue_token(&self.name, &label, Purpose::Readonly, expiry)).await?;
        let token_id = token_id(token.expose_secret())
            .ok_or_else(|| Error::Precondition("Kanidm has issued a token without an id".to_owned()))?;
        Ok(Credential { token, token_id, rotation_request: rotation_request.map(str::to_owned) })
    }

    pub async fn revoke(&self, token_id: &str) -> Result<(), Error> {
        self.session.execute(service_accounts::revoke_token(&self.name, token_id)).await
    }

    pub async fn delete(&self) -> Result<(), Error> {
        if self.session.query(service_accounts::get(&self.name)).await?.is_some_and(|entry| self.is_ours(&entry)) {
            self.session.execute(groups::remove_member(RADIUS_SERVERS, &self.name)).await?;
            self.session.execute(service_accounts::delete(&self.name)).await?;
        }
        Ok(())
    }
}
