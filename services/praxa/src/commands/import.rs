//! Sending a Baton producer's JSON Lines files to the gateway.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use praxa_baton::{MAX_BATCH_BYTES, MAX_BATCH_EVENTS, OWN_TENANT};
use praxa_contract::telemetry::{IngestResult, IngestResults};
use serde_json::{Value, json};

use crate::{connection::Connection, output};

struct Import<'a> {
    connection: &'a Connection,
    /// Events of one vendor, and where each was read.
    batch: Vec<(String, Value)>,
    batch_bytes: usize,
    counts: BTreeMap<String, u64>,
}

pub async fn run(connection: &Connection, files: &[PathBuf]) -> anyhow::Result<()> {
    let counts = ["accepted", "duplicate", "refused"].map(|status| (status.to_owned(), 0)).into();
    let mut import = Import { connection, batch: Vec::new(), batch_bytes: 0, counts };
    for path in files {
        import.read(path).await.with_context(|| path.display().to_string())?;
    }
    let counts = import.counts;
    let summary =
        format!("{} accepted, {} duplicate, {} refused.", counts["accepted"], counts["duplicate"], counts["refused"]);
    connection.show(&counts, |_| output::print(summary))?;
    ensure!(counts["refused"] == 0, "some lines were refused; importing the file again stores nothing twice");
    Ok(())
}

impl Import<'_> {
    async fn read(&mut self, path: &Path) -> anyhow::Result<()> {
        let file: Box<dyn io::Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        for (number, line) in (1..).zip(BufReader::new(file).lines()) {
            let (line, place) = (line?, format!("{}, line {number}", path.display()));
            match praxa_baton::parse(line.as_bytes()) {
                _ if line.trim().is_empty() => {}
                Ok(event) if event.is_object() => self.add(place, event).await?,
                Ok(_) => self.refuse(&place, "it is not a JSON object"),
                Err(error) => self.refuse(&place, &format!("it is not JSON, at column {}", error.column())),
            }
        }
        self.send().await
    }

    async fn add(&mut self, place: String, mut event: Value) -> anyhow::Result<()> {
        // A file sink names whichever tenant its producer was given.
        event["tenant_id"] = OWN_TENANT.into();
        if event["event_id"].is_null() {
            event["event_id"] = praxa_json::canonical_hash(&event)[..32].into();
        }
        let bytes = event.to_string().len() + r#"{"events":[]}"#.len();
        let changes_vendor = self.batch.first().is_some_and(|(_, first)| first["vendor_id"] != event["vendor_id"]);
        if changes_vendor || self.batch.len() == MAX_BATCH_EVENTS || self.batch_bytes + bytes > MAX_BATCH_BYTES {
            self.send().await?;
        }
        self.batch.push((place, event));
        self.batch_bytes += bytes;
        Ok(())
    }

    async fn send(&mut self) -> anyhow::Result<()> {
        let (places, events): (Vec<_>, Vec<_>) = std::mem::take(&mut self.batch).into_iter().unzip();
        let (client, is_oversized) = (&self.connection.client, std::mem::take(&mut self.batch_bytes) > MAX_BATCH_BYTES);
        let results = match &events[..] {
            [] => Vec::new(),
            [only] if is_oversized => {
                vec![client.post(&["v0", "events"], only).await.with_context(|| places[0].clone())?]
            }
            _ => client.post::<IngestResults>(&["v0", "events", "batch"], &json!({"events": events})).await?.results,
        };
        for (place, IngestResult { status, error, .. }) in places.iter().zip(results) {
            match error {
                Some(error) => self.refuse(place, &error.message),
                None => *self.counts.entry(status).or_default() += 1,
            }
        }
        Ok(())
    }

    fn refuse(&mut self, place: &str, cause: &str) {
        output::note(format_args!("{place}: {cause}"));
        *self.counts.entry("refused".to_owned()).or_default() += 1;
    }
}
