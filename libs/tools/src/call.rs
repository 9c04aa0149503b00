//! Calling a tool, and telling whether it may have run.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture};
use praxa_contract::ForeignSchema;
use praxa_json::text::clip;
use praxa_run::CallOutcome;
use rmcp::{ServiceError, model::ErrorCode};
use serde_json::{Map, Value, json};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep_until, timeout, timeout_at},
};

use crate::{
    Inquiry, Operation, Server, Task, TaskWatch,
    connect::{Connection, http_fault},
    http::{HttpFault, SENT_BY_SERVER},
    input, result, stdio, task,
};

/// Puts on record that a write may be running until a time. False if that could not be done.
pub type Extend = Arc<dyn Fn(SystemTime) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone, Default)]
pub struct ToolCall {
    pub operation: Operation,
    /// What the server calls the tool.
    pub name: String,
    pub arguments: Map<String, Value>,
    pub meta: Map<String, Value>,
    pub output_schema: Option<Arc<ForeignSchema>>,
    /// Set for a write. It is not sent after this time.
    pub send_by: Option<SystemTime>,
    /// It starts again after each question, and after each report of progress.
    pub timeout: Duration,
    /// A write gets no more time than its timeout until this has said yes.
    pub extend: Option<Extend>,
    pub needs_task: bool,
    /// The server has taken the call on already, so it is asked about this and not called.
    pub task: Option<Task>,
    /// What the server asked for when it was last called.
    pub input_responses: Map<String, Value>,
    pub request_state: Option<String>,
    /// Takes the questions that the server asks meanwhile, each with this tag.
    pub inquiries: Option<(String, mpsc::Sender<(String, Inquiry)>)>,
}

pub struct Called {
    pub outcome: CallOutcome,
    /// The code of a JSON-RPC error.
    pub error_code: Option<i32>,
    /// How many resources or prompts were listed.
    pub listed: usize,
    /// Set when the outcome is a task.
    pub watch: Option<TaskWatch>,
}

impl From<CallOutcome> for Called {
    fn from(outcome: CallOutcome) -> Self {
        Self { outcome, error_code: None, listed: 0, watch: None }
    }
}

impl ToolCall {
    async fn extend_by(&self, time: Duration) -> bool {
        match &self.extend {
            Some(extend) => extend(SystemTime::now() + time).await,
            None => true,
        }
    }
}

impl Server {
    /// Dropping the future tells the server to stop, so a write's future must be awaited.
    pub fn call(self: &Arc<Self>, call: ToolCall) -> BoxFuture<'_, Called> {
        Box::pin(async move {
            let not_sent = |cause: &str| {
                CallOutcome::NotSent { message: format!("The call was not made: {}: {cause}.", self.name()) }.into()
            };
            let mut expired = None;
            loop {
                let connecting = timeout_at(
                    Instant::now() + self.config.startup_timeout_seconds.0,
                    self.connection(expired.as_ref()),
                );
                let connection = match connecting.await {
                    Ok(Ok(connection)) => connection,
                    Ok(Err(cause)) => return not_sent(&cause),
                    Err(_) => return not_sent("it did not start in time"),
                };
                if let Some(task) = call.task.clone() {
                    return TaskWatch::new(self, connection, call, task, &Value::Null).resume().await;
                }
                // Its answer may be lost, and its task run all the same.
                if call.needs_task && !call.extend_by(self.config.task_timeout_seconds.0).await {
                    return CallOutcome::TooLate.into();
                }
                if call.send_by.is_some_and(|send_by| SystemTime::now() > send_by) {
                    return CallOutcome::TooLate.into();
                }
                let error = match self.send(&connection, &call).await {
                    None => return self.give_up(connection, call).await,
                    Some(Ok(answer)) => return self.read(connection, call, answer),
                    Some(Err(error)) => error,
                };
                let fault = if let ServiceError::TransportSend(error) = &error { http_fault(error) } else { None };
                return match fault {
                    Some(HttpFault::SessionGone) if expired.is_none() => {
                        expired = Some(connection);
                        continue;
                    }
                    Some(HttpFault::TooLate) => CallOutcome::TooLate.into(),
                    Some(fault) if !matches!(fault, HttpFault::Lost(_)) => not_sent(&fault.to_string()),
                    _ => self.read_error(&error),
                };
            }
        })
    }

    /// `None` if it timed out.
    async fn send(&self, connection: &Connection, call: &ToolCall) -> Option<Result<Value, ServiceError>> {
        let (method, mut params) = (call.operation.method(), Value::from(call.arguments.clone()));
        if call.operation == Operation::CallTool {
            params = json!({"name": call.name, "arguments": params});
            if !call.input_responses.is_empty() {
                params["inputResponses"] = call.input_responses.clone().into();
            }
            if let Some(state) = &call.request_state {
                params["requestState"] = json!(state);
            }
            if call.needs_task && !connection.is_modern() {
                params["task"] = json!({"ttl": self.config.task_timeout_seconds.ms() * 2});
            }
        }
        self.listen(connection, call, method, params).await
    }

    /// Waits for a request's answer, and meanwhile passes its questions on and heeds its progress.
    pub(crate) async fn listen(
        &self,
        connection: &Connection,
        call: &ToolCall,
        method: &str,
        params: Value,
    ) -> Option<Result<Value, ServiceError>> {
        let key = call.meta.get(input::CALL_KEY).and_then(Value::as_str).unwrap_or_default();
        let (mut open, progress) = (connection.service.service().open(key), Arc::new(Notify::new()));
        let mut sending = std::pin::pin!(connection.ask(method, params, call, Some(progress.clone())));
        let longest = self.config.max_timeout(call.timeout);
        let (mut since, mut heard_at, mut is_extended) = (Instant::now(), None, false);
        let mut extending = pending().boxed();
        let answered = loop {
            let deadline = (heard_at.filter(|_| is_extended).unwrap_or(since) + call.timeout).min(since + longest);
            let Inquiry { question, reply } = tokio::select! {
                answered = &mut sending => break answered,
                Some(inquiry) = open.inquiries.recv() => inquiry,
                () = progress.notified() => {
                    if heard_at.replace(Instant::now()).is_none() {
                        extending = call.extend_by(longest.saturating_sub(since.elapsed())).boxed();
                    }
                    continue;
                }
                is_granted = &mut extending => {
                    (is_extended, extending) = (is_granted, pending().boxed());
                    continue;
                }
                () = sleep_until(deadline) => {
                    // A command's write is quiet only once the command has ended.
                    if is_extended && connection.process.is_none() {
                        call.extend_by(Duration::ZERO).await;
                    }
                    return None;
                }
            };
            let Some((tag, inquiries)) = &call.inquiries else { continue };
            let (own_reply, replied) = oneshot::channel();
            _ = inquiries.send((tag.clone(), Inquiry { question, reply: own_reply })).await;
            tokio::select! {
                answered = &mut sending => break answered,
                response = replied => drop(response.map(|response| reply.send(response))),
            }
            (since, heard_at, is_extended, extending) = (Instant::now(), None, false, pending().boxed());
        };
        open.is_answered = true;
        Some(answered)
    }

    /// A write may still be waiting in a busy command's pipe, and would run long after it was given up. So the command
    /// gets no new calls, and is ended once its others have.
    async fn give_up(&self, connection: Arc<Connection>, call: ToolCall) -> Called {
        if call.send_by.is_some() && connection.process.is_some() {
            connection.users.close();
            let patience = if connection.users.is_empty() { Duration::ZERO } else { self.config.longest_call() };
            let until = Instant::now() + patience;
            let may_wait = timeout(stdio::ENDING, call.extend_by(patience + stdio::ENDING * 2)).await.unwrap_or(false);
            let ending = tokio::spawn(async move {
                if may_wait {
                    _ = timeout_at(until, connection.users.wait()).await;
                }
                connection.process.as_ref().expect("it was there a moment ago").end().await;
                call.extend_by(Duration::ZERO).await;
            });
            if !may_wait {
                _ = timeout(stdio::ENDING, ending).await;
            }
        }
        CallOutcome::TimedOut.into()
    }

    fn read(self: &Arc<Self>, connection: Arc<Connection>, call: ToolCall, answer: Value) -> Called {
        if call.operation != Operation::CallTool {
            let (result, listed) = call.operation.result(answer);
            return Called { listed, ..self.read_result(&call, result).into() };
        }
        if let Some(id) = task::id_in(&answer) {
            let task = Task { id: id.to_owned(), deadline: SystemTime::now() + self.config.task_timeout_seconds.0 };
            return TaskWatch::new(self, connection, call, task, &answer).into();
        }
        let outcome = match answer["resultType"].as_str() {
            Some("input_required") if self.may_ask => input::required(&answer),
            Some("input_required") => CallOutcome::Failed {
                message: "The tool asked for further input, and this run takes no questions.".to_owned(),
            },
            _ => self.read_result(&call, answer),
        };
        outcome.into()
    }

    pub(crate) fn read_result(&self, call: &ToolCall, mut result: Value) -> CallOutcome {
        let is_bare = result
            .as_object()
            .is_some_and(|members| members.keys().all(|name| name == "_meta" || name == "resultType"));
        if result["content"].is_null()
            && (is_bare || result.get("structuredContent").or(result.get("isError")).is_some())
        {
            result["content"] = json!([]);
        } else if !result["content"].is_array() {
            return CallOutcome::Lost { message: format!("The answer of {} is not a tool's result.", self.name()) };
        }
        result::outcome(result, call.output_schema.as_deref(), self.config.max_result_bytes)
    }

    pub(crate) fn read_error(&self, error: &ServiceError) -> Called {
        match error {
            ServiceError::McpError(answer)
                if self.may_ask
                    && answer.code.0 == input::URL_REQUIRED
                    && let Some(outcome) = answer.data.as_ref().and_then(input::pages_to_visit) =>
            {
                outcome.into()
            }
            ServiceError::McpError(answer)
                if answer.code != ErrorCode::INTERNAL_ERROR
                    || self.config.url.is_none()
                    || answer.data == Some(json!(SENT_BY_SERVER)) =>
            {
                let pages = answer.data.iter().filter_map(|data| data["elicitations"].as_array()).flatten();
                let links = String::from_iter(pages.filter_map(|page| Some(format!(" {}", page["url"].as_str()?))));
                let message = clip(&format!("{}{links}", answer.message), 4096);
                Called { error_code: Some(answer.code.0), ..CallOutcome::Failed { message }.into() }
            }
            _ => CallOutcome::Lost { message: format!("No answer came from {}: {}.", self.name(), describe(error)) }
                .into(),
        }
    }
}

pub(crate) fn describe(error: &ServiceError) -> String {
    match error {
        ServiceError::TransportSend(error) if let Some(fault) = http_fault(error) => fault.to_string(),
        ServiceError::TransportSend(_) | ServiceError::TransportClosed => "the connection closed".to_owned(),
        ServiceError::McpError(error) => clip(&error.message, 200),
        other => clip(&other.to_string(), 200),
    }
}
