//! One request on a connection, on behalf of a call.

use std::sync::Arc;

use rmcp::{
    RoleClient, ServiceError,
    model::{ClientRequest, CustomRequest, GetExtensions, GetMeta},
    service::{PeerRequestOptions, RequestHandle},
};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{ToolCall, connect::Connection, http::SendBy, result};

/// Dropping it before its answer tells the server to stop.
struct Pending<'a> {
    connection: &'a Connection,
    handle: Option<RequestHandle<RoleClient>>,
    is_answered: bool,
}

impl Connection {
    pub async fn ask(
        &self,
        method: &str,
        params: Value,
        call: &ToolCall,
        progress: Option<Arc<Notify>>,
    ) -> Result<Value, ServiceError> {
        // rmcp's own type for a call has no place for the tasks of revision 2025-11-25.
        let typed = serde_json::from_value(json!({"method": method, "params": params})).ok();
        let mut request = typed
            .filter(|_| params.get("task").is_none())
            .unwrap_or_else(|| ClientRequest::CustomRequest(CustomRequest::new(method, Some(params))));
        for (name, value) in call.meta.clone() {
            request.get_meta_mut().insert(name, value);
        }
        if let Some(time) = call.send_by {
            request.extensions_mut().insert(SendBy(time));
        }
        let _user = self.users.token();
        let handle = self.service.send_request_with_option(request, PeerRequestOptions::no_options()).await?;
        let watched = progress.map(|progress| (handle.progress_token.clone(), progress));
        self.service.service().calls.lock().by_progress_token.extend(watched);
        let mut pending = Pending { connection: self, handle: None, is_answered: false };
        let answer = (&mut pending.handle.insert(handle).rx).await;
        pending.is_answered = true;
        answer.map_err(|_| ServiceError::TransportClosed)?.map(result::as_json)
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        self.connection.service.service().calls.lock().by_progress_token.remove(&handle.progress_token);
        if let (false, Ok(runtime)) = (self.is_answered, tokio::runtime::Handle::try_current()) {
            runtime.spawn(handle.cancel(None));
        }
    }
}
