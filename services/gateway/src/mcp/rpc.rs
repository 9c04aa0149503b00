//! JSON-RPC messages, and what each revision of MCP asks of them.

use axum::http::{HeaderMap, StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use praxa_service::Failure;
use serde_json::{Value, json};

/// Newest first. All but the first begin with `initialize`.
pub const REVISIONS: [&str; 5] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// Of a request's id, and of its progress token.
const MAX_ID_BYTES: usize = 1024;

pub struct Message {
    /// Null on a notification, and on a client's response.
    pub id: Value,
    pub method: String,
    pub params: Value,
    /// Its revision has no handshake, and each request says what its client can do.
    pub is_stateless: bool,
}

pub struct Fault {
    pub status: StatusCode,
    error: Value,
}

impl Fault {
    fn new(status: StatusCode, code: i32, message: impl ToString) -> Self {
        Self { status, error: json!({"code": code, "message": message.to_string()}) }
    }

    pub fn unreadable(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, -32700, cause)
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, -32600, message)
    }

    pub fn invalid_params(message: impl ToString) -> Self {
        Self::new(StatusCode::OK, -32602, message)
    }

    /// To an older client, a 404 would mean that its session is gone.
    pub fn no_such_method(message: &Message) -> Self {
        let status = if message.is_stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
        Self::new(status, -32601, "There is no such method.")
    }

    fn with_data(mut self, data: Value) -> Self {
        self.error["data"] = data;
        self
    }

    pub fn answer(self, id: &Value) -> Value {
        json!({"jsonrpc": "2.0", "id": id, "error": self.error})
    }
}

impl From<Failure> for Fault {
    fn from(Failure(problem): Failure) -> Self {
        let code = if matches!(problem.status, 400 | 404 | 409 | 413) { -32602 } else { -32603 };
        Self::new(StatusCode::OK, code, &problem.detail).with_data(json!(problem))
    }
}

impl Message {
    pub fn read(mut body: Value, headers: &HeaderMap) -> Result<Self, Fault> {
        let is_response = body.get("result").or(body.get("error")).is_some();
        if body["jsonrpc"] != "2.0" || !is_response && !body["method"].is_string() {
            return Err(Fault::invalid_request("This is not a JSON-RPC 2.0 message."));
        }
        let header = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let stated = body["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str().map(str::to_owned);
        let revision = stated.clone().or(header("mcp-protocol-version")).filter(|_| body["method"] != "initialize");
        if let Some(revision) = revision.as_deref().filter(|revision| !REVISIONS.contains(revision)) {
            let fault = Fault::new(StatusCode::BAD_REQUEST, -32022, "This revision of MCP is not supported.");
            return Err(fault.with_data(json!({"supported": REVISIONS, "requested": revision})));
        }
        let message = Self {
            id: if is_response { Value::Null } else { body["id"].take() },
            method: body["method"].as_str().unwrap_or_default().to_owned(),
            params: body["params"].take(),
            is_stateless: revision.as_deref() == Some(REVISIONS[0]),
        };
        if [&message.id, &message.params["_meta"]["progressToken"]].iter().any(|id| id.to_string().len() > MAX_ID_BYTES)
        {
            return Err(Fault::invalid_request(format!("An id or a progress token may have {MAX_ID_BYTES} bytes.")));
        }
        if message.is_stateless && !message.id.is_null() {
            let name = header("mcp-name").map(decoded);
            let named = if message.method == "tools/call" { message.params["name"].as_str() } else { name.as_deref() };
            let mirrored = [
                ("MCP-Protocol-Version", header("mcp-protocol-version") == stated),
                ("Mcp-Method", header("mcp-method").as_ref() == Some(&message.method)),
                ("Mcp-Name", name.as_deref() == named),
            ];
            if let Some((header, _)) = mirrored.into_iter().find(|(_, agrees)| !agrees) {
                return Err(Fault::new(
                    StatusCode::BAD_REQUEST,
                    -32020,
                    format!("The header {header} does not match the body."),
                ));
            }
        }
        Ok(message)
    }

    pub fn declares_tasks(&self) -> bool {
        self.is_stateless
            && self.params["_meta"]["io.modelcontextprotocol/clientCapabilities"]["extensions"]
                .get(TASKS_EXTENSION)
                .is_some()
    }

    /// Only what its answer needs, since a request may be held for days.
    pub fn slimmed(mut self) -> Self {
        let mut meta = json!({});
        if self.declares_tasks() {
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({"extensions": {TASKS_EXTENSION: {}}});
        }
        if let Some(token) = self.params["_meta"].get("progressToken") {
            meta["progressToken"] = token.clone();
        }
        self.params = json!({"_meta": meta});
        self
    }

    pub fn require_tasks(&self) -> Result<(), Fault> {
        if self.is_stateless && !self.declares_tasks() {
            let fault = Fault::new(StatusCode::BAD_REQUEST, -32021, "This needs the tasks extension.");
            return Err(fault.with_data(json!({"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}})));
        }
        Ok(())
    }

    pub fn answer(&self, mut result: Value) -> Value {
        if self.is_stateless {
            result["resultType"] = result.get("resultType").cloned().unwrap_or("complete".into());
            result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
        }
        json!({"jsonrpc": "2.0", "id": self.id, "result": result})
    }

    /// Only for a request that asked for them.
    pub fn progress(&self, count: u64, text: &str) -> Option<Value> {
        let token = self.params["_meta"].get("progressToken")?;
        let params = json!({"progressToken": token, "progress": count, "message": text});
        Some(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}))
    }
}

pub fn server_info() -> Value {
    json!({"name": "praxa", "title": "Praxa Fabric", "version": env!("CARGO_PKG_VERSION")})
}

/// A name that is not plain ASCII comes in base64.
fn decoded(name: String) -> String {
    let encoded = name.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?="));
    encoded.and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()).unwrap_or(name)
}
