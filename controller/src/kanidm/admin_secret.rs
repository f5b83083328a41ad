//! The Secret with the admin passwords. It has no owner, since it must stay as long as the volumes do.

use k8s_openapi::{
    ByteString,
    api::core::v1::{Pod, Secret},
};
use kaniward_api::{
    Kanidm,
    annotations::{self, ADOPT_ADMIN_SECRET, INSTANCE_ID, RECORDED_IMAGE, RECORDED_SECURITY_CONTEXT},
    names::Map,
};
use kaniward_certs::digest;
use kaniward_client::agent::Account;
use kube::ResourceExt;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::{Pass, children::Ownership, plan::Blocker, pods, secrets};
use crate::runtime::{Error, kube::Mode};

/// Not the manager of the other children: an apply of metadata alone would then remove the passwords.
const RECORD_MANAGER: &str = "record.kanidms.kaniop.rs";
/// Shows when a recorded annotation must be removed.
const RECORD_HASH: &str = "kaniop.rs/record-hash";

pub struct AdminSecret(pub Option<Secret>);

/// The keys of an account's name and password.
fn keys(account: Account) -> (&'static str, &'static str) {
    match account {
        Account::Admin => ("ADMIN_USERNAME", "ADMIN_PASSWORD"),
        Account::IdmAdmin => ("IDM_ADMIN_USERNAME", "IDM_ADMIN_PASSWORD"),
    }
}

impl AdminSecret {
    pub fn password(&self, account: Account) -> Option<SecretString> {
        secrets::text(self.0.as_ref(), keys(account).1).filter(|password| !password.is_empty()).map(Into::into)
    }

    /// The admission rule again: the Secret may have arrived after the Kanidm was admitted.
    pub fn adoption_fault(&self, kanidm: &Kanidm) -> Option<Blocker> {
        let secret =
            self.0.as_ref().filter(|secret| !annotations::may_use_admin_secret(&kanidm.metadata, &secret.metadata))?;
        let message = format!(
            "Secret {} is not this Kanidm's. Add the annotation {ADOPT_ADMIN_SECRET}: \"true\", or delete it",
            secret.name_any()
        );
        Some(Blocker::new("AdminSecretExists", message))
    }

    /// Why new passwords could not be kept in it.
    pub fn write_fault(&self) -> Option<Blocker> {
        let secret = self.0.as_ref()?;
        let owner =
            secret.owner_references().iter().find(|owner| owner.controller == Some(true) && owner.kind != "Kanidm")?;
        let message = format!(
            "Secret {} belongs to {} {}, so its passwords are not replaced. Run `kanidmd scripting recover-account` in the pod and store the result at its source",
            secret.name_any(),
            owner.kind,
            owner.name,
        );
        Some(Blocker::new("AdminSecretManagedElsewhere", message))
    }

    /// Whether Kaniward made it, and for this Kanidm.
    pub fn is_made_for(&self, kanidm: &Kanidm) -> bool {
        self.0.as_ref().is_some_and(|secret| {
            Ownership::of(&secret.metadata, kanidm) != Ownership::Foreign
                && annotations::may_use_admin_secret(&kanidm.metadata, &secret.metadata)
        })
    }

    /// Stores passwords, and keeps every other key.
    pub async fn store(
        &mut self,
        pass: &Pass<'_>,
        passwords: &[(Account, SecretString)],
        mode: Mode,
    ) -> Result<(), Error> {
        let api = pass.kube.api(pass.namespace);
        let name = pass.kanidm.names().admin_secret();
        let data = passwords.iter().flat_map(|(account, password)| {
            let (name_key, password_key) = keys(*account);
            [(name_key, account.name().to_owned()), (password_key, password.expose_secret().to_owned())]
        });
        let data: Vec<_> = data.collect();
        let stored = if self.0.is_some() {
            // Unconditional: these are the only copies, and whatever they replace no longer works.
            let data: serde_json::Map<_, _> =
                data.into_iter().map(|(key, value)| (key.to_owned(), json!(ByteString(value.into_bytes())))).collect();
            pass.kube.merge(&api, &name, &json!({"data": data}), mode).await?
        } else {
            let mut secret = secrets::labelled(pass.kanidm, name, "admin-passwords", data);
            secret.annotations_mut().extend(marker(pass.kanidm));
            pass.kube.put(&api, &secret, mode).await?
        };
        if mode == Mode::Real {
            self.0 = Some(stored);
        }
        Ok(())
    }

    /// Marks Kaniop's Secret as this Kanidm's, and frees it from being collected with the resource.
    pub async fn inherit(&mut self, pass: &Pass<'_>) -> Result<(), Error> {
        let is_kaniops = |secret: &&Secret| {
            matches!(Ownership::of(&secret.metadata, pass.kanidm), Ownership::Ours | Ownership::Orphan)
        };
        let Some(secret) = self.0.as_ref().filter(is_kaniops) else {
            return Ok(());
        };
        let owners: Vec<_> = secret
            .owner_references()
            .iter()
            .filter(|owner| Some(&owner.uid) != pass.kanidm.metadata.uid.as_ref())
            .collect();
        let metadata = json!({
            "resourceVersion": secret.resource_version(),
            "ownerReferences": owners,
            "annotations": Map::from_iter(marker(pass.kanidm)),
        });
        let api = pass.kube.api(pass.namespace);
        self.0 = Some(pass.kube.merge(&api, &secret.name_any(), &json!({"metadata": metadata}), Mode::Real).await?);
        Ok(())
    }

    /// Notes on the Secret whose it is, and what a later Kanidm needs to open the same volumes.
    pub async fn record(&self, pass: &Pass<'_>, member: &Pod) -> Result<(), Error> {
        let Some(secret) = self.0.as_ref().filter(|_| self.write_fault().is_none()) else {
            return Ok(());
        };
        let service = pass.kanidm.spec.service.as_ref().filter(|_| self.is_made_for(pass.kanidm));
        let context = member.spec.as_ref().and_then(|spec| spec.security_context.clone()).unwrap_or_default();

        let mut record: Map = service.and_then(|service| service.annotations.clone()).unwrap_or_default();
        record.extend(marker(pass.kanidm));
        record.extend(
            member
                .spec
                .as_ref()
                .and_then(pods::server_image)
                .map(|image| (RECORDED_IMAGE.to_owned(), image.to_owned())),
        );
        record.insert(RECORDED_SECURITY_CONTEXT.to_owned(), json!(context).to_string());
        record.insert(RECORD_HASH.to_owned(), format!("{:.16}", digest([json!(record).to_string()])));

        if record.iter().any(|(key, value)| secret.annotations().get(key) != Some(value)) {
            // The uid keeps this from creating an empty Secret in place of one just deleted.
            let metadata = json!({"name": secret.name_any(), "uid": secret.uid(), "annotations": record});
            let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
            pass.kube
                .apply(&pass.kube.api::<Secret>(pass.namespace), &secret.name_any(), RECORD_MANAGER, &object)
                .await?;
        }
        Ok(())
    }
}

fn marker(kanidm: &Kanidm) -> Option<(String, String)> {
    annotations::get(&kanidm.metadata, INSTANCE_ID).map(|id| (INSTANCE_ID.to_owned(), id.to_owned()))
}
