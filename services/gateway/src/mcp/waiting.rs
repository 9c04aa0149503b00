//! Holding a request until its run has an outcome, or has been parked for as long as its client will wait.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use praxa_service::Result;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Connection, Reply, outcome,
    rpc::{Fault, Message},
    tasks,
};
use crate::{waiters::Waiter, watch::Watch};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Wait {
    pub watch: Watch,
    /// A read has none, since it is never joined.
    pub waiter: Option<Waiter>,
    pub has_joined: bool,
}

impl Connection {
    pub(super) async fn wait(self: &Arc<Self>, message: Message, mut wait: Wait) -> Result<Reply, Fault> {
        if message.method == "tools/call" && !message.is_stateless && message.params["task"].is_object() {
            let task = tasks::task(&wait.watch.run(&self.gateway.log).await?, &message);
            return Ok(Reply::Result(
                message.answer(json!({"task": task, "_meta": {"praxa/joined": wait.has_joined}})),
            ));
        }
        let hold = match message.method.as_str() {
            "tasks/result" => None,
            _ if message.declares_tasks() => Some(Duration::ZERO),
            _ => Some(self.hold),
        };
        Ok(self.clone().answer_after(message.slimmed(), wait, hold))
    }

    /// A run that is not parked is awaited for as long as it takes.
    fn answer_after(self: Arc<Self>, message: Message, mut wait: Wait, hold: Option<Duration>) -> Reply {
        let gives_up_at = hold.map(|hold| Instant::now() + hold);
        wait.watch.await_outcome();
        let messages = async_stream::stream! {
            let (mut count, mut progress_at) = (0, Instant::now() + PROGRESS_INTERVAL);
            loop {
                let deadline = gives_up_at.filter(|_| wait.watch.status.is_parked()).map_or(progress_at, |at| at.min(progress_at));
                let has_news = wait.watch.next(deadline).await.is_ok();
                let status = wait.watch.status;
                if !has_news || status.has_ended() || status.is_parked() && gives_up_at.is_some_and(|at| Instant::now() >= at) {
                    break;
                }
                if Instant::now() >= progress_at {
                    (count, progress_at) = (count + 1, Instant::now() + PROGRESS_INTERVAL);
                    yield message.progress(count, outcome::doing(status));
                }
            }
            match self.conclude(&message, &mut wait).await {
                Err(failure) => yield Some(Fault::from(failure).answer(&message.id)),
                Ok((result, is_outcome)) => {
                    yield Some(message.answer(result));
                    // This is reached only if the connection took the answer.
                    wait.waiter.take().filter(|_| is_outcome).into_iter().for_each(Waiter::collected);
                }
            }
        };
        Reply::Stream(messages.boxed())
    }

    /// The result, and whether it is the run's outcome.
    async fn conclude(&self, message: &Message, wait: &mut Wait) -> Result<(Value, bool)> {
        let run = wait.watch.run(&self.gateway.log).await?;
        let has_ended = run.finished.is_some();
        if let Some(waiter) = wait.waiter.as_ref().filter(|_| has_ended) {
            // Without the hold the outcome stays uncollected, which is the safe side.
            _ = waiter.hold().await;
        }
        let mut result = outcome::result(&run, wait.has_joined);
        match message.method.as_str() {
            "tasks/get" => {
                let outcome = std::mem::replace(&mut result, tasks::task(&run, message));
                if result["status"] == "completed" {
                    result["result"] = message.answer(outcome)["result"].take();
                }
            }
            "tasks/result" => result["_meta"]["io.modelcontextprotocol/related-task"] = json!({"taskId": run.key.run}),
            _ if message.declares_tasks() && !has_ended => {
                let meta = std::mem::replace(&mut result, tasks::task(&run, message))["_meta"].take();
                (result["resultType"], result["_meta"]) = ("task".into(), meta);
            }
            _ => {}
        }
        Ok((result, has_ended))
    }
}
