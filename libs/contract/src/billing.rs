//! Credit, usage, receipts and the audit trail.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{Identifier, Timestamp, run::Usage};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CreditRequest {
    #[schema(minimum = 1, maximum = 1000000000000000u64)]
    pub credit_micros: u64,
    /// Required here or in the `Idempotency-Key` header.
    pub idempotency_key: Option<Identifier>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Credited {
    /// This top-up had been made before, and was not made again.
    pub replayed: bool,
    pub balance: Balance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Balance {
    pub available_micros: i64,
    pub held_micros: i64,
    pub spent_micros: i64,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// A date or an RFC 3339 time. Runs that ended then or later are counted.
    pub from: Option<String>,
    /// Runs that ended before then are counted.
    pub to: Option<String>,
    #[param(inline)]
    pub group_by: Option<Period>,
    pub api_key_id: Option<String>,
}

/// The period of `series`, in UTC. With `budget`, `agent` or `user` that is a day, and the report has that breakdown too.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    #[default]
    Day,
    Month,
    Budget,
    Agent,
    User,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    pub currency: String,
    pub totals: UsageTotals,
    pub series: Vec<PeriodUsage>,
    pub by_api_key: Vec<KeyUsage>,
    /// Model calls only. With `toolChargesMicros` it adds up to the total.
    pub by_model: Vec<ModelUsage>,
    #[serde(default)]
    pub tool_charges_micros: u64,
    /// A run that several budgets bound is in one row, whose `id` has theirs with commas between.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_budget: Option<Vec<NamedUsage>>,
    /// A child run is in its root's row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_agent: Option<Vec<NamedUsage>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_user: Option<Vec<NamedUsage>>,
    pub balance: Balance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageTotals {
    #[serde(flatten)]
    pub usage: Usage,
    /// Runs that a request started.
    pub requests: u64,
    pub runs: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PeriodUsage {
    #[schema(value_type = String, format = DateTime)]
    pub start: Timestamp,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyUsage {
    /// Empty for the runs of people who signed in with a JWT.
    pub api_key_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked: Option<bool>,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedUsage {
    /// Empty for the runs that had none.
    pub id: String,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelUsage {
    pub model: String,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignedReceipt {
    /// The payload of `jws`, readable.
    #[schema(value_type = Object)]
    pub receipt: Value,
    /// Compact JWS, EdDSA over the receipt's RFC 8785 form.
    pub jws: String,
}

/// One line of `GET /v1/audit`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditLine {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[serde(rename = "type")]
    pub action: String,
    pub actor: String,
    /// For a receipt, `receipt` and `jws`.
    #[serde(flatten)]
    pub detail: serde_json::Map<String, Value>,
}
