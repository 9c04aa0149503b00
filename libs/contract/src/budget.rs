//! Named totals that runs spend from.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Timestamp;

/// In UTC.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BudgetPeriod {
    Day,
    Month,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum BudgetShare {
    UserId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BudgetRequest {
    #[schema(maximum = 1000000000000000u64)]
    pub cap_micros: u64,
    /// It starts again with each. Without one, it never does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<BudgetPeriod>,
    /// Each user has the whole cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<BudgetShare>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    pub id: String,
    pub cap_micros: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<BudgetPeriod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<BudgetShare>,
    /// By the runs that were admitted in this period, and have ended.
    pub spent_micros: u64,
    /// For those that have not.
    pub held_micros: u64,
    /// Absent when the budget is per user and the figures are everyone's, or the other way round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_micros: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub resets_at: Option<Timestamp>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct BudgetQuery {
    /// Only this user's runs.
    pub user_id: Option<String>,
}
