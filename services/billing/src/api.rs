//! The gRPC interface.

use praxa_proto::api::{
    CreditRequest, Document, Empty, ItemRequest, PutRequest, ReserveRequest, ReserveResponse,
    billing_service_server::BillingService,
};
use praxa_service::grpc::{Answer, answer, caller, unpack};
use tonic::{Request, Response};

use crate::Billing;

#[tonic::async_trait]
impl BillingService for Billing {
    async fn reserve(&self, request: Request<ReserveRequest>) -> Answer<ReserveResponse> {
        Ok(Response::new(self.hold(request.into_inner()).await?))
    }

    async fn credit(&self, request: Request<CreditRequest>) -> Answer<Document> {
        answer(self.top_up(request.into_inner()).await)
    }

    async fn get_usage(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, _, query) = unpack(request)?;
        answer(self.usage(&caller.tenant_id, query).await)
    }

    async fn get_receipt(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.receipt(&caller(request.caller)?, &request.id).await)
    }

    async fn get_receipt_keys(&self, _: Request<Empty>) -> Answer<Document> {
        answer(self.receipt_keys().await)
    }
}
