use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use praxa_contract::access::{Identity, Scope};
use praxa_contract::run::RunResource;
use serde_json::{Value, json};

use super::{catalog, parse_dollars, read_text, watch};
use crate::{connection::Connection, output};

#[derive(Args)]
#[command(after_help = "Exits 0 only if the run completes. Ctrl-C cancels it.\n\n\
    Examples:\n  praxa run \"Refund order 7\" --allow 'shop.*' --max-cost 0.10\n  praxa run --agent clerk < ticket.txt")]
pub struct Arguments {
    /// What to do [default: standard input]
    task: Option<String>,
    /// Standing instructions for the model
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Run it as this agent
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Upload a file for the model to read
    #[arg(long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Let the model search this collection
    #[arg(long, value_name = "ID")]
    collection: Vec<String>,
    /// Go on with this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Act for this user, with their memory
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// Use this organization's memory
    #[arg(long, value_name = "ID")]
    organization: Option<String>,
    /// Answer with JSON that fits this registered schema
    #[arg(long, value_name = "ID")]
    schema: Option<String>,
    /// Answer with UI components, one JSON line each
    #[arg(long, conflicts_with = "schema")]
    ui: bool,
    /// Have a model judge the result against this criterion
    #[arg(long, value_name = "CRITERION")]
    accept: Vec<String>,
    /// Let the model and its tools ask you questions
    #[arg(long)]
    questions: bool,
    /// A model or a lane
    #[arg(long)]
    model: Option<String>,
    /// Offer only these tools; * stands for any text
    #[arg(long, value_name = "PATTERN")]
    allow: Vec<String>,
    /// Never offer these tools
    #[arg(long, value_name = "PATTERN")]
    deny: Vec<String>,
    /// The most that the run may cost
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
    max_cost: Option<u64>,
    /// A budget that it spends from
    #[arg(long, value_name = "ID")]
    budget: Option<String>,
    /// The most model replies
    #[arg(long, value_name = "COUNT")]
    max_steps: Option<u32>,
    /// The same key and task return the first run, and start no other
    #[arg(long, value_name = "KEY", conflicts_with = "file")]
    idempotency_key: Option<String>,
    /// Print the run's id and return at once
    #[arg(long)]
    detach: bool,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<ExitCode> {
    let input = match arguments.task {
        Some(task) if task != "-" => task,
        None if std::io::IsTerminal::is_terminal(&std::io::stdin()) => {
            anyhow::bail!("say what to do: praxa run \"TASK\"")
        }
        _ => read_text(Path::new("-"))?,
    };
    let mut file_ids = Vec::new();
    for path in &arguments.file {
        file_ids.push(catalog::upload(&connection.client, path).await?.id);
    }
    let mode = if arguments.ui { "ui" } else { arguments.schema.as_ref().map_or("text", |_| "structured") };
    let mut request = json!({
        "mode": "task",
        "idempotencyKey": arguments.idempotency_key,
        "task": {
            "input": input,
            "instructions": arguments.instructions,
            "agentId": arguments.agent,
            "acceptance": arguments.accept,
            "questions": arguments.questions.then_some(true),
            "output": {"mode": mode, "schemaId": arguments.schema},
        },
        "context": {
            "conversationId": arguments.conversation,
            "userId": arguments.user,
            "organizationId": arguments.organization,
            "fileIds": file_ids,
        },
        "tools": {"allow": Some(arguments.allow).filter(|allow| !allow.is_empty()), "deny": arguments.deny},
        "policy": {"model": arguments.model, "maxCostMicros": arguments.max_cost, "maxSteps": arguments.max_steps},
    });
    super::set_members(
        &mut request,
        [
            ("policy.budgetId", json!(arguments.budget)),
            ("task.collections", json!(Some(arguments.collection).filter(|ids| !ids.is_empty()))),
        ],
    );
    start(connection, &["v1", "execute"], &request, arguments.detach).await
}

/// Otherwise the work would start, and look refused. An older gateway cannot say.
pub async fn check_can_follow(connection: &Connection) -> anyhow::Result<()> {
    if let Ok(me) = connection.client.get::<Identity>(&["v1", "me"]).await {
        let advice =
            "Following a run takes the scope runs:read, which this key lacks. Nothing was started. Try --detach.";
        anyhow::ensure!(me.scopes.contains(&Scope::RunsRead), advice);
    }
    Ok(())
}

/// Posts the request to a route that starts a run, and follows that.
pub async fn start(connection: &Connection, route: &[&str], request: &Value, detach: bool) -> anyhow::Result<ExitCode> {
    if !detach {
        check_can_follow(connection).await?;
    }
    let run: RunResource = connection.post_once(route, request.clone()).await?;
    let id = run.summary.id.to_string();
    if detach {
        return connection.show(&run, |_| output::print(&id)).map(|()| ExitCode::SUCCESS);
    }
    tokio::select! {
        ended = watch::watch(connection, &id) => ended,
        _ = tokio::signal::ctrl_c() => {
            let _: Value = connection.client.post(&["v1", "runs", &id, "cancel"], &json!({})).await?;
            output::note(format_args!("\nCancelled run {id}."));
            Ok(ExitCode::from(crate::exit::INTERRUPTED))
        }
    }
}
