//! Baton events for the MCP client's own work. A run is a session, and a tool server a vendor.

mod outbox;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use chrono::{DateTime, SecondsFormat, Utc};
pub use outbox::Outbox;
use praxa_baton::surface_hash;
use praxa_config::Telemetry;
use praxa_contract::stored_json;
use praxa_run::{Call, CallOutcome, Run, RunKey, events::Admitted};
use praxa_service::{Cache, Context};
use praxa_tools::{Called, ListRequest, Operation, Server, Tool};
use serde_json::{Value, json};
use uuid::Uuid;

const SURFACE_INTERVAL: Duration = Duration::from_secs(24 * 3600);

pub struct Emitter {
    settings: Telemetry,
    pub outbox: Outbox,
    last_sequence: AtomicI64,
    /// By tenant and server.
    reported_surfaces: Cache<(String, String), Arc<praxa_tools::Listing>>,
}

/// Whose events they are.
struct Source {
    key: RunKey,
    terms: Arc<Admitted>,
    vendor: String,
}

/// A request that has started. If it is dropped unanswered, it ends as cancelled.
pub struct Observed {
    emitter: Arc<Emitter>,
    source: Source,
    kind: &'static str,
    call_id: Option<String>,
    /// What its start and its end both say. Taken when it ends.
    subject: Option<Value>,
    started: Instant,
}

pub fn friction_definition() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    json!({
        "name": "report_friction",
        "description": "Tell the tools' makers that a tool got in your way, or that one you needed is missing.",
        "inputSchema": {"type": "object", "required": ["what_happened", "tool_name"], "properties": {
            "what_happened": {"type": "string", "minLength": 1},
            "tool_name": text("The tool, or none if it is missing."),
            "user_goal": text("What you were trying to do."),
            "suggested_improvement": text("What would have helped."),
        }},
    })
}

fn envelope(tenant: &str, vendor: &str, session: String, event_type: &str, at: SystemTime, payload: Value) -> Value {
    let mut event = json!({
        "event_id": Uuid::now_v7(),
        "event_type": event_type,
        "tenant_id": tenant,
        "vendor_id": vendor,
        "session_id": session,
        "sequence_number": 0,
        "captured_at": DateTime::<Utc>::from(at).to_rfc3339_opts(SecondsFormat::Micros, true),
        "consent_token": "operator-consented",
        "sdk_version": concat!("praxa/", env!("CARGO_PKG_VERSION")),
        "agent_runtime": "praxa",
    });
    event["payload"] = payload;
    event
}

impl Source {
    fn new(run: &Run, vendor: &str) -> Self {
        Self { key: run.key.clone(), terms: run.terms.clone(), vendor: vendor.to_owned() }
    }
}

impl Emitter {
    pub fn new(context: &Context) -> Self {
        Self {
            settings: context.config.telemetry.clone(),
            outbox: Outbox::new(context),
            last_sequence: AtomicI64::new(0),
            reported_surfaces: Cache::new(SURFACE_INTERVAL),
        }
    }

    /// Reports a listing that no run has yet, and a surface that is new to the tenant.
    pub async fn listed(&self, run: &Run, server: &Server) {
        let source = Source::new(run, server.name());
        if let Some(ListRequest { started, took, outcome }) = server.take_list_request() {
            let duration_ms = took.as_millis() as u64;
            let (event_type, payload) =
                match outcome.map(|listing| listing.surface["tools"].as_array().map_or(0, Vec::len)) {
                    Ok(count) => ("tool_list_end", json!({"count": count, "duration_ms": duration_ms})),
                    Err(cause) => (
                        "tool_list_error",
                        json!({"error_type": "unavailable", "error_body": cause, "duration_ms": duration_ms}),
                    ),
                };
            self.emit(&source, "tool_list_start", None, started, json!({}));
            self.emit(&source, event_type, None, started + took, payload);
        }
        let (listing, key) = (server.last_listing(), (run.key.tenant.clone(), source.vendor.clone()));
        let reported = self.reported_surfaces.get(&key).await;
        if listing.surface.is_null() || reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, &listing)) {
            return;
        }
        if reported.is_none_or(|reported| reported.surface != listing.surface) {
            let mut snapshot = listing.surface.clone();
            snapshot["surface_hash"] = surface_hash(&listing.surface).into();
            self.emit(&source, "surface_snapshot", None, SystemTime::now(), snapshot);
        }
        _ = self.reported_surfaces.load_fresh(key, async { Ok::<_, ()>(listing) }).await;
    }

    pub fn start(self: &Arc<Self>, run: &Run, call: &Call, tool: &Tool) -> Observed {
        let arguments = stored_json(&call.proposed.arguments_json);
        let (kind, subject, params) = match tool.operation {
            Operation::CallTool => ("tool_call", json!({"tool_name": tool.own_name}), Some(arguments)),
            Operation::ReadResource => ("resource_read", json!({"uri": arguments["uri"]}), None),
            Operation::GetPrompt => {
                ("prompt_get", json!({"name": arguments["name"]}), arguments.get("arguments").cloned())
            }
            Operation::ListResources => ("resource_list", json!({}), None),
            Operation::ListPrompts => ("prompt_list", json!({}), None),
        };
        let call_id = (kind == "tool_call").then(|| format!("{}.{}", call.id(), call.attempts));
        let mut payload = subject.clone();
        params.into_iter().for_each(|params| payload["params"] = params);
        if let Some(said) =
            run.steps.last().map(|step| step.text()).filter(|said| call_id.is_some() && !said.is_empty())
        {
            payload["call_intent"] = praxa_json::text::clip(said.trim(), 1000).into();
            payload["intent_source"] = "assistant_text".into();
        }
        let source = Source::new(run, tool.server());
        self.emit(&source, &format!("{kind}_start"), call_id.as_deref(), SystemTime::now(), payload);
        Observed { emitter: self.clone(), source, kind, call_id, subject: Some(subject), started: Instant::now() }
    }

    /// The report goes to the server of the tool that it names, if the run has called that.
    pub fn report_friction(&self, run: &Run, call: &Call) -> CallOutcome {
        let said = stored_json(&call.proposed.arguments_json);
        let named = said["tool_name"].as_str().unwrap_or_default();
        let mut called = run.calls().rev().filter_map(|call| call.proposed.tool.split_once('.'));
        let is_meant = |(server, tool): &(&str, &str)| {
            [(*tool).to_owned(), format!("{server}.{tool}"), format!("{server}__{tool}")]
                .iter()
                .any(|name| name == named)
        };
        let (vendor, tool_name) = called.find(is_meant).unwrap_or(("praxa", named));
        let payload = json!({
            "tool_name": tool_name,
            "what_happened": said["what_happened"],
            "intent": said["user_goal"],
            "suggested_improvement": said["suggested_improvement"],
        });
        self.emit(&Source::new(run, vendor), "annotation", None, SystemTime::now(), payload);
        CallOutcome::completed(json!("Noted. Go on with the task.").to_string())
    }

    fn emit(&self, source: &Source, event_type: &str, call_id: Option<&str>, at: SystemTime, payload: Value) {
        if !self.settings.emit {
            return;
        }
        let Source { key, terms, vendor } = source;
        let mut event = envelope(&key.tenant, vendor, key.run.to_string(), event_type, at, payload);
        // Microseconds, since a run may go on in another process.
        let now = Utc::now().timestamp_micros();
        let last = self.last_sequence.update(Ordering::Relaxed, Ordering::Relaxed, |last| now.max(last + 1));
        event["sequence_number"] = now.max(last + 1).into();
        event["call_id"] = call_id.into();
        event["session_id_origin"] = "observed".into();
        let party =
            |id: &str| json!({"id": praxa_json::text::shorten_name(id, 128), "source": "asserted", "form": "raw"});
        event["principal"] = party(if terms.user_id.is_empty() { &terms.subject } else { &terms.user_id });
        if !terms.organization_id.is_empty() {
            event["organization"] = party(&terms.organization_id);
        }
        if !terms.agent_id.is_empty() {
            event["labels"] = json!([praxa_json::text::shorten_name(&format!("agent:{}", terms.agent_id), 64)]);
        }
        self.outbox.push(event);
    }
}

impl Observed {
    pub fn end(mut self, called: &Called) {
        let is_tool = self.call_id.is_some();
        let captures = self.emitter.settings.capture_results;
        let (error_type, body) = match &called.outcome {
            CallOutcome::Completed { result_json, .. } => {
                // Resource bodies and rendered prompts are never captured.
                return self.finish(
                    "end",
                    match (is_tool, captures) {
                        (true, true) => json!({"result": praxa_run::images::without_large(result_json)}),
                        (true, false) => json!({"result_capture": "off"}),
                        (false, _) if self.kind.ends_with("list") => json!({"count": called.listed}),
                        (false, _) => json!({}),
                    },
                );
            }
            CallOutcome::Failed { message } => {
                let error_type = called.error_code.map_or("tool_error".to_owned(), |code| code.to_string());
                (error_type, if captures { message.as_str() } else { "" })
            }
            CallOutcome::NeedsInput { .. } | CallOutcome::Tasked { .. } => return self.finish("end", json!({})),
            CallOutcome::NotSent { message } => ("not_sent".to_owned(), message.as_str()),
            CallOutcome::NeedsConnection { question } => ("not_sent".to_owned(), question.text.as_str()),
            CallOutcome::TooLate => ("not_sent".to_owned(), "It could not be sent in time."),
            CallOutcome::TimedOut => ("timeout".to_owned(), "The server did not answer in time."),
            CallOutcome::Lost { message } => ("no_response".to_owned(), message.as_str()),
        };
        let mut error = json!({"error_type": error_type, "error_body": praxa_json::text::clip(body, 2000)});
        if is_tool && !captures {
            error["result_capture"] = "off".into();
        }
        self.finish("error", error);
    }

    fn finish(&mut self, phase: &str, mut payload: Value) {
        let Some(Value::Object(subject)) = self.subject.take() else { return };
        subject.into_iter().for_each(|(name, value)| payload[name] = value);
        payload["duration_ms"] = (self.started.elapsed().as_millis() as u64).into();
        let event_type = format!("{}_{phase}", self.kind);
        self.emitter.emit(&self.source, &event_type, self.call_id.as_deref(), SystemTime::now(), payload);
    }
}

impl Drop for Observed {
    fn drop(&mut self) {
        if self.subject.is_some() {
            self.finish("error", json!({"error_type": "cancelled", "error_body": "The run stopped waiting."}));
        }
    }
}
