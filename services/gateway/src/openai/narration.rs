//! A run as either of OpenAI's APIs tells it, with the handing over of its calls.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::http::HeaderMap;
use backon::{ConstantBuilder, Retryable};
use praxa_contract::{
    ErrorCode, Problem,
    event::{EventBody, FinishReason},
    openai::{ChatRun, ChatUsage},
    run::Status,
};
use praxa_proto::api::ClaimCallsRequest;
use praxa_run::{
    events::{Admitted, OutputMode, PromptCall, Proposer},
    functions,
};
use praxa_service::{Result, random_id};
use tokio::time::Instant;

use super::chain::call_id;
use crate::{Gateway, extract::origin, principal::Principal, waiters::Waiter, watch::Events};

/// Those protocols cannot take text back.
const RESTART_NOTICE: &str = "\n\n[The model was interrupted, and starts again.]";

pub enum Piece {
    Text(String),
    /// The run has begun to wait for a person. A client with its own loop gets no text about it.
    Parked(ChatRun, Option<String>),
    /// Nothing has happened for a while.
    Idle,
    End(Result<Answer, Problem>),
}

pub struct Answer {
    pub text: String,
    pub calls: Vec<PromptCall>,
    pub finish_reason: FinishReason,
    pub usage: ChatUsage,
    pub run: ChatRun,
}

#[derive(Clone, Copy)]
pub struct Manner {
    pub streams: bool,
    /// The client runs the calls.
    pub has_own_loop: bool,
    /// Only a value that fits the schema is sent, so its text is held back.
    is_structured: bool,
}

impl Manner {
    pub fn of(terms: &Admitted, streams: bool) -> Self {
        let has_own_loop = terms.proposer() == Proposer::ModelForClient;
        Self { streams, has_own_loop, is_structured: terms.output_mode() == OutputMode::Structured }
    }
}

pub struct Narration {
    gateway: Arc<Gateway>,
    principal: Arc<Principal>,
    headers: HeaderMap,
    events: Events,
    waiter: Option<Waiter>,
    pub manner: Manner,
    claim_hash: String,
    pieces: VecDeque<Piece>,
    told_at: Instant,
    /// What the model last said, and what it is saying.
    texts: [String; 2],
    calls: Vec<PromptCall>,
    /// Some connection has the run's calls.
    is_handed_over: bool,
    usage: ChatUsage,
    ending: Option<Result<FinishReason, Problem>>,
    /// Of the latest model call.
    has_sent_text: bool,
    owes_break: bool,
}

impl Narration {
    pub fn new(
        gateway: Arc<Gateway>,
        principal: Arc<Principal>,
        headers: HeaderMap,
        events: Events,
        waiter: Option<Waiter>,
        manner: Manner,
    ) -> Self {
        Self {
            gateway,
            principal,
            headers,
            events,
            waiter,
            manner,
            claim_hash: random_id::<32>(""),
            pieces: VecDeque::new(),
            told_at: Instant::now(),
            texts: Default::default(),
            calls: Vec::new(),
            is_handed_over: false,
            usage: ChatUsage::default(),
            ending: None,
            has_sent_text: false,
            owes_break: false,
        }
    }

    /// Not to be called after [`Piece::End`].
    pub async fn next(&mut self) -> Piece {
        loop {
            if let Some(piece) = self.pieces.pop_front() {
                self.told_at = Instant::now();
                return piece;
            }
            if let Some(ending) = self.ending.take() {
                self.waiter.take().into_iter().for_each(Waiter::collected);
                return Piece::End(ending.and_then(|finish_reason| self.answer(finish_reason)));
            }
            if let Err(failure) = self.read_on().await {
                let problem = match *failure.0 {
                    // These clients cannot resume, and one that tried again would start another run.
                    problem if self.manner.streams && problem.retryable => {
                        Problem::new(ErrorCode::StreamInterrupted, "The gateway is stopping, or cannot read the run.")
                    }
                    problem => problem,
                };
                let detail = format!("{} The run goes on, at {}.", problem.detail, self.run(Status::Running).url);
                return Piece::End(Err(Problem { detail, ..problem }));
            }
        }
    }

    pub async fn whole(&mut self) -> Result<Answer, Problem> {
        loop {
            if let Piece::End(answer) = self.next().await {
                return answer;
            }
        }
    }

    /// Whether the same request would join this run, and not start another.
    pub fn can_be_joined(&self) -> bool {
        self.waiter.is_some()
    }

    async fn read_on(&mut self) -> Result<()> {
        match self.events.next(self.told_at + self.gateway.context.config.streaming.heartbeat_seconds.0).await? {
            Some(events) => events.into_iter().for_each(|event| self.note(event.body)),
            None => self.pieces.push_back(Piece::Idle),
        }
        let (status, Manner { streams, has_own_loop, .. }) = (self.events.watch.status, self.manner);
        if has_own_loop && status == Status::WaitingCaller && self.calls.is_empty() {
            self.claim().await?;
        } else if !has_own_loop
            && !streams
            && matches!(status, Status::WaitingApproval | Status::WaitingInput | Status::ReconcileRequired)
        {
            // Such a client would time out, and send the request again.
            (self.texts[1], self.ending) = (self.notice(status), Some(Ok(FinishReason::Stop)));
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<()> {
        self.gateway.auth.check_again(&self.headers).await?;
        let request = ClaimCallsRequest {
            caller: Some(self.principal.caller.clone()),
            run_id: self.events.watch.key.run.to_string(),
            claim_hash: self.claim_hash.clone(),
            is_client: true,
            ..ClaimCallsRequest::default()
        };
        let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(60);
        let claiming = (|| self.gateway.peers.claim_calls(request.clone())).retry(pauses);
        let claimed = claiming.when(|failure| failure.0.retryable).await?;
        self.calls.extend(claimed.into_iter().map(|call| PromptCall {
            id: call_id(call.run_id, &call.tool_call_id),
            name: call.tool.strip_prefix(functions::PREFIX).unwrap_or_default().to_owned(),
            arguments_json: call.arguments.to_string(),
            native: None,
        }));
        Ok(())
    }

    fn note(&mut self, event: EventBody) {
        match event {
            EventBody::TextDelta { delta } if !self.manner.is_structured => self.say(delta),
            EventBody::OutputStructured { value, .. } => self.say(value.to_string()),
            EventBody::Retry { .. } => {
                self.texts[1].clear();
                if self.has_sent_text {
                    self.pieces.push_back(Piece::Text(RESTART_NOTICE.to_owned()));
                }
            }
            EventBody::ModelStarted { .. } => {
                self.owes_break |= std::mem::take(&mut self.has_sent_text);
                if !self.texts[1].is_empty() {
                    self.texts[0] = std::mem::take(&mut self.texts[1]);
                }
            }
            EventBody::ApprovalRequired { .. } => self.park(Status::WaitingApproval),
            EventBody::Warning { code, .. } if code == "outcome_unknown" => self.park(Status::ReconcileRequired),
            EventBody::Warning { code, .. } if code == "waiting_input" => self.park(Status::WaitingInput),
            EventBody::ToolStarted { .. } => self.is_handed_over = self.manner.has_own_loop,
            EventBody::Usage { input_tokens, output_tokens, .. } => {
                self.usage = ChatUsage::new(input_tokens, output_tokens)
            }
            EventBody::ResponseFinal { finish_reason } => self.ending = Some(Ok(finish_reason)),
            EventBody::RequestFailed { problem } => self.ending = Some(Err(problem)),
            EventBody::RequestCancelled { reason } => {
                self.ending = Some(Err(Problem::new(ErrorCode::Cancelled, format!("The run was cancelled: {reason}"))));
            }
            _ => {}
        }
    }

    fn say(&mut self, text: String) {
        self.texts[1].push_str(&text);
        let text = self.spaced(text);
        self.pieces.push_back(Piece::Text(text));
    }

    fn park(&mut self, status: Status) {
        self.owes_break |= self.has_sent_text;
        let is_told = !self.manner.is_structured && !self.manner.has_own_loop;
        let notice = is_told.then(|| self.spaced(self.notice(status)));
        self.pieces.push_back(Piece::Parked(self.run(status), notice));
    }

    fn spaced(&mut self, text: String) -> String {
        self.has_sent_text = true;
        if std::mem::take(&mut self.owes_break) { format!("\n\n{text}") } else { text }
    }

    /// It leaves out the call, whose arguments a chat client would read as Markdown.
    fn notice(&self, status: Status) -> String {
        let (needs, command) = match status {
            Status::WaitingApproval => ("approve a tool call", "approvals"),
            Status::WaitingInput => ("answer a question", "runs say"),
            _ => ("say whether a tool call happened", "approvals"),
        };
        format!(
            "This run waits for a person to {needs}, at {} or with `praxa {command}`. Do not send it again.",
            self.run(status).url
        )
    }

    fn run(&self, status: Status) -> ChatRun {
        let run_id = self.events.watch.key.run;
        ChatRun { run_id, status, url: format!("{}/console#/runs/{run_id}", origin(&self.headers)) }
    }

    fn answer(&mut self, finish_reason: FinishReason) -> Result<Answer, Problem> {
        if self.is_handed_over && self.calls.is_empty() {
            return Err(Problem::conflict("The run's calls went to another connection, and go to only one."));
        }
        let [earlier, latest] = std::mem::take(&mut self.texts);
        Ok(Answer {
            text: if latest.is_empty() { earlier } else { latest },
            calls: std::mem::take(&mut self.calls),
            finish_reason,
            usage: self.usage,
            run: self.run(self.events.watch.status),
        })
    }
}
