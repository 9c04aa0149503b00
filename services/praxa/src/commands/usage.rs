use clap::{Args, ValueEnum};
use praxa_client::Method;
use praxa_contract::{
    billing::{KeyUsage, UsageReport, UsageTotals},
    run::Usage,
};

use crate::{
    connection::Connection,
    output::{self, Table, dollars},
};

#[derive(Args)]
pub struct Arguments {
    /// What each row stands for
    #[arg(long, alias = "group-by", default_value = "day")]
    by: Grouping,
    /// A date or an RFC 3339 time
    #[arg(long)]
    from: Option<String>,
    /// Runs that ended before then
    #[arg(long)]
    to: Option<String>,
    /// Only this API key's runs
    #[arg(long, value_name = "ID")]
    key: Option<String>,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Grouping {
    Hour,
    Day,
    Month,
    Key,
    Model,
    Budget,
    Agent,
    User,
}

pub async fn run(connection: &Connection, Arguments { by, from, to, key, csv }: Arguments) -> anyhow::Result<()> {
    let (heading, period, format) = match by {
        Grouping::Hour => ("HOUR", "hour", "%Y-%m-%d %H:00"),
        Grouping::Day => ("DAY", "day", "%Y-%m-%d"),
        Grouping::Month => ("MONTH", "month", "%Y-%m"),
        Grouping::Key => ("KEY", "month", ""),
        Grouping::Model => ("MODEL", "month", ""),
        Grouping::Budget => ("BUDGET", "budget", ""),
        Grouping::Agent => ("AGENT", "agent", ""),
        Grouping::User => ("USER", "user", ""),
    };
    let query = [("from", from), ("to", to), ("api_key_id", key), ("group_by", Some(period.to_owned()))];
    let report: UsageReport =
        connection.client.json(connection.client.request(Method::GET, &["v1", "usage"]).query(&query)).await?;
    connection.show(&report, |report| {
        let mut rows: Vec<_> = match by {
            // A spreadsheet keeps the bare id, to match on.
            Grouping::Key if !csv => report.by_api_key.iter().map(|row| (key_label(row), row.totals)).collect(),
            Grouping::Key => report.by_api_key.iter().map(|row| (row.api_key_id.clone(), row.totals)).collect(),
            Grouping::Model => report.by_model.iter().map(|row| (row.model.clone(), row.totals)).collect(),
            Grouping::Budget | Grouping::Agent | Grouping::User => {
                let named = [&report.by_budget, &report.by_agent, &report.by_user].into_iter().flatten().flatten();
                named
                    .map(|row| (if row.id.is_empty() && !csv { "(none)" } else { &row.id }.to_owned(), row.totals))
                    .collect()
            }
            _ => report.series.iter().map(|row| (row.start.format(format).to_string(), row.totals)).collect(),
        };
        let of_tools = report.tool_charges_micros;
        if matches!(by, Grouping::Model) && of_tools > 0 {
            let usage = Usage {
                billable_amount_micros: of_tools,
                tool_calls: report.totals.usage.tool_calls,
                ..Usage::default()
            };
            rows.push(("(tool calls)".to_owned(), UsageTotals { usage, ..UsageTotals::default() }));
        }
        // A total among the rows would be summed twice in a spreadsheet.
        rows.extend((!csv).then(|| ("Total".to_owned(), report.totals)));
        let headings = [heading, "RUNS", "MODEL_CALLS", "TOOL_CALLS", "INPUT_TOKENS", "OUTPUT_TOKENS", "USD"];
        let table = Table::new(headings, rows.into_iter().map(cells));
        if csv {
            return table.print_csv();
        }
        table.print()?;
        if matches!(by, Grouping::Model) {
            output::note("A model's runs include child runs, which the total counts as part of their parents.");
        }
        output::print(format_args!(
            "\nAvailable ${}, held ${}.",
            dollars(report.balance.available_micros),
            dollars(report.balance.held_micros)
        ))
    })
}

fn key_label(KeyUsage { api_key_id, name, revoked, .. }: &KeyUsage) -> String {
    match name {
        Some(name) => format!("{api_key_id} {name}{}", if *revoked == Some(true) { " (revoked)" } else { "" }),
        None => api_key_id.clone(),
    }
}

fn cells((label, UsageTotals { usage, runs, .. }): (String, UsageTotals)) -> [String; 7] {
    let [runs, model_calls, tool_calls, input, output] =
        [runs, usage.model_calls, usage.tool_calls, usage.input_tokens, usage.output_tokens]
            .map(|count| count.to_string());
    [label, runs, model_calls, tool_calls, input, output, dollars(usage.billable_amount_micros)]
}
