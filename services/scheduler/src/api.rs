//! The gRPC interface.

use std::sync::Arc;

use praxa_contract::memory::ErasedUser;
use praxa_proto::api::{
    Document, Empty, FilteredListRequest, ItemRequest, ListOfferedToolsRequest, ListRequest, PutRequest,
    scheduler_service_server::SchedulerService,
};
use praxa_service::{
    access,
    grpc::{Answer, answer, caller, done, unpack, unpack_list},
};
use serde_json::json;
use tonic::Request;

use crate::{Shared, vault::Secret};

pub struct Api(pub Arc<Shared>);

#[tonic::async_trait]
impl SchedulerService for Api {
    async fn list_provider_keys(&self, request: Request<ItemRequest>) -> Answer<Document> {
        answer(self.0.vault.provider_keys(&caller(request.into_inner().caller)?.tenant_id).await)
    }

    async fn set_provider_key(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, _, key) = unpack(request)?;
        answer(self.0.vault.set_provider_key(&caller, key).await)
    }

    async fn remove_provider_key(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let ItemRequest { caller: by, id } = request.into_inner();
        done(self.0.vault.remove(Secret::ProviderKey, &caller(by)?, &id, json!({"provider": id})).await)
    }

    async fn list_tool_servers(&self, request: Request<ItemRequest>) -> Answer<Document> {
        answer(self.0.toolbox.own.list(&caller(request.into_inner().caller)?.tenant_id).await)
    }

    async fn set_tool_server(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, name, settings) = unpack(request)?;
        answer(self.0.toolbox.own.set(&caller, name, settings).await)
    }

    async fn check_tool_server(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, name, settings) = unpack(request)?;
        answer(self.0.toolbox.own.check(&caller.tenant_id, &name, settings).await)
    }

    async fn remove_tool_server(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.0.toolbox.own.remove(&caller(request.caller)?, &request.id).await)
    }

    async fn list_tools(&self, request: Request<ItemRequest>) -> Answer<Document> {
        answer(self.0.toolbox.list(&caller(request.into_inner().caller)?).await)
    }

    async fn list_offered_tools(&self, request: Request<ListOfferedToolsRequest>) -> Answer<Document> {
        let ListOfferedToolsRequest { tenant_id, terms } = request.into_inner();
        answer(Ok(self.0.toolbox.offered(&tenant_id, &terms.unwrap_or_default()).await))
    }

    async fn check_arguments(&self, request: Request<PutRequest>) -> Answer<Empty> {
        let (caller, run_id, (tool, arguments)) = unpack(request)?;
        done(self.0.check_arguments(&access::run_key(&caller, &run_id)?, tool, arguments).await)
    }

    async fn get_step_request(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, run_id, step) = unpack(request)?;
        answer(self.0.step_request(&caller, &access::run_key(&caller, &run_id)?, step).await)
    }

    async fn put_collection(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, collection) = unpack(request)?;
        answer(self.0.put_collection(&caller, &id, collection).await)
    }

    async fn get_collection(&self, request: Request<ItemRequest>) -> Answer<Document> {
        let request = request.into_inner();
        answer(self.0.collection(&caller(request.caller)?, &request.id).await)
    }

    async fn list_collections(&self, request: Request<ListRequest>) -> Answer<Document> {
        let page = request.into_inner();
        answer(self.0.collection_page(&caller(page.caller)?, page.limit, &page.cursor).await)
    }

    async fn delete_collection(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.0.delete_collection(&caller(request.caller)?, &request.id).await)
    }

    async fn search_collection(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, search) = unpack(request)?;
        answer(self.0.library.search_collection(&caller, id, search).await)
    }

    async fn forget_file(&self, request: Request<ItemRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        done(self.0.forget_file(&caller(request.caller)?.tenant_id, &request.id).await)
    }

    async fn forget_user(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, user, runs): (_, _, Vec<_>) = unpack(request)?;
        let memories = self.0.memories.erase_of_user(&caller.tenant_id, &user, &runs).await?;
        let connections = self.0.toolbox.connections.revoke_all_of(&caller, &user).await?;
        answer(Ok(ErasedUser { memories, connections, ..ErasedUser::default() }))
    }

    async fn list_connections(&self, request: Request<FilteredListRequest>) -> Answer<Document> {
        let ((caller, standing, page), toolbox) = (unpack_list(request)?, &self.0.toolbox);
        answer(
            toolbox
                .connections
                .page(&caller, standing, page, &toolbox.all_servers(&caller.tenant_id).await?.usable)
                .await,
        )
    }

    async fn get_connection(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, standing) = unpack(request)?;
        answer(self.0.toolbox.connections.get(&caller, standing, &id).await)
    }

    async fn begin_connection(&self, request: Request<PutRequest>) -> Answer<Document> {
        let ((caller, _, standing), toolbox) = (unpack(request)?, &self.0.toolbox);
        answer(
            toolbox.connections.begin(&caller, standing, &toolbox.all_servers(&caller.tenant_id).await?.usable).await,
        )
    }

    async fn finish_connection(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, _, standing) = unpack(request)?;
        answer(self.0.toolbox.connections.finish(&self.0.log, caller, standing).await)
    }

    async fn revoke_connection(&self, request: Request<PutRequest>) -> Answer<Empty> {
        let (caller, id, standing) = unpack(request)?;
        done(self.0.toolbox.connections.revoke(&caller, standing, &id).await)
    }

    async fn create_memory(&self, request: Request<PutRequest>) -> Answer<Document> {
        let (caller, id, memory) = unpack(request)?;
        answer(self.0.memories.create(&caller, id, memory).await)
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
