//! The serving certificate: rotation under load, recovery, and mounted files.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use kaniward_certs::{Authority, Certificate, Identity, Purpose, tls};
use kaniward_harness::{Installation, Kubectl, Replica, TestCertificate, eventually, http_get, until};
use serde_json::json;

use crate::support::*;

const HOST: &str = "kaniward.kaniward.svc";
const HOOKS: &str = "validatingwebhookconfiguration/kaniward";

fn published(kubectl: &Kubectl) -> Result<Vec<Certificate>> {
    let bundle = kubectl.text(HOOKS, "/webhooks/0/clientConfig/caBundle")?;
    Ok(Certificate::all_from_pem(&BASE64_STANDARD.decode(bundle)?)?)
}

/// Opens a new connection, as an API server that trusts `authorities` would. Returns the leaf.
fn handshake(replica: &Replica, authorities: &[Certificate]) -> Result<Vec<u8>> {
    let now = Timestamp::now();
    let hour = SignedDuration::from_hours(1);
    let own = Authority::generate("client", now, hour)?.issue(Purpose::Client, &[], now, hour)?;
    let config = tls::mutual_client(&Identity::from_pem(own.as_bytes(), own.as_bytes())?, authorities)?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, replica.webhook_port));
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(config)
        .resolve(HOST, address)
        .no_proxy()
        .tls_info(true)
        .build()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let response =
        runtime.block_on(async { client.get(format!("https://{HOST}:{}/", address.port())).send().await })?;
    Ok(response.extensions().get::<reqwest::tls::TlsInfo>().unwrap().peer_certificate().unwrap().to_vec())
}

/// Runs `change` while admission requests, and new connections to every replica, must all succeed.
///
/// It goes on until this many leaves have been served, since how many fall within `change` depends on when it began.
fn under_load(kubectl: &Kubectl, replicas: &[Replica], leaves: usize, change: impl FnOnce() -> Result<()>) {
    let done = AtomicBool::new(false);
    let served = Mutex::new(BTreeSet::new());
    // Each stage of a rotation lasts seconds, so going faster would only take the CPU from the other tests.
    let pause = || thread::sleep(Duration::from_millis(100));
    let rounds = || std::iter::repeat_with(pause).take(10_000).take_while(|()| !done.load(Ordering::Relaxed));
    let object = kanidm(json!({}));
    thread::scope(|scope| {
        let admitted =
            scope.spawn(|| rounds().map(|()| drop(kubectl.dry_run(&object).unwrap().into_object().unwrap())).count());
        scope.spawn(|| {
            for replica in rounds().flat_map(|()| replicas) {
                let leaf = handshake(replica, &published(kubectl).unwrap()).unwrap();
                served.lock().unwrap().insert(leaf);
            }
        });
        let changed = change().and_then(|()| until("more leaves", || Ok(served.lock().unwrap().len() >= leaves)));
        done.store(true, Ordering::Relaxed);
        changed.unwrap();
        assert!(admitted.join().unwrap() > 0);
    });
}

fn await_untrusted(kubectl: &Kubectl, old: &[Certificate]) -> Result<()> {
    eventually("the old CA to be dropped", || {
        ensure!(published(kubectl)?.iter().all(|certificate| !old.contains(certificate)), "it is still trusted");
        Ok(())
    })
}

#[test]
fn two_replicas_fail_no_request_while_the_ca_rotates_or_is_deleted() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    let replicas = [(); 2].map(|()| installation.start(&["--ca-lifetime=36s"]).unwrap());

    // Each replica gets a leaf from each of three CAs, and renews at least one.
    under_load(&kubectl, &replicas, 8, || {
        await_untrusted(&kubectl, &published(&kubectl)?)?;
        let before_deletion = published(&kubectl)?;
        kubectl.run("delete secret kaniward-ca")?;
        await_untrusted(&kubectl, &before_deletion)
    });
}

#[test]
fn a_cold_start_recovers_from_an_expired_ca_and_an_overwritten_bundle_is_put_back() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    let hour = SignedDuration::from_hours(1);
    let expired = Authority::generate("expired", Timestamp::now() - hour * 2, hour).unwrap();
    let overwrite = || {
        let bundle = BASE64_STANDARD.encode(expired.certificate.to_pem());
        kubectl
            .run(&format!(
                "patch {HOOKS} --type=json -p {}",
                json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}])
            ))
            .unwrap();
    };
    kubectl
        .put_secret(
            "kaniward-ca",
            &json!({"authorities.pem": expired.to_pem(), "ca.crt": expired.certificate.to_pem()}),
        )
        .unwrap();
    overwrite();

    let _replica = installation.start(&[]).unwrap();
    let fresh = published(&kubectl).unwrap();
    assert!(fresh.len() == 1 && fresh[0].is_valid_at(Timestamp::now()));

    overwrite();
    await_untrusted(&kubectl, &[expired.certificate]).unwrap();
    assert_eq!(published(&kubectl).unwrap(), fresh);
    installation.await_admission().unwrap();
}

#[test]
fn a_mounted_certificate_is_served_reloaded_and_judged() {
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.kubectl();
    let scratch = &installation.plane.scratch;
    let mount = |host: &str| {
        let tls = TestCertificate::new(host).unwrap();
        for (name, pem) in [("ca", &tls.authority), ("cert", &tls.certificate), ("key", &tls.key)] {
            scratch.write(&format!("mounted/{name}"), pem).unwrap();
        }
        Certificate::all_from_pem(tls.authority.as_bytes()).unwrap()
    };
    let flags =
        ["ca", "cert", "key"].map(|name| format!("--tls-{name}={}", scratch.join("mounted").join(name).display()));

    mount("another.name");
    let replica = installation.spawn(&flags.each_ref().map(String::as_str)).unwrap();
    eventually("the wrong name to be reported", || {
        let reason = http_get(replica.probe_port, "/readyz").unwrap_err().to_string();
        ensure!(reason.contains("would not accept the certificate") && reason.contains("another.name"), "{reason}");
        Ok(())
    })
    .unwrap();

    let authority = mount(HOST);
    eventually("the reload", || handshake(&replica, &authority)).unwrap();
    installation.await_admission().unwrap();
    assert!(!kubectl.has("secret/kaniward-ca").unwrap());

    scratch.write("mounted/key", "damaged").unwrap();
    eventually("the damage to be noticed", || {
        replica.process.output().find("cannot read the private key").ok_or(anyhow::anyhow!("not yet"))
    })
    .unwrap();
    handshake(&replica, &authority).unwrap();
}
