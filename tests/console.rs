//! The console, in headless Chromium.

use std::{fs, process::Command};

use praxa_testkit::{Api, installed, model::Model, receiver::Receiver, tools::Tools};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    dev,
    fabric::{EGRESS, Fabric, ROOT, id_of, praxa, succeed},
};

#[tokio::test]
async fn a_refund_is_started_approved_and_proved_in_a_browser() {
    let (folder, model, echo) = (TempDir::new().unwrap(), Model::start().await, Tools::start().await);
    echo.state().tools.retain(|tool| tool["name"] != "refund");
    let (config, receiver) = (folder.path().join("praxa.toml"), Receiver::start(200).await);
    let shop = fs::read_to_string(format!("{ROOT}/examples/shop/praxa.toml")).unwrap();
    let shop = shop.replace("cwd = \".\"", &format!("cwd = '{ROOT}/examples/shop'"));
    let rest = format!("{}{}{EGRESS}", model.config("main", "openai", ""), echo.config("echo", ""));
    fs::write(&config, shop + &rest).unwrap();
    let mut command = praxa();
    command.args(["dev", "--config"]).arg(config);
    command.env("PATH", format!("{}:{}", installed("python/bin"), std::env::var("PATH").unwrap()));
    let (_process, api, _) = dev::start(command, &folder.path().join("data")).await;

    let mut link = praxa();
    link.arg("console").env("PRAXA_DATA_DIR", folder.path().join("data"));
    let mut browse = Command::new("node");
    browse.arg(format!("{ROOT}/tests/console/browse.js")).args([succeed(link).await.trim(), &api.token, &receiver.url]);
    succeed(browse).await;
    assert_eq!(echo.runs_of("lookup").len(), 1);
}

#[tokio::test]
async fn races_lost_replies_and_many_tabs_mislead_nobody() {
    let fabric = Fabric::start("").await;
    let (stranger, _) = fabric.operator.new_tenant(0).await;
    let mut mishaps = Command::new("node");
    mishaps.arg(format!("{ROOT}/tests/console/mishaps.js")).args([&fabric.api.url, &fabric.api.token, &stranger.token]);
    succeed(mishaps).await;
    assert_eq!(fabric.tools.runs_of("refund"), [60, 61, 77].map(|amount| json!({"amount": amount})));
}

#[tokio::test]
async fn runs_are_found_by_their_words_until_they_are_erased() {
    let fabric = Fabric::start("").await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(0).await);
    let run = api.submit(json!("Refund Zoë's order #7/b,\u{0} 注文を返金 via zoe@example.com"), json!({})).await;
    api.until(&run, "completed").await;
    api.submit(json!("Refund another"), json!({})).await;
    let found = async |api: &Api, words: &str| {
        let request = api.request("GET", "/v1/runs").query(&[("q", words)]);
        api.send(request).await.ok()["data"].as_array().unwrap().len()
    };
    for (words, count) in [("REF", 2), ("ZOË 7", 1), ("返金", 1), ("example.com", 1), ("refund ' | !x:*", 0), (" ", 2)]
    {
        assert_eq!([found(api, words).await, found(&stranger, words).await], [count, 0], "{words}");
    }
    assert_eq!(api.get("/v1/runs?q=%26").await.status, 400);
    fabric.cli(&["runs", "erase", id_of(&run)]).await;
    for _ in 0..2 {
        assert_eq!([found(api, "zoë").await, found(api, "refund").await], [0, 1]);
        assert!(!api.get("/v1/runs").await.text.contains("order"));
        fabric.cli(&["admin", "rebuild", "runs"]).await;
    }
}

#[tokio::test]
async fn a_second_answer_is_told_who_gave_the_first() {
    let fabric = Fabric::start("").await;
    let (run, approval) = fabric.park(json!({})).await;
    fabric.api.new_key("ann", &["approvals:write"]).await.decide(&run, &approval, "rejected").await.ok();
    let late = fabric.api.decide(&run, &approval, "approved").await;
    assert!(late.status == 409 && late.text.contains("ann rejected it at"), "{}", late.text);
    let told = fabric.cli(&["approvals", "decision", approval["approvalId"].as_str().unwrap()]).await;
    assert!(told.contains("ann rejected it at") && told.contains("it has not run"), "{told}");
    assert!(fabric.cli(&["runs", "calls", id_of(&run)]).await.contains("A person rejected this call."));
    assert!(fabric.cli(&["whoami"]).await.starts_with("owner in "));
}

#[tokio::test]
async fn a_sign_in_code_works_once_and_gives_no_more_than_its_maker_has() {
    let fabric = Fabric::start("").await;
    let (maker, nobody) = (fabric.api.new_key("ann", &["admin"]).await, fabric.api.with_token(""));
    let code = maker.post("/v1/sign-in-codes", json!({})).await.ok();
    let key = nobody.post("/v1/sign-in", code.clone()).await.ok();
    assert_eq!(
        (&key["subject"], &key["scopes"], key["expiresAt"].is_string()),
        (&json!("ann"), &json!(["admin"]), true)
    );
    assert_eq!(nobody.post("/v1/sign-in", code).await.status, 401);

    let code = maker.post("/v1/sign-in-codes", json!({})).await.ok();
    fabric.sql("update gateway.sign_in_codes set expires_at = now()").await;
    assert_eq!(nobody.post("/v1/sign-in", code).await.status, 401);
}

#[tokio::test]
async fn links_and_their_keys_share_their_makers_caps_and_end_with_it() {
    let fabric = Fabric::start("").await;
    let scopes = ["admin", "execute:write", "runs:read"];
    let capped = json!({"name": "capped", "subject": "ann", "scopes": scopes, "dailyCapMicros": 5000});
    let capped = fabric.api.post("/v1/keys", capped).await.ok();
    let (maker, nobody) = (fabric.api.with_token(capped["key"].as_str().unwrap()), fabric.api.with_token(""));
    let link = async |maker: &Api| maker.post("/v1/sign-in-codes", json!({})).await.ok();
    let sign_in = async |code| nobody.with_token(nobody.post("/v1/sign-in", code).await.ok()["key"].as_str().unwrap());
    let first = sign_in(link(&maker).await).await;
    let (second, unused) = (sign_in(link(&first).await).await, [link(&maker).await, link(&first).await]);

    let parking =
        json!({"mode": "task", "task": {"input": {"steps": [[["refund", {}]]]}}, "policy": {"maxCostMicros": 3000}});
    second.post("/v1/execute", parking.clone()).await.ok();
    for api in [&maker, &first, &second] {
        assert_eq!(api.post("/v1/execute", parking.clone()).await.status, 402);
    }
    fabric.api.call("DELETE", &format!("/v1/keys/{}", capped["id"].as_str().unwrap()), json!(null)).await.ok();
    for (api, code) in [first, second].into_iter().zip(unused) {
        assert_eq!([api.get("/v1/runs").await.status, nobody.post("/v1/sign-in", code).await.status], [401; 2]);
    }
}
