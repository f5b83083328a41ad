//! The real Traefik, as the ingress controller of one namespace. It dials pods, as every proxy does.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    sync::Once,
};

use kaniward_harness::{Kubectl, Process, Scratch, free_port};
use serde_json::json;

/// The program.
pub const VARIABLE: &str = "KANIWARD_E2E_TRAEFIK";

/// Traefik watches all of these, or none.
const KINDS: [(&str, &str); 10] = [
    ("IngressRoute", "ingressroutes"),
    ("IngressRouteTCP", "ingressroutetcps"),
    ("IngressRouteUDP", "ingressrouteudps"),
    ("Middleware", "middlewares"),
    ("MiddlewareTCP", "middlewaretcps"),
    ("ServersTransport", "serverstransports"),
    ("ServersTransportTCP", "serverstransporttcps"),
    ("TLSOption", "tlsoptions"),
    ("TLSStore", "tlsstores"),
    ("TraefikService", "traefikservices"),
];

pub struct Traefik {
    /// Its entry point `websecure`.
    pub address: SocketAddr,
    process: Process,
    _scratch: Scratch,
}

impl Traefik {
    /// With the settings of its own chart that matter here.
    pub fn start(kubectl: &Kubectl, namespace: &str) -> Self {
        static CRDS: Once = Once::new();
        CRDS.call_once(|| install_crds(kubectl));
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port().unwrap()));
        let mut command = Command::new(std::env::var_os(VARIABLE).unwrap());
        command.env_clear().env("KUBECONFIG", &kubectl.kubeconfig).args([
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            "--log.level=WARN",
            &format!("--entryPoints.websecure.address={address}"),
            "--entryPoints.websecure.http.tls=true",
            &format!("--providers.kubernetesIngress.namespaces={namespace}"),
            &format!("--providers.kubernetesCRD.namespaces={namespace}"),
        ]);
        let scratch = Scratch::new().unwrap();
        Self { address, process: Process::spawn(&mut command, scratch.join("traefik.log")).unwrap(), _scratch: scratch }
    }
}

impl Drop for Traefik {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.process.output());
        }
    }
}

/// They have no schemas. Traefik itself is what reads the objects.
fn install_crds(kubectl: &Kubectl) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crds = KINDS.map(|(kind, plural)| {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.traefik.io")},
            "spec": {
                "group": "traefik.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
            },
        })
    });
    kubectl.send("apply", &json!({"apiVersion": "v1", "kind": "List", "items": crds})).unwrap();
    kubectl.run("wait --for=condition=Established crd/serverstransports.traefik.io").unwrap();
}
