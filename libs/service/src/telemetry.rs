//! Logs on standard error, and traces over OTLP when `OTEL_EXPORTER_OTLP_ENDPOINT` is set.

use std::{collections::HashMap, io::IsTerminal};

use opentelemetry::{propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use praxa_config::process_variables;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

/// rmcp logs whole messages, so it stays off unless asked for.
const DEFAULT_FILTER: &str = "warn,praxa=info,rmcp=off";

/// Sends the last spans when dropped.
pub struct Telemetry(SdkTracerProvider);

impl Drop for Telemetry {
    fn drop(&mut self) {
        _ = self.0.shutdown();
    }
}

pub fn init(service: &str, as_json: bool) -> anyhow::Result<Telemetry> {
    let mut tracers = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name(format!("praxa-{service}")).build());
    if process_variables("OTEL_EXPORTER_OTLP_ENDPOINT").is_some() {
        tracers = tracers.with_batch_exporter(opentelemetry_otlp::SpanExporter::builder().with_tonic().build()?);
    }
    let tracers = tracers.build();
    let traces = tracing_opentelemetry::layer().with_tracer(tracers.tracer("praxa"));

    let logs = fmt::layer().with_writer(std::io::stderr);
    let logs = if as_json { logs.json().boxed() } else { logs.with_ansi(std::io::stderr().is_terminal()).boxed() };
    let filter = EnvFilter::try_new(process_variables("PRAXA_LOG").as_deref().unwrap_or(DEFAULT_FILTER))?;
    tracing_subscriber::registry()
        .with(logs.with_filter(filter))
        .with(traces.with_filter(Targets::new().with_target("praxa", Level::INFO)))
        .try_init()?;
    Ok(Telemetry(tracers))
}

/// Makes `span` a child of a W3C `traceparent`. A malformed one starts a new trace.
pub fn continue_trace(span: &Span, traceparent: &str) {
    let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
}

/// Empty when nothing is being traced.
pub fn traceparent(span: &Span) -> String {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove("traceparent").unwrap_or_default()
}
