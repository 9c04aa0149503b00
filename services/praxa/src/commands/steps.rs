//! A run's model calls, and what each was sent.

use praxa_contract::{
    step::{Step, StepRequest},
    wire_name,
};

use crate::{
    connection::Connection,
    output::{self, dollars},
};

pub async fn list(connection: &Connection, run: &str) -> anyhow::Result<()> {
    let page = connection.client.get(&["v1", "runs", run, "steps"]).await?;
    connection.show_page(&page, ["STEP", "MODEL", "STATUS", "IN", "OUT", "COST_USD", "MS", "CALLS"], |step: &Step| {
        [
            step.step.to_string(),
            step.model.clone(),
            if step.judges { format!("{} as judge", wire_name(step.status)) } else { wire_name(step.status) },
            step.input_tokens.to_string(),
            step.output_tokens.to_string(),
            dollars(step.billable_amount_micros),
            step.duration_ms.map_or("-".to_owned(), |ms| ms.to_string()),
            step.calls.join(", "),
        ]
    })
}

pub async fn show(connection: &Connection, run: &str, step: u32) -> anyhow::Result<()> {
    let sent: StepRequest = connection.client.get(&["v1", "runs", run, "steps", &step.to_string(), "request"]).await?;
    connection.show(&sent, |sent| {
        let fidelity =
            sent.reason.as_ref().map_or("exactly as it was sent.".to_owned(), |why| format!("not exact. {why}"));
        output::print(format_args!("Step {step}, to {}: {fidelity}", sent.model))?;
        output::print(format_args!(
            "Tools: {}",
            if sent.tools.is_empty() { "none".to_owned() } else { sent.tools.join(", ") }
        ))?;
        // Indented, so that no text can pass for a heading.
        sent.transcript.iter().try_for_each(|said| {
            output::print(format_args!("\n{}:\n  {}", wire_name(said.role), said.text.replace('\n', "\n  ")))
        })
    })
}
