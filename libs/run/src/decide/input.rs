use super::{EmbeddingUse, MemoryUse};
use crate::{
    Person,
    events::{
        Block, FailureCode, FinishReason, Finished, Judged, MemoryRead, MessageReceived, Question, QuestionAnswered,
        SentRequest, TokenCount, Tokens, ToolTraits, Verdict,
    },
    family::Report,
};

/// Something that happened, or that someone wants.
#[derive(Clone, Debug)]
pub enum Input {
    Claim {
        token: u64,
    },
    /// The worker must wait for capacity or for another service.
    Queue,
    /// Holds the run to its time ceiling.
    Tick,
    Warn {
        code: String,
        message: String,
    },
    /// The run cannot go on, through no fault of its own.
    Abort {
        reason: String,
        /// Nothing was done, and the same request may well succeed.
        retryable: bool,
    },

    /// It comes just before what the embedding was for.
    Embedded(EmbeddingUse),
    /// What memory holds that bears on the task, or why it could not be read.
    Recalled(Result<Vec<MemoryRead>, String>),
    StartModel {
        setting_hash: String,
        /// What is sent beside the transcript: the tools' definitions, or all of a judge's request.
        extra_size: TokenCount,
    },
    /// The model has been failing for other runs, so the next of the lane is tried first.
    SkipModel,
    ModelStreamed(Progress),
    ModelReplied(ModelReply),
    ModelFailed(ModelFault),

    /// The call that the caller names, once its tool has been looked up.
    Propose(Proposal),
    /// Policy's answer on a proposed call, or the current pack's denial of one about to start.
    Rule {
        call_id: String,
        verdict: Verdict,
    },
    StartCall {
        call_id: String,
        timeout_ms: u64,
    },
    /// A call that was ready cannot be made: its tool has changed or is gone.
    Withhold {
        call_id: String,
        reason: String,
    },
    /// A call that was ready can be made only once a person has seen to this.
    AskFirst {
        call_id: String,
        question: Question,
    },
    /// An attempt needs longer than its timeout, or needs less than it had asked for.
    Extend {
        call_id: String,
        attempt: u32,
        until_ms: i64,
    },
    CallEnded {
        call_id: String,
        outcome: CallOutcome,
    },
    /// What came of an attempt, from a worker that no longer has the run.
    CallEndedLate {
        call_id: String,
        attempt: u32,
        outcome: CallOutcome,
    },

    /// The caller's code takes a call that is offered.
    ClaimCall {
        call_id: String,
        subject: String,
        claim_hash: String,
    },
    ReportCall {
        call_id: String,
        claim_hash: String,
        outcome: CallOutcome,
    },

    MemoryCallEnded {
        call_id: String,
        outcome: Result<MemoryUse, String>,
    },
    ChildReported(Report),
    Cancel {
        by: String,
        reason: String,
    },
    Approve {
        digest: String,
        approved: bool,
        approver: Person,
        reason: String,
        carrier: String,
    },
    /// The arguments fit the tool's schema, and are canonical.
    Amend {
        digest: String,
        by: Person,
        reason: String,
        arguments_json: String,
    },
    /// A server asks while it holds the call open.
    ToolAsked {
        call_id: String,
        question: Question,
    },
    /// Its `call_id` is filled in here.
    Answer {
        question_id: String,
        answer: QuestionAnswered,
    },
    Steer(MessageReceived),
    /// A result means that the call happened.
    Reconcile {
        call_id: String,
        /// The attempt that the person was shown, if their client says.
        attempt: Option<u32>,
        reconciler: Person,
        result_json: Option<String>,
    },
    /// Acts on any approval, reconciliation, question, offer, claim or task's watch whose time is up.
    Expire,
}

/// What a model call has produced since its progress was last committed.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub text: String,
    pub began_reasoning: bool,
    /// An estimate for the whole call so far.
    pub output_tokens: u64,
    pub reported_input: Option<Tokens>,
}

/// What the provider said of a call's size. Unreported is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReportedTokens {
    /// Without the cached tokens.
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub cache_read: u64,
    pub cache_write: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ModelReply {
    pub blocks: Vec<Block>,
    /// One for each call among the blocks.
    pub calls: Vec<Proposal>,
    pub finish_reason: FinishReason,
    pub tokens: ReportedTokens,
    pub reading: Reading,
    pub forgot_reasoning: bool,
    pub sent: Option<Box<SentRequest>>,
}

/// What the text of a reply without calls turned out to be.
#[derive(Clone, Debug, Default)]
pub enum Reading {
    #[default]
    Text,
    Empty,
    /// It spells out a call of a tool, and makes none.
    CallAsText,
    /// JSON that fits the run's schema.
    Value(String),
    /// Why it does not.
    Invalid(String),
    Verdicts(Judged),
}

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub tool: String,
    pub arguments_json: String,
    pub traits: ToolTraits,
    /// Why the call fails without being ruled on: its tool is not offered, or its arguments do not fit the schema.
    pub fault: Option<(FailureCode, String)>,
    /// The fault may pass, as when the tool's server is away.
    pub retryable: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ModelFault {
    pub message: String,
    pub retryable: bool,
    pub retry_after_ms: Option<u64>,
    /// The provider is failing, whatever it is asked.
    pub is_outage: bool,
    /// It is overloaded, or limits the rate.
    pub is_busy: bool,
    /// It does not take what the model signed earlier.
    pub refuses_reasoning: bool,
    /// The stream broke off.
    pub interrupted: bool,
    /// The reply ran into its output limit in the middle of a tool call.
    pub out_of_tokens: bool,
    /// The request did not fit in the model's window.
    pub too_long: bool,
    /// `None` when the provider did no work that it could charge for.
    pub tokens: Option<ReportedTokens>,
    /// Spreads out retries.
    pub jitter: u8,
    pub sent: Option<Box<SentRequest>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CallOutcome {
    Completed {
        result_json: String,
        /// Empty unless the result was cut.
        whole_text: String,
    },
    /// The tool answered with an error.
    Failed {
        message: String,
    },
    /// The tool wants to be called again, with answers to these and its state.
    NeedsInput {
        questions: Vec<Question>,
        state: Option<String>,
    },
    /// It was not sent, and can be once a person has seen to this.
    NeedsConnection {
        question: Question,
    },
    /// The server goes on with it as a task. Whoever says so watches that for `watch_ms`; 0 asks for a worker.
    Tasked {
        task_id: String,
        deadline_ms: i64,
        watch_ms: u64,
    },
    /// The tool certainly did not run.
    NotSent {
        message: String,
    },
    /// The send-by time passed before it could be sent.
    TooLate,
    TimedOut,
    /// It was sent, and no answer can be had.
    Lost {
        message: String,
    },
}

impl CallOutcome {
    pub fn completed(result_json: impl Into<String>) -> Self {
        Self::Completed { result_json: result_json.into(), whole_text: String::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("The run has ended.")]
    Ended,
    #[error("The run was cancelled.")]
    Cancelled,
    #[error("The time to approve has run out.")]
    ApprovalExpired,
    #[error("The time to reconcile has run out.")]
    ReconciliationExpired,
    #[error("No approval with this digest is pending on the run. It is wrong, or has been used.")]
    NoSuchApproval,
    #[error("This tool call is not waiting to be reconciled.")]
    NotInDoubt,
    #[error("This answer is about attempt {given} of the call, but attempt {pending} is the one in doubt. Look again.")]
    OtherAttempt { given: u32, pending: u32 },
    #[error("This action needs peer review, so the run's own subject cannot decide it.")]
    OwnRun,
    #[error(
        "This action needs peer review, so someone who amended it, or whose message or reason the model had read, cannot decide it."
    )]
    OwnChange,
    #[error("You have approved this call already. It waits for another person.")]
    ApprovedAlready,
    #[error("This call has been amended {0} times, which is the most. Approve it or reject it.")]
    TooManyAmendments(usize),
    #[error("That question does not wait for an answer. It has been answered or withdrawn, or its time has run out.")]
    NoSuchQuestion,
    #[error("This run takes no message: {0}.")]
    Unsteerable(&'static str),
    #[error("The rule names who may decide this action, and you are not among them.")]
    NotAnApprover,
    #[error("The call may still be on its way or running. It can be declared not to have happened in {} s.", wait_ms.div_ceil(1000))]
    MayStillHappen { wait_ms: u64 },
    #[error("This is not a claim on that call.")]
    NoSuchClaim,
    #[error("Something else has been reported under this claim already.")]
    ReportedOtherwise,
    #[error("The report comes too late: the call has been settled, or claimed again, since this claim lapsed.")]
    Superseded,
    #[error("The run has moved on.")]
    Stale,
}

impl Refusal {
    pub(crate) fn of_ending(ending: &Finished) -> Self {
        match ending.code() {
            FailureCode::Cancelled => Self::Cancelled,
            FailureCode::ApprovalTimeout => Self::ApprovalExpired,
            _ => Self::Ended,
        }
    }
}
