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
use praxa_proto::api;
use praxa_service::{Result, access, random_id};

use crate::{
    App, Gateway,
    auth::keys,
    extract::{self, Body},
    peers::relay,
};

/// List tenants
#[utoipa::path(get, path = "/v1/admin/tenants", tag = "Operator", security(("OperatorAuth" = [])), params(PageQuery),
    responses((status = 200, description = "One page.", body = Page<Tenant>)))]
pub async fn list_tenants(gateway: App, Query(page): Query<PageQuery>) -> Result<Json<Page<Tenant>>> {
    let Page { data, next_cursor } = gateway.tenants.page(page).await?;
    Ok(Json(Page { data: data.into_iter().map(|tenant| measured(&gateway, tenant)).collect(), next_cursor }))
}

fn measured(gateway: &Gateway, tenant: Tenant) -> Tenant {
    Tenant { log_bytes: gateway.admissions.room.bytes_of(&tenant.id), ..tenant }
}

/// Suspend a tenant
///
/// It can start no runs until it is resumed. Its open runs go on unless they are cancelled.
#[utoipa::path(post, path = "/v1/admin/tenants/{id}/suspend", tag = "Operator", security(("OperatorAuth" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "It holds here at once, and on every replica within 2 s.", body = Tenant)))]
pub async fn suspend_tenant(gateway: App, Path(id): Path<String>) -> Result<Json<Tenant>> {
    Ok(Json(measured(&gateway, gateway.tenants.set_suspended(&id, true).await?)))
}

/// Let a suspended tenant start runs again
#[utoipa::path(post, path = "/v1/admin/tenants/{id}/resume", tag = "Operator", security(("OperatorAuth" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "The tenant.", body = Tenant)))]
pub async fn resume_tenant(gateway: App, Path(id): Path<String>) -> Result<Json<Tenant>> {
    Ok(Json(measured(&gateway, gateway.tenants.set_suspended(&id, false).await?)))
}

/// Make a tenant, with a key of every scope
#[utoipa::path(post, path = "/v1/admin/tenants", tag = "Operator", security(("OperatorAuth" = [])), request_body = TenantRequest,
    responses((status = 201, description = "The tenant and its key, shown this once.", body = Tenant)))]
pub async fn create_tenant(gateway: App, Body(request): Body<TenantRequest>) -> Result<(StatusCode, Json<Tenant>)> {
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
    let first_key = KeyRequest {
        name: "first key".to_owned(),
        subject: Subject("owner".to_owned()),
        scopes: Scope::ALL.into(),
        ..KeyRequest::default()
    };
    let key = keys::create(&mut transaction, &access::operator(&id), first_key).await?.key;
    transaction.commit().await?;
    Ok((StatusCode::CREATED, Json(Tenant { id, name: request.name, key, suspended: false, log_bytes: 0 })))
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
) -> Result<Response> {
    gateway.tenants.check_exists(&id).await?;
    let idempotency_key =
        extract::idempotency_key(&headers)?.or(request.idempotency_key.map(|key| key.0)).ok_or_else(|| {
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
