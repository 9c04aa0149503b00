//! Named totals that runs spend from.

use clap::Subcommand;
use praxa_client::Method;
use praxa_contract::{budget::Budget, wire_name};
use serde_json::json;

use super::{catalog::Verb, parse_dollars};
use crate::{
    connection::Connection,
    output::{Table, dollars},
};

const HEADINGS: [&str; 7] = ["ID", "CAP_USD", "PERIOD", "PER", "SPENT_USD", "HELD_USD", "LEFT_USD"];

#[derive(Subcommand)]
pub enum Budgets {
    /// List budgets (the default)
    List,
    /// Show what one has spent, holds and has left
    Show {
        id: String,
        /// Only this user's runs
        #[arg(long)]
        user: Option<String>,
    },
    /// Make or replace one; what is spent stays spent
    Put {
        id: String,
        #[arg(value_name = "DOLLARS", value_parser = parse_dollars)]
        cap: u64,
        /// It starts again with each, in UTC [default: never]
        #[arg(long, value_parser = ["day", "month"])]
        period: Option<String>,
        /// Give each user the whole cap
        #[arg(long)]
        per_user: bool,
    },
    /// Delete one; a run that it would bind is refused from then on
    Delete { id: String },
}

pub async fn run(connection: &Connection, verb: Verb<Budgets>) -> anyhow::Result<()> {
    let client = &connection.client;
    let request = match verb.command.unwrap_or(Budgets::List) {
        Budgets::List => {
            return connection.show_page(&client.list(&["v1", "budgets"], &(), usize::MAX).await?, HEADINGS, cells);
        }
        Budgets::Delete { id } => return connection.delete(&["v1", "budgets", &id]).await,
        Budgets::Show { id, user } => client.request(Method::GET, &["v1", "budgets", &id]).query(&[("user_id", user)]),
        Budgets::Put { id, cap, period, per_user } => {
            let budget = json!({"capMicros": cap, "period": period, "per": per_user.then_some("userId")});
            client.request(Method::PUT, &["v1", "budgets", &id]).json(&budget)
        }
    };
    connection.show(&client.json(request).await?, |budget| Table::new(HEADINGS, [cells(budget)]).print())
}

fn cells(budget: &Budget) -> [String; 7] {
    let [period, per, left] =
        [budget.period.map(wire_name), budget.per.map(wire_name), budget.left_micros.map(dollars)]
            .map(|cell| cell.unwrap_or("-".to_owned()));
    let [cap, spent, held] = [budget.cap_micros, budget.spent_micros, budget.held_micros].map(dollars);
    [budget.id.clone(), cap, period, per, spent, held, left]
}
