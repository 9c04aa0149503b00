//! The gRPC interface.

use std::sync::Arc;

use praxa_proto::api::{
    Document, Empty, FilteredListRequest, ItemRequest, PutProviderKeyRequest, PutRequest,
    scheduler_service_server::SchedulerService,
};
use praxa_service::grpc::{Answer, answer, caller, done, unpack, unpack_list};
use tonic::Request;

use crate::{Shared, vault::Secret};

pub struct Api(pub Arc<Shared>);

#[tonic::async_trait]
impl SchedulerService for Api {
    async fn put_provider_key(&self, request: Request<PutProviderKeyRequest>) -> Answer<Empty> {
        let PutProviderKeyRequest { tenant_id, provider, key } = request.into_inner();
        done(self.0.vault.put(Secret::ProviderKey, &tenant_id, &provider, &key).await)
    }

    async fn delete_provider_key(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.0.vault.delete(Secret::ProviderKey, &caller(request.caller)?.tenant_id, &request.id).await)
    }

    async fn put_tool_server(&self, request: Request<PutRequest>) -> Answer<Empty> {
        let (caller, name, settings) = unpack(request)?;
        done(self.0.toolbox.put_server(&caller.tenant_id, &name, settings).await)
    }

    async fn delete_tool_server(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.0.toolbox.delete_server(&caller(request.caller)?.tenant_id, &request.id).await)
    }

    async fn list_tools(&self, request: Request<ItemRequest>) -> Answer<Document> {
        answer(self.0.toolbox.list(&caller(request.into_inner().caller)?.tenant_id).await)
    }

    async fn create_memory(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, _, memory) = unpack(request)?;
        answer(self.0.memories.create(&caller, memory).await)
    }

    async fn list_memories(&self, request: Request<FilteredListRequest>) -> Answer<Document> {
        let (caller, filter, page) = unpack_list(request)?;
        answer(self.0.memories.page(&caller, filter, page.limit, &page.cursor).await)
    }

    async fn erase_memory(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.0.memories.erase(&caller(request.caller)?, &request.id).await)
    }

    async fn erase_memories(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, _, filter) = unpack(request)?;
        answer(self.0.memories.erase_all(&caller, filter).await)
    }
}
