//! What NATS must be, and allow.

use std::time::Duration;

use async_nats::{ConnectOptions, Event, HeaderMap, ServerError, header::NATS_EXPECTED_STREAM};
use praxa_config::Config;
use praxa_contract::Timestamp;
use praxa_journal::NatsClient;
use praxa_service::{Environment, connect_nats};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    Findings,
    Verdict::{self, Failed, Warning},
};
use crate::launch::{account_limits, bytes, check_streams, file_bytes, find_stream, stream_names};

const PUBLISHES: [&str; 9] =
    ["runs", "telemetry", "offers", "hurry", "text", "$O.RUN_CONTENT", "$O.FILES", "$JS", "_INBOX"];
const SUBSCRIBES: [&str; 5] = ["live", "offers", "hurry", "text", "_INBOX"];
/// NATS answers only a refusal, so this much silence is taken for consent.
const QUIET: Duration = Duration::from_secs(1);

pub async fn examine(
    findings: &mut Findings,
    config: &Config,
    environment: &Environment,
    monitors: &[reqwest::Url],
) -> anyhow::Result<()> {
    let (refuse, refusals) = mpsc::channel(PUBLISHES.len() + SUBSCRIBES.len());
    let options = ConnectOptions::new().event_callback(move |event| {
        if let Event::ServerError(ServerError::Other(refusal)) = event {
            _ = refuse.try_send(refusal);
        }
        async {}
    });
    let nats = connect_nats(environment, options).await?;
    let server = nats.server_info();
    let version = format!("It is version {}.", server.version);
    let fault = match server.cluster {
        _ if !nats.is_server_compatible(2, 10, 0) => Some((Failed, "It cannot sync each write.")),
        Some(_) if !nats.is_server_compatible(2, 10, 27) => Some((Failed, "In a cluster it can admit two writers.")),
        _ => (!nats.is_server_compatible(2, 15, 0)).then_some((Warning, "It works, but is not what Praxa ships.")),
    };
    findings.check("version", &version, fault.map(|(verdict, why)| (verdict, format!("{version} {why} Use 2.15."))));
    // Only the stores of `praxa dev` are named other than by the process's variables, and it turns syncing on.
    let is_ours = !environment.0.is_empty() && nats.is_server_compatible(2, 10, 0);
    let mut settings = Vec::new();
    for monitor in monitors {
        let host = monitor.authority().rsplit('@').next().unwrap_or_default();
        match jetstream_settings(monitor).await {
            Ok(found) => settings.push((host, found)),
            Err(error) => {
                findings.add("monitor", Failed, format!("{host} is no NATS monitoring port: {}.", error.without_url()))
            }
        }
    }
    let fault = if is_ours { None } else { syncing_fault(&settings) };
    findings.check("syncing", "Each write is on disk.", fault);
    let small = (server.max_payload < 1 << 20).then(|| (Failed, "Raise max_payload to 1MB or more.".to_owned()));
    findings.check("messages", "They may be 1 MiB.", small);

    let lacking = lacking_permissions(&nats, refusals).await?;
    let fault = (!lacking.is_empty()).then(|| (Failed, format!("Let the user {}.", lacking.join(", "))));
    findings.check("permissions", "The user may use every subject.", fault);
    check_room(findings, &nats, config, &settings).await?;
    let fault = streams_fault(&nats, server.cluster.is_some()).await?;
    findings.check("streams", "They are there, and the run log has room.", fault);

    let asked_at_ms = praxa_journal::now_ms();
    let stream: Value = nats.jetstream.request(format!("STREAM.INFO.{}", praxa_journal::STREAM), &json!({})).await?;
    match serde_json::from_value::<Timestamp>(stream["ts"].clone()) {
        Ok(now) => findings.compare_clocks(config, asked_at_ms, now.timestamp_millis()),
        Err(_) => findings.add("clock", Warning, "It is not checked. That takes the run log, and NATS 2.10 or later."),
    }
    Ok(())
}

async fn jetstream_settings(monitor: &reqwest::Url) -> reqwest::Result<Value> {
    let answer = reqwest::get(format!("{}/varz", monitor.as_str().trim_end_matches('/'))).await?;
    Ok(answer.error_for_status()?.json::<Value>().await?["jetstream"]["config"].clone())
}

fn syncing_fault(settings: &[(&str, Value)]) -> Option<(Verdict, String)> {
    let advice = "Set `sync_interval: always` in its jetstream block";
    if let Some((host, _)) = settings.iter().find(|(_, settings)| settings["sync_always"] != true) {
        return Some((Failed, format!("A power cut at {host} can lose runs. {advice}.")));
    }
    let unknown = format!("A client cannot see it. {advice}, and give --nats-monitor URL to have that checked.");
    settings.is_empty().then_some((Warning, unknown))
}

/// Tries a subject of each kind. No stream stores the messages, since they ask for another, and no service reads them.
async fn lacking_permissions(nats: &NatsClient, mut refusals: mpsc::Receiver<String>) -> anyhow::Result<Vec<String>> {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_EXPECTED_STREAM, "doctor");
    for prefix in PUBLISHES {
        nats.publish_with_headers(format!("{prefix}.doctor"), headers.clone(), "".into()).await?;
    }
    for prefix in SUBSCRIBES {
        nats.subscribe(format!("{prefix}.doctor")).await?;
    }
    let mut lacking = Vec::new();
    while let Ok(Some(refusal)) = tokio::time::timeout(QUIET, refusals.recv()).await {
        let verb = if refusal.contains("Publish") { "publish" } else { "subscribe" };
        let subject = refusal.split('"').nth(1).unwrap_or(&refusal);
        lacking.push(format!("{verb} to {}", subject.replace(".doctor", ".>")));
    }
    Ok(lacking)
}

async fn check_room(
    findings: &mut Findings,
    nats: &NatsClient,
    config: &Config,
    servers: &[(&str, Value)],
) -> anyhow::Result<()> {
    let limits = account_limits(nats).await?;
    let (log, files) = (bytes(config.storage.log_mebibytes), file_bytes(&limits, config).unwrap_or(0));
    let needed = 2 * log + files + bytes(config.telemetry.buffer_mebibytes);
    let storage = |limits: &Value| limits["max_storage"].as_i64().filter(|bytes| *bytes > 0);
    let of_account = limits.iter().filter_map(storage).max();
    let allowed = servers.iter().filter_map(|(_, settings)| storage(settings)).chain(of_account).min();
    let fault = allowed.filter(|allowed| *allowed < needed).map(|allowed| {
        let advice = "Raise max_file_store or the account's limit, or lower storage.log_mebibytes.";
        (Failed, format!("NATS allows {} MiB, and the streams reserve {}. {advice}", allowed >> 20, needed >> 20))
    });
    findings.check(
        "room",
        format!("No limit that can be seen is below the {} MiB that the streams reserve.", needed >> 20),
        fault,
    );
    Ok(())
}

async fn streams_fault(nats: &NatsClient, is_clustered: bool) -> anyhow::Result<Option<(Verdict, String)>> {
    let copies = match check_streams(nats).await {
        Ok(copies) => copies,
        Err(error) => return Ok(Some((Failed, format!("{error:#}.")))),
    };
    for name in stream_names() {
        let Some(stream) = find_stream(nats, name).await? else {
            return Ok(Some((Failed, format!("There is no stream {name}. Run `praxa migrate`."))));
        };
        let percent = u64::try_from(stream.config.max_bytes).map_or(0, |limit| 100 * stream.state.bytes / limit.max(1));
        // Admission stops early, so that open runs can still end. The others work until they are full.
        if percent >= if [praxa_journal::STREAM, praxa_journal::CONTENT_STREAM].contains(&name) { 70 } else { 95 } {
            return Ok(Some((
                Failed,
                format!("{name} is {percent}% full. See that every service runs, or raise its size."),
            )));
        }
    }
    let advice = "They have fewer than three copies, on a cluster. Run `praxa migrate --stream-replicas 3`.";
    Ok((is_clustered && copies < 3).then(|| (Warning, advice.to_owned())))
}
