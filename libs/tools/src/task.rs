//! Calls that a server does as tasks.
//!
//! In revision 2025-11-25 the client asks for a task, and fetches its result apart. From 2026-07-28 on the server
//! decides, and the result and any questions come with the task's state.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use praxa_json::text::clip;
use praxa_run::CallOutcome;
use rmcp::{ServiceError, model::ErrorCode};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{
    Called, Server, ToolCall,
    call::describe,
    connect::{Connection, http_fault},
    http::HttpFault,
    input,
};

const MAX_ID_BYTES: usize = 4096;
/// In place of a state. A worker finds the connection that has replaced ours, or asks for one.
const NO_TOKEN: &str = "no token";
const POLL_TIMEOUT: Duration = Duration::from_secs(5);
/// A watch is promised for as long as it has lasted, within these. Each promise is a commit, and a lapsed one a delay.
const PROMISES: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(120)];

#[derive(Clone)]
pub struct Task {
    pub id: String,
    pub deadline: SystemTime,
}

/// Polls a task on the connection that made it, since many servers know it on no other.
pub struct TaskWatch {
    server: Arc<Server>,
    connection: Arc<Connection>,
    _user: TaskTrackerToken,
    call: ToolCall,
    task: Task,
    pause: Duration,
    began: Instant,
}

pub(crate) fn is_required(definition: &Value) -> bool {
    definition["execution"]["taskSupport"] == "required"
}

pub(crate) fn id_in(result: &Value) -> Option<&str> {
    let task = result.get("task").unwrap_or(result);
    task["taskId"].as_str().filter(|id| id.len() <= MAX_ID_BYTES && task["status"].is_string())
}

impl From<TaskWatch> for Called {
    fn from(watch: TaskWatch) -> Self {
        let outcome = watch.promise(watch.span());
        Self { watch: Some(watch), ..outcome.into() }
    }
}

impl TaskWatch {
    pub(crate) fn new(
        server: &Arc<Server>,
        connection: Arc<Connection>,
        call: ToolCall,
        task: Task,
        state: &Value,
    ) -> Self {
        let (call, _user) = (ToolCall { send_by: None, extend: None, ..call }, connection.users.token());
        let pause = pause_in(state.get("task").unwrap_or(state));
        Self { server: server.clone(), connection, _user, call, task, pause, began: Instant::now() }
    }

    /// Polls until there is something to record: the task's end, that it needs a worker, or that it is still watched.
    pub async fn next(&mut self) -> CallOutcome {
        let renew_at = Instant::now() + self.span() / 3;
        while let Some(left) = renew_at.checked_duration_since(Instant::now()) {
            let until_deadline = self.task.deadline.duration_since(SystemTime::now()).unwrap_or_default();
            sleep(self.pause.max(self.began.elapsed() / 50).min(left).min(until_deadline)).await;
            match self.look().await {
                Ok(state) if state == NO_TOKEN || self.has_new_question(&state) => return self.needs_worker(),
                Ok(_) => {}
                Err(outcome) => return outcome,
            }
        }
        self.promise(self.span())
    }

    pub fn needs_worker(&self) -> CallOutcome {
        self.promise(Duration::ZERO)
    }

    /// A request, which the server need not heed.
    pub async fn cancel(&self) {
        _ = self.ask("tasks/cancel", json!({})).await;
    }

    /// By a worker, which can put the task's questions to a person.
    pub(crate) async fn resume(mut self) -> Called {
        let state = match self.look().await {
            Ok(state) if state["status"] == "input_required" => state,
            Ok(_) => return self.into(),
            Err(outcome) => return outcome.into(),
        };
        if !self.server.may_ask {
            return self.give_up("It asked for input, and this run takes no questions").await.into();
        } else if !self.connection.is_modern() {
            // The questions come while the result is waited for.
            return self.fetch_result().await.map_or_else(|| self.into(), Called::from);
        }
        if self.has_new_question(&state) {
            return match input::required(&state) {
                CallOutcome::Failed { message } => self.give_up(message.trim_end_matches('.')).await.into(),
                questions => questions.into(),
            };
        }
        if !matches!(self.ask("tasks/update", json!({"inputResponses": self.call.input_responses})).await, Some(Ok(_)))
        {
            // The watch then takes the questions for new ones, and a worker sends the answers again.
            self.call.input_responses.clear();
        }
        self.into()
    }

    fn has_new_question(&self, state: &Value) -> bool {
        let mut asked = state["inputRequests"].as_object().into_iter().flatten();
        state["status"] == "input_required"
            && (!self.connection.is_modern() || asked.any(|(key, _)| !self.call.input_responses.contains_key(key)))
    }

    /// The state of a task that goes on, which is null if the server cannot be asked now. Else what came of it.
    async fn look(&mut self) -> Result<Value, CallOutcome> {
        if self.connection.is_closed() {
            self.reconnect().await;
        }
        let mut state = match self.ask("tasks/get", json!({})).await {
            Some(Ok(state)) => state,
            Some(Err(ServiceError::McpError(error))) if error.code != ErrorCode::INTERNAL_ERROR => {
                return Err(self.lost(&format!("The server no longer knows it: {}", clip(&error.message, 200))));
            }
            Some(Err(ServiceError::TransportSend(error)))
                if matches!(http_fault(&error), Some(HttpFault::SessionGone)) =>
            {
                self.reconnect().await;
                Value::Null
            }
            Some(Err(ServiceError::TransportSend(error)))
                if matches!(http_fault(&error), Some(HttpFault::NoToken(_))) =>
            {
                json!(NO_TOKEN)
            }
            Some(Err(_)) | None => Value::Null,
        };
        self.pause = pause_in(&state);
        let ending = match state["status"].as_str().unwrap_or_default() {
            "cancelled" => Some(self.lost("It was cancelled at the server")),
            "completed" | "failed" if !self.connection.is_modern() => self.fetch_result().await,
            "completed" => Some(self.server.read_result(&self.call, state["result"].take())),
            "failed" => Some(CallOutcome::Failed {
                message: clip(state["error"]["message"].as_str().unwrap_or("It failed."), 4096),
            }),
            _ => None,
        };
        match ending {
            Some(outcome) => Err(outcome),
            None if SystemTime::now() >= self.task.deadline => Err(self.give_up("It did not end in time").await),
            None => Ok(state),
        }
    }

    /// `None` if the answer did not come, and can be asked for again.
    async fn fetch_result(&self) -> Option<CallOutcome> {
        let params = json!({"taskId": self.task.id});
        match self.server.listen(&self.connection, &self.call, "tasks/result", params).await? {
            Ok(result) => Some(self.server.read_result(&self.call, result)),
            // Such an error may be the call's own, or say that the task has gone.
            Err(error @ ServiceError::McpError(_))
                if matches!(self.server.read_error(&error).outcome, CallOutcome::Failed { .. }) =>
            {
                Some(self.lost(&describe(&error)))
            }
            Err(_) => None,
        }
    }

    async fn ask(&self, method: &str, mut params: Value) -> Option<Result<Value, ServiceError>> {
        params["taskId"] = json!(self.task.id);
        timeout(POLL_TIMEOUT, self.connection.ask(method, params, &self.call, None)).await.ok()
    }

    async fn reconnect(&mut self) {
        if let Ok(Ok(connection)) = timeout(POLL_TIMEOUT, self.server.connection(Some(&self.connection))).await {
            (self._user, self.connection) = (connection.users.token(), connection);
        }
    }

    async fn give_up(&self, cause: &str) -> CallOutcome {
        self.cancel().await;
        self.lost(cause)
    }

    fn lost(&self, cause: &str) -> CallOutcome {
        CallOutcome::Lost { message: format!("The task on {} gave no result. {cause}.", self.server.name()) }
    }

    fn span(&self) -> Duration {
        self.began.elapsed().clamp(PROMISES[0], PROMISES[1])
    }

    fn promise(&self, span: Duration) -> CallOutcome {
        let deadline_ms = self.task.deadline.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        CallOutcome::Tasked { task_id: self.task.id.clone(), deadline_ms, watch_ms: span.as_millis() as u64 }
    }
}

fn pause_in(state: &Value) -> Duration {
    let asked = state["pollIntervalMs"].as_u64().or(state["pollInterval"].as_u64());
    Duration::from_millis(asked.unwrap_or(1000).max(200))
}
