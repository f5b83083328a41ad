//! What admission costs, beside a route on the same server that allows without looking. Nothing here fails for being slow.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpStream},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Json, body::Bytes, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use kaniward_api::identity::Kind;
use kaniward_certs::{
    Certificate, Identity,
    tls::{self, Resolver},
};
use kaniward_harness::{Installation, TestCertificate, until};
use kaniward_index::{Index, Key};
use kaniward_webhook::Policy;
use kube::{
    Api, Client, Config,
    api::{DynamicObject, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::{ClientConnection, StreamOwned};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use crate::support::*;

const ROUNDS: usize = 5;

fn person(name: &str) -> Value {
    let spec = json!({
        "kanidmRef": {"name": "idm"},
        "personAttributes": {"displayname": name, "mail": [format!("{name}@example.com")]},
    });
    json!({
        "apiVersion": "kaniop.rs/v1beta1",
        "kind": Kind::Person.name(),
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    })
}

fn dynamic(object: Value) -> DynamicObject {
    serde_json::from_value(object).unwrap()
}

/// All that any webhook must do: find the uid, which comes first, and send it back.
async fn allow(body: Bytes) -> Json<Value> {
    let uid = str::from_utf8(&body).ok().and_then(|text| text.split_once(r#""uid":""#)?.1.split('"').next());
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": uid, "allowed": true}}),
    )
}

/// Serves our routes and `/allow`, and returns the port.
async fn serve(client: Client, index: Index, certificate: &TestCertificate) -> u16 {
    let resolver = Arc::new(Resolver::default());
    resolver.set(&Identity::from_pem(certificate.certificate.as_bytes(), certificate.key.as_bytes()).unwrap());
    let config = Arc::new(tls::server(resolver).unwrap());
    let stop = CancellationToken::new();
    let routes = kaniward_webhook::routes(client, index, Policy::default()).route("/allow", post(allow));
    let listener = kaniward_server::bind(Some(Ipv4Addr::LOCALHOST.into()), 0).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(kaniward_server::serve_https(
        listener,
        move || Some(config.clone()),
        kaniward_server::close_connections_when(routes, stop.clone()),
        stop,
    ));
    port
}

/// Reviews a second, from 16 connections for two seconds.
fn rate(port: u16, path: &str, certificate: &TestCertificate) -> f64 {
    let mut review: Value = serde_json::from_slice(include_bytes!("../reviews/create.json")).unwrap();
    let request = json!({"kind": {"kind": Kind::Person.name()}, "namespace": "default", "object": null});
    review["request"] = patched(patched(review["request"].take(), request), json!({"object": person("new")}));
    let body = review.to_string();
    let message = format!(
        "POST {path} HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut config = tls::public_client(&Certificate::all_from_pem(certificate.authority.as_bytes()).unwrap()).unwrap();
    config.alpn_protocols.clear();
    let config = Arc::new(config);
    let start = Instant::now();
    let load = || {
        let session = ClientConnection::new(config.clone(), Ipv4Addr::LOCALHOST.into()).unwrap();
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut stream = BufReader::new(StreamOwned::new(session, socket));
        let mut count = 0;
        while start.elapsed() < Duration::from_secs(2) {
            stream.get_mut().write_all(message.as_bytes()).unwrap();
            let head = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let mut reply =
                vec![0; head.filter_map(|line| line.strip_prefix("content-length: ")?.parse::<usize>().ok()).sum()];
            stream.read_exact(&mut reply).unwrap();
            assert!(
                str::from_utf8(&reply)
                    .is_ok_and(|reply| reply.contains(r#""allowed":true"#) && !reply.contains("warnings"))
            );
            count += 1;
        }
        count
    };
    let total: u32 =
        std::thread::scope(|scope| [(); 16].map(|()| scope.spawn(load)).map(|load| load.join().unwrap()).iter().sum());
    f64::from(total) / start.elapsed().as_secs_f64()
}

/// Measures each case in turn, several times over, and prints its median, its range and its ratio to the first.
fn compare<const N: usize>(unit: &str, names: [&str; N], mut measure: impl FnMut(usize) -> f64) {
    let rounds: [[f64; N]; ROUNDS] = std::array::from_fn(|_| std::array::from_fn(&mut measure));
    let sorted = |case: usize| {
        let mut values = rounds.map(|round| round[case]);
        values.sort_by(f64::total_cmp);
        (values[ROUNDS / 2], values[0], values[ROUNDS - 1])
    };
    for (case, name) in names.into_iter().enumerate() {
        let (median, least, most) = sorted(case);
        println!("{name:<32} {median:9.2} {unit} ({least:.2} to {most:.2})  {:.2}x", median / sorted(0).0);
    }
}

#[test]
#[ignore = "a benchmark; run tests/bench"]
fn bench_reviews() {
    let runtime = Runtime::new().unwrap();
    let certificate = TestCertificate::new("127.0.0.1").unwrap();
    let ports = [0, 10_000, 100_000].map(|count| {
        let (index, mut feed) = Index::new();
        let home = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}),
            kanidm(json!({"metadata": {"namespace": "default"}})),
        ];
        feed.insert(home.into_iter().chain((0..count).map(|number| person(&format!("p{number}")))).map(dynamic));
        // A person's review never uses the client.
        runtime.block_on(async {
            serve(Client::try_from(Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap(), index, &certificate)
                .await
        })
    });
    let cases = [(ports[1], "/allow"), (ports[0], "/validate"), (ports[1], "/validate"), (ports[2], "/validate")];
    let names = ["allowed without looking", "judged, none stored", "judged, 10,000 stored", "judged, 100,000 stored"];
    compare("a second", names, |case| rate(cases[case].0, cases[case].1, &certificate));
}

#[test]
#[ignore = "a benchmark; run tests/bench"]
fn bench_creates() {
    const CREATES: u32 = 300;
    let runtime = Runtime::new().unwrap();
    let certificate = TestCertificate::new("127.0.0.1").unwrap();
    let installation = Installation::new(PROGRAM, &[]).unwrap();
    let kubectl = installation.plane.kubectl.clone();
    // It installs the CRDs. Its controllers would compete for the processor, so it then goes.
    let replica = installation.start(&[]).unwrap();
    kubectl.send("create", &kanidm(json!({}))).unwrap();
    drop(replica);

    let (index, feed) = Index::new();
    let (port, api) = runtime.block_on(async {
        let config = Config::from_custom_kubeconfig(
            Kubeconfig::read_from(&kubectl.kubeconfig).unwrap(),
            &KubeConfigOptions::default(),
        )
        .await;
        let client = Client::try_from(config.unwrap()).unwrap();
        tokio::spawn(feed.run(client.clone(), <_>::default()));
        (
            serve(client.clone(), index.clone(), &certificate).await,
            Api::namespaced_with(client, "default", &Kind::Person.resource()),
        )
    });
    let route_to = |path: Option<&str>| {
        for (kind, own) in [("mutating", "/mutate"), ("validating", "/validate")] {
            let mut hooks = kubectl.get(&format!("{kind}webhookconfiguration/kaniward")).unwrap();
            for hook in hooks["webhooks"].as_array_mut().unwrap() {
                let service = json!({"url": format!("https://127.0.0.1:{port}{}", path.unwrap_or(own))});
                hook["clientConfig"] =
                    patched(service, json!({"caBundle": BASE64_STANDARD.encode(&certificate.authority)}));
            }
            kubectl.send("replace", &hooks).unwrap();
        }
        let probe = || {
            Ok(kubectl.offer("create --dry-run=server", &person("idm.admin"))?.ok
                && kubectl.offer("create --dry-run=server", &person("admin"))?.ok == path.is_some())
        };
        until("the hooks to move", probe).unwrap();
    };
    let create = async |name: String| drop(api.create(&PostParams::default(), &dynamic(person(&name))).await.unwrap());
    route_to(Some("/allow"));
    runtime.block_on(stream::iter(0..10_000).for_each_concurrent(8, |number| create(format!("p{number}"))));
    until("the index", || Ok(index.contains(&Key::new(Kind::Person, "default", "p9999")))).unwrap();

    let mut names = (0..).map(|number| format!("q{number}"));
    compare("ms", ["webhooks that do nothing", "ours"], |case| {
        route_to((case == 0).then_some("/allow"));
        let start = Instant::now();
        runtime.block_on(stream::iter(names.by_ref().take(CREATES as usize)).for_each(&create));
        start.elapsed().as_secs_f64() * 1000.0 / f64::from(CREATES)
    });
}
