//! Kanidm's `server.toml`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use kaniward_api::{
    Kanidm, KanidmSpec,
    kanidm::{IpFamily, ProxyProtocol, ProxyTrust, Role, address},
    layout::{HTTPS_PORT, LDAP_PORT, Paths, REPLICATION_PORT},
    without_nulls,
};
use serde_json::{Value, json};

use crate::runtime::Error;

/// How often a server asks its peers for changes, in seconds. Kanidm's own 15 would delay readiness.
const POLL_INTERVAL: u32 = 2;

/// The settings of a server, to which its agent adds the peers. Kanidm 1.9 to 1.11 know every key.
///
/// Replication is on even for a single server, so that its certificate is there before it is needed.
pub fn server_config(spec: &KanidmSpec, role: Role, host: &str, cluster_family: IpFamily) -> Result<String, Error> {
    let paths = Paths::under("/");
    let any: IpAddr = match spec.ip_family.unwrap_or(cluster_family) {
        IpFamily::Ipv4 => Ipv4Addr::UNSPECIFIED.into(),
        IpFamily::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
    };
    let proxies = spec.trusted_proxies.clone().unwrap_or_default();
    let config = json!({
        "version": "2",
        "domain": spec.domain,
        "origin": spec.origin(),
        "role": match role {
            Role::WriteReplica => "WriteReplica",
            Role::WriteReplicaNoUi => "WriteReplicaNoUI",
            Role::ReadOnlyReplica => "ReadOnlyReplica",
        },
        "log_level": spec.log_level.unwrap_or_default(),
        "bindaddress": SocketAddr::new(any, HTTPS_PORT),
        "ldapbindaddress": spec.ldap_port_name.as_ref().map(|_| SocketAddr::new(any, LDAP_PORT)),
        "db_path": paths.database(),
        "adminbindpath": paths.socket(),
        "tls_chain": paths.served_chain(),
        "tls_key": paths.served_key(),
        "http_client_address_info": proxies.https.as_ref().map(client_address_info),
        "ldap_client_address_info": proxies.ldap.as_ref().map(client_address_info),
        "replication": {
            "origin": format!("repl://{}", address(host, REPLICATION_PORT.into())),
            "bindaddress": SocketAddr::new(any, REPLICATION_PORT),
            "task_poll_interval": POLL_INTERVAL,
        },
    });
    toml::to_string(&without_nulls(config))
        .map_err(|error| Error::Precondition(format!("cannot write server.toml: {error}")))
}

fn client_address_info(trust: &ProxyTrust) -> Value {
    let key = match trust.protocol {
        ProxyProtocol::XForwardedFor => "x-forward-for",
        ProxyProtocol::ProxyV1 => "proxy-v1",
        ProxyProtocol::ProxyV2 => "proxy-v2",
    };
    json!({key: trust.networks().map(|network| network.to_string()).collect::<Vec<_>>()})
}

/// A comment for the end of the settings, which changes once the domain has another base DN.
///
/// Kanidm reads that only when it starts, and any change to the settings restarts each server in its turn.
pub fn base_dn_comment(kanidm: &Kanidm) -> String {
    let applied = kanidm.status.as_ref().and_then(|status| status.domain_settings.as_ref()?.ldap_base_dn.as_ref());
    let served = applied.filter(|_| kanidm.spec.ldap_port_name.is_some());
    served.map(|name| format!("# The LDAP base DN is {name:?}.\n")).unwrap_or_default()
}
