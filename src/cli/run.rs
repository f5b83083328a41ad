//! The flags of `run`. Each is also an environment variable.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Args};

use super::duration;

#[derive(Args)]
#[command(args_override_self = true)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct RunOptions {
    /// The name of the Service and of both webhook configurations
    #[arg(long, env, default_value = "kaniward")]
    pub service_name: String,
    /// The name of this replica in the Lease [default: from the process id and the time]
    #[arg(long, env)]
    pub pod_name: Option<String>,
    /// Kaniward's own image, from which Kanidm pods take the agent
    #[arg(long, env)]
    pub agent_image: String,
    /// When Kanidm pods pull that image
    #[arg(long, env, value_parser = ["Always", "IfNotPresent", "Never"])]
    pub agent_image_pull_policy: Option<String>,
    /// The DNS domain of the cluster
    #[arg(long, env, default_value = "cluster.local")]
    pub cluster_domain: String,
    /// Work only in these namespaces and in Kaniward's own [default: all]
    #[arg(long, env, value_delimiter = ',', value_name = "NAMESPACES")]
    pub watch_namespaces: Vec<String>,
    /// Name no user in a pod, because the platform assigns one, as OpenShift does
    #[arg(long, env, default_value_t = false, action = ArgAction::Set)]
    pub platform_assigns_users: bool,
    /// This pod's address, whose family is the default of a Kanidm's ipFamily [default: IPv4]
    #[arg(long, env)]
    pub pod_ip: Option<IpAddr>,
    /// Apply the CRDs at start, unless a newer release's are there
    #[arg(long, env, default_value_t = true, action = ArgAction::Set)]
    pub install_crds: bool,
    /// Deny deleting a Kanidm or one of our CRDs without consent
    #[arg(long, env, default_value_t = true, action = ArgAction::Set)]
    pub delete_guard: bool,

    /// How often the servers of a settled Kanidm are asked how they are
    #[arg(long, env, default_value = "20s", value_parser = duration(1))]
    pub kanidm_resync: Duration,
    /// How soon a change that is made directly in Kanidm is put right
    #[arg(long, env, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub idm_reconcile_interval_seconds: u64,
    /// How many identities there is memory for. Every 20 members of a group count as one more
    #[arg(long, env, default_value_t = 150_000)]
    pub max_identities: usize,
    /// An identity that is deleted and created again within this time gets its entry back unasked
    #[arg(long, env, default_value = "10m", value_parser = duration(0))]
    pub revive_window: Duration,
    /// Download logos from loopback, link-local and private addresses too
    #[arg(long, env, default_value_t = false, action = ArgAction::Set)]
    pub allow_private_image_hosts: bool,
    /// PEM certificates to trust for those downloads, beside the public CAs
    #[arg(long, env, allow_hyphen_values = true)]
    pub image_ca_bundle: Option<String>,
    /// Reach the servers of Kanidms with spec.external at loopback, link-local and private addresses too
    #[arg(long, env, default_value_t = false, action = ArgAction::Set)]
    pub allow_private_external_hosts: bool,

    /// The address to listen on [default: all]
    #[arg(long, env)]
    pub listen_address: Option<IpAddr>,
    /// The plain HTTP port, for /livez, /readyz and /metrics
    #[arg(long, env, default_value_t = 8080)]
    pub port: u16,
    /// The HTTPS port, for /validate and /mutate
    #[arg(long, env, default_value_t = 8443)]
    pub webhook_port: u16,
    /// How long to keep serving after SIGTERM, while the Service forgets this replica
    #[arg(long, env, default_value = "5s", value_parser = duration(0))]
    pub shutdown_delay: Duration,

    /// Serve this PEM certificate instead of one from our own CA, and reload it when it changes
    #[arg(long, env, requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, env, requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The CA of --tls-cert, to inject as the caBundle [default: someone else injects it]
    #[arg(long, env, requires = "tls_cert")]
    pub tls_ca: Option<PathBuf>,
    /// How long our own CA is valid; it is replaced after two thirds of that
    #[arg(long, env, default_value = "8760h", value_parser = duration(10))]
    pub ca_lifetime: Duration,

    /// The name of the Lease
    #[arg(long, env, default_value = "kaniop-leader")]
    pub leader_election_lease_name: String,
    /// How long the other replicas wait for a silent leader
    #[arg(long, env, default_value_t = 15, value_parser = clap::value_parser!(u64).range(3..=3600))]
    pub leader_election_lease_ttl_seconds: u64,

    /// Send traces to this OTLP collector, over gRPC without TLS, such as http://tempo.monitoring:4317
    #[arg(long, env = "OPENTELEMETRY_ENDPOINT_URL", value_parser = plain_url)]
    pub tracing_url: Option<String>,
    /// The share of reviews and reconciles that are traced
    #[arg(long, env, default_value = "0.1", value_parser = ratio)]
    pub sample_ratio: f64,

    /// Flags that users of Kaniop may have in extraArgs. They have no effect
    #[arg(
        long = "backup-discovery-scan-interval-secs",
        aliases = ["backup-discovery-stale-secs", "backup-job-volume-size"],
        hide = true
    )]
    _kaniops: Vec<String>,
}

fn plain_url(text: &str) -> Result<String, &'static str> {
    text.starts_with("http://").then(|| text.to_owned()).ok_or("it must start with http://")
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("use a number from 0 to 1")
}
