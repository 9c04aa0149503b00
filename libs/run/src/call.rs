use std::{collections::BTreeMap, sync::Arc};

use crate::{
    ASK, Asked, Resumption,
    events::{
        ApprovalDecided, CallAmended, CallFailed, CallProposed, CallReconciled, CallReplayed, CallStarted, Claimant,
        FailureCode, Finding, TaskWatched, Tier, Verdict,
    },
    family::{Child, DELEGATE},
    library,
};

/// Finds tools that the model has no room for.
pub const SEARCH_TOOLS: &str = "praxa.search_tools";
/// Asks a person to connect a server that needs OAuth.
const CONNECT_SERVER: &str = "praxa.connect_server";
const FRICTION_TOOL: &str = "praxa.report_friction";

/// Nine letters and digits, which even the strictest providers accept as a call's id.
pub(crate) fn id_of(number: usize) -> String {
    format!("call{number:05}")
}

/// Who does what a call asks for, unless a fork's recording stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    Server,
    Memory,
    Telemetry,
    /// It finds tools, or has a server connected.
    Toolbox,
    /// It searches and reads files, collections and long results.
    Library,
    Child,
    /// Someone who answers a question.
    Person,
    /// Code outside the fabric, which claims the call.
    Caller(Claimant),
}

impl Executor {
    pub(crate) fn of(proposed: &CallProposed) -> Self {
        match (proposed.traits.as_ref().map(|traits| traits.claimant()).unwrap_or_default(), &*proposed.tool) {
            (Claimant::Unspecified, DELEGATE) => Self::Child,
            (Claimant::Unspecified, ASK) => Self::Person,
            (Claimant::Unspecified, SEARCH_TOOLS | CONNECT_SERVER) => Self::Toolbox,
            (Claimant::Unspecified, library::SEARCH | library::READ | library::INDEX) => Self::Library,
            (Claimant::Unspecified, FRICTION_TOOL) => Self::Telemetry,
            (Claimant::Unspecified, tool) if tool.starts_with("praxa.memory_") => Self::Memory,
            (Claimant::Unspecified, _) => Self::Server,
            (claimant, _) => Self::Caller(claimant),
        }
    }
}

/// One attempt at a function's call.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub subject: String,
    pub hash: String,
    pub finding: Finding,
}

/// One tool call that was proposed.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub proposed: Arc<CallProposed>,
    pub proposed_at_ms: i64,
    pub executor: Executor,
    /// What the run had been billed by then.
    pub spent_before_micros: u64,
    pub state: CallState,
    pub verdict: Option<Verdict>,
    /// Empty until the call is ruled on.
    pub digest: String,
    pub decision: Option<(ApprovalDecided, i64)>,
    /// Those that were not yet enough.
    pub earlier_approvals: Vec<(ApprovalDecided, i64)>,
    /// Its approval has been requested.
    pub was_put_to_people: bool,
    /// Set if a person changed it into another call.
    pub amendment: Option<(Arc<CallAmended>, i64)>,
    pub reconciliations: Vec<Reconciliation>,
    pub asked: Vec<Asked>,
    pub resumption: Option<Resumption>,
    pub last_start: Option<CallStarted>,
    /// Of the latest attempt.
    pub started_at_ms: Option<i64>,
    pub attempts: u32,
    pub billed_micros: u64,
    /// An earlier attempt of this write was never answered, so a later failure does not show that nothing happened.
    pub may_have_run: bool,
    /// By attempt: until when it may be running, past its timeout.
    pub extensions: BTreeMap<u32, i64>,
    /// The server has taken it on as a task, which has not ended.
    pub task: Option<Arc<TaskWatched>>,
    /// Of a result with images: its JSON without them, and their number.
    pub pictured: Option<(Arc<str>, usize)>,
    /// Of a result that was cut.
    pub whole_text: Option<Arc<str>>,
    /// The run that this call handed work to.
    pub child: Option<Child>,
    pub claims: Vec<Claim>,
    /// When it completed or failed.
    pub ended_at_ms: Option<i64>,
    /// It is a read that the run had made before, with the same result.
    pub is_repeated_read: bool,
    /// A fork's recording answered it, and nothing was sent.
    pub replay: Option<Arc<CallReplayed>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reconciliation {
    pub said: CallReconciled,
    pub attempt: u32,
    pub at_ms: i64,
}

/// What becomes of a call's part of a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    /// The call may yet happen.
    Held,
    /// It is known not to have happened.
    Returned,
    /// It happened, or nobody will ever say.
    Used { started_at_ms: i64 },
}

#[derive(Clone, Debug, PartialEq)]
pub enum CallState {
    Proposed,
    /// Policy has spoken and does not let it start. The same commit says what follows.
    Ruled,
    AwaitingApproval {
        expires_at_ms: i64,
    },
    Ready,
    InFlight,
    /// It waits for the answer to a question.
    Asking {
        expires_at_ms: i64,
    },
    /// Its server is doing it as a task, which a replica watches until then.
    Tasked {
        expires_at_ms: i64,
    },
    /// A child run is doing it.
    Delegated,
    /// It waits for the caller's code to claim it.
    Offered {
        expires_at_ms: i64,
        timeout_ms: u64,
    },
    /// The caller's code is doing it.
    Claimed {
        expires_at_ms: i64,
    },
    /// An OpenAI client has it, and this run hears no more of it.
    HandedOver,
    InDoubt {
        expires_at_ms: i64,
    },
    Completed {
        result_json: Arc<str>,
    },
    Failed(CallFailed),
}

impl Call {
    pub(crate) fn new(proposed: CallProposed, proposed_at_ms: i64, spent_before_micros: u64) -> Self {
        Self {
            executor: Executor::of(&proposed),
            proposed: Arc::new(proposed),
            proposed_at_ms,
            spent_before_micros,
            state: CallState::Proposed,
            verdict: None,
            digest: String::new(),
            decision: None,
            earlier_approvals: Vec::new(),
            was_put_to_people: false,
            amendment: None,
            reconciliations: Vec::new(),
            asked: Vec::new(),
            resumption: None,
            last_start: None,
            started_at_ms: None,
            attempts: 0,
            billed_micros: 0,
            may_have_run: false,
            extensions: Default::default(),
            task: None,
            pictured: None,
            whole_text: None,
            child: None,
            claims: Vec::new(),
            ended_at_ms: None,
            is_repeated_read: false,
            replay: None,
        }
    }

    pub(crate) fn complete(&mut self, result_json: &str, whole_text: &str) {
        self.whole_text = (!whole_text.is_empty()).then(|| whole_text.into());
        let pictured = (self.executor == Executor::Server).then(|| crate::images::count(result_json));
        self.pictured = pictured.flatten().map(|(json, count)| (json.into(), count));
        self.state = CallState::Completed { result_json: result_json.into() };
    }

    pub fn id(&self) -> &str {
        &self.proposed.call_id
    }

    pub fn is_read_only(&self) -> bool {
        self.proposed.traits.as_ref().is_some_and(|traits| traits.read_only)
    }

    /// Whether it could change anything outside the fabric.
    pub fn has_outside_effects(&self) -> bool {
        !self.proposed.traits.as_ref().is_some_and(|traits| traits.read_only || traits.contained)
    }

    pub fn is_safe_to_repeat(&self) -> bool {
        self.proposed.traits.as_ref().is_some_and(|traits| traits.idempotent) || !self.has_outside_effects()
    }

    pub fn is_write_in_flight(&self) -> bool {
        self.state == CallState::InFlight && !self.is_read_only()
    }

    /// Whether the run must hear how it went before it can end.
    pub(crate) fn is_under_way(&self) -> bool {
        let is_elsewhere =
            self.is_claimed() || self.is_tasked() || self.state == CallState::Ready && self.task.is_some();
        self.is_write_in_flight() || self.state == CallState::Delegated || is_elsewhere && !self.is_read_only()
    }

    pub fn is_tasked(&self) -> bool {
        matches!(self.state, CallState::Tasked { .. })
    }

    /// Whether it would be untrue to say now that nothing happened.
    pub(crate) fn is_unaccounted_for(&self) -> bool {
        self.may_have_run || self.task.is_some() && self.has_outside_effects()
    }

    pub fn is_offered(&self) -> bool {
        matches!(self.state, CallState::Offered { .. })
    }

    pub fn is_claimed(&self) -> bool {
        matches!(self.state, CallState::Claimed { .. })
    }

    pub fn waits_for_caller(&self) -> bool {
        self.is_offered() || self.is_claimed()
    }

    pub fn waits_for_person(&self) -> bool {
        self.is_awaiting_approval() || self.is_in_doubt()
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(self.state, CallState::InDoubt { .. })
    }

    pub fn is_awaiting_approval(&self) -> bool {
        matches!(self.state, CallState::AwaitingApproval { .. })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, CallState::Completed { .. } | CallState::Failed(_) | CallState::HandedOver)
    }

    /// When the person or the code that this call waits for runs out of time.
    pub fn expires_at_ms(&self) -> Option<i64> {
        match self.state {
            CallState::AwaitingApproval { expires_at_ms }
            | CallState::InDoubt { expires_at_ms }
            | CallState::Asking { expires_at_ms }
            | CallState::Tasked { expires_at_ms }
            | CallState::Offered { expires_at_ms, .. }
            | CallState::Claimed { expires_at_ms } => Some(expires_at_ms),
            _ => None,
        }
    }

    /// Until then the last attempt could still be sent, or be running.
    pub fn quiet_at_ms(&self) -> i64 {
        let timeout =
            self.last_start.as_ref().map_or(0, |start| start.send_by_ms.saturating_add_unsigned(start.timeout_ms));
        self.extensions.values().copied().fold(timeout, i64::max)
    }

    pub fn share(&self, has_run_ended: bool) -> Share {
        // A write fails only when nothing happened. A read or a child can also fail by going unanswered.
        let did_nothing = |failure: &CallFailed| {
            self.child.is_none() && (!self.is_read_only() || failure.code() == FailureCode::Tool && !failure.retryable)
        };
        match (&self.state, self.started_at_ms) {
            _ if !self.has_ended() && !has_run_ended => Share::Held,
            (CallState::Failed(failure), _) if did_nothing(failure) => Share::Returned,
            (_, started_at_ms) => started_at_ms.map_or(Share::Returned, |started_at_ms| Share::Used { started_at_ms }),
        }
    }

    pub fn is_same_as(&self, tool: &str, arguments_json: &str) -> bool {
        self.proposed.tool == tool && self.proposed.arguments_json == arguments_json
    }

    pub fn tier(&self) -> Tier {
        self.verdict.as_ref().map_or(Tier::Unspecified, Verdict::tier)
    }

    pub fn approvers(&self) -> &[String] {
        self.verdict.as_ref().map_or(&[], |verdict| &verdict.approvers)
    }

    /// What the model is told, and whether that is an error.
    pub fn answer(&self) -> Option<(&str, bool)> {
        match &self.state {
            CallState::Completed { result_json } => Some((result_json, false)),
            CallState::Failed(failure) => Some((&failure.message, true)),
            _ => None,
        }
    }
}
