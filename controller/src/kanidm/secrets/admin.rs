//! The Secret with the admin passwords. It has no owner, since it must stay as long as the volumes do.
//!
//! Users may supply it themselves, so it is only ever patched, and their other keys stay.

use k8s_openapi::{
    ByteString,
    api::core::v1::{PodSecurityContext, Secret},
};
use kaniward_api::{
    Kanidm,
    annotations::{self, ADOPT_ADMIN_SECRET, INSTANCE_ID, RECORDED_IMAGE, RECORDED_SECURITY_CONTEXT},
    names::{CLUSTER_LABEL, Map, SECRET_TYPE_LABEL},
};
use kaniward_certs::digest;
use kaniward_client::agent::Account;
use kube::{ResourceExt, api::ObjectMeta};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::child::{labelled, read};
use crate::{
    kanidm::{context::Pass, state::Ownership},
    runtime::{Error, conditions::Blocker, kube::Mode, owned::Owned, secrets},
};

/// Under the field manager of the other children, an apply of metadata alone would remove the passwords.
const RECORD_MANAGER: &str = "record.kanidms.kaniop.rs";
/// A digest of the recorded annotations, which differs when one of them must be removed.
const RECORD_HASH: &str = "kaniop.rs/record-hash";

/// External Secrets puts this on every Secret that it writes, also on one that it does not own.
const EXTERNAL_SECRETS_LABEL: &str = "reconcile.external-secrets.io/managed";
const SECRET_TYPE: &str = "admin-passwords";

#[derive(Clone)]
pub struct AdminSecret(pub Option<Secret>);

/// The keys of an account's name and password.
fn keys(account: Account) -> (&'static str, &'static str) {
    match account {
        Account::Admin => ("ADMIN_USERNAME", "ADMIN_PASSWORD"),
        Account::IdmAdmin => ("IDM_ADMIN_USERNAME", "IDM_ADMIN_PASSWORD"),
    }
}

impl AdminSecret {
    pub async fn read(pass: Pass<'_>) -> Result<Self, Error> {
        read(pass, &pass.kanidm.names().admin_secret()).await.map(Self)
    }

    pub fn password(&self, account: Account) -> Option<SecretString> {
        secrets::credential(self.0.as_ref(), keys(account).1).filter(|password| !password.expose_secret().is_empty())
    }

    /// Why the Kanidm may not use it. Admission checks that too, but the Secret may have arrived since.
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
        let owner = other_controller(&secret.metadata)?;
        let message = format!(
            "Secret {} belongs to {owner}, so its passwords are not replaced. Run `kanidmd scripting recover-account` \
             in the pod and store the result at its source",
            secret.name_any(),
        );
        Some(Blocker::new("AdminSecretManagedElsewhere", message))
    }

    /// The Secret, if Kaniward made it and for this Kanidm.
    pub fn made_for(&self, kanidm: &Kanidm) -> Option<&Secret> {
        self.0.as_ref().filter(|secret| {
            Ownership::of(&secret.metadata, kanidm).is_writable()
                && annotations::may_use_admin_secret(&kanidm.metadata, &secret.metadata)
        })
    }

    /// Stores passwords, and keeps every other key.
    pub async fn store(
        &mut self,
        pass: Pass<'_>,
        passwords: &[(Account, SecretString)],
        mode: Mode,
    ) -> Result<(), Error> {
        let name = pass.kanidm.names().admin_secret();
        let data = passwords.iter().flat_map(|(account, password)| {
            let (name_key, password_key) = keys(*account);
            [(name_key, SecretString::from(account.name())), (password_key, password.clone())]
        });
        let data: Vec<_> = data.collect();
        let stored = if let Some(read) = &self.0 {
            let data: serde_json::Map<_, _> = data
                .into_iter()
                .map(|(key, value)| (key.to_owned(), json!(ByteString(value.expose_secret().into()))))
                .collect();
            let mut patch = json!({"data": data});
            // Only the trial names a version. After it these are the only copies, and what they replace no longer works.
            if mode == Mode::DryRun {
                patch["metadata"] = json!({"resourceVersion": read.resource_version()});
            }
            pass.api().patch(&name, &patch, mode).await?
        } else {
            let mut secret = labelled(pass.kanidm, SECRET_TYPE, data);
            secret.metadata.name = Some(name);
            secret.annotations_mut().extend(instance_id(pass.kanidm));
            secret.annotations_mut().extend(annotations::missing_for_argo_cd(&ObjectMeta::default()));
            pass.api().create(&secret, mode).await?
        };
        if mode == Mode::Real {
            self.0 = Some(stored);
        }
        Ok(())
    }

    /// Marks a Secret that the Kanidm owns as that Kanidm's, and removes the owner, so that it outlives the resource.
    pub async fn detach(&mut self, pass: Pass<'_>) -> Result<(), Error> {
        let is_own = |secret: &&Secret| {
            Ownership::of(&secret.metadata, pass.kanidm).is_current() || is_labelled_for(&secret.metadata, pass.kanidm)
        };
        let Some(secret) = self.0.as_ref().filter(is_own) else {
            return Ok(());
        };
        let mut owners = secret.owner_references().to_vec();
        owners.retain(|owner| Some(&owner.uid) != pass.kanidm.metadata.uid.as_ref());
        let mut marks = annotations::missing_for_argo_cd(&secret.metadata);
        marks.extend(instance_id(pass.kanidm));
        let metadata = json!({
            "resourceVersion": secret.resource_version(),
            "ownerReferences": owners,
            "labels": pass.kanidm.names().labels(),
            "annotations": marks,
        });
        self.0 = Some(pass.api().patch(&secret.name_any(), &json!({"metadata": metadata}), Mode::Real).await?);
        Ok(())
    }

    /// Notes on the Secret whose it is, and the image and user with which a later Kanidm can open the same volumes.
    pub async fn record(&self, pass: Pass<'_>, image: Option<&str>, context: &PodSecurityContext) -> Result<(), Error> {
        let name = pass.kanidm.names().admin_secret();
        let Ok(owned) = Owned::verify(name, self.0.clone(), |found| other_controller(found).is_none()) else {
            return Ok(());
        };
        let Some(secret) = owned.stored() else {
            return Ok(());
        };
        if self.made_for(pass.kanidm).is_some() {
            pass.api::<Secret>().keep_from_argo_cd(&secret.metadata).await?;
        }
        let service = self.made_for(pass.kanidm).and(pass.kanidm.spec.service.as_ref());
        let mut record: Map = service.and_then(|service| service.annotations.clone()).unwrap_or_default();
        record.extend(instance_id(pass.kanidm));
        record.extend(image.map(|image| (RECORDED_IMAGE.to_owned(), image.to_owned())));
        record.insert(RECORDED_SECURITY_CONTEXT.to_owned(), json!(context).to_string());
        record.insert(RECORD_HASH.to_owned(), format!("{:.16}", digest([json!(record).to_string()])));

        if record.iter().any(|(key, value)| secret.annotations().get(key) != Some(value)) {
            // The uid keeps this from creating an empty Secret in place of one just deleted.
            let metadata = json!({"name": owned.name(), "uid": secret.uid(), "annotations": record});
            let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
            pass.api().apply(&owned, RECORD_MANAGER, &object).await?;
        }
        Ok(())
    }
}

/// A controller such as a secret store, which would undo whatever we write.
fn other_controller(secret: &ObjectMeta) -> Option<String> {
    let mut owners = secret.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true) && owner.kind != "Kanidm");
    let is_external = secret.labels.as_ref().is_some_and(|labels| labels.contains_key(EXTERNAL_SECRETS_LABEL));
    owner.map(|owner| format!("{} {}", owner.kind, owner.name)).or(is_external.then(|| "External Secrets".to_owned()))
}

/// Whether a Secret without an owner is labelled as this Kanidm's admin Secret. A restore can leave it with no more.
fn is_labelled_for(secret: &ObjectMeta, kanidm: &Kanidm) -> bool {
    let label = |key| secret.labels.as_ref()?.get(key).map(String::as_str);
    secret.owner_references.iter().flatten().next().is_none()
        && label(CLUSTER_LABEL) == Some(kanidm.names().0)
        && label(SECRET_TYPE_LABEL) == Some(SECRET_TYPE)
}

fn instance_id(kanidm: &Kanidm) -> Option<(String, String)> {
    annotations::get(&kanidm.metadata, INSTANCE_ID).map(|id| (INSTANCE_ID.to_owned(), id.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::from_json;

    #[test]
    fn no_password_is_replaced_in_a_secret_that_something_else_would_write_again() {
        let owner = |kind| json!([{"kind": kind, "name": "a", "controller": true}]);
        let cases = [
            (json!({}), None),
            (json!({"ownerReferences": owner("Kanidm")}), None),
            (json!({"ownerReferences": owner("SealedSecret")}), Some("belongs to SealedSecret a,")),
            (json!({"labels": {EXTERNAL_SECRETS_LABEL: "true"}}), Some("belongs to External Secrets,")),
        ];
        for (metadata, expected) in cases {
            let fault = AdminSecret(Some(from_json(json!({"metadata": metadata})))).write_fault();
            assert_eq!(fault.is_some(), expected.is_some(), "{metadata}");
            assert!(fault.zip(expected).is_none_or(|(fault, part)| fault.message.contains(part)), "{metadata}");
        }
    }
}
