//! The gRPC interface.

use praxa_proto::api::{
    Document, Empty, FilteredListRequest, ItemRequest, ListRequest, PutRequest, webhook_service_server::WebhookService,
};
use praxa_service::grpc::{Answer, answer, caller, done, unpack, unpack_list};
use tonic::Request;

use crate::Dispatcher;

#[tonic::async_trait]
impl WebhookService for Dispatcher {
    async fn create_endpoint(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, origin, registration) = unpack(request)?;
        answer(self.register(&caller, registration, &origin).await)
    }

    async fn list_endpoints(&self, request: Request<ListRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.endpoint_page(&caller(request.caller)?, request.limit, &request.cursor).await)
    }

    async fn get_endpoint(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.endpoint(&caller(request.caller)?, &request.id).await)
    }

    async fn change_endpoint(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, change) = unpack(request)?;
        answer(self.change(&caller, &id, change).await)
    }

    async fn delete_endpoint(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.delete(&caller(request.caller)?, &request.id).await)
    }

    async fn rotate_secret(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, rotation) = unpack(request)?;
        answer(self.rotate(&caller, &id, rotation).await)
    }

    async fn check_endpoint(&self, request: Request<PutRequest>) -> Answer<Empty> {
        let (_, _, registration) = unpack(request)?;
        done(self.review(&registration).await.map(drop))
    }

    async fn announce_batch(&self, request: Request<PutRequest>) -> Answer<Empty> {
        let (caller, ending, payload) = unpack(request)?;
        done(self.announce(&caller.tenant_id, &ending, payload).await)
    }

    async fn list_deliveries(&self, request: Request<FilteredListRequest>) -> Answer<Document> {
        let (caller, filter, page) = unpack_list(request)?;
        answer(self.delivery_page(&caller, filter, page.limit, &page.cursor).await)
    }

    async fn get_delivery(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.delivery(&caller(request.caller)?, &request.id).await)
    }

    async fn replay_delivery(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.replay_one(&caller(request.caller)?, &request.id).await)
    }

    async fn erase_deliveries(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.erase_run(&caller(request.caller)?, &request.id).await)
    }

    async fn replay_dead_letters(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, range) = unpack(request)?;
        answer(self.replay_range(&caller, &id, range).await)
    }
}
