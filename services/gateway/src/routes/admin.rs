use axum::{
    Json,
    extract::{Path, Query},
    http::{HeaderMap, StatusCode},
    response::Response,
};
use praxa_contract::{
    Identifier, Page, PageQuery, Problem, Subject,
    access::{KeyRequest, Scope, Tenant, TenantRequest},
    billing::{CreditRequest, Credited},
};
use praxa_proto::api::{self, Caller};
use praxa_service::{Outcome, random_id};

use crate::{
    App,
    auth::keys,
    extract::{self, Body},
    peers::relay,
};

/// List tenants
#[utoipa::path(get, path = "/v1/admin/tenants", tag = "Operator", security(("OperatorAuth" = [])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<Tenant>)))]
pub async fn list_tenants(gateway: App, Query(page): Query<PageQuery>) -> Outcome<Json<Page<Tenant>>> {
    let rows: Vec<(i64, _, _)> =
        sqlx::query_as("select serial, id, name from tenants where serial < $1 order by serial desc limit $2")
            .bind(PageQuery::before(page.cursor.as_deref())?)
            .bind(i64::from(page.limit()?) + 1)
            .fetch_all(&gateway.database)
            .await?;
    Ok(Json(Page::of(
        rows.into_iter().map(|(serial, id, name)| (serial, Tenant { id, name, key: None })),
        page.limit()?,
    )))
}

/// Make a tenant, with a key of every scope
#[utoipa::path(post, path = "/v1/admin/tenants", tag = "Operator", security(("OperatorAuth" = [])), request_body = TenantRequest,
    responses((status = 201, description = "The tenant and its key, shown this once.", body = Tenant)))]
pub async fn create_tenant(gateway: App, Body(request): Body<TenantRequest>) -> Outcome<(StatusCode, Json<Tenant>)> {
    let id = random_id::<16>("ten_");
    // Credit for a tenant that then fails to be made can be reached by nobody. The other order could lose the key.
    if request.credit_micros > 0 {
        let credit = api::CreditRequest {
            tenant_id: id.clone(),
            amount_micros: request.credit_micros,
            idempotency_key: "(opening credit)".to_owned(),
        };
        gateway.peers.billing().credit(credit).await?;
    }
    let mut transaction = gateway.database.begin().await?;
    sqlx::query("insert into tenants (id, name) values ($1, $2)")
        .bind(&id)
        .bind(&request.name)
        .execute(&mut *transaction)
        .await?;
    let operator = Caller { tenant_id: id.clone(), subject: "operator".to_owned(), sees_whole_tenant: true };
    let first_key = KeyRequest {
        name: "first key".to_owned(),
        subject: Subject("owner".to_owned()),
        scopes: Scope::ALL.into(),
        ..KeyRequest::default()
    };
    let key = keys::create(&mut transaction, &operator, first_key).await?.key;
    transaction.commit().await?;
    Ok((StatusCode::CREATED, Json(Tenant { id, name: request.name, key })))
}

/// Add to a tenant's credit
#[utoipa::path(post, path = "/v1/admin/tenants/{id}/credits", tag = "Operator", security(("OperatorAuth" = [])),
    params(("id" = String, Path), ("Idempotency-Key" = Option<Identifier>, Header, nullable = false, description = "Required here or in the body.")),
    request_body = CreditRequest, responses((status = 200, description = "The balance afterwards.", body = Credited)))]
pub async fn add_credit(
    gateway: App,
    Path(id): Path<String>,
    headers: HeaderMap,
    Body(request): Body<CreditRequest>,
) -> Outcome<Response> {
    let tenant = sqlx::query("select from tenants where id = $1").bind(&id).fetch_optional(&gateway.database).await?;
    tenant.ok_or_else(|| Problem::not_found("tenant"))?;
    let idempotency_key = extract::idempotency_key(&headers, request.idempotency_key.as_ref())?.ok_or_else(|| {
        Problem::invalid_field("Idempotency-Key", "is required, so that a retried top-up is not added twice")
    })?;
    relay(
        gateway
            .peers
            .billing()
            .credit(api::CreditRequest { tenant_id: id, amount_micros: request.credit_micros, idempotency_key })
            .await,
    )
}
