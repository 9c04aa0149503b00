//! A server's requests for a person's input, in each form that MCP has had.
//!
//! Since 2026-07-28 a server answers that it needs input, and is called again. Before that it asked while it held the call
//! open. Revision 2025-11-25 also has an error that names a page to visit first.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use praxa_json::text::clip;
use praxa_run::{CallOutcome, events::Question};
use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{ClientConfig, ElicitRequestParams, ElicitResult, ProgressNotificationParam, ProgressToken},
    service::{NotificationContext, RequestContext},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::Instant,
};

/// The member of `_meta` that tells one call from another.
pub const CALL_KEY: &str = "praxa/idempotencyKey";
pub(crate) const URL_REQUIRED: i32 = -32042;
const MAX_TEXT_CHARS: usize = 4000;
const MAX_FORM_BYTES: usize = 64 << 10;
const MAX_URL_BYTES: usize = 8 << 10;
/// A server may still ask about a call that we have given up.
const UNCLEAR_AFTER_ABANDONING: Duration = Duration::from_secs(300);

/// A question that a server holds a call open for. Dropping it tells the server that no answer is coming.
pub struct Inquiry {
    pub question: Question,
    /// Takes an MCP `ElicitResult`.
    pub reply: oneshot::Sender<Value>,
}

/// The calls in flight on one connection. It serves every tenant, so a question must reach its own call or none.
#[derive(Default)]
pub(crate) struct OpenCalls {
    by_key: HashMap<String, mpsc::Sender<Inquiry>>,
    pub by_progress_token: HashMap<ProgressToken, Arc<Notify>>,
    unclear_until: Option<Instant>,
}

pub(crate) struct OpenCall {
    calls: Arc<Mutex<OpenCalls>>,
    key: String,
    pub inquiries: mpsc::Receiver<Inquiry>,
    pub is_answered: bool,
}

pub(crate) struct Listener {
    pub config: ClientConfig,
    pub calls: Arc<Mutex<OpenCalls>>,
}

impl Listener {
    pub fn open(&self, key: &str) -> OpenCall {
        let (sender, inquiries) = mpsc::channel(8);
        self.calls.lock().by_key.insert(key.to_owned(), sender);
        OpenCall { calls: self.calls.clone(), key: key.to_owned(), inquiries, is_answered: false }
    }

    /// Standard input does not say which call a question is about, so there it must be the only one.
    fn call_for(&self, key: Option<&str>) -> Option<mpsc::Sender<Inquiry>> {
        let calls = self.calls.lock();
        let is_clear = calls.by_key.len() == 1 && calls.unclear_until.is_none_or(|until| until < Instant::now());
        key.map_or(calls.by_key.values().next().filter(|_| is_clear), |key| calls.by_key.get(key)).cloned()
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let mut calls = self.calls.lock();
        calls.by_key.remove(&self.key);
        if !self.is_answered {
            calls.unclear_until = Some(Instant::now() + UNCLEAR_AFTER_ABANDONING);
        }
    }
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        self.config.clone()
    }

    async fn on_progress(&self, progress: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.calls
            .lock()
            .by_progress_token
            .get(&progress.progress_token)
            .into_iter()
            .for_each(|call| call.notify_one());
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let (request, meta) = (json!(request), json!(context.meta));
        let call = self.call_for(meta[CALL_KEY].as_str().or(request["_meta"][CALL_KEY].as_str()));
        let call = call.ok_or_else(|| {
            ErrorData::invalid_request("The client cannot tell which call this question is about.", None)
        })?;
        let question = question_of(&request, praxa_json::sha256_hex(format!("{:?}", Instant::now())));
        let (question, (reply, replied)) =
            (question.map_err(|fault| ErrorData::invalid_params(fault, None))?, oneshot::channel());
        _ = call.try_send(Inquiry { question, reply });
        let response =
            context.ct.run_until_cancelled(replied).await.and_then(Result::ok).unwrap_or(json!({"action": "cancel"}));
        serde_json::from_value(response).map_err(|_| ErrorData::internal_error("The answer cannot be sent.", None))
    }
}

fn question_of(request: &Value, key: String) -> Result<Question, &'static str> {
    let text = clip(request["message"].as_str().unwrap_or_default(), MAX_TEXT_CHARS);
    if request["mode"] == "url" {
        let url = request["url"]
            .as_str()
            .filter(|url| url.len() <= MAX_URL_BYTES)
            .and_then(|url| reqwest::Url::parse(url).ok());
        let url =
            url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or("its URL is not that of a web page")?;
        return Ok(Question { text, key, url: url.into(), ..Question::default() });
    }
    let schema_json =
        Some(&request["requestedSchema"]).filter(|schema| schema.is_object()).ok_or("it has no form")?.to_string();
    (schema_json.len() <= MAX_FORM_BYTES).then_some(()).ok_or("its form is larger than 64 KiB")?;
    Ok(Question { text, key, schema_json, ..Question::default() })
}

fn outcome(questions: impl Iterator<Item = Result<Question, &'static str>>, state: Option<String>) -> CallOutcome {
    match questions.collect() {
        Ok(questions) => CallOutcome::NeedsInput { questions, state },
        Err(fault) => {
            CallOutcome::Failed { message: format!("The tool asked for input that a run cannot give: {fault}.") }
        }
    }
}

/// Of an `InputRequiredResult`.
pub(crate) fn required(result: &Value) -> CallOutcome {
    let questions = result["inputRequests"].as_object().into_iter().flatten().map(|(key, request)| {
        (request["method"] == "elicitation/create").then_some(()).ok_or("it is not a question for a person")?;
        question_of(&request["params"], key.clone())
    });
    outcome(questions, result["requestState"].as_str().map(str::to_owned))
}

/// Of the data of a [`URL_REQUIRED`] error.
pub(crate) fn pages_to_visit(data: &Value) -> Option<CallOutcome> {
    let pages = data["elicitations"].as_array().filter(|pages| !pages.is_empty())?;
    Some(outcome(pages.iter().map(|page| question_of(page, String::new())), None))
}

/// Marks a question with the call on whose response stream it came.
pub(crate) fn attributed(message: String, call_key: Option<&str>) -> String {
    let parsed =
        call_key.filter(|_| message.contains("elicitation")).and_then(|_| serde_json::from_str::<Value>(&message).ok());
    match parsed.filter(|parsed| parsed["method"] == "elicitation/create" && parsed["params"].is_object()) {
        Some(mut question) => {
            question["params"]["_meta"] = json!({CALL_KEY: call_key});
            question.to_string()
        }
        None => message,
    }
}
