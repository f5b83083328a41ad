//! Signing records, with a key that is kept in Kanidm and so goes wherever the domain goes.

use kaniward_api::identity::record::Record;
use kaniward_certs::{digest, keyed_digest};
use kaniward_index::Identity;
use secrecy::{ExposeSecret, SecretString};

#[derive(Clone)]
pub struct Seal(pub SecretString);

/// What a record is good for. The uid and the Kanidm's name are left out, since a restore may change them.
pub fn owner(identity: &Identity) -> String {
    digest([identity.kind.name(), identity.home(), identity.name(), &identity.target.entry])
}

impl Seal {
    fn mac(&self, purpose: &str, identity: &Identity, text: &str) -> String {
        keyed_digest(self.0.expose_secret().as_bytes(), [purpose, &owner(identity), text])
    }

    pub fn sign(&self, identity: &Identity, record: &Record) -> String {
        let json = serde_json::json!(record).to_string();
        format!("{json} {}", self.mac("record", identity, &json))
    }

    /// The record in a text, if it was signed for this resource in this domain.
    pub fn verify(&self, identity: &Identity, text: &str) -> Option<Record> {
        let (json, signature) = Record::split(text)?;
        // Comparing digests tells a stopwatch nothing about the right signature.
        let is_genuine = digest([signature]) == digest([self.mac("record", identity, json)]);
        Record::unverified(text).filter(|_| is_genuine)
    }

    /// Shows whether a value has changed, and is no help in guessing it.
    pub fn fingerprint(&self, identity: &Identity, value: &str) -> String {
        format!("{:.32}", self.mac("value", identity, value))
    }
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Kind;
    use serde_json::json;

    use super::*;

    fn identity(kind: Kind, namespace: &str, name: &str, entry: &str) -> Identity {
        let object = json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"kanidmName": entry}});
        Identity::new(kind, serde_json::from_value(object).unwrap())
    }

    #[test]
    fn a_record_holds_only_unchanged_for_its_own_resource_and_domain() {
        let seal = Seal("key".into());
        let own = identity(Kind::Person, "apps", "ada", "ada");
        let record = Record { uuid: Some("1".to_owned()), ..Record::default() };
        let text = seal.sign(&own, &record);
        assert_eq!(seal.verify(&own, &text), Some(record));

        assert_eq!(seal.verify(&own, &text.replace("false", "true")), None);
        assert_eq!(Seal("other".into()).verify(&own, &text), None);
        for other in [
            identity(Kind::Group, "apps", "ada", "ada"),
            identity(Kind::Person, "other", "ada", "ada"),
            identity(Kind::Person, "apps", "other", "ada"),
            identity(Kind::Person, "apps", "ada", "other"),
        ] {
            assert_eq!(seal.verify(&other, &text), None, "{other}");
        }
    }

    /// Users have these stored, so no release may sign differently.
    #[test]
    fn the_format_is_fixed() {
        let text =
            r#"{"created":true,"uid":"2","uuid":"1"} b5b7ae10336f18000ed16c7dcd9f15035cab3e74d3ba7930dbf65b0c09fcae36"#;
        assert!(Seal("key".into()).verify(&identity(Kind::Person, "apps", "ada", "ada"), text).unwrap().created);
    }
}
