//! Model and tool calls, started once their intent is committed.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use backon::{ConstantBuilder, Retryable};
use futures::FutureExt;
use praxa_contract::stored_json;
use praxa_run::{Call, CallOutcome, Effect, Executor, Input, Run, RunKey};
use praxa_service::{family, telemetry};
use praxa_tools::{Extend, Inquiry, Server, Task, Tool, ToolCall};
use serde_json::{Map, Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tracing::Instrument;

use crate::{Shared, model_call::ModelSupply, observe, streaming::Reporter, supplies::Supplies, task_watch};

/// A write's result is offered to its run once a second, this often, after its worker has gone.
const MAX_LATE_TRIES: usize = 600;

/// With its call's id.
type CallInquiry = (String, Inquiry);

/// Dropping it stops the model call and any reads. Writes run on, and report to the log themselves.
pub struct Effects {
    shared: Arc<Shared>,
    tasks: JoinSet<Vec<Input>>,
    /// Kept apart, since a message withdraws it and the run goes on.
    model_call: JoinSet<Input>,
    pub reporter: Reporter,
    /// By call id. Tells a write that its result is committed.
    confirmations: HashMap<String, oneshot::Sender<()>>,
    /// The questions that servers hold calls open for.
    inquiries: (mpsc::Sender<CallInquiry>, mpsc::Receiver<CallInquiry>),
    /// By the question's key.
    replies: HashMap<String, oneshot::Sender<Value>>,
}

impl Effects {
    pub fn new(shared: Arc<Shared>, key: RunKey) -> Self {
        Self {
            reporter: Reporter::new(shared.clone(), key),
            shared,
            tasks: JoinSet::new(),
            model_call: JoinSet::new(),
            confirmations: HashMap::new(),
            inquiries: mpsc::channel(praxa_run::MAX_CALLS_PER_STEP),
            replies: HashMap::new(),
        }
    }

    /// Stops a model call that someone else has ended.
    pub fn drop_withdrawn(&mut self, run: &Run) {
        if run.model_call.is_none() {
            self.model_call.abort_all();
            self.model_call.detach_all();
            self.reporter.drop_call();
        }
    }

    /// Gives servers their answers. Call it only when all that [`next`](Self::next) gave is committed or refused.
    pub fn pass_on_answers(&mut self, run: &Run, is_draining: bool) {
        for (key, reply) in std::mem::take(&mut self.replies) {
            let mut asked = run.open_calls().flat_map(|call| &call.asked);
            match asked.find(|asked| asked.key() == key).map(|asked| asked.response()) {
                Some(Some(response)) => _ = reply.send(response),
                Some(None) if !is_draining => _ = self.replies.insert(key, reply),
                Some(None) | None => {}
            }
        }
    }

    pub fn start(&mut self, effect: Effect, run: &Run, supplies: &mut Supplies) {
        match effect {
            Effect::CallModel => {
                self.call_model(run, supplies.take_model().expect("a model call starts from its supply"))
            }
            Effect::CallTool { call_id } => {
                self.call_tool(run, run.call(&call_id).expect("it has just started"), supplies)
            }
        }
    }

    /// What has come of the effects since it was last asked. Commit that before asking again. Safe to cancel.
    pub async fn next(&mut self) -> Vec<Input> {
        let ended = tokio::select! {
            biased;
            Some(ended) = self.model_call.join_next() => ended.map(|input| vec![input]),
            Some(ended) = self.tasks.join_next() => ended,
            Some((call_id, Inquiry { question, reply })) = self.inquiries.1.recv() => {
                self.replies.insert(question.key.clone(), reply);
                return vec![Input::ToolAsked { call_id, question }];
            }
            progress = self.reporter.due() => return vec![progress],
        };
        let all_ended = std::iter::successors(Some(ended), |_| self.tasks.try_join_next());
        // After a panic the worker must go, so that its successor treats the call as lost.
        let ended: Vec<_> = all_ended.flat_map(|joined| joined.expect("a call does not panic")).collect();
        self.reporter.report().into_iter().chain(ended).collect()
    }

    /// These inputs are in the log.
    pub fn confirm(&mut self, committed: &[Input]) {
        for input in committed {
            if let Input::CallEnded { call_id, .. } = input
                && let Some(confirmation) = self.confirmations.remove(call_id)
            {
                _ = confirmation.send(());
            }
        }
    }

    fn call_model(&mut self, run: &Run, supply: ModelSupply) {
        let (span, model) = (observe::model_span(run), run.model().id.clone());
        let (run, shared, output) = (run.clone(), self.shared.clone(), self.reporter.begin_call());
        let calling = async move { supply.call(&shared, &run, |progress| output.add(progress)).await };
        self.model_call.spawn(observe::model_call(span, model, calling));
    }

    fn call_tool(&mut self, run: &Run, call: &Call, supplies: &Supplies) {
        let (server, tool) = supplies.tool_of(call).cloned().expect("a tool call starts from its clearance");
        let call_id = call.id().to_owned();
        let span = observe::tool_span(&tool, &call_id, server.is_none());
        match call.executor {
            Executor::Server => self.call_server(run, call, server.expect("it was located there"), &tool, span),
            Executor::Memory => {
                let (run, call, shared) = (run.clone(), call.clone(), self.shared.clone());
                self.tasks.spawn(async move { shared.use_memory(&run, &call).await }.instrument(span));
            }
            Executor::Library => {
                let (run, call, shared) = (run.clone(), call.clone(), self.shared.clone());
                self.tasks.spawn(async move { shared.use_library(&run, &call).await }.instrument(span));
            }
            Executor::Telemetry => {
                let outcome = self.shared.emitter.report_friction(run, call);
                self.tasks.spawn(async { vec![Input::CallEnded { call_id, outcome }] });
            }
            Executor::Toolbox => {
                let (run, call, shared) = (run.clone(), call.clone(), self.shared.clone());
                let calling = async move {
                    vec![Input::CallEnded { call_id, outcome: shared.toolbox.execute(&run, &call).await }]
                };
                self.tasks.spawn(calling.instrument(span));
            }
            Executor::Child | Executor::Person | Executor::Caller(_) => {
                unreachable!("the run parks for these, and has no effect")
            }
        }
    }

    fn call_server(&mut self, run: &Run, call: &Call, server: Arc<Server>, tool: &Tool, span: tracing::Span) {
        let (call_id, intent) = (call.id().to_owned(), call.last_start.clone().unwrap_or_default());
        let meta = [
            (praxa_tools::CALL_KEY, call.digest.clone()),
            ("praxa/tenantId", run.key.tenant.clone()),
            ("praxa/subject", run.terms.subject.clone()),
            ("praxa/userId", run.terms.user_id.clone()),
            ("praxa/runId", run.key.run.to_string()),
            ("praxa/toolCallId", call_id.clone()),
            ("traceparent", telemetry::traceparent(&span)),
        ];
        let request = ToolCall {
            operation: tool.operation,
            name: tool.own_name.clone(),
            arguments: stored_json(&call.proposed.arguments_json).as_object().cloned().unwrap_or_else(Map::new),
            meta: meta
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| (name.to_owned(), json!(value)))
                .collect(),
            output_schema: tool.output_schema.clone(),
            send_by: (!call.is_read_only()).then(|| time_at(intent.send_by_ms)),
            extend: (!call.is_read_only()).then(|| self.extender(&run.key, call)),
            needs_task: tool.needs_task,
            task: call.task.as_ref().map(|task| Task { id: task.task_id.clone(), deadline: time_at(task.deadline_ms) }),
            timeout: Duration::from_millis(intent.timeout_ms),
            input_responses: call.input_responses(),
            request_state: call.resumption.as_ref().and_then(|resumption| resumption.request.state.clone()),
            inquiries: (run.terms.asks_questions && !run.is_rehearsal())
                .then(|| (call_id.clone(), self.inquiries.0.clone())),
        };
        let observed = self.shared.emitter.start(run, call, tool);
        let (shared, key, id, attempt) = (self.shared.clone(), run.key.clone(), call_id.clone(), call.attempts);
        let may_need_connection = (server.config.auth.is_some() && !run.is_rehearsal()).then(|| run.clone());
        let calling = async move {
            let called = server.call(request).await;
            observed.end(&called);
            if let Some(task) = called.watch {
                shared.tasks.spawn(task_watch::watch(shared.clone(), key, id, attempt, task));
            } else if let (CallOutcome::NotSent { .. }, Some(run)) = (&called.outcome, may_need_connection)
                && let Ok(Some(question)) =
                    shared.toolbox.connections.question(&shared.context.config, &run, &id, &server).await
            {
                return CallOutcome::NeedsConnection { question };
            }
            called.outcome
        };
        let calling = observe::tool_call(span, calling);
        if call.is_read_only() {
            self.tasks.spawn(async move { vec![Input::CallEnded { call_id, outcome: calling.await }] });
        } else {
            self.write(run.key.clone(), call_id, call.attempts, calling);
        }
    }

    /// It appends by itself, since a write outlives a worker that loses its run.
    fn extender(&self, key: &RunKey, call: &Call) -> Extend {
        let (shared, key, call_id, attempt) = (self.shared.clone(), key.clone(), call.id().to_owned(), call.attempts);
        Arc::new(move |until| {
            let (shared, key, call_id) = (shared.clone(), key.clone(), call_id.clone());
            let until_ms = until.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
            let extending = async move {
                let extend = Input::Extend { call_id: call_id.clone(), attempt, until_ms };
                let run = family::deliver(&shared.log, &key, extend).await.ok()?.run?;
                run.call(&call_id)?.extensions.get(&attempt).copied()
            };
            extending.map(move |granted| granted == Some(until_ms)).boxed()
        })
    }

    fn write(
        &mut self,
        key: RunKey,
        call_id: String,
        attempt: u32,
        calling: impl Future<Output = CallOutcome> + Send + 'static,
    ) {
        let ((answer, answered), (confirmation, confirmed)) = (oneshot::channel(), oneshot::channel());
        self.confirmations.insert(call_id.clone(), confirmation);
        let (shared, late_id) = (self.shared.clone(), call_id.clone());
        self.shared.tasks.spawn(async move {
            let outcome = calling.await;
            _ = answer.send(outcome.clone());
            if confirmed.await.is_err() {
                shared.report_late(&key, Input::CallEndedLate { call_id: late_id, attempt, outcome }).await;
            }
        });
        self.tasks.spawn(async move {
            let outcome =
                answered.await.unwrap_or_else(|_| CallOutcome::Lost { message: "The call failed.".to_owned() });
            vec![Input::CallEnded { call_id, outcome }]
        });
    }
}

fn time_at(unix_ms: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_ms.unsigned_abs())
}

impl Shared {
    /// Spares a person the question whether a write happened, when this replica knows.
    pub async fn report_late(&self, key: &RunKey, result: Input) {
        let delivering = (|| family::deliver(&self.log, key, result.clone()))
            .retry(ConstantBuilder::new().with_max_times(MAX_LATE_TRIES));
        if let Err(error) = delivering.when(|_| !self.context.shutdown.is_cancelled()).await {
            tracing::warn!(%error, run_id = %key.run, "a write's result could not be stored");
        }
    }
}
