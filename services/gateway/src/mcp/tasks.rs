//! A run as an MCP task, in the form of 2025-11-25 and in that of the extension. The task's id is the run's.

use std::sync::Arc;

use praxa_contract::{run::Status, timestamp};
use praxa_run::Run;
use praxa_service::{Result, access};
use serde_json::{Value, json};

use super::{
    Connection, Reply, outcome,
    rpc::{Fault, Message},
    waiting::Wait,
};
use crate::{routes::runs::cancel, watch::Watch};

const POLL_INTERVAL_MS: u64 = 1000;

/// A denial is a completed task whose result is an error. An approval is `working`, since a client with no user
/// would cancel a task that asked for input.
pub fn task(run: &Run, message: &Message) -> Value {
    let status = Status::from(run.status());
    let (ttl, poll_interval) = if message.is_stateless { ("ttlMs", "pollIntervalMs") } else { ("ttl", "pollInterval") };
    json!({
        "taskId": run.key.run,
        "status": match status {
            Status::Cancelled => "cancelled",
            _ if status.has_ended() => "completed",
            _ => "working",
        },
        "statusMessage": outcome::doing(status),
        "createdAt": timestamp(run.created_at_ms),
        "lastUpdatedAt": timestamp(run.updated_at_ms),
        ttl: null,
        poll_interval: POLL_INTERVAL_MS,
    })
}

impl Connection {
    pub(super) async fn get_task(self: &Arc<Self>, message: Message) -> Result<Reply, Fault> {
        let run = self.task_run(&message).await?;
        // Only the extension puts the result in this answer.
        if message.is_stateless && run.finished.is_some() {
            return self.collect(message, run).await;
        }
        Ok(Reply::Result(message.answer(task(&run, &message))))
    }

    pub(super) async fn await_task(self: &Arc<Self>, message: Message) -> Result<Reply, Fault> {
        let run = self.task_run(&message).await?;
        self.collect(message, run).await
    }

    /// A write that is under way is awaited, so the task may still complete.
    pub(super) async fn cancel_task(&self, message: &Message) -> Result<Value, Fault> {
        let run = self.task_run(message).await?;
        if run.finished.is_none() {
            _ = cancel(&self.gateway, &self.principal.caller, &run.key, "Its MCP client cancelled it.".to_owned())
                .await?;
        } else if !message.is_stateless {
            return Err(Fault::invalid_params("The task has ended."));
        }
        let run = self.task_run(message).await?;
        if run.finished.is_some() {
            // Whoever cancels a call and sends it again means a new one.
            let waiter = self.gateway.waiters.attend(&self.principal.caller, &run, None).await?;
            if run.status() == praxa_run::events::Status::Cancelled && waiter.hold().await.is_ok() {
                waiter.collected();
            }
        }
        Ok(if message.is_stateless { json!({}) } else { task(&run, message) })
    }

    pub(super) async fn task_run(&self, message: &Message) -> Result<Run, Fault> {
        message.require_tasks()?;
        Ok(self.own_run(&message.params["taskId"]).await?)
    }

    /// This route's scope reads no runs, so it gives a subject only those that it started here, and through an agent only
    /// that agent's.
    pub(super) async fn own_run(&self, id: &Value) -> Result<Run> {
        let caller = &self.principal.caller;
        let history = self.gateway.log.load(&access::run_key(caller, id.as_str().unwrap_or_default())?).await?;
        let is_own = |Run { terms, .. }: &Run| {
            let is_of_agent =
                self.agent.as_ref().is_none_or(|agent| praxa_contract::AgentName::split(agent).0 == terms.agent_id);
            terms.is_from_mcp && terms.parent.is_none() && terms.subject == caller.subject && is_of_agent
        };
        history.chain.run.filter(is_own).ok_or_else(access::no_such_run)
    }

    async fn collect(self: &Arc<Self>, message: Message, run: Run) -> Result<Reply, Fault> {
        let (gateway, caller) = (&self.gateway, &self.principal.caller);
        let waiter = Some(gateway.waiters.attend(caller, &run, self.tag(&message.id)).await?);
        let watch = Watch::open(gateway, caller, &run.key).await?;
        self.wait(message, Wait { watch, waiter, has_joined: false }).await
    }
}
