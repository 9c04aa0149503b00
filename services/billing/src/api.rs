//! The gRPC interface.

use praxa_proto::api::{
    CreditRequest, Document, Empty, ItemRequest, ListRequest, PutRequest, ReserveRequest, ReserveResponse,
    billing_service_server::BillingService,
};
use praxa_service::grpc::{Answer, answer, caller, done, unpack};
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

    async fn put_budget(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, budget) = unpack(request)?;
        answer(self.store_budget(&caller, &id, budget).await)
    }

    async fn get_budget(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, query) = unpack(request)?;
        answer(self.budget(&caller.tenant_id, &id, query).await)
    }

    async fn list_budgets(&self, request: Request<ListRequest>) -> Answer<Document> {
        let mut page = request.into_inner();
        answer(self.budgets(&caller(page.caller.take())?.tenant_id, &page).await)
    }

    async fn delete_budget(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.remove_budget(&caller(request.caller)?, &request.id).await)
    }

    async fn get_receipt(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.receipt(&caller(request.caller)?, &request.id).await)
    }

    async fn get_receipt_keys(&self, _: Request<Empty>) -> Answer<Document> {
        answer(self.receipt_keys().await)
    }
}
