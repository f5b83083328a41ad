//! How clients reach the servers: Service, Ingress and Gateway API.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::names::Map;

/// The Service that clients use.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// ClusterIP, NodePort or LoadBalancer. The default is ClusterIP.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    /// Active sends all clients to one server. Affinity spreads them, and a proxy must then be sticky. The default is
    /// Active with ingress, regionIngress or gateway, and otherwise Affinity.
    pub routing: Option<Routing>,
    /// The port for LDAPS, such as 636. The default is 3636. It needs ldapPortName.
    pub ldap_port: Option<i32>,
    /// Annotations for the Service, the certificate Secrets, and the admin Secret if Kaniward made it.
    pub annotations: Option<Map>,
    /// More labels.
    pub additional_labels: Option<Map>,
}

/// How the steps of a login are kept on one server, which holds them in its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum Routing {
    Active,
    Affinity,
}

/// The proxies that may tell Kanidm a client's address.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrustedProxies {
    /// Those in front of HTTPS.
    pub https: Option<ProxyTrust>,
    /// Those in front of LDAPS, which can only use the PROXY protocol.
    pub ldap: Option<ProxyTrust>,
}

/// Some proxies, and how they pass a client's address on.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxyTrust {
    /// XForwardedFor for that header, or ProxyV1 or ProxyV2 for the PROXY protocol.
    pub protocol: ProxyProtocol,
    /// The addresses or ranges that they connect from. With the PROXY protocol, all that connects from there must use it.
    pub cidrs: Vec<String>,
}

impl ProxyTrust {
    /// The ranges that can be read.
    pub fn networks(&self) -> impl Iterator<Item = IpNet> {
        self.cidrs.iter().filter_map(|text| parse_network(text))
    }

    /// The range that would keep a client at this address out, unless it speaks the PROXY protocol.
    pub fn range_that_blocks(&self, address: IpAddr) -> Option<IpNet> {
        self.networks().find(|network| self.protocol != ProxyProtocol::XForwardedFor && network.contains(&address))
    }
}

/// Reads a range in CIDR notation, or a single address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// How a proxy passes a client's address on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum ProxyProtocol {
    XForwardedFor,
    ProxyV1,
    ProxyV2,
}

/// The Ingress for the domain.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    /// Annotations. Kanidm speaks only HTTPS, which most ingress controllers must be told here.
    pub annotations: Option<Map>,
    /// The ingress class.
    pub ingress_class_name: Option<String>,
    /// The Secret with the certificate. The default is this resource's name followed by -tls.
    pub tls_secret_name: Option<String>,
    /// More hosts for the certificate. They get no rule.
    pub extra_tls_hosts: Option<Vec<String>>,
}

/// The Ingress for one region.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegionIngress {
    /// The label that goes before the domain in the host name.
    pub region: String,
    /// Annotations.
    pub annotations: Option<Map>,
    /// The ingress class.
    pub ingress_class_name: Option<String>,
    /// The Secret with the certificate. The default is this resource's name followed by -region-tls.
    pub tls_secret_name: Option<String>,
}

/// The HTTPRoute for the domain.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    /// The Gateways to attach to; at least one.
    pub parent_refs: Vec<ParentRef>,
    /// The route's host names. The default is the domain.
    pub hostnames: Option<Vec<String>>,
    /// Annotations for the route.
    pub annotations: Option<Map>,
    /// HTTPRoute rules, copied as given. The default is one rule that sends everything to the Service.
    pub rules: Option<Vec<RouteRule>>,
    /// Creates a BackendTLSPolicy, which tells the Gateway how to verify the servers.
    pub backend_tls_policy: Option<BackendTlsPolicy>,
}

/// A Gateway, or one of its listeners.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParentRef {
    /// The parent's name.
    pub name: String,
    /// Its namespace. The default is this resource's.
    pub namespace: Option<String>,
    /// Its API group. The default is gateway.networking.k8s.io.
    pub group: Option<String>,
    /// Its kind. The default is Gateway.
    pub kind: Option<String>,
    /// The name of a listener.
    pub section_name: Option<String>,
    /// The port of a listener.
    pub port: Option<i64>,
}

/// A rule of an HTTPRoute.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteRule {
    /// The rule's name.
    pub name: Option<String>,
    /// Which requests the rule takes.
    pub matches: Option<Vec<GatewayObject>>,
    /// What is done to them.
    pub filters: Option<Vec<GatewayObject>>,
    /// Where they go. Nothing is filled in.
    pub backend_refs: Option<Vec<GatewayObject>>,
    /// How long they may take.
    pub timeouts: Option<GatewayObject>,
    /// Keeps a client on one server, for service.routing: Affinity. Only the Gateway API's experimental CRDs have it.
    pub session_persistence: Option<GatewayObject>,
}

/// An object whose fields the Gateway API defines and checks.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct GatewayObject(pub serde_json::Map<String, Value>);

impl JsonSchema for GatewayObject {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "GatewayObject".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

/// How a Gateway verifies the servers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendTlsPolicy {
    /// Annotations for the policy.
    pub annotations: Option<Map>,
    /// What the server's certificate is checked against.
    pub validation: BackendValidation,
}

/// What a server's certificate is checked against: the system's roots or given ones.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendValidation {
    /// The name in the certificate. The default is the domain.
    pub hostname: Option<String>,
    /// System, to trust the Gateway's own roots.
    pub well_known_ca_certificates: Option<String>,
    /// Objects with the CA certificates to trust.
    pub ca_certificate_refs: Option<Vec<CaCertificateRef>>,
}

/// An object with CA certificates.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaCertificateRef {
    /// The object's name.
    pub name: String,
    /// Its API group. The default is the core group.
    pub group: Option<String>,
    /// Its kind. The default is Secret.
    pub kind: Option<String>,
}
