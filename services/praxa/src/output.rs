//! Writing to a terminal, a pipe or a spreadsheet, so that text from users, models and tools stays text.

use std::{
    fmt::Display,
    io::{self, Write},
};

use praxa_contract::Timestamp;
use praxa_json::text::{csv_cell, harmless, visible};
use serde::Serialize;

/// One line on standard output.
pub fn print(line: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", harmless(&line.to_string()))?)
}

/// One line on standard error.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{}", harmless(&line.to_string()));
}

/// The escapes that `print` adds are JSON's own, so the value stays the same.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn dollars(micros: impl Into<i128>) -> String {
    let micros = micros.into();
    format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

pub fn time(at: Timestamp) -> String {
    at.format("%Y-%m-%d %H:%M:%SZ").to_string()
}

pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let rows = [headings.map(str::to_owned)].into_iter().chain(rows);
        Self { rows: rows.map(|row| row.iter().map(|cell| visible(cell).into_owned()).collect()).collect() }
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        self.rows.iter().try_for_each(|row| {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            print(cells.join("  ").trim_end())
        })
    }

    pub fn print_csv(&self) -> anyhow::Result<()> {
        self.rows.iter().try_for_each(|row| print(row.iter().map(|cell| csv_cell(cell)).collect::<Vec<_>>().join(",")))
    }
}
