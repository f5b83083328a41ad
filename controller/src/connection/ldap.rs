//! How applications reach a directory over LDAP.

use kaniward_api::Kanidm;
use url::Url;

/// The port of LDAPS on a server that is not ours, unless a token's spec says otherwise.
const STANDARD_PORT: i32 = 636;

/// What goes into the Secret of an LDAP application.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ldap {
    pub url: String,
    pub base_dn: String,
    /// The certificates to trust, as PEM.
    pub authority: Option<String>,
}

impl Ldap {
    /// Nothing if the Kanidm serves no LDAP. `hosts` are those of its certificate, which a client will check.
    pub fn of(kanidm: &Kanidm, hosts: &[String], authority: Option<String>) -> Option<Self> {
        let spec = &kanidm.spec;
        let (public, port) = match &spec.external {
            Some(external) => (external.url.clone(), STANDARD_PORT),
            None => (spec.origin(), spec.ldap_port_name.as_ref().map(|_| spec.ldap_port())?),
        };
        let service = format!("{}.{}.svc", kanidm.names().0, kanidm.metadata.namespace.as_deref().unwrap_or_default());
        let inner = hosts.iter().find(|host| **host == service || host.starts_with(&format!("{service}.")));
        let host = inner.cloned().or_else(|| Some(Url::parse(&public).ok()?.host_str()?.to_owned()))?;
        let applied = kanidm.status.as_ref().and_then(|status| status.domain_settings.as_ref()?.ldap_base_dn.clone());
        let derived = || spec.domain.split('.').map(|label| format!("dc={label}")).collect::<Vec<_>>().join(",");
        Some(Self { url: format!("ldaps://{host}:{port}"), base_dn: applied.unwrap_or_else(derived), authority })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_url_has_a_host_that_the_certificate_is_for_and_the_port_of_the_service() {
        let found = |mut spec: Value, host: &str| {
            spec["domain"] = json!("idm.example.com");
            let mut kanidm = Kanidm::new("idm", serde_json::from_value(spec).unwrap());
            kanidm.metadata.namespace = Some("auth".to_owned());
            Ldap::of(&kanidm, &[host.to_owned()], None).map(|ldap| format!("{} {}", ldap.url, ldap.base_dn))
        };
        assert_eq!(found(json!({}), "idm.example.com"), None);
        assert_eq!(
            found(json!({"ldapPortName": "ldaps"}), "idm.example.com").unwrap(),
            "ldaps://idm.example.com:3636 dc=idm,dc=example,dc=com"
        );
        assert_eq!(
            found(json!({"ldapPortName": "ldaps", "service": {"ldapPort": 636}}), "idm.auth.svc").unwrap(),
            "ldaps://idm.auth.svc:636 dc=idm,dc=example,dc=com"
        );
    }
}
