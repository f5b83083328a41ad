//! `kaniward run`: the webhook, its certificate and the controllers, side by side.
//!
//! All are awaited here, so that if one fails the process ends instead of staying Ready without it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use axum::{http::header::CONTENT_TYPE, routing::get};
use kaniward_api::kanidm::IpFamily;
use kaniward_certs::{
    Certificate,
    rotation::Schedule,
    tls::{self, Resolver},
};
use kaniward_controller::{Election, Images, PendingCrds, Settings, install_crds};
use kaniward_index::{Index, Scope};
use kaniward_server::{bind, close_connections_when, probes, serve_http, serve_https};
use kaniward_webhook::{
    Policy,
    serving::{CertificateManager, MountedFiles, Source},
};
use kube::{Api, Client};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use crate::cli::{ClusterOptions, RunOptions};

const CRD_RETRY: Duration = Duration::from_secs(1);

pub async fn run(cluster: &ClusterOptions, options: RunOptions, stop: CancellationToken) -> anyhow::Result<()> {
    let mut config = cluster.config().await?;
    // The client's own retries are off, because every caller has a deadline and decides for itself when to try again.
    config.default_retry = false;
    let namespace = cluster.namespace.clone().or_else(|| std::env::var("POD_NAMESPACE").ok());
    let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
    let client = Client::try_from(config)?;
    let probe_listener = bind(options.listen_address, options.port).await?;
    let webhook_listener = bind(options.listen_address, options.webhook_port).await?;

    let resolver = Arc::new(Resolver::default());
    let tls = Arc::new(tls::server(resolver.clone())?);
    let (certificate_manager, certificate) =
        CertificateManager::new(&client, &namespace, &options.service_name, source(&options)?, resolver);
    let (index, feed) = Index::new();
    let policy = Policy {
        delete_guard: options.delete_guard,
        platform_assigns_users: options.platform_assigns_users,
        max_identities: Some(options.max_identities),
        namespace: namespace.clone(),
        name: options.service_name.clone(),
    };
    let admission = kaniward_webhook::routes(client.clone(), index.clone(), policy);

    let settings = settings(&options, &namespace)?;
    let scope = settings.scope.clone();
    let exposition = get(async || ([(CONTENT_TYPE, kaniward_metrics::CONTENT_TYPE)], kaniward_metrics::render()));
    let crds_served = CancellationToken::new();
    let readiness = {
        let stop = stop.clone();
        let crds_served = crds_served.clone();
        let index = index.clone();
        move || match crds_served.is_cancelled() {
            _ if stop.is_cancelled() => Err("shutting down".to_owned()),
            false => Err("the CRDs are not installed yet".to_owned()),
            true => certificate.check().and_then(|()| index.check()),
        }
    };
    let controllers = async {
        let installed = if options.install_crds {
            stop.run_until_cancelled(install_crds_with_retries(&client, &scope)).await
        } else {
            Some(PendingCrds::default())
        };
        let Some(pending_crds) = installed else {
            return Ok(());
        };
        let settings = Settings { pending_crds: Arc::new(pending_crds.into()), ..settings };
        crds_served.cancel();
        kaniward_controller::run(client.clone(), election(&client, &namespace, &options), index, settings, stop.clone())
            .await
    };

    let indexing = async {
        crds_served.cancelled().await;
        // A task of its own, so that a long list holds up neither the Lease nor new connections.
        AbortOnDropHandle::new(tokio::spawn(feed.run(client.clone(), scope.clone()))).await
    };

    let drained = CancellationToken::new();
    let servers = async {
        let drain = async {
            stop.cancelled().await;
            sleep(options.shutdown_delay).await;
            drained.cancel();
        };
        tokio::join!(
            serve_http(probe_listener, probes(|| Ok(()), readiness).route("/metrics", exposition), drained.clone()),
            serve_https(
                webhook_listener,
                || Some(tls.clone()),
                close_connections_when(admission, stop.clone()),
                drained.clone()
            ),
            drain,
        );
        Ok(())
    };

    info!(version = env!("CARGO_PKG_VERSION"), namespace, port = options.webhook_port, "starting");
    tokio::select! {
        ended = async { tokio::try_join!(Box::pin(controllers), servers) } => Ok(ended.map(drop)?),
        () = certificate_manager.run() => bail!("the serving certificate is no longer maintained"),
        _ = indexing => bail!("the index is no longer maintained"),
    }
}

async fn install_crds_with_retries(client: &Client, scope: &Scope) -> PendingCrds {
    loop {
        match install_crds(client, scope).await {
            Ok(pending) => return pending,
            Err(error) => warn!(%error, "cannot install the CRDs"),
        }
        sleep(CRD_RETRY).await;
    }
}

fn source(options: &RunOptions) -> anyhow::Result<Source> {
    Ok(match options.tls_cert.clone().zip(options.tls_key.clone()) {
        Some((chain, key)) => Source::Mounted(MountedFiles { chain, key, authority: options.tls_ca.clone() }),
        None => Source::Managed(Schedule { authority_lifetime: options.ca_lifetime.try_into()? }),
    })
}

fn election(client: &Client, namespace: &str, options: &RunOptions) -> Election {
    let unique = || format!("kaniward-{}-{}", std::process::id(), jiff::Timestamp::now().as_millisecond());
    Election {
        leases: Api::namespaced(client.clone(), namespace),
        name: options.leader_election_lease_name.clone(),
        identity: options.pod_name.clone().unwrap_or_else(unique),
        duration: Duration::from_secs(options.leader_election_lease_ttl_seconds),
    }
}

fn settings(options: &RunOptions, namespace: &str) -> anyhow::Result<Settings> {
    let authorities = options.image_ca_bundle.as_ref().map(|pem| Certificate::all_from_pem(pem.as_bytes()));
    let authorities = authorities.transpose().context("--image-ca-bundle")?.unwrap_or_default();
    let listed = &options.watch_namespaces;
    let scope =
        if listed.is_empty() { Scope::default() } else { Scope::of([&listed[..], &[namespace.to_owned()]].concat()) };
    Ok(Settings {
        namespace: namespace.to_owned(),
        scope,
        pending_crds: Arc::default(),
        platform_assigns_users: options.platform_assigns_users,
        ip_family: if options.pod_ip.is_some_and(|address| address.is_ipv6()) {
            IpFamily::Ipv6
        } else {
            IpFamily::Ipv4
        },
        agent_image: options.agent_image.clone(),
        agent_image_pull_policy: options.agent_image_pull_policy.clone(),
        cluster_domain: options.cluster_domain.clone(),
        kanidm_resync: options.kanidm_resync,
        identity_resync: Duration::from_secs(options.idm_reconcile_interval_seconds),
        max_identities: options.max_identities,
        revive_window: options.revive_window,
        allow_private_external_hosts: options.allow_private_external_hosts,
        images: Images::new(&authorities, options.allow_private_image_hosts)?,
    })
}
