//! Tenants, keys and scopes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Identifier, Subject, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub enum Scope {
    #[serde(rename = "execute:write")]
    ExecuteWrite,
    #[serde(rename = "runs:read")]
    RunsRead,
    #[serde(rename = "runs:write")]
    RunsWrite,
    #[serde(rename = "approvals:write")]
    ApprovalsWrite,
    #[serde(rename = "webhooks:write")]
    WebhooksWrite,
    #[serde(rename = "usage:read")]
    UsageRead,
    #[serde(rename = "audit:read")]
    AuditRead,
    #[serde(rename = "events:write")]
    EventsWrite,
    #[serde(rename = "admin")]
    Admin,
    #[serde(rename = "calls:execute")]
    CallsExecute,
    #[serde(rename = "connections:use")]
    ConnectionsUse,
}

impl Scope {
    pub const ALL: [Self; 11] = [
        Self::ExecuteWrite,
        Self::RunsRead,
        Self::RunsWrite,
        Self::ApprovalsWrite,
        Self::WebhooksWrite,
        Self::UsageRead,
        Self::AuditRead,
        Self::EventsWrite,
        Self::Admin,
        Self::CallsExecute,
        Self::ConnectionsUse,
    ];

    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    pub fn name(self) -> String {
        crate::wire_name(self)
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeyRequest {
    #[schema(min_length = 1, max_length = 256, pattern = r"^[^\x00]*$")]
    pub name: String,
    pub subject: Subject,
    /// A rule's `approvers` names one as `group:NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 64)]
    pub groups: Vec<Subject>,
    #[schema(min_items = 1, max_items = 32)]
    pub scopes: Vec<Scope>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Counted over all gateway replicas.
    #[schema(minimum = 1, maximum = 100000000)]
    pub requests_per_minute: Option<i32>,
    /// For runs admitted on one UTC day.
    #[schema(minimum = 0, maximum = 1000000000000000u64)]
    pub daily_cap_micros: Option<i64>,
    /// For runs admitted in one UTC month.
    #[schema(minimum = 0, maximum = 1000000000000000u64)]
    pub monthly_cap_micros: Option<i64>,
    /// It binds every run of the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_id: Option<Identifier>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_minute: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily_cap_micros: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monthly_cap_micros: Option<i64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiKey {
    pub id: String,
    /// Shown once, when the key is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub name: String,
    pub subject: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    pub scopes: Vec<Scope>,
    #[serde(flatten)]
    pub limits: KeyLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_id: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// In a list: how many keys from its console links still work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sign_ins: Option<i64>,
    /// The batch or schedule whose own key this is, such as `schedule nightly`. Such a key has no secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub works_for: Option<String>,
}

/// Who a credential is.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub subject: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    pub tenant_id: String,
    pub tenant_name: String,
    pub scopes: Vec<Scope>,
    /// Absent for a person with a JWT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    /// It came from a console link or an identity provider's sign-in, and signing out ends it.
    pub is_from_link: bool,
    /// The key that made that link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_by: Option<String>,
    /// Of the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TenantRequest {
    #[schema(min_length = 1, max_length = 256, pattern = r"^[^\x00]*$")]
    pub name: String,
    #[serde(default)]
    #[schema(maximum = 1000000000000000u64)]
    pub credit_micros: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    pub id: String,
    pub name: String,
    /// A key with every scope, shown once when the tenant is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// It can start no runs.
    #[serde(default)]
    pub suspended: bool,
    /// How much of the run log it takes up now.
    #[serde(default)]
    pub log_bytes: u64,
}

/// One page of a tenant's open runs has been cancelled.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CancelledRuns {
    /// Not counting their children.
    pub cancelled: u32,
    /// Pass it as `cursor` to cancel the next page. Absent after the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderKeyRequest {
    /// A provider of the operator's configuration.
    pub provider: String,
    #[schema(min_length = 1, max_length = 4096, pattern = r"^[\x21-\x7E]*$")]
    pub key: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderKey {
    pub provider: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

/// It works once, within an hour.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInCode {
    /// The console takes it as `/console#code=CODE`.
    #[schema(max_length = 128)]
    pub code: String,
}

/// An identity provider that signs people in to the console.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SignInProvider {
    pub id: String,
    pub name: String,
    pub issuer: String,
}

/// The browser keeps `state` and `verifier`, and goes to `url`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInBegun {
    pub url: String,
    /// The provider must send the browser back with this.
    pub state: String,
    pub verifier: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInReturn {
    /// From the provider.
    #[schema(max_length = 8192)]
    pub code: String,
    #[schema(min_length = 43, max_length = 128)]
    pub verifier: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignedIn {
    /// A bearer token, which stands for the person as their JWT would.
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
