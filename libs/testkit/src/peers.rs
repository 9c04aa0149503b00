//! Stand-ins for the approval and billing services, so that another service can be run alone, and reading its answers.

use praxa_proto::api::{
    CreditRequest, Document, GetRulesRequest, ReserveRequest, ReserveResponse, Rules,
    approval_service_server::{ApprovalService, ApprovalServiceServer},
    billing_service_server::{BillingService, BillingServiceServer},
};
use praxa_service::{Failure, grpc::Answer, random_id};
use serde_json::{Value, json};
use tonic::{Request, Response, service::Routes};

use crate::Backing;

/// Has the default pack, and grants every hold.
struct Lenient;

#[tonic::async_trait]
impl ApprovalService for Lenient {
    async fn get_rules(&self, _: Request<GetRulesRequest>) -> Answer<Rules> {
        Ok(Response::new(Rules { pack_json: r#"{"rules": []}"#.to_owned(), ..Rules::default() }))
    }
}

#[tonic::async_trait]
impl BillingService for Lenient {
    async fn reserve(&self, request: Request<ReserveRequest>) -> Answer<ReserveResponse> {
        let granted_micros = request.get_ref().amount_micros;
        Ok(Response::new(ReserveResponse {
            hold_id: random_id::<16>("hold_"),
            granted_micros,
            ..ReserveResponse::default()
        }))
    }

    async fn credit(&self, _: Request<CreditRequest>) -> Answer<Document> {
        Ok(Response::new(Document::default()))
    }
}

pub async fn stand_in(backing: &mut Backing) {
    let routes = Routes::new(ApprovalServiceServer::new(Lenient)).add_service(BillingServiceServer::new(Lenient));
    let url = crate::serve(routes.into_axum_router()).await;
    for variable in [
        "PRAXA_APPROVAL_URL",
        "PRAXA_BILLING_URL",
        "PRAXA_COLLECTOR_URL",
        "PRAXA_SCHEDULER_URL",
        "PRAXA_WEBHOOK_DISPATCHER_URL",
    ] {
        backing.set(variable, &url);
    }
}

/// The body, or the Problem.
pub fn body(answer: Answer<Document>) -> Value {
    answer.map_or_else(
        |status| json!(Failure::from(status).0),
        |document| serde_json::from_str(&document.get_ref().json).unwrap(),
    )
}
