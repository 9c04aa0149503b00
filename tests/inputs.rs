//! Files, and tenants' own tool servers.

use praxa_testkit::{model::anthropic, tools::Tools};
use serde_json::{Value, json};

use crate::fabric::{Fabric, calls, finish, first, start, task};

#[tokio::test]
async fn files_reach_each_provider_in_its_own_form_and_only_for_their_owner() {
    let (fabric, [ann, bob]) = Fabric::with_people(["ann", "bob"]).await;
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(10_000_000).await);
    let upload = async |name: &str, bytes: &[u8]| {
        ann.send(ann.request("POST", &format!("/v1/files?name={name}")).body(bytes.to_vec())).await
    };
    let form = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"é.csv\"\r\n\
        Content-Type: application/vnd.ms-excel\r\n\r\n\u{feff}a,b\r\n--b--\r\n";
    let sheet = ann.request("POST", "/v1/files").header("content-type", "multipart/form-data; boundary=b").body(form);
    let ids = [ann.send(sheet).await, upload("a.PNG", b"\x89PNG").await, upload("a.pdf", b"%PDF").await]
        .map(|reply| reply.ok()["id"].take());
    let read = |model: &str, ids: Value| json!({"mode": "task", "task": {"input": "read"}, "context": {"fileIds": ids}, "policy": {"model": model}});

    finish(&ann, read("main", json!(ids))).await;
    let text = |text: &str| json!({"type": "text", "text": text});
    let sheet = text("<file name=\"é.csv\">\na,b\n</file>");
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}});
    let pdf =
        json!({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}});
    assert_eq!(fabric.model.last().1["messages"][0]["content"], json!([sheet, image, pdf, text("read")]));
    fabric.model.queue([anthropic(&[text("ok")], [json!({}), json!({})])]);
    finish(api, read("claude", json!(ids))).await;
    let blocks = fabric.model.last().1["messages"][0]["content"].take();
    assert_eq!(
        blocks[1],
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw=="}})
    );
    assert_eq!((&blocks[2]["type"], &blocks[2]["source"]["data"]), (&json!("document"), &json!("JVBERg==")));

    let zip = upload("a.txt", b"PK\x03\x04\0\0").await.ok()["id"].take();
    for (api, id, cause) in
        [(&bob, &ids[0], "no such file"), (&stranger, &ids[0], "no such file"), (&ann, &zip, "application/zip")]
    {
        let refusal = api.post("/v1/execute", read("main", json!([id]))).await;
        assert!(
            refusal.status == 400 && refusal.text.contains(cause) && refusal.text.contains("context.fileIds.0"),
            "{refusal:?}"
        );
    }
    assert_eq!(upload("big.txt", &vec![b'a'; (16 << 20) + 1]).await.status, 413);

    let path = format!("/v1/files/{}", ids[0].as_str().unwrap());
    assert_eq!(
        (ann.get(&format!("{path}/content")).await.text.as_str(), bob.get(&path).await.status),
        ("\u{feff}a,b", 404)
    );
    fabric.model.queue([praxa_testkit::model::script(
        &json!({"messages": [{"role": "user", "content": calls(json!([[["refund", {}]]])).to_string()}]}),
    )]);
    let run = start(&ann, read("main", json!([ids[0]]))).await;
    let approval = ann.until(&run, "waiting_approval").await["pendingApproval"].take();
    assert_eq!((ann.call("DELETE", &path, Value::Null).await.status, ann.get(&path).await.status), (204, 404));
    ann.decide(&run, &approval, "approved").await.ok();
    assert_eq!(first(&ann.events(&run).await, "warning")["code"], "file_deleted");
    assert!(!fabric.model.last().1.to_string().contains("a,b"));
}

#[tokio::test]
async fn a_tenants_own_server_is_guarded_sealed_and_its_alone() {
    let (fabric, own) = tokio::join!(Fabric::start("[egress]\nallow = ['127.0.0.1/32']"), Tools::start());
    let (api, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(10_000_000).await);
    for (name, body, status) in [
        ("crm", json!({"url": "https://127.0.0.2/mcp"}), 400),
        ("crm", json!({"url": own.url, "command": ["sh"]}), 400),
        ("crm", json!({"url": own.url, "headers": {"a": "b\nc"}}), 400),
        ("praxa", json!({"url": own.url}), 400),
        ("shop", json!({"url": own.url}), 409),
        (
            "crm",
            json!({"url": own.url, "headers": {"Authorization": "Bearer hush-hush"}, "trustAnnotations": true}),
            200,
        ),
    ] {
        assert_eq!(api.call("PUT", &format!("/v1/tool-servers/{name}"), body).await.status, status);
    }
    let look_up = task(json!({"input": calls(json!([[["crm__lookup", {}]]]))}), json!({}));
    finish(api, look_up.clone()).await;
    finish(&stranger, look_up.clone()).await;
    assert_eq!(
        (own.runs_of("lookup").len(), own.state().last_headers["authorization"].to_str().unwrap().to_owned()),
        (1, "Bearer hush-hush".into())
    );

    let tools = api.get("/v1/tools").await.ok();
    let tier = |name: &str| {
        tools["data"].as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap()["defaultTier"].clone()
    };
    assert_eq!(
        ["crm.lookup", "crm.refund", "shop.lookup", "praxa.delegate"].map(tier),
        ["auto", "human_approval", "auto", "auto"]
    );
    let sealed: Vec<u8> = sqlx::Row::get(&fabric.sql("select sealed from scheduler.secrets").await[0], 0);
    let seen = [
        api.get("/v1/tool-servers").await.text,
        api.get("/v1/audit").await.text,
        fabric.logs(),
        String::from_utf8_lossy(&sealed).into(),
    ];
    assert!(!seen.concat().contains("hush"));

    fabric.cli(&["tools", "delete", "crm"]).await;
    finish(api, look_up).await;
    assert_eq!(own.runs_of("lookup").len(), 1);
}
