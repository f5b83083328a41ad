//! The admission policy that keeps persons from changing while they are moved.

use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kaniward_api::{
    GROUP,
    identity::Kind,
    kaniop::{LEGACY_CRD, LEGACY_PLURAL},
};
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, PostParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Error, Migration,
    cluster::{FIELD_MANAGER, call, delete_if_present, post_params},
};

const NAME: &str = "kaniward-person-migration-freeze";
const MESSAGE: &str = "persons are frozen while they move to their corrected CRD. Try again afterwards; \
                       `kaniward migrate status` shows how far that is. [migration-in-progress]";

fn policy() -> Value {
    let same = ["spec", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences"];
    let same = same.map(|field| format!("object.?{field} == oldObject.?{field}")).join(" && ");
    let manager = "request.?options.?fieldManager.orValue('')";
    let may_migrate = format!(
        "authorizer.group('apiextensions.k8s.io').resource('customresourcedefinitions').name('{LEGACY_CRD}').check('delete').allowed()"
    );
    let allowed = [
        // Finalizers may be removed but not added: without one, even a Kaniop that came back could not delete an
        // account.
        format!(
            "request.operation == 'UPDATE' && {same} && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.?finalizers.orValue([]))"
        ),
        "request.operation == 'DELETE' && has(oldObject.metadata.deletionTimestamp)".to_owned(),
        format!(
            "request.resource.resource != '{LEGACY_PLURAL}' && request.operation == 'CREATE' && {manager} == '{FIELD_MANAGER}' && {may_migrate}"
        ),
        // A running Kaniward adopts each person as it arrives.
        format!(
            "request.resource.resource != '{LEGACY_PLURAL}' && request.operation == 'UPDATE' && {manager} == '{}'",
            Kind::Person.field_manager()
        ),
    ];
    let resources = [LEGACY_PLURAL, &Kind::Person.resource().plural].map(str::to_owned);
    let rule = json!({
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "resources": resources,
        "operations": ["CREATE", "UPDATE", "DELETE"],
    });
    // The reason must be Forbidden. On any other, a forced apply would try to delete the person.
    let validation =
        json!({"expression": format!("({})", allowed.join(") || (")), "reason": "Forbidden", "message": MESSAGE});
    json!({"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [rule]}, "validations": [validation]})
}

fn object<K: DeserializeOwned>(spec: &Value) -> Result<K, Error> {
    serde_json::from_value(json!({"metadata": {"name": NAME}, "spec": spec}))
        .map_err(|error| Error::Call("build the freeze".to_owned(), error.to_string()))
}

impl Migration {
    fn policies(&self) -> Api<ValidatingAdmissionPolicy> {
        Api::all(self.client.clone())
    }

    fn bindings(&self) -> Api<ValidatingAdmissionPolicyBinding> {
        Api::all(self.client.clone())
    }

    pub(crate) async fn is_frozen(&self) -> Result<bool, Error> {
        Ok(call("read the freeze", self.bindings().get_opt(NAME)).await?.is_some())
    }

    pub(crate) async fn freeze(&self) -> Result<(), Error> {
        if call("read the freeze", self.policies().get_opt(NAME)).await?.is_none() {
            call("create the freeze", self.policies().create(&post_params(), &object(&policy())?)).await?;
        }
        if !self.is_frozen().await? {
            let binding = object(&json!({"policyName": NAME, "validationActions": ["Deny"]}))?;
            call("bind the freeze", self.bindings().create(&post_params(), &binding)).await?;
        }
        Ok(())
    }

    /// A policy takes a moment to come into force, and nothing but a denial shows that it has.
    pub(crate) async fn prove_freeze(&self) -> Result<(), Error> {
        let api = self.persons(LEGACY_PLURAL, Some(&self.namespace));
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let spec = json!({"spec": {"kanidmRef": {"name": "probe"}, "personAttributes": {"displayname": "probe"}}});
        let probe = DynamicObject::new(NAME, &Kind::Person.resource()).data(spec);
        let is_denied = async || match call("probe the freeze", api.create(&params, &probe)).await {
            Err(Error::Call(_, words)) => Ok(words.contains(NAME) && words.contains(MESSAGE)),
            other => other.map(|_| false),
        };
        self.wait("the freeze to come into force", is_denied).await
    }

    pub(crate) async fn unfreeze(&self) -> Result<(), Error> {
        let params = DeleteParams::default();
        if self.is_frozen().await? {
            delete_if_present("lift the freeze", self.bindings().delete(NAME, &params)).await?;
        }
        if call("read the freeze", self.policies().get_opt(NAME)).await?.is_some() {
            delete_if_present("lift the freeze", self.policies().delete(NAME, &params)).await?;
        }
        Ok(())
    }
}
