//! Showing a run as it goes. The answer is on standard output, and all else on standard error.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use praxa_contract::{
    event::EventBody,
    run::{Mode, RunResource},
    wire_name,
};
use praxa_json::text::harmless;

use super::prompts::Prompts;
use crate::words::plain;
use crate::{
    connection::Connection,
    output::{self, dollars, note},
    progress::Progress,
};

#[derive(Default)]
struct Watcher {
    /// Text that a retry could still withdraw. A terminal has been shown it already; a pipe has not.
    text: String,
}

pub async fn watch(connection: &Connection, run_id: &str) -> anyhow::Result<ExitCode> {
    let mut events = connection.client.events(run_id);
    let (mut watcher, mut prompts) = (Watcher::default(), Prompts::new(connection, run_id));
    let mut progress = Progress::new("Queued");
    loop {
        prompts.ask();
        let is_line_free = watcher.text.is_empty() && !prompts.is_asking;
        let event = tokio::select! {
            event = events.next() => event,
            line = prompts.next_line(), if prompts.is_asking => {
                prompts.answer(line).await;
                continue;
            }
            () = progress.spin(), if is_line_free => continue,
        };
        progress.clear();
        let Some(event) = event? else { break };
        if connection.json {
            output::print(serde_json::to_string(&event)?)?;
        } else {
            watcher.show(&event.body)?;
        }
        prompts.track(&event.body).await?;
        match event.body {
            EventBody::ModelStarted { .. } => progress.set("Waiting for the model"),
            EventBody::ToolStarted { .. } => progress.set("Waiting for a tool"),
            EventBody::ApprovalRequired { .. } => progress.set("Waiting for approval"),
            EventBody::Warning { code, .. } if code == "waiting_input" => progress.set("Waiting for an answer"),
            _ => {}
        }
    }
    let run: RunResource = connection.client.get(&["v1", "runs", run_id]).await?;
    if let Some(result) = run.result.as_ref().filter(|_| run.summary.mode == Mode::Call && !connection.json) {
        output::print(&result.text)?;
    }
    for passage in run.result.iter().flat_map(|result| &result.citations).filter(|_| !connection.json) {
        note(format_args!("{} {}", passage.marker, passage.place()));
    }
    let (usage, outcome) = (run.summary.usage, run.summary.outcome.map(plain).unwrap_or_default());
    note(format_args!(
        "Run {} ended {outcome}. Cost ${}: {} tokens in, {} out, {} model calls, {} tool calls.",
        run.summary.id,
        dollars(usage.billable_amount_micros),
        usage.input_tokens,
        usage.output_tokens,
        usage.model_calls,
        usage.tool_calls,
    ));
    Ok(crate::exit::of_run(&run.summary))
}

impl Watcher {
    fn show(&mut self, event: &EventBody) -> io::Result<()> {
        let remark = match event {
            EventBody::TextDelta { delta } => return self.add_text(delta),
            EventBody::Retry { reason, delay_ms, .. } => {
                let withdrawn = if self.text.is_empty() { "" } else { " Its text is withdrawn." };
                if !io::stdout().is_terminal() {
                    self.text.clear();
                }
                format!("Retrying in {:.1} s. {reason}{withdrawn}", *delay_ms as f64 / 1000.0)
            }
            EventBody::ToolProposed { tool_call_id, summary, .. } => format!("{tool_call_id}: {summary}"),
            EventBody::ToolCompleted { tool_call_id, .. } => format!("{tool_call_id}: completed"),
            EventBody::ToolFailed { tool_call_id, code, .. } => format!("{tool_call_id}: {}", plain(code)),
            EventBody::Warning { code, message } if code == "outcome_unknown" => {
                format!("Warning: {message}\nFind out, then answer with the command that `praxa approvals` shows.")
            }
            EventBody::Warning { code, message } if code == "waiting_caller" => message.clone(),
            EventBody::Warning { code, message } if code == "steered" => format!("A message from {message}"),
            // It is shown whole when it is asked.
            EventBody::Warning { code, .. } if code == "waiting_input" => return self.end_text(),
            EventBody::Warning { message, .. } => format!("Warning: {message}"),
            EventBody::RequestFailed { problem } => format!("Failed: {problem}"),
            EventBody::RequestCancelled { reason } => format!("Cancelled: {reason}"),
            EventBody::MemoryRead { count: count @ 1.., scope } => {
                format!("Read {count} from {} memory.", wire_name(scope))
            }
            EventBody::MemoryWrite { memory_id, scope } => {
                format!("Changed {memory_id} in {} memory.", wire_name(scope))
            }
            EventBody::UiComponent { component } => {
                return writeln!(io::stdout(), "{}", harmless(&component.to_string()));
            }
            // The model's own text may be fenced, so a pipe gets the value instead.
            EventBody::OutputStructured { value, .. } if !io::stdout().is_terminal() => {
                self.text = value.to_string();
                return Ok(());
            }
            EventBody::ResponseFinal { .. } => return self.end_text(),
            _ => return Ok(()),
        };
        self.end_text()?;
        note(remark);
        Ok(())
    }

    fn add_text(&mut self, delta: &str) -> io::Result<()> {
        self.text.push_str(delta);
        if io::stdout().is_terminal() {
            write!(io::stdout(), "{}", harmless(delta))?;
        }
        io::stdout().flush()
    }

    fn end_text(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.text) {
            text if text.is_empty() => Ok(()),
            _ if io::stdout().is_terminal() => writeln!(io::stdout()),
            text => writeln!(io::stdout(), "{}", harmless(&text)),
        }
    }
}
