use std::process::ExitCode;

use clap::{Args, Subcommand};
use praxa_client::Method;
use praxa_contract::{
    Identifier,
    call_record::CallRecord,
    message::{MessageRequest, MessageTaken},
    run::{RunResource, RunSummary},
};
use praxa_json::text::clip;
use serde::Serialize;
use serde_json::json;

use super::{forks, prompts, steps, watch};
use crate::words::term;
use crate::{
    connection::Connection,
    output::{self, dollars, time},
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:\n  praxa runs --status waiting_approval\n  praxa runs watch RUN")]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Subcommand)]
enum Command {
    /// List runs, newest first (the default)
    List(Filter),
    /// Show one run
    #[command(alias = "get")]
    Show {
        run: String,
        /// What the model was sent at this step
        #[arg(long, value_name = "N")]
        step: Option<u32>,
    },
    /// List a run's model calls
    Steps { run: String },
    /// Start a new run from one of a run's steps. Unless it is live, it writes nothing
    Fork(forks::Arguments),
    /// Say what became of each of a run's calls, and who decided
    Calls { run: String },
    /// Follow a run from its start; exits 0 only if it completes
    Watch { run: String },
    /// Answer a run's question, or steer it if it has none
    Say {
        run: String,
        #[arg(required_unless_present = "decline")]
        text: Option<String>,
        /// The question that this answers. If that no longer waits, nothing is sent
        #[arg(long, value_name = "ID")]
        question: Option<String>,
        /// Refuse the question
        #[arg(long)]
        decline: bool,
        /// The same key and text are taken once
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// Cancel a run
    Cancel { run: String },
    /// Erase what people, models and tools wrote in a finished run, for good
    Erase { run: String },
    /// Print a run's commits as JSON Lines, for `praxa receipt verify --log`
    Log { run: String },
}

#[derive(Args, Serialize)]
pub struct Filter {
    /// Such as running, waiting_approval or failed
    #[arg(long)]
    status: Option<String>,
    /// Such as partial, expired or outcome_unknown
    #[arg(long)]
    outcome: Option<String>,
    /// Only those whose task has these words, or words that begin with them
    #[arg(long = "search", value_name = "WORDS")]
    q: Option<String>,
    /// Only this agent's
    #[arg(long = "agent", value_name = "ID")]
    agent_id: Option<String>,
    /// Only this conversation's
    #[arg(long = "conversation", value_name = "ID")]
    conversation_id: Option<String>,
    /// Only this run's children
    #[arg(long = "parent", value_name = "RUN")]
    parent_run_id: Option<String>,
    /// Only this batch's
    #[arg(long = "batch", value_name = "ID")]
    batch_id: Option<String>,
    /// Only this schedule's
    #[arg(long = "schedule", value_name = "ID")]
    schedule_id: Option<String>,
    /// Only this run's forks
    #[arg(long, value_name = "RUN")]
    forked_from: Option<String>,
    /// Only rehearsals, or none
    #[arg(long, value_name = "true|false")]
    rehearsal: Option<bool>,
    /// A date or an RFC 3339 time
    #[arg(long)]
    from: Option<String>,
    /// Runs created before then
    #[arg(long)]
    to: Option<String>,
    /// The most to list
    #[arg(long, default_value_t = 20)]
    #[serde(skip)]
    limit: usize,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<ExitCode> {
    let client = &connection.client;
    match arguments.command.unwrap_or(Command::List(arguments.filter)) {
        Command::Watch { run } => return watch::watch(connection, &run).await,
        Command::Fork(arguments) => return forks::run(connection, arguments).await,
        Command::List(filter) => list(connection, &["v1", "runs"], filter).await,
        Command::Steps { run } => steps::list(connection, &run).await,
        Command::Show { run, step: Some(step) } => steps::show(connection, &run, step).await,
        Command::Show { run, step: None } => connection.show(&client.get(&["v1", "runs", &run]).await?, describe),
        Command::Calls { run } => {
            let page = client.get(&["v1", "runs", &run, "calls"]).await?;
            connection.show_page(&page, ["CALL", "TOOL", "ACCOUNT"], |call: &CallRecord| {
                let reason = call.reason.as_ref().map(|reason| format!(" {reason}")).unwrap_or_default();
                [call.tool_call_id.clone(), call.tool.clone(), format!("{call}{reason}")]
            })
        }
        Command::Say { run, text, question, decline, idempotency_key } => {
            let request = MessageRequest {
                text: text.unwrap_or_default(),
                tool_call_id: question,
                decline: decline.then_some(true),
                idempotency_key: idempotency_key.map(Identifier),
            };
            connection.show(
                &connection.post_once(&["v1", "runs", &run, "messages"], json!(request)).await?,
                |taken: &MessageTaken| {
                    let done =
                        taken.tool_call_id.as_ref().map_or("Steered".to_owned(), |id| format!("Answered {id} of"));
                    output::print(format_args!("{done} run {}. It is {}.", taken.run_id, term(taken.status)))
                },
            )
        }
        Command::Cancel { run } => {
            connection.show(&client.post(&["v1", "runs", &run, "cancel"], &json!({})).await?, describe)
        }
        Command::Erase { run } => {
            client.delete(&["v1", "runs", &run, "content"]).await?;
            connection.show(&json!({"id": run, "erased": true}), |_| {
                output::print(format_args!("Erased the content of {run}."))
            })
        }
        Command::Log { run } => {
            output::print(client.text(client.request(Method::GET, &["v1", "runs", &run, "log"])).await?.trim_end())
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

pub async fn list(connection: &Connection, route: &[&str], filter: Filter) -> anyhow::Result<()> {
    let page = connection.client.list(route, &filter, filter.limit).await?;
    connection.show_page(&page, ["RUN", "CREATED", "STATUS", "SUBJECT", "COST", "TASK"], |run: &RunSummary| {
        let (mark, estimate) = run.in_flight_estimate_micros.map_or(("", 0), |micros| ("~", micros));
        let cost = format!("{mark}${}", dollars(run.usage.billable_amount_micros + estimate));
        [
            run.id.to_string(),
            time(run.created_at),
            status(run),
            run.subject.clone(),
            cost,
            clip(run.excerpt.as_deref().unwrap_or_default(), 48),
        ]
    })
}

fn status(run: &RunSummary) -> String {
    let status = term(run.status);
    let outcome = run.outcome.map(term).filter(|outcome| *outcome != status);
    let remarks = outcome.into_iter().chain(run.rehearsal.then(|| "rehearsal".to_owned()));
    remarks.fold(status, |status, remark| format!("{status} ({remark})"))
}

fn describe(run: &RunResource) -> anyhow::Result<()> {
    let summary = &run.summary;
    output::print(format_args!(
        "Run:     {}\nStatus:  {}\nCreated: {}",
        summary.id,
        status(summary),
        time(summary.created_at)
    ))?;
    let in_flight = summary
        .in_flight_estimate_micros
        .map(|micros| format!(", and about ${} for the reply in flight", dollars(micros)));
    output::print(format_args!(
        "Cost:    ${}{}",
        dollars(summary.usage.billable_amount_micros),
        in_flight.unwrap_or_default()
    ))?;
    let origin =
        summary.forked_from.iter().map(|origin| format!("Fork of: {}, at step {}", origin.run_id, origin.step));
    let divergences = run.divergences.iter().map(|call| format!("Not recorded: {} ({})", call.tool, call.tool_call_id));
    let agent = summary
        .agent_id
        .iter()
        .map(|id| format!("Agent:   {id}{}", run.agent_version.map_or(", a draft".to_owned(), |it| format!("@{it}"))));
    agent.chain(origin).chain(divergences).try_for_each(output::print)?;
    let failure = run.failure.iter().map(|failure| format!("Failure: {}", failure.message));
    let approvals = run
        .pending_approvals
        .iter()
        .map(|pending| format!("Waiting: {}\n         {}", pending.approval_id, pending.summary));
    let doubts = run.pending_reconciliation.iter().map(|pending| {
        let attempt = pending.attempt.map(|number| format!(", attempt {number}")).unwrap_or_default();
        format!("Unknown: {}{attempt}\n         {}", pending.tool_call_id, pending.summary)
    });
    let calls = run.pending_calls.iter().map(|pending| {
        let who =
            pending.claimed_by.as_ref().map_or("not claimed".to_owned(), |subject| format!("claimed by {subject}"));
        format!("Calling: {} ({}), {who}, until {}", pending.tool, pending.tool_call_id, time(pending.expires_at))
    });
    let questions = run.pending_questions.iter().map(|pending| {
        format!(
            "Asking:  {}\n         {}",
            pending.tool_call_id,
            prompts::describe(pending).replace('\n', "\n         ")
        )
    });
    let cancelling =
        run.cancel_requested.then(|| "It ends once its writes in flight and its child runs have.".to_owned());
    let text = run.result.iter().flat_map(|result| {
        let cited = result.citations.iter().map(|passage| format!("{} {}", passage.marker, passage.place()));
        [format!("\n{}", result.text)].into_iter().chain(cited)
    });
    failure
        .chain(approvals)
        .chain(doubts)
        .chain(calls)
        .chain(questions)
        .chain(cancelling)
        .chain(text)
        .try_for_each(output::print)
}
