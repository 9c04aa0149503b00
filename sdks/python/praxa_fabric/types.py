# Written by scripts/sdk-types.

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

AgentName: TypeAlias = str


ApiVersion: TypeAlias = Literal['v1']


ApprovalMode: TypeAlias = Literal['policy', 'always', 'never']


class ApprovalReceipt(TypedDict):
    approvalId: str
    receipt: str
    expiresAt: str


class Attestation(TypedDict):
    decision: str
    attempt: NotRequired[int | None]
    by: str
    reason: NotRequired[str | None]
    at: str


class AuditLine(TypedDict):
    at: str
    type: str
    actor: str


class Balance(TypedDict):
    availableMicros: int
    heldMicros: int
    spentMicros: int


class BatchCounts(TypedDict):
    waiting: int
    running: int
    completed: int
    failed: int
    skipped: int


class BatchItem(TypedDict):
    id: NotRequired[Any]
    input: Any
    context: NotRequired[dict[str, Any]]


BatchStatus: TypeAlias = Literal['running', 'completed', 'cancelled']


BudgetPeriod: TypeAlias = Literal['day', 'month']


BudgetShare: TypeAlias = Literal['userId']


class CallReport(TypedDict):
    claim: str
    result: NotRequired[Any]
    error: NotRequired[Any]
    unknown: NotRequired[bool | None]


CallStatus: TypeAlias = Literal[
    'ready',
    'waiting_approval',
    'waiting_caller',
    'waiting_input',
    'running',
    'reconcile_required',
    'outcome_unknown',
    'handed_over',
    'completed',
    'rejected',
    'amended',
    'withdrawn',
    'denied',
    'cancelled',
    'expired',
    'failed',
]


class CallerNotes(TypedDict):
    sessionId: NotRequired[Any]
    client: NotRequired[Any]
    trace: NotRequired[Any]


class CancelRequest(TypedDict):
    reason: NotRequired[str | None]


class CancelledRuns(TypedDict):
    cancelled: int
    nextCursor: NotRequired[str | None]


Capability: TypeAlias = str


class CaseCall(TypedDict):
    tool: str
    arguments: Any
    result: NotRequired[Any]
    error: NotRequired[str | None]
    remarks: NotRequired[str]
    write: NotRequired[bool | None]
    denied: NotRequired[bool]
    labels: NotRequired[list[str]]


class ChatError(TypedDict):
    message: str
    type: str
    param: NotRequired[str | None]
    code: str


class ChatFailure(TypedDict):
    error: ChatError


class ChatMessage(TypedDict):
    role: str
    content: NotRequired[Any]
    tool_calls: NotRequired[list[Any] | None]
    tool_call_id: NotRequired[Any]


class ChatUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Check(TypedDict):
    name: NotRequired[str | None]
    cel: NotRequired[str | None]
    schema: NotRequired[Any]
    acceptance: NotRequired[str | None]


class CheckResult(TypedDict):
    name: str
    basis: str
    passed: bool
    baseline: NotRequired[bool | None]
    reason: NotRequired[str | None]


class ChildRun(TypedDict):
    runId: str
    agentId: str
    toolCallId: str


class ClaimedCall(TypedDict):
    runId: str
    toolCallId: str
    tool: str
    arguments: Any
    amended: NotRequired[bool]
    claim: str
    idempotencyKey: str
    expiresAt: str


ClientKind: TypeAlias = Literal[
    'expo', 'web', 'nextjs', 'macos', 'ide', 'cli', 'backend', 'external'
]


class CollectedFile(TypedDict):
    fileId: str
    name: str
    sha256: str
    passages: NotRequired[int | None]
    error: NotRequired[str | None]


CollectionStatus: TypeAlias = Literal['indexing', 'ready']


class ConnectionReturn(TypedDict):
    state: str
    code: str
    iss: NotRequired[str | None]


ConnectionStatus: TypeAlias = Literal['pending', 'connected', 'needs_scopes', 'expired']


class Credited(TypedDict):
    replayed: bool
    balance: Balance


Criterion: TypeAlias = str


Decision: TypeAlias = Literal[
    'approved', 'approve', 'rejected', 'reject', 'denied', 'deny'
]


class DecisionRequest(TypedDict):
    decision: Decision
    reason: NotRequired[str | None]
    arguments: NotRequired[dict[str, Any]]


class DeliveryAttempt(TypedDict):
    at: str
    durationMs: int
    status: NotRequired[int | None]
    response: str


DeliveryStatus: TypeAlias = Literal['pending', 'succeeded', 'dead']


class Divergence(TypedDict):
    toolCallId: str
    tool: str
    summary: str


class DraftCheck(TypedDict):
    changesSecrets: bool


DraftKind: TypeAlias = Literal[
    'pack', 'budget', 'schema', 'tool-server', 'agent', 'webhook', 'schedule'
]


class EarlierMessage1(TypedDict):
    user: str


class EarlierMessage2(TypedDict):
    assistant: str


EarlierMessage: TypeAlias = EarlierMessage1 | EarlierMessage2


class Envelope(TypedDict):
    pass


class Erased(TypedDict):
    erased: int


class ErasedUser(TypedDict):
    runs: int
    memories: int
    connections: int
    files: int


ErrorCode: TypeAlias = Literal[
    'authentication_failed',
    'authorization_failed',
    'entitlement_failed',
    'rate_limited',
    'invalid_request',
    'provider_failed',
    'tool_failed',
    'tool_timed_out',
    'approval_timed_out',
    'memory_failed',
    'stream_interrupted',
    'cancelled',
    'conflict',
    'internal_failed',
]


class Event1(TypedDict):
    replayed: bool
    type: Literal['request.accepted']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event2(TypedDict):
    model: str
    type: Literal['model.started']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event3(TypedDict):
    delta: str
    type: Literal['text.delta']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event4(TypedDict):
    status: str
    type: Literal['reasoning.status']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event5(TypedDict):
    toolCallId: str
    tool: str
    summary: str
    type: Literal['tool.proposed']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event6(TypedDict):
    approvalId: str
    toolCallId: str
    summary: str
    expiresAt: str
    type: Literal['approval.required']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event7(TypedDict):
    toolCallId: str
    tool: str
    type: Literal['tool.started']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event8(TypedDict):
    toolCallId: str
    result: Any
    type: Literal['tool.completed']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event9(TypedDict):
    toolCallId: str
    code: ErrorCode
    retryable: bool
    type: Literal['tool.failed']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event12(TypedDict):
    schemaId: str
    value: Any
    type: Literal['output.structured']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event13(TypedDict):
    component: Any
    type: Literal['ui.component']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event14(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    type: Literal['usage']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event15(TypedDict):
    code: str
    message: str
    type: Literal['warning']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event16(TypedDict):
    attempt: int
    reason: str
    delayMs: int
    type: Literal['retry']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event18(TypedDict):
    reason: str
    type: Literal['request.cancelled']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class EventBody1(TypedDict):
    replayed: bool
    type: Literal['request.accepted']


class EventBody2(TypedDict):
    model: str
    type: Literal['model.started']


class EventBody3(TypedDict):
    delta: str
    type: Literal['text.delta']


class EventBody4(TypedDict):
    status: str
    type: Literal['reasoning.status']


class EventBody5(TypedDict):
    toolCallId: str
    tool: str
    summary: str
    type: Literal['tool.proposed']


class EventBody6(TypedDict):
    approvalId: str
    toolCallId: str
    summary: str
    expiresAt: str
    type: Literal['approval.required']


class EventBody7(TypedDict):
    toolCallId: str
    tool: str
    type: Literal['tool.started']


class EventBody8(TypedDict):
    toolCallId: str
    result: Any
    type: Literal['tool.completed']


class EventBody9(TypedDict):
    toolCallId: str
    code: ErrorCode
    retryable: bool
    type: Literal['tool.failed']


class EventBody12(TypedDict):
    schemaId: str
    value: Any
    type: Literal['output.structured']


class EventBody13(TypedDict):
    component: Any
    type: Literal['ui.component']


class EventBody14(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    type: Literal['usage']


class EventBody15(TypedDict):
    code: str
    message: str
    type: Literal['warning']


class EventBody16(TypedDict):
    attempt: int
    reason: str
    delayMs: int
    type: Literal['retry']


class EventBody18(TypedDict):
    reason: str
    type: Literal['request.cancelled']


class Failure(TypedDict):
    code: ErrorCode
    message: str
    retryable: bool


class FieldError(TypedDict):
    path: str
    code: str
    message: str


class Figures(TypedDict):
    calls: int
    errors: int
    errorRate: float
    p50Ms: NotRequired[int | None]
    p95Ms: NotRequired[int | None]


class File(TypedDict):
    id: str
    name: str
    mediaType: str
    bytes: int
    unusable: NotRequired[str | None]
    warning: NotRequired[str | None]
    pages: NotRequired[int | None]
    textTokens: NotRequired[int | None]
    createdAt: str


Finding: TypeAlias = Literal[
    'regressed', 'flaky', 'inconclusive', 'improved', 'unchanged', 'pending'
]


class Findings(TypedDict):
    regressed: int
    flaky: int
    inconclusive: int
    improved: int
    unchanged: int
    pending: int


FinishReason: TypeAlias = Literal['stop', 'length', 'content_filter', 'other']


FiringStatus: TypeAlias = Literal['pending', 'started', 'skipped']


ForkTools: TypeAlias = Literal['recorded', 'reads', 'live']


class Grant(TypedDict):
    id: str
    tool: str
    when: NotRequired[str | None]
    createdBy: str
    expiresAt: str


class GrantRequest(TypedDict):
    tool: str
    when: NotRequired[str | None]
    expiresAt: NotRequired[str | None]
    ttlSeconds: NotRequired[int | None]


Identifier: TypeAlias = str


class IndexingProgress(TypedDict):
    files: int
    indexedFiles: int
    failedFiles: int
    passages: int
    embeddedPassages: NotRequired[int | None]


class IngestError(TypedDict):
    code: str
    message: str


class IngestFailure(TypedDict):
    error: IngestError


class IngestResult(TypedDict):
    event_id: NotRequired[str | None]
    status: str
    error: NotRequired[IngestError | None]


class IngestResults(TypedDict):
    results: list[IngestResult]


class InlineApproval(TypedDict):
    approvalId: Identifier
    receipt: str


ItemStatus: TypeAlias = Literal['waiting', 'running', 'completed', 'failed', 'skipped']


class KeyLimits(TypedDict):
    expiresAt: NotRequired[str | None]
    requestsPerMinute: NotRequired[int | None]
    dailyCapMicros: NotRequired[int | None]
    monthlyCapMicros: NotRequired[int | None]


class KeyUsage(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    billableAmountMicros: int
    requests: int
    runs: int
    apiKeyId: str
    name: NotRequired[str | None]
    subject: NotRequired[str | None]
    revoked: NotRequired[bool | None]


class LimitUse(TypedDict):
    used: float
    max: float
    left: float
    windowSeconds: int
    roomReturnsAt: NotRequired[str | None]


class Links(TypedDict):
    self: str
    events: str
    cancel: str
    approve: str
    receipt: str


class ListedModel(TypedDict):
    id: str
    object: str
    created: int
    owned_by: str


MemoryScope: TypeAlias = Literal['conversation', 'user', 'organization']


class MessagePart1(TypedDict):
    text: str
    type: Literal['text']


class MessagePart2(TypedDict):
    fileId: Identifier
    mediaType: str
    name: NotRequired[str | None]
    type: Literal['file_reference']


MessagePart: TypeAlias = MessagePart1 | MessagePart2


class MessageRequest(TypedDict):
    text: NotRequired[str]
    toolCallId: NotRequired[str | None]
    decline: NotRequired[bool | None]
    idempotencyKey: NotRequired[Identifier | None]


Metadata: TypeAlias = dict[str, Any]


Mode: TypeAlias = Literal['turn', 'task', 'call']


class ModelList(TypedDict):
    object: str
    data: list[ListedModel]


class ModelUsage(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    billableAmountMicros: int
    requests: int
    runs: int
    model: str


Name: TypeAlias = str


class NamedSchema(TypedDict):
    name: NotRequired[str | None]
    schema: NotRequired[Any]


class NamedUsage(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    billableAmountMicros: int
    requests: int
    runs: int
    id: str


class Origin(TypedDict):
    runId: str
    step: int
    tools: ForkTools


Outcome: TypeAlias = Literal[
    'completed', 'partial', 'failed', 'cancelled', 'expired', 'outcome_unknown'
]


OutputMode: TypeAlias = Literal['text', 'structured', 'ui']


class OutputPolicy(TypedDict):
    mode: NotRequired[OutputMode]
    schemaId: NotRequired[Identifier | None]


Overlap: TypeAlias = Literal['skip', 'queue', 'allow']


class Datum3(TypedDict):
    id: str
    capMicros: int
    period: NotRequired[BudgetPeriod | None]
    per: NotRequired[BudgetShare | None]
    spentMicros: int
    heldMicros: int
    leftMicros: NotRequired[int | None]
    resetsAt: NotRequired[str | None]


class PageBudget(TypedDict):
    data: list[Datum3]
    nextCursor: NotRequired[str | None]


class Datum6(TypedDict):
    id: str
    description: str
    openToPeople: bool
    status: CollectionStatus
    progress: IndexingProgress
    error: NotRequired[str | None]
    files: NotRequired[list[CollectedFile] | None]
    updatedAt: str


class PageCollection(TypedDict):
    data: list[Datum6]
    nextCursor: NotRequired[str | None]


class PageEnvelope(TypedDict):
    data: list[dict[str, Any]]
    nextCursor: NotRequired[str | None]


class Datum8(TypedDict):
    id: str
    name: str
    mediaType: str
    bytes: int
    unusable: NotRequired[str | None]
    warning: NotRequired[str | None]
    pages: NotRequired[int | None]
    textTokens: NotRequired[int | None]
    createdAt: str


class PageFile(TypedDict):
    data: list[Datum8]
    nextCursor: NotRequired[str | None]


class Datum9(TypedDict):
    id: str
    tool: str
    when: NotRequired[str | None]
    createdBy: str
    expiresAt: str


class PageGrant(TypedDict):
    data: list[Datum9]
    nextCursor: NotRequired[str | None]


class Datum11(TypedDict):
    id: str
    scope: MemoryScope
    scopeId: str
    text: str
    runId: NotRequired[str | None]
    createdAt: str


class PageMemory(TypedDict):
    data: list[Datum11]
    nextCursor: NotRequired[str | None]


class Datum12(TypedDict):
    provider: str
    createdAt: str


class PageProviderKey(TypedDict):
    data: list[Datum12]
    nextCursor: NotRequired[str | None]


class Datum13(TypedDict):
    version: int
    createdBy: str
    createdAt: str


class PagePublishedVersion(TypedDict):
    data: list[Datum13]
    nextCursor: NotRequired[str | None]


class Datum14(TypedDict):
    id: str
    version: int
    schema: Any
    createdAt: str


class PageRegisteredSchema(TypedDict):
    data: list[Datum14]
    nextCursor: NotRequired[str | None]


class Datum17(TypedDict):
    vendorId: str
    sessionId: str
    client: NotRequired[str | None]
    startedAt: str
    lastEventAt: str
    events: int
    calls: int
    errors: int


class PageSession(TypedDict):
    data: list[Datum17]
    nextCursor: NotRequired[str | None]


class Datum18(TypedDict):
    id: str
    name: str
    issuer: str


class PageSignInProvider(TypedDict):
    data: list[Datum18]
    nextCursor: NotRequired[str | None]


class Datum22(TypedDict):
    id: str
    name: str
    key: NotRequired[str | None]
    suspended: NotRequired[bool]
    logBytes: NotRequired[int]


class PageTenant(TypedDict):
    data: list[Datum22]
    nextCursor: NotRequired[str | None]


class Passage(TypedDict):
    marker: str
    fileId: str
    fileName: str
    collectionId: NotRequired[str | None]
    number: int
    page: NotRequired[int | None]
    heading: NotRequired[str | None]
    text: str


class PendingCall(TypedDict):
    toolCallId: str
    tool: str
    arguments: Any
    claimedBy: NotRequired[str | None]
    expiresAt: str


class PendingQuestion(TypedDict):
    toolCallId: str
    tool: str
    question: str
    choices: NotRequired[list[str]]
    schema: NotRequired[Any]
    url: NotRequired[str | None]
    expiresAt: str


class Performance(TypedDict):
    runId: NotRequired[str | None]
    outcome: Outcome
    answer: NotRequired[str]
    value: NotRequired[Any]
    costMicros: NotRequired[int]
    durationMs: NotRequired[int]


class PeriodFigures(TypedDict):
    calls: int
    errors: int
    errorRate: float
    p50Ms: NotRequired[int | None]
    p95Ms: NotRequired[int | None]
    start: str


class PeriodUsage(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    billableAmountMicros: int
    requests: int
    runs: int
    start: str


Permission: TypeAlias = Literal['inherit', 'allow', 'deny']


class Problem(TypedDict):
    type: str
    title: str
    status: int
    detail: str
    code: ErrorCode
    retryable: bool
    retryAfterMs: NotRequired[int | None]
    fieldErrors: NotRequired[list[FieldError]]


class ProviderKey(TypedDict):
    provider: str
    createdAt: str


class ProviderKeyRequest(TypedDict):
    provider: str
    key: str


class PublishedVersion(TypedDict):
    version: int
    createdBy: str
    createdAt: str


class QuestionRecord(TypedDict):
    id: str
    question: str
    answer: NotRequired[Attestation | None]


class RecalledNote(TypedDict):
    scope: MemoryScope
    text: str


Reconciled: TypeAlias = Literal['happened', 'not_happened']


class RegisteredSchema(TypedDict):
    id: str
    version: int
    schema: Any
    createdAt: str


Replay: TypeAlias = Literal['recorded', 'unavailable']


ReplayRange = TypedDict(
    'ReplayRange',
    {
        'from': NotRequired[str | None],
        'to': NotRequired[str | None],
    },
)


class Replayed(TypedDict):
    replayed: int


class ResponseFormat(TypedDict):
    type: str
    json_schema: NotRequired[NamedSchema | None]


Role: TypeAlias = Literal['user', 'assistant']


class RunResult(TypedDict):
    text: str
    value: NotRequired[Any]
    citations: NotRequired[list[Passage]]


class ScheduleChange(TypedDict):
    paused: bool


Scope: TypeAlias = Literal[
    'execute:write',
    'runs:read',
    'runs:write',
    'approvals:write',
    'webhooks:write',
    'usage:read',
    'audit:read',
    'events:write',
    'admin',
    'calls:execute',
    'connections:use',
]


class SearchRequest(TypedDict):
    query: str
    limit: NotRequired[int | None]


class SearchResults(TypedDict):
    data: list[Passage]
    warning: NotRequired[str | None]


class SecretRotation(TypedDict):
    graceSeconds: NotRequired[int | None]


ServerAuth: TypeAlias = Literal['tenant', 'user']


class ServerHealth(TypedDict):
    name: str
    error: NotRequired[str | None]
    needsConnection: NotRequired[bool]
    leftOut: NotRequired[list[str]]


class Session(TypedDict):
    vendorId: str
    sessionId: str
    client: NotRequired[str | None]
    startedAt: str
    lastEventAt: str
    events: int
    calls: int
    errors: int


class SignInBegun(TypedDict):
    url: str
    state: str
    verifier: str


class SignInCode(TypedDict):
    code: str


class SignInProvider(TypedDict):
    id: str
    name: str
    issuer: str


class SignInReturn(TypedDict):
    code: str
    verifier: str


SignalKind: TypeAlias = Literal[
    'report', 'missing_capability', 'error', 'retry_loop', 'unended_call', 'lost_events'
]


class SignedIn(TypedDict):
    token: str
    expiresAt: str


class SignedReceipt(TypedDict):
    receipt: dict[str, Any]
    jws: str


Speaker: TypeAlias = Literal['instructions', 'user', 'model', 'call', 'result', 'error']


Status: TypeAlias = Literal[
    'queued',
    'running',
    'waiting_approval',
    'waiting_caller',
    'waiting_input',
    'reconcile_required',
    'completed',
    'failed',
    'cancelled',
]


class StepCall(TypedDict):
    summary: str
    status: CallStatus
    result: NotRequired[str | None]


class StepRecord(TypedDict):
    by: NotRequired[str | None]
    text: str
    calls: list[StepCall]


StepStatus: TypeAlias = Literal['running', 'replied', 'failed', 'abandoned']


class StreamOptions(TypedDict):
    include_usage: NotRequired[bool | None]


Subject: TypeAlias = str


class SurfaceChanges(TypedDict):
    since: str
    addedTools: list[str]
    removedTools: list[str]
    changedTools: dict[str, list[str]]
    other: list[str]


TaskMode: TypeAlias = Literal['task']


class Tenant(TypedDict):
    id: str
    name: str
    key: NotRequired[str | None]
    suspended: NotRequired[bool]
    logBytes: NotRequired[int]


class TenantRequest(TypedDict):
    name: str
    creditMicros: NotRequired[int]


Tier: TypeAlias = Literal['auto', 'human_approval', 'peer_review', 'deny']


class TimelineStep(TypedDict):
    vendorId: str
    kind: str
    name: NotRequired[str | None]
    callId: NotRequired[str | None]
    at: str
    status: str
    durationMs: NotRequired[int | None]
    intent: NotRequired[str | None]
    start: NotRequired[Any]
    end: NotRequired[Any]


class Tool(TypedDict):
    name: str
    description: str
    inputSchema: Any
    readOnly: bool
    idempotent: bool
    labels: list[str]
    defaultTier: Tier


class ToolFigures(TypedDict):
    calls: int
    errors: int
    errorRate: float
    p50Ms: NotRequired[int | None]
    p95Ms: NotRequired[int | None]
    vendorId: str
    kind: str
    name: str
    group: NotRequired[str | None]
    series: list[PeriodFigures]


class ToolList(TypedDict):
    data: list[Tool]
    warnings: list[str]
    servers: NotRequired[list[ServerHealth]]


class ToolsFilter(TypedDict):
    allow: NotRequired[list[Name] | None]
    deny: NotRequired[list[Name]]


TurnMode: TypeAlias = Literal['turn']


class Upload(TypedDict):
    file: bytes


class Usage(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    billableAmountMicros: int


class UsageTotals(TypedDict):
    inputTokens: int
    outputTokens: int
    modelCalls: int
    toolCalls: int
    billableAmountMicros: int
    requests: int
    runs: int


class Verdict(TypedDict):
    criterion: str
    met: bool
    reason: str


class WebhookChange(TypedDict):
    url: NotRequired[str | None]
    events: NotRequired[list[str] | None]
    event_types: NotRequired[list[str] | None]
    description: NotRequired[str | None]
    rules: NotRequired[list[Subject] | None]
    approvers: NotRequired[list[Subject] | None]
    enabled: NotRequired[bool | None]


WebhookFormat: TypeAlias = Literal['json', 'slack', 'teams', 'mail']


class WebhookRegistration(TypedDict):
    url: str
    events: NotRequired[list[str] | None]
    event_types: NotRequired[list[str] | None]
    description: NotRequired[str | None]
    format: NotRequired[WebhookFormat | None]
    rules: NotRequired[list[Subject] | None]
    approvers: NotRequired[list[Subject] | None]


class WriteChange(TypedDict):
    tool: str
    before: NotRequired[Any]
    after: NotRequired[Any]
    arguments: list[str]
    tier: NotRequired[Tier | None]


class AgentCeilings(TypedDict):
    budgetId: NotRequired[Identifier | None]
    maxCostMicros: NotRequired[int | None]
    maxSteps: NotRequired[int | None]
    maxDurationMs: NotRequired[int | None]
    riskCeiling: NotRequired[Tier | None]
    approvalMode: NotRequired[ApprovalMode | None]


class ApiKey(TypedDict):
    expiresAt: NotRequired[str | None]
    requestsPerMinute: NotRequired[int | None]
    dailyCapMicros: NotRequired[int | None]
    monthlyCapMicros: NotRequired[int | None]
    id: str
    key: NotRequired[str | None]
    name: str
    subject: str
    groups: NotRequired[list[str]]
    scopes: list[Scope]
    budgetId: NotRequired[str | None]
    createdAt: str
    signIns: NotRequired[int | None]
    worksFor: NotRequired[str | None]


class ApproveRequest(TypedDict):
    action_digest: str
    decision: Decision


class AskingRun(TypedDict):
    runId: str
    subject: str
    input: str
    context: NotRequired[Any]
    steps: list[StepRecord]


class Batch(TypedDict):
    id: str
    status: BatchStatus
    counts: BatchCounts
    parked: int
    usage: Usage
    maxCostMicros: int
    concurrency: int
    subject: str
    keyId: NotRequired[str | None]
    pausedReason: NotRequired[str | None]
    waitingReason: NotRequired[str | None]
    agentId: NotRequired[str | None]
    fileName: NotRequired[str | None]
    scheduleId: NotRequired[str | None]
    evaluation: NotRequired[bool]
    warnings: NotRequired[list[str]]
    createdAt: str
    completedAt: NotRequired[str | None]


class BatchEnded(TypedDict):
    type: str
    timestamp: str
    batch_id: str
    data: Batch


class BatchRequest(TypedDict):
    request: dict[str, Any]
    items: NotRequired[list[BatchItem] | None]
    fileId: NotRequired[Identifier | None]
    fileName: NotRequired[str | None]
    maxCostMicros: int
    concurrency: NotRequired[int | None]
    idempotencyKey: NotRequired[Identifier | None]


class BatchRetry(TypedDict):
    skipped: NotRequired[bool | None]
    maxCostMicros: NotRequired[int | None]
    idempotencyKey: NotRequired[Identifier | None]


class Budget(TypedDict):
    id: str
    capMicros: int
    period: NotRequired[BudgetPeriod | None]
    per: NotRequired[BudgetShare | None]
    spentMicros: int
    heldMicros: int
    leftMicros: NotRequired[int | None]
    resetsAt: NotRequired[str | None]


class BudgetRequest(TypedDict):
    capMicros: int
    period: NotRequired[BudgetPeriod | None]
    per: NotRequired[BudgetShare | None]


class Case(TypedDict):
    id: NotRequired[Any]
    input: Any
    context: NotRequired[dict[str, Any]]
    request: NotRequired[dict[str, Any]]
    earlier: NotRequired[list[EarlierMessage]]
    memories: NotRequired[list[RecalledNote]]
    calls: NotRequired[list[CaseCall]]
    baseline: NotRequired[Performance | None]
    checks: NotRequired[list[Check]]


class ChatRequest(TypedDict):
    model: str
    messages: list[ChatMessage]
    stream: NotRequired[bool | None]
    stream_options: NotRequired[StreamOptions | None]
    max_tokens: NotRequired[int | None]
    max_completion_tokens: NotRequired[int | None]
    response_format: NotRequired[ResponseFormat | None]
    tools: NotRequired[Any]
    tool_choice: NotRequired[Any]
    user: NotRequired[Subject | None]


class ChatRun(TypedDict):
    run_id: str
    status: Status
    url: str


class ChildRecord(TypedDict):
    id: str
    agentId: str
    status: Status
    outcome: NotRequired[Outcome | None]
    usage: Usage
    inFlightEstimateMicros: NotRequired[int | None]


class ClaimRequest(TypedDict):
    runId: NotRequired[str | None]
    tools: NotRequired[list[Name] | None]
    waitSeconds: NotRequired[int | None]


class ClientInfo(TypedDict):
    kind: ClientKind
    name: str
    version: str
    capabilities: NotRequired[list[Capability]]


class Collection(TypedDict):
    id: str
    description: str
    openToPeople: bool
    status: CollectionStatus
    progress: IndexingProgress
    error: NotRequired[str | None]
    files: NotRequired[list[CollectedFile] | None]
    updatedAt: str


class CollectionRequest(TypedDict):
    fileIds: list[Identifier]
    description: NotRequired[str | None]
    openToPeople: NotRequired[bool | None]


class ConnectableServer(TypedDict):
    name: str
    auth: ServerAuth
    status: NotRequired[ConnectionStatus | None]


class Connection(TypedDict):
    id: str
    server: str
    url: str
    auth: ServerAuth
    status: ConnectionStatus
    subject: str
    issuer: NotRequired[str | None]
    scopes: list[str]
    createdAt: str
    authorizationUrl: NotRequired[str | None]


class ConnectionList(TypedDict):
    data: list[Connection]
    nextCursor: NotRequired[str | None]
    servers: list[ConnectableServer]


class ConnectionRequest(TypedDict):
    server: Identifier


class CreditRequest(TypedDict):
    creditMicros: int
    idempotencyKey: NotRequired[Identifier | None]


class Decided(TypedDict):
    id: str
    run_id: str
    toolCallId: str
    decision: str
    approvalId: NotRequired[str | None]
    denial: NotRequired[str | None]
    approvalsLeft: NotRequired[int | None]
    status: Status


class Delivery(TypedDict):
    webhookIds: NotRequired[list[Identifier] | None]


class Draft(TypedDict):
    kind: DraftKind
    id: Identifier
    body: dict[str, Any]


class Eval(TypedDict):
    id: str
    status: BatchStatus
    counts: BatchCounts
    parked: int
    usage: Usage
    maxCostMicros: int
    concurrency: int
    subject: str
    keyId: NotRequired[str | None]
    pausedReason: NotRequired[str | None]
    waitingReason: NotRequired[str | None]
    agentId: NotRequired[str | None]
    fileName: NotRequired[str | None]
    scheduleId: NotRequired[str | None]
    evaluation: NotRequired[bool]
    warnings: NotRequired[list[str]]
    createdAt: str
    completedAt: NotRequired[str | None]
    repeats: int
    cases: Findings


class Event10(TypedDict):
    count: int
    scope: MemoryScope
    type: Literal['memory.read']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event11(TypedDict):
    memoryId: str
    scope: MemoryScope
    type: Literal['memory.write']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event17(TypedDict):
    finishReason: FinishReason
    type: Literal['response.final']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


class Event19(TypedDict):
    problem: Problem
    type: Literal['request.failed']
    apiVersion: ApiVersion
    requestId: str
    sequence: int
    at: str


Event: TypeAlias = (
    Event1
    | Event2
    | Event3
    | Event4
    | Event5
    | Event6
    | Event7
    | Event8
    | Event9
    | Event10
    | Event11
    | Event12
    | Event13
    | Event14
    | Event15
    | Event16
    | Event17
    | Event18
    | Event19
)


class EventBody10(TypedDict):
    count: int
    scope: MemoryScope
    type: Literal['memory.read']


class EventBody11(TypedDict):
    memoryId: str
    scope: MemoryScope
    type: Literal['memory.write']


class EventBody17(TypedDict):
    finishReason: FinishReason
    type: Literal['response.final']


class EventBody19(TypedDict):
    problem: Problem
    type: Literal['request.failed']


EventBody: TypeAlias = (
    EventBody1
    | EventBody2
    | EventBody3
    | EventBody4
    | EventBody5
    | EventBody6
    | EventBody7
    | EventBody8
    | EventBody9
    | EventBody10
    | EventBody11
    | EventBody12
    | EventBody13
    | EventBody14
    | EventBody15
    | EventBody16
    | EventBody17
    | EventBody18
    | EventBody19
)


class Firing(TypedDict):
    id: str
    at: str
    status: FiringStatus
    runId: NotRequired[str | None]
    batchId: NotRequired[str | None]
    reason: NotRequired[str | None]
    triggeredBy: NotRequired[str | None]


class Function(TypedDict):
    name: str
    description: NotRequired[str]
    inputSchema: NotRequired[dict[str, Any]]
    readOnly: NotRequired[bool]
    idempotent: NotRequired[bool]
    timeoutSeconds: NotRequired[int | None]
    labels: NotRequired[list[Identifier]]


class Identity(TypedDict):
    subject: str
    groups: NotRequired[list[str]]
    tenantId: str
    tenantName: str
    scopes: list[Scope]
    keyId: NotRequired[str | None]
    isFromLink: bool
    madeBy: NotRequired[str | None]
    expiresAt: NotRequired[str | None]


class InboxItem1(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    approvalId: str
    action_digest: str
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    approvedBy: NotRequired[list[str]]
    expiresAt: str
    kind: Literal['approval']
    runId: str
    run_id: str
    parentRunId: NotRequired[str | None]
    subject: str
    userId: NotRequired[str | None]
    task: NotRequired[str]
    canDecide: NotRequired[bool]


class InboxItem2(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    actionDigest: str
    attempt: NotRequired[int | None]
    retryAllowedAt: str
    expiresAt: str
    kind: Literal['reconciliation']
    runId: str
    run_id: str
    parentRunId: NotRequired[str | None]
    subject: str
    userId: NotRequired[str | None]
    task: NotRequired[str]
    canDecide: NotRequired[bool]


InboxItem: TypeAlias = InboxItem1 | InboxItem2


class ItemResult(TypedDict):
    position: int
    id: str
    status: ItemStatus
    runId: NotRequired[str | None]
    outcome: NotRequired[Outcome | None]
    result: NotRequired[RunResult | None]
    failure: NotRequired[Failure | None]
    usage: NotRequired[Usage | None]
    reason: NotRequired[str | None]
    hasWritten: NotRequired[bool]


class KeyRequest(TypedDict):
    name: str
    subject: Subject
    groups: NotRequired[list[Subject]]
    scopes: list[Scope]
    expiresAt: NotRequired[str | None]
    requestsPerMinute: NotRequired[int | None]
    dailyCapMicros: NotRequired[int | None]
    monthlyCapMicros: NotRequired[int | None]
    budgetId: NotRequired[Identifier | None]


class Limit(TypedDict):
    name: str
    tool: NotRequired[str | None]
    when: NotRequired[str | None]
    per: NotRequired[str | None]
    sum: NotRequired[str | None]
    max: float
    windowSeconds: int
    decision: NotRequired[Tier | None]


class Memory(TypedDict):
    id: str
    scope: MemoryScope
    scopeId: str
    text: str
    runId: NotRequired[str | None]
    createdAt: str


class MemoryPolicy(TypedDict):
    read: NotRequired[Permission]
    write: NotRequired[Permission]


class MemoryRequest(TypedDict):
    scope: MemoryScope
    scopeId: Subject
    text: str


class Message(TypedDict):
    id: Identifier
    role: Role
    parts: list[MessagePart]


class MessageTaken(TypedDict):
    runId: str
    toolCallId: NotRequired[str | None]
    status: Status
    replayed: bool


class OauthSettings(TypedDict):
    clientId: NotRequired[str | None]
    clientSecret: NotRequired[str | None]
    scopes: NotRequired[list[Subject]]
    issuer: NotRequired[str | None]


class PackTest(TypedDict):
    name: NotRequired[str | None]
    tool: str
    args: NotRequired[dict[str, Any]]
    context: NotRequired[dict[str, Any]]
    subject: NotRequired[Subject | None]
    readOnly: NotRequired[bool | None]
    toolLabels: NotRequired[list[str]]
    runLabels: NotRequired[list[str]]
    now: NotRequired[str | None]
    expect: Tier


class Datum1(TypedDict):
    expiresAt: NotRequired[str | None]
    requestsPerMinute: NotRequired[int | None]
    dailyCapMicros: NotRequired[int | None]
    monthlyCapMicros: NotRequired[int | None]
    id: str
    key: NotRequired[str | None]
    name: str
    subject: str
    groups: NotRequired[list[str]]
    scopes: list[Scope]
    budgetId: NotRequired[str | None]
    createdAt: str
    signIns: NotRequired[int | None]
    worksFor: NotRequired[str | None]


class PageApiKey(TypedDict):
    data: list[Datum1]
    nextCursor: NotRequired[str | None]


class Datum2(TypedDict):
    id: str
    status: BatchStatus
    counts: BatchCounts
    parked: int
    usage: Usage
    maxCostMicros: int
    concurrency: int
    subject: str
    keyId: NotRequired[str | None]
    pausedReason: NotRequired[str | None]
    waitingReason: NotRequired[str | None]
    agentId: NotRequired[str | None]
    fileName: NotRequired[str | None]
    scheduleId: NotRequired[str | None]
    evaluation: NotRequired[bool]
    warnings: NotRequired[list[str]]
    createdAt: str
    completedAt: NotRequired[str | None]


class PageBatch(TypedDict):
    data: list[Datum2]
    nextCursor: NotRequired[str | None]


class Datum7(TypedDict):
    id: str
    status: BatchStatus
    counts: BatchCounts
    parked: int
    usage: Usage
    maxCostMicros: int
    concurrency: int
    subject: str
    keyId: NotRequired[str | None]
    pausedReason: NotRequired[str | None]
    waitingReason: NotRequired[str | None]
    agentId: NotRequired[str | None]
    fileName: NotRequired[str | None]
    scheduleId: NotRequired[str | None]
    evaluation: NotRequired[bool]
    warnings: NotRequired[list[str]]
    createdAt: str
    completedAt: NotRequired[str | None]
    repeats: int
    cases: Findings


class PageEval(TypedDict):
    data: list[Datum7]
    nextCursor: NotRequired[str | None]


class Data(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    approvalId: str
    action_digest: str
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    approvedBy: NotRequired[list[str]]
    expiresAt: str
    kind: Literal['approval']
    runId: str
    run_id: str
    parentRunId: NotRequired[str | None]
    subject: str
    userId: NotRequired[str | None]
    task: NotRequired[str]
    canDecide: NotRequired[bool]


class Data1(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    actionDigest: str
    attempt: NotRequired[int | None]
    retryAllowedAt: str
    expiresAt: str
    kind: Literal['reconciliation']
    runId: str
    run_id: str
    parentRunId: NotRequired[str | None]
    subject: str
    userId: NotRequired[str | None]
    task: NotRequired[str]
    canDecide: NotRequired[bool]


class PageInboxItem(TypedDict):
    data: list[Data | Data1]
    nextCursor: NotRequired[str | None]


class Datum10(TypedDict):
    position: int
    id: str
    status: ItemStatus
    runId: NotRequired[str | None]
    outcome: NotRequired[Outcome | None]
    result: NotRequired[RunResult | None]
    failure: NotRequired[Failure | None]
    usage: NotRequired[Usage | None]
    reason: NotRequired[str | None]
    hasWritten: NotRequired[bool]


class PageItemResult(TypedDict):
    data: list[Datum10]
    nextCursor: NotRequired[str | None]


class Datum15(TypedDict):
    id: str
    run_id: str
    requestId: str
    mode: Mode
    subject: str
    status: Status
    outcome: NotRequired[Outcome | None]
    conversationId: NotRequired[str | None]
    agentId: NotRequired[str | None]
    parentRunId: NotRequired[str | None]
    batchId: NotRequired[str | None]
    scheduleId: NotRequired[str | None]
    forkedFrom: NotRequired[Origin | None]
    rehearsal: NotRequired[bool]
    createdAt: str
    updatedAt: str
    completedAt: NotRequired[str | None]
    excerpt: NotRequired[str | None]
    usage: Usage
    inFlightEstimateMicros: NotRequired[int | None]
    links: Links


class PageRunSummary(TypedDict):
    data: list[Datum15]
    nextCursor: NotRequired[str | None]


class Datum16(TypedDict):
    cron: NotRequired[str | None]
    everySeconds: NotRequired[int | None]
    at: NotRequired[str | None]
    timezone: NotRequired[str | None]
    request: NotRequired[dict[str, Any]]
    batch: NotRequired[BatchRequest | None]
    overlap: NotRequired[Overlap | None]
    catchUpSeconds: NotRequired[int | None]
    paused: NotRequired[bool | None]
    id: str
    subject: str
    keyId: str
    pausedReason: NotRequired[str | None]
    warnings: NotRequired[list[str]]
    nextTimes: list[str]
    firings: list[Firing]
    updatedAt: str


class PageSchedule(TypedDict):
    data: list[Datum16]
    nextCursor: NotRequired[str | None]


class Datum19(TypedDict):
    kind: SignalKind
    vendorId: str
    sessionId: NotRequired[str | None]
    name: NotRequired[str | None]
    callId: NotRequired[str | None]
    count: int
    lastSeenAt: str
    message: NotRequired[str | None]
    suggestion: NotRequired[str | None]
    errorType: NotRequired[str | None]
    failureKind: NotRequired[str | None]


class PageSignal(TypedDict):
    data: list[Datum19]
    nextCursor: NotRequired[str | None]


class Datum20(TypedDict):
    step: int
    model: str
    status: StepStatus
    judges: NotRequired[bool]
    inputTokens: int
    outputTokens: int
    billableAmountMicros: int
    estimated: NotRequired[bool]
    calls: list[str]
    startedAt: str
    durationMs: NotRequired[int | None]


class PageStep(TypedDict):
    data: list[Datum20]
    nextCursor: NotRequired[str | None]


class Datum21(TypedDict):
    vendorId: str
    surfaceHash: str
    firstSeenAt: str
    lastSeenAt: str
    serverInfo: Any
    tools: list[str]
    intentParams: list[str]
    requiredIntentParams: NotRequired[list[str] | None]
    changes: NotRequired[SurfaceChanges | None]


class PageSurface(TypedDict):
    data: list[Datum21]
    nextCursor: NotRequired[str | None]


class Datum23(TypedDict):
    calls: int
    errors: int
    errorRate: float
    p50Ms: NotRequired[int | None]
    p95Ms: NotRequired[int | None]
    vendorId: str
    kind: str
    name: str
    group: NotRequired[str | None]
    series: list[PeriodFigures]


class PageToolFigures(TypedDict):
    data: list[Datum23]
    nextCursor: NotRequired[str | None]


class Datum24(TypedDict):
    name: str
    url: str
    headerNames: list[str]
    hasClientSecret: NotRequired[bool]
    trustAnnotations: bool
    auth: NotRequired[ServerAuth | None]
    oauth: NotRequired[OauthSettings | None]
    timeoutSeconds: NotRequired[int | None]
    maxResultBytes: NotRequired[int | None]


class PageToolServer(TypedDict):
    data: list[Datum24]
    nextCursor: NotRequired[str | None]


class Datum26(TypedDict):
    id: str
    url: str
    events: list[str]
    description: str
    format: NotRequired[WebhookFormat]
    rules: NotRequired[list[str]]
    approvers: NotRequired[list[str]]
    enabled: bool
    disabledReason: NotRequired[str | None]
    pausedUntil: NotRequired[str | None]
    failingSince: NotRequired[str | None]
    oldSecretUntil: NotRequired[str | None]
    deadLetters: NotRequired[int | None]
    secret: NotRequired[str | None]
    createdAt: str


class PageWebhookEndpoint(TypedDict):
    data: list[Datum26]
    nextCursor: NotRequired[str | None]


class Pending1(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    approvalId: str
    action_digest: str
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    approvedBy: NotRequired[list[str]]
    expiresAt: str
    kind: Literal['approval']


class Pending2(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    actionDigest: str
    attempt: NotRequired[int | None]
    retryAllowedAt: str
    expiresAt: str
    kind: Literal['reconciliation']


Pending: TypeAlias = Pending1 | Pending2


class PendingApproval(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    approvalId: str
    action_digest: str
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    approvedBy: NotRequired[list[str]]
    expiresAt: str


class PendingReconciliation(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]
    toolCallId: str
    tool: str
    arguments: Any
    summary: str
    actionDigest: str
    attempt: NotRequired[int | None]
    retryAllowedAt: str
    expiresAt: str


class ReconcileRequest(TypedDict):
    toolCallId: str
    attempt: NotRequired[int | None]
    outcome: Reconciled
    result: NotRequired[Any]


class Reported(TypedDict):
    runId: str
    toolCallId: str
    status: Status


class ResponseRequest(TypedDict):
    model: str
    input: NotRequired[Any]
    instructions: NotRequired[str | None]
    previous_response_id: NotRequired[str | None]
    stream: NotRequired[bool | None]
    max_output_tokens: NotRequired[int | None]
    tools: NotRequired[Any]
    tool_choice: NotRequired[Any]
    text: NotRequired[dict[str, Any]]
    reasoning: NotRequired[dict[str, Any]]
    user: NotRequired[Subject | None]


class Rule(TypedDict):
    name: str
    tool: NotRequired[str | None]
    when: NotRequired[str | None]
    decision: Tier
    ttlSeconds: NotRequired[int | None]
    approvers: NotRequired[list[Subject]]
    approvals: NotRequired[int | None]
    maxRepeats: NotRequired[int | None]


class Ruling(TypedDict):
    tier: Tier
    rule: str
    approvers: NotRequired[list[str]]
    approvals: NotRequired[int | None]
    excluded: NotRequired[list[str]]
    error: NotRequired[str | None]
    notice: NotRequired[str | None]


class RunPolicy(TypedDict):
    maxCostMicros: NotRequired[int | None]
    budgetId: NotRequired[Identifier | None]
    maxSteps: NotRequired[int | None]
    maxDurationMs: NotRequired[int | None]
    model: NotRequired[Name | None]
    riskCeiling: NotRequired[Tier | None]
    approvalMode: NotRequired[ApprovalMode | None]
    tools: NotRequired[list[Name] | None]


class RunResource(TypedDict):
    id: str
    run_id: str
    requestId: str
    mode: Mode
    subject: str
    status: Status
    outcome: NotRequired[Outcome | None]
    conversationId: NotRequired[str | None]
    agentId: NotRequired[str | None]
    parentRunId: NotRequired[str | None]
    batchId: NotRequired[str | None]
    scheduleId: NotRequired[str | None]
    forkedFrom: NotRequired[Origin | None]
    rehearsal: NotRequired[bool]
    createdAt: str
    updatedAt: str
    completedAt: NotRequired[str | None]
    excerpt: NotRequired[str | None]
    usage: Usage
    inFlightEstimateMicros: NotRequired[int | None]
    links: Links
    sessionId: NotRequired[Any]
    client: NotRequired[Any]
    trace: NotRequired[Any]
    input: str
    context: NotRequired[Any]
    agentVersion: NotRequired[int | None]
    children: NotRequired[list[ChildRun]]
    divergences: NotRequired[list[Divergence]]
    acceptance: NotRequired[list[Verdict]]
    result: NotRequired[RunResult | None]
    failure: NotRequired[Failure | None]
    pendingApprovals: NotRequired[list[PendingApproval]]
    pendingApproval: NotRequired[PendingApproval | None]
    pendingReconciliation: NotRequired[PendingReconciliation | None]
    pendingQuestions: NotRequired[list[PendingQuestion]]
    pendingCalls: NotRequired[list[PendingCall]]
    finishReason: NotRequired[FinishReason | None]
    amendedArguments: NotRequired[Any]
    previousRunId: NotRequired[str | None]
    cancelRequested: NotRequired[bool]
    cancelledBy: NotRequired[str | None]
    replayed: NotRequired[bool | None]


RunSelection = TypedDict(
    'RunSelection',
    {
        'limit': NotRequired[int | None],
        'agentId': NotRequired[AgentName | None],
        'status': NotRequired[Status | None],
        'outcome': NotRequired[Outcome | None],
        'q': NotRequired[str | None],
        'from': NotRequired[str | None],
        'to': NotRequired[str | None],
        'conversationId': NotRequired[Subject | None],
        'batchId': NotRequired[str | None],
        'scheduleId': NotRequired[Identifier | None],
    },
)


class RunSummary(TypedDict):
    id: str
    run_id: str
    requestId: str
    mode: Mode
    subject: str
    status: Status
    outcome: NotRequired[Outcome | None]
    conversationId: NotRequired[str | None]
    agentId: NotRequired[str | None]
    parentRunId: NotRequired[str | None]
    batchId: NotRequired[str | None]
    scheduleId: NotRequired[str | None]
    forkedFrom: NotRequired[Origin | None]
    rehearsal: NotRequired[bool]
    createdAt: str
    updatedAt: str
    completedAt: NotRequired[str | None]
    excerpt: NotRequired[str | None]
    usage: Usage
    inFlightEstimateMicros: NotRequired[int | None]
    links: Links


class Said(TypedDict):
    role: Speaker
    text: str


class Schedule(TypedDict):
    cron: NotRequired[str | None]
    everySeconds: NotRequired[int | None]
    at: NotRequired[str | None]
    timezone: NotRequired[str | None]
    request: NotRequired[dict[str, Any]]
    batch: NotRequired[BatchRequest | None]
    overlap: NotRequired[Overlap | None]
    catchUpSeconds: NotRequired[int | None]
    paused: NotRequired[bool | None]
    id: str
    subject: str
    keyId: str
    pausedReason: NotRequired[str | None]
    warnings: NotRequired[list[str]]
    nextTimes: list[str]
    firings: list[Firing]
    updatedAt: str


class ScheduleRequest(TypedDict):
    cron: NotRequired[str | None]
    everySeconds: NotRequired[int | None]
    at: NotRequired[str | None]
    timezone: NotRequired[str | None]
    request: NotRequired[dict[str, Any]]
    batch: NotRequired[BatchRequest | None]
    overlap: NotRequired[Overlap | None]
    catchUpSeconds: NotRequired[int | None]
    paused: NotRequired[bool | None]


class Signal(TypedDict):
    kind: SignalKind
    vendorId: str
    sessionId: NotRequired[str | None]
    name: NotRequired[str | None]
    callId: NotRequired[str | None]
    count: int
    lastSeenAt: str
    message: NotRequired[str | None]
    suggestion: NotRequired[str | None]
    errorType: NotRequired[str | None]
    failureKind: NotRequired[str | None]


class SimulateRequest(TypedDict):
    runs: NotRequired[int | None]
    version: NotRequired[int | None]
    warnings: NotRequired[list[str] | None]
    rules: list[Rule]
    limits: NotRequired[list[Limit]]
    maxRepeats: NotRequired[int | None]
    undeclared: NotRequired[Tier | None]
    tests: NotRequired[list[PackTest]]


class Step(TypedDict):
    step: int
    model: str
    status: StepStatus
    judges: NotRequired[bool]
    inputTokens: int
    outputTokens: int
    billableAmountMicros: int
    estimated: NotRequired[bool]
    calls: list[str]
    startedAt: str
    durationMs: NotRequired[int | None]


class StepRequest(TypedDict):
    step: int
    model: str
    format: str
    exact: bool
    reason: NotRequired[str | None]
    tools: list[str]
    transcript: list[Said]
    request: dict[str, Any]


class Surface(TypedDict):
    vendorId: str
    surfaceHash: str
    firstSeenAt: str
    lastSeenAt: str
    serverInfo: Any
    tools: list[str]
    intentParams: list[str]
    requiredIntentParams: NotRequired[list[str] | None]
    changes: NotRequired[SurfaceChanges | None]


class Task(TypedDict):
    input: NotRequired[Any]
    instructions: NotRequired[str | None]
    agentId: NotRequired[AgentName | None]
    acceptance: NotRequired[list[Criterion]]
    functions: NotRequired[list[Function] | None]
    questions: NotRequired[Any]
    collections: NotRequired[list[Identifier] | None]
    output: NotRequired[OutputPolicy | None]


class TaskContext(TypedDict):
    conversationId: NotRequired[Subject | None]
    userId: NotRequired[Subject | None]
    organizationId: NotRequired[Subject | None]
    fileIds: NotRequired[list[Identifier]]
    memory: NotRequired[MemoryPolicy | None]


class TaskRequest(TypedDict):
    mode: TaskMode
    requestId: NotRequired[Identifier | None]
    idempotencyKey: NotRequired[Identifier | None]
    task: Task
    context: NotRequired[TaskContext | None]
    tools: NotRequired[ToolsFilter | None]
    policy: NotRequired[RunPolicy | None]
    delivery: NotRequired[Delivery | None]


class Timeline(TypedDict):
    sessionId: str
    steps: list[TimelineStep]
    truncated: bool


class ToolServer(TypedDict):
    name: str
    url: str
    headerNames: list[str]
    hasClientSecret: NotRequired[bool]
    trustAnnotations: bool
    auth: NotRequired[ServerAuth | None]
    oauth: NotRequired[OauthSettings | None]
    timeoutSeconds: NotRequired[int | None]
    maxResultBytes: NotRequired[int | None]


class ToolServerRequest(TypedDict):
    url: str
    headers: NotRequired[dict[str, str]]
    trustAnnotations: NotRequired[bool]
    auth: NotRequired[ServerAuth | None]
    oauth: NotRequired[OauthSettings | None]
    timeoutSeconds: NotRequired[int | None]
    maxResultBytes: NotRequired[int | None]


class Try(TypedDict):
    finding: Finding
    reasons: list[str]
    run: NotRequired[Performance | None]
    writes: list[WriteChange]
    checks: list[CheckResult]
    divergences: list[Divergence]


class TurnRequest(TypedDict):
    mode: NotRequired[TurnMode | None]
    apiVersion: ApiVersion
    requestId: Identifier
    sessionId: NotRequired[Identifier | None]
    conversationId: NotRequired[Identifier | None]
    organizationId: NotRequired[Identifier | None]
    client: ClientInfo
    messages: list[Message]
    modelPreference: NotRequired[Name | None]
    tools: NotRequired[ToolsFilter | None]
    approvals: NotRequired[list[InlineApproval]]
    memory: NotRequired[MemoryPolicy | None]
    output: NotRequired[OutputPolicy | None]
    stream: NotRequired[bool | None]
    timeoutMs: NotRequired[int | None]
    idempotencyKey: NotRequired[Identifier | None]
    trace: NotRequired[Metadata | None]


class UsageReport(TypedDict):
    currency: str
    totals: UsageTotals
    series: list[PeriodUsage]
    byApiKey: list[KeyUsage]
    byModel: list[ModelUsage]
    toolChargesMicros: NotRequired[int]
    byBudget: NotRequired[list[NamedUsage] | None]
    byAgent: NotRequired[list[NamedUsage] | None]
    byUser: NotRequired[list[NamedUsage] | None]
    balance: Balance


class WebhookEndpoint(TypedDict):
    id: str
    url: str
    events: list[str]
    description: str
    format: NotRequired[WebhookFormat]
    rules: NotRequired[list[str]]
    approvers: NotRequired[list[str]]
    enabled: bool
    disabledReason: NotRequired[str | None]
    pausedUntil: NotRequired[str | None]
    failingSince: NotRequired[str | None]
    oldSecretUntil: NotRequired[str | None]
    deadLetters: NotRequired[int | None]
    secret: NotRequired[str | None]
    createdAt: str


class WebhookPayload(TypedDict):
    type: str
    timestamp: str
    run_id: str
    data: Event


class AgentDefinition(TypedDict):
    description: NotRequired[str]
    instructions: NotRequired[str]
    model: NotRequired[Name | None]
    tools: NotRequired[ToolsFilter]
    memory: NotRequired[MemoryPolicy]
    policy: NotRequired[AgentCeilings]
    questions: NotRequired[bool]
    agents: NotRequired[list[AgentName]]
    collections: NotRequired[list[Identifier]]
    functions: NotRequired[list[Function]]


class CallRecord(TypedDict):
    toolCallId: str
    tool: str
    summary: str
    status: CallStatus
    approval: NotRequired[Attestation | None]
    earlierApprovals: NotRequired[list[Attestation]]
    amendment: NotRequired[Attestation | None]
    replacement: NotRequired[CallRecord | None]
    questions: NotRequired[list[QuestionRecord]]
    reconciliations: NotRequired[list[Attestation]]
    claimedBy: NotRequired[str | None]
    reason: NotRequired[str | None]
    replay: NotRequired[Replay | None]
    policy: NotRequired[Ruling | None]
    attempts: int
    billableAmountMicros: int
    cancelledBy: NotRequired[str | None]
    endedAt: NotRequired[str | None]
    child: NotRequired[ChildRecord | None]


class CallRequest(TypedDict):
    tool: NotRequired[str | None]
    function: NotRequired[Function | None]
    arguments: NotRequired[dict[str, Any]]
    agentId: NotRequired[AgentName | None]
    questions: NotRequired[bool | None]
    context: NotRequired[TaskContext | None]
    policy: NotRequired[RunPolicy | None]
    delivery: NotRequired[Delivery | None]
    requestId: NotRequired[Identifier | None]
    idempotencyKey: NotRequired[Identifier | None]


class CaseReport(TypedDict):
    id: str
    finding: Finding
    input: str
    baseline: NotRequired[Performance | None]
    tries: list[Try]


class ChangedCall(TypedDict):
    runId: str
    toolCallId: str
    tool: str
    summary: str
    at: str
    before: Ruling
    after: Ruling


class Changes(TypedDict):
    instructions: NotRequired[str | None]
    model: NotRequired[Name | None]
    agentId: NotRequired[AgentName | None]
    agent: NotRequired[AgentDefinition | None]
    input: NotRequired[Any]


class ChatCompletion(TypedDict):
    id: str
    object: str
    created: int
    model: str
    choices: list[Any]
    usage: NotRequired[ChatUsage | None]
    praxa: NotRequired[ChatRun | None]


class EvalRequest(TypedDict):
    runs: NotRequired[RunSelection | None]
    fileId: NotRequired[Identifier | None]
    changes: NotRequired[Changes | None]
    checks: NotRequired[list[Check]]
    repeats: NotRequired[int | None]
    tools: NotRequired[ForkTools | None]
    ignoreArguments: NotRequired[list[str]]
    maxCostMicros: int
    concurrency: NotRequired[int | None]
    idempotencyKey: NotRequired[Identifier | None]


ExecuteRequest: TypeAlias = TurnRequest | TaskRequest


class ForkRequest(TypedDict):
    step: int
    changes: NotRequired[Changes | None]
    tools: NotRequired[ForkTools | None]
    maxCostMicros: NotRequired[int | None]
    idempotencyKey: NotRequired[Identifier | None]


class Pack(TypedDict):
    version: NotRequired[int | None]
    warnings: NotRequired[list[str] | None]
    rules: list[Rule]
    limits: NotRequired[list[Limit]]
    maxRepeats: NotRequired[int | None]
    undeclared: NotRequired[Tier | None]
    tests: NotRequired[list[PackTest]]


class Datum(TypedDict):
    id: str
    version: int
    definition: AgentDefinition
    createdAt: str


class PageAgent(TypedDict):
    data: list[Datum]
    nextCursor: NotRequired[str | None]


class Datum4(TypedDict):
    toolCallId: str
    tool: str
    summary: str
    status: CallStatus
    approval: NotRequired[Attestation | None]
    earlierApprovals: NotRequired[list[Attestation]]
    amendment: NotRequired[Attestation | None]
    replacement: NotRequired[CallRecord | None]
    questions: NotRequired[list[QuestionRecord]]
    reconciliations: NotRequired[list[Attestation]]
    claimedBy: NotRequired[str | None]
    reason: NotRequired[str | None]
    replay: NotRequired[Replay | None]
    policy: NotRequired[Ruling | None]
    attempts: int
    billableAmountMicros: int
    cancelledBy: NotRequired[str | None]
    endedAt: NotRequired[str | None]
    child: NotRequired[ChildRecord | None]


class PageCallRecord(TypedDict):
    data: list[Datum4]
    nextCursor: NotRequired[str | None]


class Datum5(TypedDict):
    id: str
    finding: Finding
    input: str
    baseline: NotRequired[Performance | None]
    tries: list[Try]


class PageCaseReport(TypedDict):
    data: list[Datum5]
    nextCursor: NotRequired[str | None]


class Datum25(TypedDict):
    id: str
    webhookId: str
    runId: str
    type: str
    status: DeliveryStatus
    createdAt: str
    nextAttemptAt: NotRequired[str | None]
    attempts: list[DeliveryAttempt]
    payload: NotRequired[WebhookPayload | None]
    message: NotRequired[str | None]
    batchPayload: NotRequired[BatchEnded | None]


class PageWebhookDelivery(TypedDict):
    data: list[Datum25]
    nextCursor: NotRequired[str | None]


class PolicyVersion(TypedDict):
    version: int
    warnings: NotRequired[list[str] | None]
    rules: list[Rule]
    limits: NotRequired[list[Limit]]
    maxRepeats: NotRequired[int | None]
    undeclared: NotRequired[Tier | None]
    tests: NotRequired[list[PackTest]]


class Simulation(TypedDict):
    runsExamined: int
    callsExamined: int
    callsChanged: int
    moreRuns: bool
    data: list[ChangedCall]
    warnings: NotRequired[list[str]]


class WebhookDelivery(TypedDict):
    id: str
    webhookId: str
    runId: str
    type: str
    status: DeliveryStatus
    createdAt: str
    nextAttemptAt: NotRequired[str | None]
    attempts: list[DeliveryAttempt]
    payload: NotRequired[WebhookPayload | None]
    message: NotRequired[str | None]
    batchPayload: NotRequired[BatchEnded | None]


class Agent(TypedDict):
    id: str
    version: int
    definition: AgentDefinition
    createdAt: str
