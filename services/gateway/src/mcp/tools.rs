//! Listing tools, and turning a call of one into a run.

use std::sync::Arc;

use praxa_contract::{call::CallRequest, catalog::OfferedTool};
use praxa_proto::api::ListOfferedToolsRequest;
use praxa_run::events::Admitted;
use praxa_service::{Failure, Result};
use serde_json::{Value, json};

use super::{
    Connection, Reply,
    rpc::{Fault, Message},
    waiting::Wait,
};
use crate::{
    admission::{self, Submission},
    waiters::{Joining, leave_if_refused},
    watch::Watch,
};

pub const WAIT_TOOL: &str = "praxa_wait";
const TASK_TOOL: &str = "praxa_task";

/// Tools keep the names that they have on their own servers, where they can.
fn name_of(offered: &OfferedTool) -> &str {
    if [WAIT_TOOL, TASK_TOOL].contains(&&*offered.alias) { &offered.tool.name } else { &offered.alias }
}

fn definition(offered: &OfferedTool) -> Value {
    let mut annotations = json!(offered.annotations);
    // Clients skip their own questions on these hints, so they get only those that the operator believes.
    (annotations["readOnlyHint"], annotations["idempotentHint"]) =
        (offered.tool.read_only.into(), offered.tool.idempotent.into());
    let mut schema = offered.tool.input_schema.clone();
    schema["type"] = "object".into();
    json!({"name": name_of(offered), "description": offered.tool.description, "inputSchema": schema, "annotations": annotations})
}

fn own_definition(name: &str, description: &str, (argument, meaning): (&str, &str), is_read_only: bool) -> Value {
    let properties = json!({argument: {"type": "string", "description": meaning}});
    let schema = json!({"type": "object", "properties": properties, "required": [argument]});
    json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": is_read_only}})
}

impl Connection {
    pub(super) async fn list_tools(&self, message: &Message) -> Result<Value, Fault> {
        let terms = self.terms().await?;
        let agent = terms.prompt.as_ref().and_then(|prompt| prompt.team.first()).cloned();
        let mut tools: Vec<_> = self.offered(terms).await?.iter().map(definition).collect();
        tools.extend(agent.map(|agent| {
            let description =
                format!("Hand a task to the agent {}, and get its answer. {}", agent.id, agent.description);
            own_definition(TASK_TOOL, description.trim_end(), ("task", "All that the agent needs to know."), false)
        }));
        let description = "Wait for a call that could not finish at once, and get its result. Repeat until it has one.";
        tools.push(own_definition(WAIT_TOOL, description, ("runId", "As the call's answer gave it."), true));
        if message.is_stateless {
            return Ok(json!({"tools": tools, "ttlMs": 0, "cacheScope": "private"}));
        }
        tools.iter_mut().for_each(|tool| tool["execution"] = json!({"taskSupport": "optional"}));
        Ok(json!({"tools": tools}))
    }

    pub(super) async fn call_tool(self: &Arc<Self>, mut message: Message) -> Result<Reply, Fault> {
        let name =
            message.params["name"].as_str().ok_or_else(|| Fault::invalid_params("The call names no tool."))?.to_owned();
        let arguments = Some(message.params["arguments"].take()).filter(|given| !given.is_null()).unwrap_or(json!({}));
        let (gateway, caller, tag) = (&self.gateway, &self.principal.caller, self.tag(&message.id));
        if name == WAIT_TOOL {
            let run = self.own_run(&arguments["runId"]).await?;
            let waiter = Some(gateway.waiters.attend(caller, &run, tag).await?);
            let watch = Watch::open(gateway, caller, &run.key).await?;
            return self.wait(message, Wait { watch, waiter, has_joined: false }).await;
        }
        let (mut submission, is_read_only) = self.submission(&name, arguments).await?;
        let waiter = match is_read_only {
            true => None,
            false => {
                Some(gateway.waiters.enter(caller, &submission.terms.request_hash, Joining::Shared { tag }).await?)
            }
        };
        let key =
            waiter.as_ref().map_or_else(|| admission::run_key(&self.principal, None), |waiter| waiter.key.clone());
        submission.idempotency_key = waiter.as_ref().map(|_| key.run.to_string());
        submission.terms.is_from_mcp = true;
        let admitted = gateway.admit_and_watch(&self.principal, &key, submission).await;
        let (watch, has_joined) = leave_if_refused(waiter.as_ref(), admitted).await?;
        self.wait(message, Wait { watch, waiter, has_joined }).await
    }

    /// Also says whether the tool is trusted as read-only.
    async fn submission(&self, name: &str, arguments: Value) -> Result<(Submission, bool), Fault> {
        let (config, bodies) = (&self.gateway.context.config, &self.gateway.bodies);
        if name == TASK_TOOL && self.agent.is_some() {
            let input =
                arguments["task"].as_str().ok_or_else(|| Fault::invalid_params("The argument task must be text."))?;
            let body =
                json!({"mode": "task", "task": {"input": input, "agentId": self.agent}, "context": self.context});
            return Ok((Submission::read(config, bodies, &self.principal, &body, true)?, false));
        }
        let offered = self.offered(self.terms().await?).await?;
        let found = offered.iter().find(|offered| name_of(offered) == name || offered.tool.name == name);
        let unknown =
            || Fault::invalid_params(format!("There is no tool {:?} now.", praxa_json::text::clip(name, 128)));
        let tool = &found.ok_or_else(unknown)?.tool;
        let body = json!({"tool": tool.name, "arguments": arguments, "agentId": self.agent, "context": self.context});
        Ok((Submission::read_call(config, bodies, &self.principal, &body)?, tool.read_only))
    }

    /// Those of this connection's call runs, but for the call.
    async fn terms(&self) -> Result<Admitted> {
        let body = json!({"agentId": self.agent, "context": self.context});
        let request: CallRequest = self.gateway.bodies.read(&body)?;
        let mut submission = Submission::of_caller(&self.gateway.context.config, &self.principal, &body, request)?;
        submission.agent_path = "agent";
        self.gateway.admissions.preview(&self.principal, submission).await
    }

    async fn offered(&self, terms: Admitted) -> Result<Vec<OfferedTool>, Failure> {
        let request = ListOfferedToolsRequest { tenant_id: self.principal.tenant().to_owned(), terms: Some(terms) };
        crate::peers::read(self.gateway.peers.scheduler().list_offered_tools(request).await)
    }
}
