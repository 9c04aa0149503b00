//! `praxa check --live`: on the clouds as their own libraries see them, and on a real model.

use std::{fs, process::Command};

use praxa_testkit::{installed, model::Model, tools::Tools};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fabric::{ROOT, binary, output, praxa, succeed};

#[tokio::test]
async fn azure_vertex_and_bedrock_get_what_their_own_libraries_would_send() {
    let mut clouds = Command::new(installed("clients/bin/python"));
    clouds.arg(format!("{ROOT}/tests/clients/clouds.py")).arg(binary());
    succeed(clouds).await;
}

#[tokio::test]
async fn a_real_model_is_tried_in_both_of_openais_formats_and_each_fault_is_named() {
    let (folder, (_llama, real)) = (TempDir::new().unwrap(), crate::dev::start_llama().await);
    let (lazy, shop) = tokio::join!(Model::start(), Tools::start());
    let on_llama = |kind| {
        lazy.config(kind, kind, "").replace(&lazy.url, &format!("{}/v1", real.url))
            + "require_first_tool_call = true\nmax_output_tokens = 60\n"
    };
    let config = [
        "lanes.default = ['lazy']\n[tools.gone]\ncommand = ['no-such-program']\n".to_owned(),
        on_llama("openai"),
        on_llama("openai-responses"),
        lazy.config("lazy", "openai", ""),
        lazy.config("keyless", "anthropic", "api_key_env = 'UNSET_KEY'"),
        shop.config("shop", ""),
    ];
    fs::write(folder.path().join("praxa.toml"), config.concat()).unwrap();
    let mut check = praxa();
    check.args(["check", "--live", "--json"]).current_dir(folder.path());
    let checked = output(check).await;

    let live = serde_json::from_slice::<Value>(&checked.stdout).unwrap()["live"].take();
    let found = Vec::from_iter(["models", "tools"].iter().flat_map(|section| live[section].as_array().unwrap()));
    let expected = [
        "UNSET_KEY is not set",
        "without calling the tool",
        "and answered",
        "and answered",
        "could not be started",
        "3 tools",
    ];
    assert_eq!(found.len(), expected.len(), "{live:#}");
    assert!(
        found.iter().zip(expected).all(|(found, words)| found["detail"].as_str().unwrap().contains(words)),
        "{live:#}"
    );
    assert_eq!((checked.status.code(), &found[1]["costMicros"]), (Some(1), &json!(15)));
    assert!(found[3]["costMicros"].as_u64() > Some(50) && found[3]["warnings"] == json!([]));
}
