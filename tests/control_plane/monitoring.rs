//! Metrics, logs and traces, and what the chart builds on them.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::post};
use kaniward_harness::{Installation, eventually, http_get, render_chart, repository, until};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use crate::support::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// Takes OTLP over gRPC, and keeps the bytes. Strings stand in them as they are.
fn collector(runtime: &Runtime) -> (String, Arc<Mutex<Vec<u8>>>) {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let sink = received.clone();
    let export = post(async move |body: Bytes| {
        sink.lock().unwrap().extend(body);
        ([("content-type", "application/grpc")], [0_u8; 5])
    });
    let routes = Router::new().route("/opentelemetry.proto.collector.trace.v1.TraceService/Export", export);
    runtime.spawn(axum::serve(listener, routes).into_future());
    (url, received)
}

#[test]
fn a_denial_and_a_reconcile_show_in_metrics_logs_and_traces() {
    let runtime = Runtime::new().unwrap();
    let installation = Installation::new(PROGRAM, &["logging.format=json"]).unwrap();
    let (url, traces) = collector(&runtime);
    let replica = installation.start(&[&format!("--tracing-url={url}"), "--sample-ratio=1"]).unwrap();
    let kubectl = installation.kubectl().new_namespace("watched").unwrap();
    let bad = kanidm(json!({"metadata": {"name": "unwanted"}, "spec": {"domain": "A"}}));
    assert_denied(&kubectl.offer("create", &bad).unwrap(), "spec.domain", "domain-invalid");
    put_tls_secret(&kubectl, "idm-tls");
    create(&kubectl, &kanidm(json!({})));

    let metrics = || http_get(replica.probe_port, "/metrics");
    for series in [
        "kaniop_leader 1",
        "kaniop_admission_findings_total{rule=\"domain-invalid\",verdict=\"denied\"} 1",
        "kaniop_admission_reviews_total{hook=\"validate\",kind=\"Kanidm\",verdict=\"denied\"} 1",
        "kaniop_admission_duration_seconds_count{hook=\"mutate\"} ",
        "kaniop_reconcile_operations_total{controller=\"kanidm\"} ",
        "kaniop_webhook_certificate_expiry_timestamp_seconds ",
        "kaniop_kanidm_ready{namespace=\"watched\",kanidm=\"idm\"} 0",
        "kaniop_replica_ready{namespace=\"watched\",kanidm=\"idm\",pod=\"idm-main-0\"} 0",
        "kaniop_tls_certificate_expiry_timestamp_seconds{namespace=\"watched\",kanidm=\"idm\"} ",
    ] {
        let has = || {
            metrics().and_then(|text| text.replace("{}", "").find(&format!("\n{series}")).ok_or(anyhow::anyhow!(text)))
        };
        eventually(series, has).unwrap();
    }
    assert!(!metrics().unwrap().contains("unwanted"));

    let log = replica.process.output();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["fields"].take());
    let denials: Vec<_> = lines.filter(|fields| fields["message"] == "denied").collect();
    let who_what_and_why =
        |fields: &Value| json!(["user", "operation", "kind", "namespace", "name", "rules"].map(|key| &fields[key]));
    let expected = json!(["admin", "Create", "Kanidm", "watched", "unwanted", "domain-invalid"]);
    assert_eq!(denials.iter().map(who_what_and_why).collect::<Vec<_>>(), [expected]);

    let has_arrived = |word| String::from_utf8_lossy(&traces.lock().unwrap()).contains(word);
    until("the traces", || Ok(["admission", "unwanted", "reconcile"].into_iter().all(has_arrived))).unwrap();

    kubectl.run("annotate kanidm idm kaniop.rs/allow-delete=true").unwrap();
    kubectl.run("delete kanidm idm").unwrap();
    until("its series to end", || Ok(!metrics()?.contains("watched"))).unwrap();
}

#[test]
fn every_query_names_a_metric_that_is_exported_and_documented() {
    let dashboard = &documents("charts/kaniward/files/dashboard.json")[0];
    let alerts = &documents("charts/kaniward/files/alerts.yaml")[0];
    let nested = |all: &Value, key: &str| {
        all.as_array().unwrap().iter().flat_map(|each| each[key].as_array().unwrap().clone()).collect::<Vec<_>>()
    };
    let targets = nested(&dashboard["panels"], "targets");
    let rules = nested(&alerts["groups"], "rules");
    let is_exported = |word: &str| {
        let name = word.strip_suffix("_total").or(word.strip_suffix("_bucket"));
        // Counters and histograms have a suffix, and are only of use as rates.
        kaniward_metrics::NAMES.contains(&name.unwrap_or(word))
    };
    for query in targets.iter().chain(&rules).map(|each| each["expr"].as_str().unwrap()) {
        let words: Vec<_> =
            query.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("kaniop")).collect();
        assert!(!words.is_empty() && words.iter().all(|word| is_exported(word)), "{query}");
        assert_eq!(
            query.contains("_total") || query.contains("_bucket"),
            query.contains("rate(") || query.contains("increase("),
            "{query}"
        );
    }
    for name in kaniward_metrics::NAMES {
        assert!(read("docs/monitoring.md").contains(&format!("`{name}")), "{name} is not documented");
    }
    for rule in &rules {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook_url"], format!("RUNBOOK#{}", name.to_lowercase()));
        assert!(read("docs/troubleshooting.md").contains(&format!("\n### {name}\n")), "{name} has no runbook");
    }
}

#[test]
fn the_charts_monitoring_objects_fit_together() {
    let values = [
        "metrics.serviceMonitor.enabled=true,metrics.serviceMonitor.labels.release=prometheus",
        "metrics.prometheusRules.enabled=true,metrics.prometheusRules.runbookUrl=https://example.com/help",
        "metrics.dashboards.enabled=true,tracing.enabled=true",
        "networkPolicy.enabled=true,networkPolicy.egress[0].ports[0].port=6443",
    ];
    let rendering = render_chart(&values).unwrap();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendering).unwrap();
    let find = |kind: &str, suffix: &str| {
        objects
            .iter()
            .find(|each| each["kind"] == kind && each["metadata"]["name"] == format!("kaniward{suffix}"))
            .unwrap()
    };
    let service = find("Service", "-metrics");
    let monitor = find("ServiceMonitor", "");
    let dashboard = find("ConfigMap", "-dashboard");
    for object in [service, dashboard, find("NetworkPolicy", "")] {
        assert_clean(&shared().kubectl().offer("create --dry-run=server --validate=strict", object).unwrap());
    }
    let labels = &service["metadata"]["labels"];
    assert_eq!(patched(labels.clone(), monitor["spec"]["selector"]["matchLabels"].clone()), *labels);
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
    assert_eq!(dashboard["data"]["kaniward.json"], read("charts/kaniward/files/dashboard.json"));
    let rule = &find("PrometheusRule", "")["spec"]["groups"][0]["rules"][0];
    assert_eq!(rule["expr"], r#"absent(kaniop_leader{namespace="kaniward"} == 1)"#);
    assert_eq!(rule["annotations"]["runbook_url"], "https://example.com/help#kaniwardnoleader");
    assert!(rendering.contains("- --tracing-url=http://tempo.monitoring.svc:4317\n"));
}
