//! Logs on standard error, and traces over OTLP when `OTEL_EXPORTER_OTLP_ENDPOINT` is set.

use std::{collections::HashMap, io::IsTerminal, time::Instant};

use axum::{
    extract::{MatchedPath, Request},
    middleware::Next,
    response::Response,
};

use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use praxa_config::process_variables;
use tracing::{Instrument, Level, Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

/// rmcp logs whole messages, so it stays off unless asked for.
const DEFAULT_FILTER: &str = "warn,praxa=info,rmcp=off";
/// The target of the line that each run's end is logged with. A terminal is spared it.
pub const RUN_ENDS: &str = "praxa_run_ends";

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
    let traces =
        traces.with_context_activation(false).with_tracked_inactivity(false).with_location(false).with_threads(false);

    let logs = fmt::layer().with_writer(std::io::stderr);
    let logs = if as_json { logs.json().boxed() } else { logs.with_ansi(std::io::stderr().is_terminal()).boxed() };
    let default = if as_json { DEFAULT_FILTER.to_owned() } else { format!("{DEFAULT_FILTER},{RUN_ENDS}=off") };
    let filter = EnvFilter::try_new(process_variables("PRAXA_LOG").unwrap_or(default))?;
    tracing_subscriber::registry()
        .with(logs.with_filter(filter))
        .with(traces.with_filter(Targets::new().with_target("praxa", Level::INFO)))
        .try_init()?;
    Ok(Telemetry(tracers))
}

/// Makes `span` a child of a W3C `traceparent`. A malformed one starts a new trace. Logs show the trace's id if
/// the span has a field `trace_id`.
pub fn continue_trace(span: &Span, traceparent: &str) {
    let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    span.record("trace_id", tracing::field::display(span.context().span().span_context().trace_id()));
}

/// Empty when nothing is being traced.
pub fn traceparent(span: &Span) -> String {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove("traceparent").unwrap_or_default()
}

/// Traces and measures a request of the public API, up to the head of its answer. Paths and queries are left out.
pub async fn observe_http(path: MatchedPath, request: Request, next: Next) -> Response {
    let (route, started) = (path.as_str().to_owned(), Instant::now());
    // Any word can be sent as a method, and a label must have few values.
    let known = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"].into_iter().find(|known| request.method() == known);
    let method = known.unwrap_or("_OTHER");
    let span = tracing::info_span!(
        "request",
        otel.name = format!("{method} {route}"),
        otel.kind = "server",
        otel.status_code = Empty,
        http.request.method = method,
        http.route = route,
        http.response.status_code = Empty,
        trace_id = Empty,
    );
    continue_trace(&span, sent_traceparent(&request));
    let response = next.run(request).instrument(span.clone()).await;
    let status = response.status();
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("otel.status_code", "error");
    }
    metrics::histogram!("praxa_http_request_seconds", "method" => method, "route" => route, "status" => status.as_str().to_owned())
        .record(started.elapsed());
    response
}

/// Traces a gRPC call that is part of a trace.
pub async fn observe_rpc(request: Request, next: Next) -> Response {
    if sent_traceparent(&request).is_empty() {
        return next.run(request).await;
    }
    let method = request.uri().path().trim_start_matches('/');
    let span = tracing::info_span!(
        "rpc",
        otel.name = method,
        otel.kind = "server",
        rpc.system = "grpc",
        rpc.method = method,
        trace_id = Empty
    );
    continue_trace(&span, sent_traceparent(&request));
    next.run(request).instrument(span).await
}

fn sent_traceparent(request: &Request) -> &str {
    request.headers().get("traceparent").and_then(|value| value.to_str().ok()).unwrap_or_default()
}
