//! Logs, and traces if there is a collector for them.

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{Sampler, SdkTracerProvider},
};
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::cli::{Cli, Command};

/// Must be called within a runtime. The last traces are sent when the provider is shut down.
pub fn start(cli: &Cli) -> anyhow::Result<Option<SdkTracerProvider>> {
    let logs = cli.logging.layer()?;
    let provider = match &cli.command {
        Command::Run(run) => run.tracing_url.as_ref().map(|url| provider(url, run.sample_ratio)).transpose()?,
        _ => None,
    };
    // Only our own spans: those of libraries hold URLs, and sending a trace would make more of them.
    let is_ours = filter_fn(|what| what.is_span() && what.target().starts_with("kaniward"));
    let traces = provider
        .as_ref()
        .map(|provider| tracing_opentelemetry::layer().with_tracer(provider.tracer("kaniward")).with_filter(is_ours));
    tracing_subscriber::registry().with(logs).with(traces).init();
    Ok(provider)
}

fn provider(url: &str, ratio: f64) -> anyhow::Result<SdkTracerProvider> {
    let exporter = SpanExporter::builder().with_tonic().with_endpoint(url).build();
    Ok(SdkTracerProvider::builder()
        .with_batch_exporter(exporter.with_context(|| format!("--tracing-url {url:?}"))?)
        .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(ratio))))
        .with_resource(Resource::builder().with_service_name("kaniward").build())
        .build())
}
