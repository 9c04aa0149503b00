//! The gRPC interface.

use praxa_proto::api::{
    Document, FilteredListRequest, ItemRequest, PutRequest, collector_service_server::CollectorService,
};
use praxa_service::grpc::{Answer, answer, caller, unpack, unpack_list};
use tonic::Request;

use crate::{Collector, erase::Whose};

#[tonic::async_trait]
impl CollectorService for Collector {
    async fn list_events(&self, request: Request<FilteredListRequest>) -> Answer<Document> {
        let (caller, filter, page) = unpack_list(request)?;
        answer(self.current().await.events(&caller.tenant_id, &filter, &page).await)
    }

    async fn list_sessions(&self, request: Request<FilteredListRequest>) -> Answer<Document> {
        let (caller, filter, page) = unpack_list(request)?;
        answer(self.current().await.sessions(&caller.tenant_id, &filter, &page).await)
    }

    async fn get_timeline(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, session_id, filter) = unpack(request)?;
        answer(self.current().await.timeline(&caller.tenant_id, session_id, filter).await)
    }

    async fn get_figures(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, _, (filter, query)) = unpack(request)?;
        answer(self.current().await.figures(&caller.tenant_id, &filter, query).await)
    }

    async fn list_signals(&self, request: Request<FilteredListRequest>) -> Answer<Document> {
        let (caller, query, page) = unpack_list(request)?;
        answer(self.current().await.signals(&caller.tenant_id, query, &page).await)
    }

    async fn list_surfaces(&self, request: Request<FilteredListRequest>) -> Answer<Document> {
        let (caller, query, page) = unpack_list(request)?;
        answer(self.current().await.surfaces(&caller.tenant_id, query, &page).await)
    }

    async fn erase_principal(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.erase(&caller(request.caller)?, Whose::Principal, &request.id).await)
    }

    async fn erase_session(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.erase(&caller(request.caller)?, Whose::Session, &request.id).await)
    }
}
