//! Who is calling, and asking another service in their name.

use praxa_contract::{
    ErrorCode, PageQuery, Problem,
    access::{KeyLimits, Scope},
};
use praxa_proto::api::{Caller, FilteredListRequest, ItemRequest, ListRequest, PutRequest};
use praxa_service::{Result, grpc};
use serde::Serialize;

#[derive(Clone, Default)]
pub struct KeyInUse {
    pub id: String,
    /// The key whose caps and rate limit it uses up, and that its runs are billed to. Most keys name themselves.
    pub counted_as: String,
    pub is_from_link: bool,
    pub limits: KeyLimits,
    pub budget_id: Option<String>,
}

#[derive(Clone)]
pub struct Principal {
    pub caller: Caller,
    pub scopes: Vec<Scope>,
    /// Absent for a person with a JWT.
    pub key: Option<KeyInUse>,
}

impl Principal {
    pub fn tenant(&self) -> &str {
        &self.caller.tenant_id
    }

    /// For what takes a second scope, beside its route's.
    pub fn require(&self, scope: Scope, what: &str) -> Result<(), Problem> {
        let refusal =
            || Problem::new(ErrorCode::AuthorizationFailed, format!("{what} needs the scope {}.", scope.name()));
        self.scopes.contains(&scope).then_some(()).ok_or_else(refusal)
    }

    pub fn item(&self, id: impl ToString) -> ItemRequest {
        ItemRequest { caller: Some(self.caller.clone()), id: id.to_string() }
    }

    pub fn put(&self, id: impl ToString, body: impl Serialize) -> PutRequest {
        PutRequest { caller: Some(self.caller.clone()), id: id.to_string(), document: Some(grpc::document(body)) }
    }

    pub fn filtered(&self, filter: impl Serialize, page: PageQuery) -> Result<FilteredListRequest> {
        Ok(FilteredListRequest { page: Some(self.list(page)?), filter: Some(grpc::document(filter)) })
    }

    pub fn list(&self, page: PageQuery) -> Result<ListRequest> {
        Ok(ListRequest {
            caller: Some(self.caller.clone()),
            limit: page.limit()?,
            cursor: page.cursor.unwrap_or_default(),
        })
    }
}
