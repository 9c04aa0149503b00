//! A run that lacks a connection: what its model is told, and the question that it asks.

use std::sync::{Arc, LazyLock};

use praxa_config::{Config, ToolAuth};
use praxa_contract::connection::CONSOLE_PAGE;
use praxa_journal::Log;
use praxa_run::{
    Input, Run, RunKey,
    events::{Question, QuestionAnswered},
};
use praxa_service::{Result, family};
use praxa_tools::{Server, Tool};
use serde_json::json;
use uuid::Uuid;

use super::{Connections, Owner, Row};

const MAX_WOKEN: i64 = 1000;

pub static TOOL: LazyLock<Arc<Tool>> = LazyLock::new(|| {
    let definition = json!({
        "name": "connect_server",
        "description": "Ask the person to connect a tool server that is not connected, and wait until they have. You then get its tools.",
        "inputSchema": {"type": "object", "properties": {"server": {"type": "string", "maxLength": 64}}, "required": ["server"]},
    });
    Tool::built_in(&definition, "question")
});

#[derive(Clone)]
pub struct Unconnected {
    pub server: Arc<Server>,
    /// Why connecting it would not help this run.
    pub obstacle: Option<&'static str>,
}

impl Unconnected {
    pub fn advice(&self, config: &Config) -> String {
        let (name, link) = (self.server.name(), self.link(config));
        let place = if link.is_empty() { "on the console's Connections page".to_owned() } else { format!("at {link}") };
        match self.obstacle {
            Some(obstacle) => format!("{name} needs a person's connection, and {obstacle}."),
            None if self.is_shared() => format!("{name} is not connected. An administrator can connect it {place}"),
            None => format!("{name} is not connected. The person that this run acts for can connect it {place}"),
        }
    }

    fn is_shared(&self) -> bool {
        self.server.config.auth == Some(ToolAuth::Tenant)
    }

    /// Empty where the gateway's address is not known.
    fn link(&self, config: &Config) -> String {
        let console = config.console.address(&config.console.own_origin);
        if console.starts_with('/') {
            String::new()
        } else {
            format!("{console}{CONSOLE_PAGE}?server={}", self.server.name())
        }
    }

    fn question(&self, config: &Config) -> Question {
        let who = if self.is_shared() { "An administrator must connect" } else { "Connect your account with" };
        let text = format!("{who} {}, on the console's Connections page. The run then goes on.", self.server.name());
        Question { text, url: self.link(config), ..Question::default() }
    }
}

impl Connections {
    /// What to ask, if the run may ask and connecting the server would help the call. Connecting it then answers.
    pub async fn question(
        &self,
        config: &Config,
        run: &Run,
        call_id: &str,
        server: &Arc<Server>,
    ) -> Result<Option<Question>> {
        let owner = Owner::of_run(&run.terms);
        if server.config.auth.is_none() || !run.terms.asks_questions {
            return Ok(None);
        }
        let lacking = match self.usable(&run.key.tenant, server, &owner).await? {
            Ok(row) if !row.wanted_scopes.is_empty() => Unconnected { server: server.clone(), obstacle: None },
            Err(lacking) if lacking.obstacle.is_none() => lacking,
            _ => return Ok(None),
        };
        let wait = sqlx::query(
            "insert into connection_waits values ($1, $2, $3, $4, $5, now() + $6 * interval '1 millisecond')
             on conflict on constraint connection_waits_pkey do update set expires_at = excluded.expires_at",
        );
        let subject = owner.ok().filter(|_| !lacking.is_shared()).map_or("", |owner| owner.subject);
        let wait = wait.bind(&run.key.tenant).bind(server.url()).bind(subject).bind(run.key.run).bind(call_id);
        wait.bind(run.limits().question_ttl_ms as f64).execute(&self.database).await?;
        Ok(Some(lacking.question(config)))
    }

    /// Answers the questions that asked for this connection. Each call then looks for itself whether it may use it.
    pub(super) async fn answer_waits(&self, log: &Log, row: &Row) -> Result<()> {
        let subject = if row.is_shared { "" } else { &row.subject };
        let waits = sqlx::query_as(
            "select run_id, call_id from connection_waits where (tenant_id, url, subject) = ($1, $2, $3) limit $4",
        );
        let waits: Vec<(Uuid, String)> =
            waits.bind(&row.tenant_id).bind(&row.url).bind(subject).bind(MAX_WOKEN).fetch_all(&self.database).await?;
        for (run_id, call_id) in waits {
            let key = RunKey::new(&row.tenant_id, run_id);
            let history = log.load(&key).await?;
            let run = history.run().filter(|run| {
                row.is_shared
                    || Owner::of_run(&run.terms).is_ok_and(|owner| owner.issuer.is_none_or(|it| it == row.issuer))
            });
            if history.run().is_some() && run.is_none() {
                continue;
            }
            if let Some(asked) = run.and_then(|run| run.call(&call_id)?.open_question()) {
                let answer =
                    QuestionAnswered { by: row.subject.clone(), text: "Connected.".to_owned(), ..Default::default() };
                let answered =
                    family::deliver(log, &key, Input::Answer { question_id: asked.question_id.clone(), answer });
                family::tell_ancestors(log, &answered.await?).await?;
            }
            let done = sqlx::query(
                "delete from connection_waits where (tenant_id, url, subject, run_id, call_id) = ($1, $2, $3, $4, $5)",
            );
            done.bind(&row.tenant_id)
                .bind(&row.url)
                .bind(subject)
                .bind(run_id)
                .bind(call_id)
                .execute(&self.database)
                .await?;
        }
        Ok(())
    }
}
