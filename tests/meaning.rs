//! Search by meaning, with a real sentence model and pgvector.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use axum::{Json, http::StatusCode};
use praxa_testkit::{Backing, eventually, installed};
use serde_json::{Value, json};

use crate::{
    archive::verify,
    collections::{collect, found, ready},
    fabric::{Fabric, Process, ROOT, finish, output, settled, task},
};

const TEXTS: [&str; 3] =
    ["The espresso machine is descaled monthly.", "Invoices go out by post.", "Bicycles park behind gate K7."];

/// Its configuration has a price of one micro a token.
fn embedder() -> (Process, String) {
    let mut command = Command::new(installed("embedder/bin/python"));
    command.args([&format!("{ROOT}/tests/embedder.py"), "sentence-transformers/all-MiniLM-L6-v2"]);
    let mut server = Process(command.env("HF_HUB_OFFLINE", "1").stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let config = format!(
        "[providers.local]\nkind = 'openai'\nbase_url = 'http://127.0.0.1:{port}'\n\
         [embedding]\nprovider = 'local'\nname = 'mini'\ndimensions = 384\ninput_usd_per_mtok = 1\n"
    );
    (server, config)
}

#[tokio::test]
async fn a_coffee_maker_finds_the_espresso_machine_and_every_embedding_is_paid_for() {
    let (server, config) = embedder();
    let mut fabric = Fabric::start_on(Backing::with_pgvector().await, "").await;
    let (api, (penniless, tenant)) = (fabric.api.clone(), fabric.operator.new_tenant(0).await);
    collect(&api, "office", &TEXTS).await;
    for text in ["Owns an espresso machine", "Prefers invoices by post"] {
        fabric.cli(&["memories", "create", "user", "ann", text]).await;
    }
    ready(&api, "office").await;
    assert!(found(&api, "office", "coffee maker").await.is_empty());

    // What was stored before there was a model is embedded in the background.
    fabric.add_config(&config);
    fabric.cli(&["migrate"]).await;
    fabric.restart_all().await;
    assert_eq!(ready(&api, "office").await["progress"]["embeddedPassages"], 3);
    let spent = async || settled(&api).await["balance"]["spentMicros"].as_u64().unwrap();
    let indexed = spent().await;
    assert_eq!(found(&api, "office", "coffee maker").await, [TEXTS[0]]);
    assert_eq!(found(&api, "office", "K7").await[0], TEXTS[2]);
    // The model counts four tokens in each query.
    assert!(indexed > 30 && spent().await == indexed + 8, "{indexed}");
    let (run, _) = finish(&api, task(json!({"input": "coffee maker"}), json!({"userId": "ann"}))).await;
    assert!(fabric.told().contains("espresso") && !fabric.told().contains("invoices"), "{}", fabric.told());
    assert_eq!(run["usage"]["billableAmountMicros"], 15 + 4);
    let path = run["links"]["self"].as_str().unwrap();
    eventually("the receipt", async || (api.get(&format!("{path}/receipt")).await.status == 200).then_some(())).await;
    verify(&fabric, path).await;

    collect(&penniless, "office", &TEXTS).await;
    let stuck = async || penniless.get("/v1/collections/office").await.ok()["error"].as_str().map(str::to_owned);
    let why = eventually("the refusal", stuck).await;
    assert_eq!(settled(&penniless).await["balance"]["spentMicros"], 0, "{why} {tenant}");

    let before = spent().await;
    fs::write(
        fabric.path("praxa.toml"),
        fs::read_to_string(fabric.path("praxa.toml")).unwrap().replace("'mini'", "'next'"),
    )
    .unwrap();
    fabric.cli(&["migrate"]).await;
    fabric.restart_all().await;
    ready(&api, "office").await;
    assert_eq!(spent().await, before + indexed);
    assert_eq!(found(&api, "office", "coffee maker").await, [TEXTS[0]]);

    fabric.cli(&["admin", "backup", "kept"]).await;
    let mut restored = Fabric::configure(Backing::with_pgvector().await, &config.replace("'mini'", "'next'")).await;
    for name in ["PRAXA_MASTER_KEYS", "PRAXA_SIGNING_KEYS"] {
        restored.backing.set(name, &fabric.backing.variables[name]);
    }
    restored.cli(&["admin", "restore", fabric.path("kept").to_str().unwrap(), "--open-runs", "cancel"]).await;
    restored.restart_all().await;
    assert_eq!(found(&restored.operator.with_token(&api.token), "office", "coffee maker").await, [TEXTS[0]]);

    drop(server);
    let answer = api.post("/v1/collections/office/search", json!({"query": "invoice"})).await.ok();
    assert!(answer["data"][0]["text"] == TEXTS[1] && answer["warning"] != Value::Null, "{answer}");
}

#[tokio::test]
async fn an_embedding_model_is_refused_where_pgvector_cannot_be_had() {
    let config = "[embedding]\nprovider = 'main'\nname = 'mini'\ndimensions = 384\ninput_usd_per_mtok = 1\n";
    let fabric = Fabric::configure(Backing::start().await, config).await;
    // So that the test holds on a server that has the extension too.
    fabric.sql("create domain public.vector as text").await;
    let refused = output(fabric.command(&["migrate"])).await;
    assert!(
        !refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("postgresql-NN-pgvector"),
        "{refused:?}"
    );
}

#[tokio::test]
async fn a_text_that_the_model_always_fails_on_holds_up_no_other() {
    let embed = async |Json(request): Json<Value>| {
        let texts = request["input"].as_array().unwrap();
        let data = Vec::from_iter((0..texts.len()).map(|index| json!({"index": index, "embedding": [1, 0]})));
        let is_refused = texts.iter().any(|text| text.as_str().unwrap().starts_with('!'));
        if is_refused { Err(StatusCode::INTERNAL_SERVER_ERROR) } else { Ok(Json(json!({"data": data}))) }
    };
    let url = praxa_testkit::serve(axum::Router::new().fallback(embed)).await;
    let config = format!(
        "[providers.local]\nkind = 'openai'\nbase_url = '{url}'\n\
         [embedding]\nprovider = 'local'\nname = 'flat'\ndimensions = 2\ninput_usd_per_mtok = 1\n"
    );
    let fabric = Fabric::start_on(Backing::with_pgvector().await, &config).await;
    collect(&fabric.api, "odd", &["first", "!refused", "last"]).await;
    ready(&fabric.api, "odd").await;
    assert_eq!(found(&fabric.api, "odd", "anything").await.len(), 2);
    assert!(found(&fabric.api, "odd", "refused").await.contains(&"!refused".to_owned()));
}
