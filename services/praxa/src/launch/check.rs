//! Reading the configuration, and trying its models and tool servers.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use futures::future::{join, join_all};
use praxa_config::{Config, ModelConfig, ToolServerConfig, process_variables};
use praxa_egress::Guard;
use praxa_json::text::dollars;
use praxa_providers::Provider;
use praxa_run::money;
use praxa_tools::Server;
use serde::Serialize;
use serde_json::json;

use super::{ConfigFiles, describe};
use crate::output;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    files: ConfigFiles,
    /// Also call each model, with a tool and a second step, and list each tool server. The calls are paid for
    #[arg(long)]
    live: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    name: String,
    ok: bool,
    /// What works, or what is wrong.
    detail: String,
    warnings: Vec<String>,
    cost_micros: u64,
}

pub async fn run(arguments: Arguments, as_json: bool) -> anyhow::Result<()> {
    let config = arguments.files.load_with_model()?;
    praxa_gateway::check_issuers(&config.jwt)?;
    config.mail.as_ref().map(praxa_webhook_dispatcher::check_mail).transpose()?;
    let warnings = config.warnings();
    let (models, tools) = (Vec::from_iter(config.models.keys()), Vec::from_iter(config.tools.keys()));
    let mut report = json!({"models": models, "lanes": config.lanes, "tools": tools, "warnings": warnings});
    if !as_json {
        warnings.iter().for_each(|warning| output::note(format_args!("Warning: {warning}")));
        output::print(describe(&config))?;
    }
    if !arguments.live {
        return if as_json { output::print_json(&report) } else { Ok(()) };
    }

    let models = join_all(config.models.iter().map(|(id, model)| try_model(&config, id, model)));
    let (models, servers) =
        join(models, join_all(config.tools.iter().map(|(name, it)| try_server(&config, name, it)))).await;
    let cost: u64 = models.iter().map(|found| found.cost_micros).sum();
    if as_json {
        report["live"] = json!({"models": models, "tools": servers, "costMicros": cost});
        output::print_json(&report)?;
    } else {
        output::print("")?;
        for (section, found) in models.iter().map(|it| ("models", it)).chain(servers.iter().map(|it| ("tools", it))) {
            output::print(format_args!(
                "{:6} {section}.{}: {}",
                if found.ok { "ok" } else { "FAILED" },
                found.name,
                found.detail
            ))?;
            found.warnings.iter().try_for_each(|warning| output::print(format_args!("       {warning}")))?;
        }
        output::print(format_args!("\nThis check cost {}.", dollars(cost)))?;
    }
    let failed = models.iter().chain(&servers).filter(|found| !found.ok).count();
    ensure!(failed == 0, "{failed} of {} checks failed", models.len() + servers.len());
    Ok(())
}

impl Finding {
    fn new(name: &str, outcome: Result<String, String>) -> Self {
        Self {
            name: name.to_owned(),
            ok: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|fault| fault),
            ..Self::default()
        }
    }
}

async fn try_model(config: &Config, id: &str, model: &ModelConfig) -> Finding {
    let settings = &config.providers[&model.provider];
    let trial = match Provider::new(settings, &process_variables) {
        Ok(provider) => tokio::time::timeout(PATIENCE, provider.try_model(model)).await,
        Err(error) => return Finding::new(id, Err(format!("providers.{}: {error}", model.provider))),
    };
    let Ok(trial) = trial else { return Finding::new(id, Err(format!("It did not finish in {PATIENCE:?}."))) };
    let (base, tiers) = praxa_providers::prices(settings, model);
    let price = |tokens| {
        tiers.iter().rfind(|tier| money::all_input(tokens) > tier.above_input_tokens).and_then(|tier| tier.price)
    };
    let cost_micros = trial.tokens.iter().map(|tokens| money::cost(price(*tokens).unwrap_or(base), *tokens)).sum();
    let worked = format!("It called the tool and answered, for {}.", dollars(cost_micros));
    Finding { warnings: trial.remarks, cost_micros, ..Finding::new(id, trial.fault.map_or(Ok(worked), Err)) }
}

async fn try_server(config: &Config, name: &str, settings: &ToolServerConfig) -> Finding {
    let mut warnings = Vec::new();
    let trying = async {
        let server = Server::new(name, settings, &process_variables).map_err(|error| error.0)?;
        if settings.auth.is_some() {
            let issuer = server
                .authorization_server(&Guard::new(&config.egress.allow).map_err(|error| error.to_string())?)
                .await?;
            return Ok(format!("it can be connected through {issuer}, and lists its tools then"));
        }
        let listing = server.fresh_listing().await;
        server.close().await;
        let listing = listing?;
        warnings.extend(listing.unusable.iter().map(|(tool, why)| format!("{tool} is left out: {why}.")));
        Ok::<_, String>(format!("it lists {} tools", listing.tools.len()))
    };
    let outcome = trying.await;
    Finding { warnings, ..Finding::new(name, outcome) }
}
