//! Spans and metrics of runs and their calls, by OpenTelemetry's GenAI and MCP conventions. None carries content.

use std::time::Instant;

use praxa_run::{CallOutcome, Input, Run};
use praxa_service::telemetry;
use praxa_tools::Tool;
use tracing::{Instrument, Span, field::Empty};

/// One worker's time with a run. A run that parks has one for each stretch.
pub fn run_span(run: &Run) -> Span {
    let present = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let span = tracing::info_span!(
        "run",
        otel.name = format!("invoke_agent {}", run.terms.agent_id).trim_end(),
        otel.kind = "consumer",
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.id = present(&run.terms.agent_id),
        messaging.system = "nats",
        run_id = %run.key.run,
        tenant_id = run.key.tenant,
        trace_id = Empty,
    );
    telemetry::continue_trace(&span, &run.terms.traceparent);
    span
}

pub fn model_span(run: &Run) -> Span {
    let model = run.model();
    tracing::info_span!(
        "chat",
        otel.name = format!("chat {}", model.name),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = model.provider,
        gen_ai.request.model = model.name,
        gen_ai.request.max_tokens = run.model_call.as_ref().map(|call| call.max_output_tokens as i64),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        "error.type" = Empty,
    )
}

pub async fn model_call(span: Span, model: String, calling: impl Future<Output = Input>) -> Input {
    let started = Instant::now();
    let input = calling.instrument(span.clone()).await;
    let result = if let Input::ModelReplied(reply) = &input {
        let tokens = reply.tokens;
        let cached = tokens.cache_read.saturating_add(tokens.cache_write);
        span.record("gen_ai.usage.input_tokens", tokens.input.map(|input| input.saturating_add(cached) as i64));
        span.record("gen_ai.usage.output_tokens", tokens.output.map(|output| output as i64));
        "replied"
    } else {
        mark_failed(&span, "failed")
    };
    metrics::histogram!("praxa_model_call_seconds", "model" => model, "result" => result).record(started.elapsed());
    input
}

pub fn tool_span(tool: &Tool, call_id: &str, is_built_in: bool) -> Span {
    let method = (!is_built_in).then_some(tool.operation.method());
    tracing::info_span!(
        "execute_tool",
        otel.name = format!("{} {}", method.unwrap_or("execute_tool"), tool.name),
        otel.kind = if is_built_in { "internal" } else { "client" },
        otel.status_code = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = tool.name,
        gen_ai.tool.call.id = call_id,
        mcp.method.name = method,
        "error.type" = Empty,
    )
}

pub async fn tool_call(span: Span, calling: impl Future<Output = CallOutcome>) -> CallOutcome {
    let started = Instant::now();
    let outcome = calling.instrument(span.clone()).await;
    let result = match outcome {
        CallOutcome::Completed { .. } => "completed",
        CallOutcome::NeedsInput { .. } => "input_required",
        CallOutcome::Tasked { .. } => "task",
        CallOutcome::Failed { .. } => mark_failed(&span, "tool_error"),
        CallOutcome::NotSent { .. } | CallOutcome::NeedsConnection { .. } | CallOutcome::TooLate => {
            mark_failed(&span, "not_sent")
        }
        CallOutcome::TimedOut | CallOutcome::Lost { .. } => mark_failed(&span, "no_response"),
    };
    metrics::histogram!("praxa_tool_call_seconds", "result" => result).record(started.elapsed());
    outcome
}

fn mark_failed(span: &Span, kind: &'static str) -> &'static str {
    span.record("otel.status_code", "error").record("error.type", kind);
    kind
}
