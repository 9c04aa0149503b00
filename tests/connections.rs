//! Tool servers that need OAuth, against the official SDK's authorization server.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::future::join_all;
use praxa_testkit::{Api, eventually, installed, of_type};
use reqwest::Url;
use serde_json::{Value, json};

use crate::fabric::{EGRESS, Fabric, Process, ROOT, calls, finish, start, succeed, task};

pub struct Notes {
    _process: Process,
    api: Api,
}

impl Notes {
    pub async fn start() -> Self {
        let port = praxa_servers::free_port().unwrap();
        let mut command = Command::new(installed("baton/bin/python"));
        command.arg(format!("{ROOT}/tests/clients/oauth_server.py")).arg(port.to_string()).stdout(Stdio::null());
        let _process = Process(command.spawn().unwrap());
        eventually("the server", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
        Self { _process, api: Api::new(&format!("http://127.0.0.1:{port}"), "") }
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.api.url)
    }

    fn config(&self) -> String {
        format!("[tools.notes]\nurl = '{}'\nauth = 'user'\ntrust_annotations = true\n{EGRESS}", self.url())
    }

    async fn play(&self, what: &str) -> Value {
        self.api.get(&format!("/test/{what}")).await.ok()
    }

    /// Follows the link as a browser would, and returns the console's address that it ends at.
    async fn consent(&self, link: &str, account: &str) -> String {
        let browser =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let mut address = link.to_owned();
        for more in ["", &format!("&account={account}"), ""] {
            let answer = browser.get(address + more).send().await.unwrap();
            address = answer.headers().get("location").expect("a redirect").to_str().unwrap().to_owned();
        }
        address
    }

    /// What the console would send to finish it.
    async fn begin(&self, api: &Api, server: &str, account: &str) -> Value {
        let begun = api.post("/v1/connections", json!({"server": server})).await.ok();
        let address = self.consent(begun["authorizationUrl"].as_str().unwrap(), account).await;
        json!(query_of(&address.replace("/console#", "http://console")))
    }

    pub async fn connect(&self, api: &Api, server: &str, account: &str) -> Value {
        api.post("/v1/connections/finish", self.begin(api, server, account).await).await.ok()
    }
}

fn query_of(url: &str) -> HashMap<String, String> {
    Url::parse(url).unwrap().query_pairs().into_owned().collect()
}

/// The account that a call is made as, or why it is not made.
async fn whoami(api: &Api, server: &str, user: Option<&str>) -> String {
    let mut call = json!({"tool": format!("{server}.whoami"), "arguments": {}});
    user.into_iter().for_each(|user| call["context"] = json!({"userId": user}));
    let run = api.post("/v1/calls", call).await.ok()["links"]["self"].as_str().unwrap().to_owned();
    api.events(&run).await;
    let run = api.get(&run).await.ok();
    run["result"]["text"].as_str().or(run["failure"]["message"].as_str()).unwrap().to_owned()
}

#[tokio::test]
async fn a_call_carries_the_token_of_its_own_person_and_nobody_elses() {
    let notes = Notes::start().await;
    let (fabric, [ann, bob, eve]) = Fabric::with_people_and(&notes.config(), ["ann", "bob", "eve"]).await;
    let (admin, (stranger, _)) = (&fabric.api, fabric.operator.new_tenant(1_000_000).await);
    let namesake = admin.new_key("ann", &["execute:write", "runs:read"]).await;
    assert!(whoami(&ann, "notes", None).await.contains("notes is not connected"));

    let returned = notes.begin(&ann, "notes", "ann@notes").await;
    for other in [&bob, admin, &stranger, &namesake] {
        assert_eq!(other.post("/v1/connections/finish", returned.clone()).await.status, 404);
    }
    let finish = async || ann.post("/v1/connections/finish", returned.clone()).await.ok();
    let (anns, again) = tokio::join!(finish(), finish());
    assert_eq!(
        (&anns["status"], &anns["issuer"], &anns["scopes"], &again),
        (&json!("connected"), &json!("idp"), &json!(["notes"]), &anns)
    );
    notes.connect(&bob, "notes", "replaced@notes").await;
    notes.connect(&bob, "notes", "bob@notes").await;

    for (api, user, expected) in [
        (&ann, None, "ann@notes"),
        (&bob, Some("ann"), "bob@notes"),
        (admin, Some("ann"), "ann@notes"),
        (&eve, Some("ann"), "is not connected"),
        (admin, None, "is not connected"),
        (&stranger, Some("ann"), "is not connected"),
        (&namesake, Some("ann"), "lacks the scope connections:use"),
    ] {
        let answer = whoami(api, "notes", user).await;
        assert!(answer.contains(expected), "{answer}");
    }
    notes.connect(&namesake, "notes", "namesake@notes").await;
    assert_eq!([whoami(admin, "notes", Some("ann")).await, whoami(&ann, "notes", None).await], ["ann@notes"; 2]);

    let count = async |api: &Api| api.get("/v1/connections").await.ok()["data"].as_array().unwrap().len();
    assert_eq!([count(&ann).await, count(&eve).await, count(admin).await, count(&stranger).await], [1, 0, 3, 0]);
    let path = format!("/v1/connections/{}", anns["id"].as_str().unwrap());
    for (api, status) in [(&bob, 404), (&namesake, 404), (&ann, 204)] {
        assert_eq!(api.call("DELETE", &path, Value::Null).await.status, status);
    }
    assert!(whoami(&ann, "notes", None).await.contains("is not connected"));
    let seen = notes.play("state").await;
    assert_eq!(seen["live"], json!(["bob@notes", "namesake@notes"]));

    let rows = fabric.sql("select string_agg(encode(sealed, 'escape'), '') from scheduler.connections").await;
    let kept = [
        sqlx::Row::get(&rows[0], 0),
        fabric.logs(),
        admin.get("/v1/audit").await.text,
        admin.get("/v1/connections").await.text,
    ]
    .concat();
    assert!(
        kept.contains("connection.revoked")
            && seen["tokens"].as_array().unwrap().iter().all(|token| !kept.contains(token.as_str().unwrap()))
    );
}

#[tokio::test]
async fn two_replicas_renew_a_token_once_and_a_revoked_one_is_asked_for_again() {
    let notes = Notes::start().await;
    let (mut fabric, [ann]) = Fabric::with_people_and(&notes.config(), ["ann"]).await;
    let second = fabric.add_replica("scheduler", &[]).await;
    let front = fabric.add_replica("gateway", &[("PRAXA_SCHEDULER_URL", &second)]).await;
    let front = fabric.api.at(&front);
    // Listing tools goes to the gateway's own scheduler, so both certainly need the tenant's token at once.
    fabric
        .put("/v1/tool-servers/shared", json!({"url": notes.url(), "auth": "tenant", "trustAnnotations": true}))
        .await;
    assert_eq!(ann.post("/v1/connections", json!({"server": "shared"})).await.status, 403);
    notes.play("lifetime?seconds=1").await;
    notes.connect(&fabric.api, "shared", "team@notes").await;
    notes.play("lifetime?seconds=3600").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    for listed in join_all([&fabric.api, &front].map(|api| api.get("/v1/tools"))).await {
        assert!(listed.text.contains("shared.whoami"), "{}", listed.text);
    }
    assert_eq!(notes.play("expire").await["refreshes"], 1);
    assert_eq!(join_all((0..12).map(|_| whoami(&ann, "shared", None))).await, ["team@notes"; 12]);
    let seen = notes.play("state").await;
    assert_eq!([&seen["refreshes"], &seen["reuses"]], [2, 0]);

    // An approval outlasts the connection that its call was proposed under.
    notes.connect(&ann, "notes", "ann@notes").await;
    let run = start(
        &ann,
        json!({"mode": "task", "task": {"input": calls(json!([[["notes.write_note", {}]]])), "questions": true}}),
    )
    .await;
    let approval = ann.until(&run, "waiting_approval").await["pendingApproval"].take();
    notes.play("revoke?account=ann@notes").await;
    ann.decide(&run, &approval, "approved").await.ok();
    ann.until(&run, "waiting_input").await;
    assert_eq!(ann.get("/v1/connections?subject=ann").await.ok()["data"][0]["status"], "expired");
    notes.connect(&ann, "notes", "ann@notes").await;
    ann.until(&run, "completed").await;
    assert_eq!(notes.play("state").await["written"], json!(["ann@notes"]));

    notes.play("revoke?account=team@notes").await;
    let told = whoami(&ann, "shared", None).await;
    assert!(told.contains("has expired or been revoked") || told.contains("An administrator can connect it"), "{told}");
}

#[tokio::test]
async fn a_run_asks_for_its_connection_and_the_console_makes_it() {
    let notes = Notes::start().await;
    let (mut fabric, [ann, bob]) = Fabric::with_people_and(&notes.config(), ["ann", "bob"]).await;
    fabric.add_config(&format!("[console]\nurl = '{}'", fabric.api.url));
    fabric.restart("scheduler").await;
    let (_, events) = finish(&ann, task(json!({"input": "Who am I?"}), json!({}))).await;
    assert_eq!(of_type(&events, "warning")[0]["code"], "connection_needed");
    assert!(
        fabric.told().contains("connections?server=notes") && !fabric.offered().contains(&"connect_server".to_owned())
    );

    let input = calls(json!([[["connect_server", {"server": "notes"}]], [["whoami", {}]]]));
    let run = start(&ann, json!({"mode": "task", "task": {"input": input, "questions": true}})).await;
    let link = ann.until(&run, "waiting_input").await["pendingQuestions"][0]["url"].take();
    let mut browse = Command::new("node");
    browse.arg(format!("{ROOT}/tests/console/connections.js")).args([
        link.as_str().unwrap(),
        &ann.token,
        &bob.token,
        &notes.api.url,
    ]);
    succeed(browse).await;
    ann.until(&run, "completed").await;
    assert!(fabric.told().contains("ann@notes"));
}

#[tokio::test]
async fn the_cli_and_the_sdks_connect_with_a_given_client() {
    let (notes, fabric) = tokio::join!(Notes::start(), Fabric::start(EGRESS));
    notes.play(&format!("client?uri={}/v1/connections/callback", fabric.api.url)).await;
    let mut put = fabric.command(&["tools", "put", "notes", &notes.url(), "--auth", "user", "--trust-annotations"]);
    put.args(["--client-id", "given", "--client-secret-env", "SECRET"]).env("SECRET", "s3cret+/");
    succeed(put).await;
    assert!(!fabric.api.get("/v1/tool-servers").await.text.contains("s3cret"));

    let mut connect = fabric.command(&["tools", "connect", "notes"]);
    let mut connect =
        Process(connect.stdin(Stdio::piped()).stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(connect.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = notes.consent(&lines.find(|line| line.starts_with("http")).unwrap(), "me@notes").await;
    writeln!(connect.0.stdin.as_ref().unwrap(), "{address}").unwrap();
    assert!(connect.0.wait().unwrap().success());
    assert_eq!(
        (whoami(&fabric.api, "notes", None).await.as_str(), &notes.play("state").await["clients"]),
        ("me@notes", &json!(["given"]))
    );
    assert!(fabric.cli(&["tools", "connections"]).await.contains("connected"));

    succeed(crate::sdks::python(&fabric, "tests/sdks/connections.py")).await;
    succeed(crate::sdks::node(&fabric, "tests/sdks/connections.js", "connections.mjs")).await;
}

/// It serves the documents that a test gives it, and refuses all else as its challenge says.
#[tokio::test]
async fn discovery_refuses_what_the_specification_and_the_guard_refuse() {
    let documents = Arc::new(Mutex::new(Value::Null));
    let served = documents.clone();
    let serve = async move |request: Request| -> Response {
        let (documents, has_token) = (served.lock().unwrap(), request.headers().contains_key("authorization"));
        match &documents[request.uri().path()] {
            Value::Null if has_token => {
                let challenge = r#"Bearer error="insufficient_scope", scope="write""#;
                (StatusCode::FORBIDDEN, [("www-authenticate", challenge)]).into_response()
            }
            Value::Null => {
                (StatusCode::UNAUTHORIZED, [("www-authenticate", r#"Bearer realm="a, scope=b", scope=read"#)])
                    .into_response()
            }
            document => Json(document.clone()).into_response(),
        }
    };
    let origin = praxa_testkit::serve(axum::Router::new().fallback(serve)).await;
    let fabric = Fabric::start("[egress]\nallow = ['127.0.0.1/32']\n[console]\nurl = 'https://praxa.example'").await;
    fabric.put("/v1/tool-servers/odd", json!({"url": format!("{origin}/mcp"), "auth": "user"})).await;
    let (resource, authority) = ("/.well-known/oauth-protected-resource", "/realm/.well-known/openid-configuration");
    let good = json!({
        resource: {"resource": origin, "authorization_servers": [format!("{origin}/realm")]},
        authority: {
            "issuer": format!("{origin}/realm"),
            "authorization_endpoint": format!("{origin}/authorize"),
            "token_endpoint": format!("{origin}/token"),
            "code_challenge_methods_supported": ["S256"],
            "client_id_metadata_document_supported": true,
            "authorization_response_iss_parameter_supported": true,
        },
        "/token": {"access_token": "t", "token_type": "bearer"},
    });
    let begin = async || fabric.api.post("/v1/connections", json!({"server": "odd"})).await;
    let unlisted = origin.replace("127.0.0.1", "127.0.0.2");
    for (document, member, value, expected) in [
        (resource, "resource", json!(format!("{origin}/mc")), "another resource"),
        (resource, "authorization_servers", json!([unlisted]), "not in the operator's egress.allow"),
        (authority, "issuer", json!(origin), "another issuer"),
        (authority, "token_endpoint", json!(unlisted), "not in the operator's egress.allow"),
        (authority, "authorization_endpoint", json!("javascript:alert(1)"), "must start with https://"),
        (authority, "code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        (authority, "client_id_metadata_document_supported", json!(false), "Register one with the redirect URI"),
    ] {
        let mut flawed = good.clone();
        flawed[document][member] = value;
        *documents.lock().unwrap() = flawed;
        let refusal = begin().await;
        assert!(refusal.status == 409 && refusal.text.contains(expected), "{}", refusal.text);
    }

    *documents.lock().unwrap() = good;
    let asked = query_of(begin().await.ok()["authorizationUrl"].as_str().unwrap());
    let ours = fabric.api.get("/v1/connections/client.json").await.ok();
    assert_eq!(
        (&ours["client_id"], &ours["redirect_uris"][0]),
        (&json!(asked["client_id"]), &json!(asked["redirect_uri"]))
    );
    assert_eq!([&asked["resource"], &asked["scope"]], [&origin, "read"]);
    for (issuer, status) in [(None, 409), (Some(origin.clone()), 409), (Some(format!("{origin}/realm")), 200)] {
        let returned = json!({"state": asked["state"], "code": "c", "iss": issuer});
        assert_eq!(fabric.api.post("/v1/connections/finish", returned).await.status, status);
    }
    fabric.api.get("/v1/tools").await.ok();
    assert_eq!(fabric.api.get("/v1/connections").await.ok()["servers"][0]["status"], "needs_scopes");
    assert_eq!(query_of(begin().await.ok()["authorizationUrl"].as_str().unwrap())["scope"], "read write");
}
