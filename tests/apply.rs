//! `praxa apply` and `praxa export`.

use std::{fs, path::Path};

use praxa_testkit::Api;
use serde_json::{Value, json};

use crate::fabric::{EGRESS, Fabric, ROOT, output};

const SECRETS: [(&str, &str); 2] =
    [("CRM_TOKEN", "Bearer first-secret"), ("CHANNEL", "http://127.0.0.1:1/T0/second-secret")];

fn write(directory: &Path, name: &str, text: &str) {
    let path = directory.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Its exit code, and all that it printed, which never has a secret.
async fn praxa(fabric: &Fabric, api: &Api, arguments: &str, variables: &[(&str, &str)]) -> (i32, String) {
    let mut command = fabric.command(&Vec::from_iter(arguments.split(' ')));
    command.env("PRAXA_API_KEY", &api.token).envs(variables.iter().copied());
    let ended = output(command).await;
    let printed = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert!(!printed.contains("-secret") && !printed.contains("whsec_"), "{printed}");
    (ended.status.code().unwrap(), printed)
}

async fn changes(api: &Api) -> usize {
    api.get("/v1/audit").await.text.lines().count()
}

fn fill(directory: &Path, tools_url: &str) {
    for (name, text) in [
        ("pack.yaml", "rules:\n  - {name: small, tool: shop.refund, when: args.amount <= 50, decision: auto}\n"),
        (
            "agents/a.yaml",
            "\u{feff}instructions: |\r\n  One.\r\n  no\r\n\r\nagents: [b]\r\npolicy: {budgetId: night}\r\n",
        ),
        ("agents/b.yml", "description: no\nagents: [a, b]\n"),
        ("agents/README.md", "Our agents."),
        (
            "schemas/order.json",
            r#"{"type": "object", "properties": {"null": {"enum": ["007", "1e3", "~", "on", 1.5]}}}"#,
        ),
        ("budgets/night.yaml", "capMicros: 20000000\nperiod: day\n"),
        (
            "schedules/nightly.yaml",
            "cron: '0 2 29 2 *'\nrequest:\n  task: {agentId: a, input: go, output: {mode: structured, schemaId: order}}\n",
        ),
        ("tool-servers/crm.yaml", &format!("url: {tools_url}\nheadersEnv: {{Authorization: CRM_TOKEN}}\n")),
        ("webhooks/app.yaml", "url: http://127.0.0.1:1/hook\nevents: [batch.ended]\n"),
        ("webhooks/channel.yaml", "urlEnv: CHANNEL\nformat: slack\nenabled: false\n"),
        (".github/workflows/apply.yaml", "on: push"),
    ] {
        write(directory, name, text);
    }
}

#[tokio::test]
async fn a_directory_is_applied_once_and_its_export_makes_the_same_tenant() {
    let fabric = Fabric::start(EGRESS).await;
    let (api, directory) = (&fabric.api, fabric.backing.directory.path().join("git"));
    let apply = async |more: &str, variables: &[(&str, &str)]| {
        praxa(&fabric, api, &format!("apply git{more}"), variables).await
    };
    fill(&directory, &fabric.tools.url);
    let untouched = changes(api).await;
    assert_eq!((apply(" --check", &SECRETS).await.0, changes(api).await), (1, untouched));
    let (code, diff) = apply("", &SECRETS).await;
    assert!(code == 0 && diff.contains("add agents/a\n") && diff.contains("Changes made: 9."), "{diff}");
    assert_eq!(api.get("/v1/agents/a").await.ok()["definition"]["instructions"], "One.\nno\n");

    let applied = changes(api).await;
    for (more, variables) in [("", &SECRETS[..]), (" --check --prune", &SECRETS), ("", &SECRETS[1..])] {
        let (code, said) = apply(more, variables).await;
        assert!(code == 0 && said.contains("Nothing differs.") && changes(api).await == applied, "{said}");
    }
    let rotated = [("CRM_TOKEN", "Bearer third-secret"), SECRETS[1]];
    assert!(apply("", &rotated).await.1.contains("change tool-servers/crm\nA secret has a new value."));
    write(&directory, "webhooks/app.yaml", "url: http://127.0.0.1:1/hook\nevents: [response.final]\n");
    let (_, diff) = apply("", &rotated).await;
    assert!(
        diff.contains("- batch.ended\n+") && api.get("/v1/webhooks").await.ok()["data"].as_array().unwrap().len() == 2,
        "{diff}"
    );

    let (_, exported) = praxa(&fabric, api, "--json export copy", &[]).await;
    assert_eq!(praxa(&fabric, api, "apply copy --check --prune", &[]).await.0, 0);
    assert_eq!(praxa(&fabric, api, "export copy", &[]).await.0, 1);
    let exported: Value = serde_json::Deserializer::from_str(&exported).into_iter().next().unwrap().unwrap();
    for file in exported["files"].as_array().unwrap() {
        assert!(
            !fs::read_to_string(directory.join("../copy").join(file.as_str().unwrap())).unwrap().contains("-secret")
        );
    }
    let variables = Vec::from_iter(
        exported["variables"]
            .as_array()
            .unwrap()
            .iter()
            .zip(rotated)
            .map(|(name, (_, value))| (name.as_str().unwrap(), value)),
    );
    let (other, _) = fabric.operator.new_tenant(0).await;
    assert_eq!(praxa(&fabric, &other, "apply copy", &[]).await.0, 1);
    assert_eq!(praxa(&fabric, &other, "apply copy", &variables).await.0, 0);
    assert_eq!(
        praxa(&fabric, &other, "apply git --check --prune", &rotated).await,
        (0, "Nothing differs.\n".to_owned())
    );

    let next = api.new_key("next", &["admin", "execute:write", "runs:read", "webhooks:write"]).await;
    let (_, said) = praxa(&fabric, &next, "apply git --adopt", &rotated).await;
    assert!(said.contains("it runs as next.") && said.contains("Changes made: 1."), "{said}");
    assert_eq!(api.get("/v1/schedules/nightly").await.ok()["subject"], "next");

    let shop = format!("apply {ROOT}/examples/shop");
    assert!(praxa(&fabric, api, &shop, &[]).await.1.contains("agents/a is not in the directory"));
    assert_eq!(praxa(&fabric, api, &format!("{shop} --prune"), &[]).await.0, 0);
    for (route, count) in
        [("agents", 2), ("schemas", 1), ("budgets", 1), ("schedules", 1), ("tool-servers", 0), ("webhooks", 0)]
    {
        assert_eq!(api.get(&format!("/v1/{route}")).await.ok()["data"].as_array().unwrap().len(), count, "{route}");
    }
}

#[tokio::test]
async fn one_bad_file_changes_nothing_and_is_named() {
    let fabric = Fabric::start(EGRESS).await;
    let (api, directory) = (&fabric.api, fabric.backing.directory.path().join("git"));
    fabric.put("/v1/agents/old", json!({})).await;
    let untouched = changes(api).await;
    for (name, text, complaint) in [
        ("policy.yaml", "rules: []", "is not read"),
        ("agent/c.yaml", "{}", "is not read"),
        ("agents/c.yaml.txt", "{}", "is not read"),
        ("agents/a.json", "{}", "define the same thing"),
        ("pack.yaml", "", "must hold one object"),
        ("pack.yaml", "rules: []\nrules: []", "is not YAML"),
        ("pack.yaml", "rules: []\n---\nlimits: []", "is not YAML"),
        ("pack.yaml", "rules: [{name: a, when: 'args.amount <', decision: deny}]", "rules.0.when"),
        ("agents/c.yaml", "polcy: {}", "unknown field `polcy`"),
        ("agents/c.yaml", "model: gone", "no model or lane"),
        ("agents/c.yaml", "agents: [nobody]", "names agents/nobody"),
        ("agents/c.yaml", "agents: [old]", "--prune would remove"),
        ("schemas/c.yaml", "type: text", "JSON Schema"),
        ("budgets/c.yaml", "capMicros: 20.5", "capMicros"),
        ("tool-servers/c.yaml", "url: http://127.0.0.1:1/\nheaders: {A: my-secret}", "headersEnv"),
        ("tool-servers/c.yaml", "url: http://127.0.0.1:1/\nheadersEnv: {A: my-secret}", "a variable's name"),
        ("tool-servers/c.yaml", "url: http://127.0.0.1:1/\nheadersEnv: {A: UNSET}", "needs UNSET"),
        ("tool-servers/shop.yaml", "url: http://127.0.0.1:1/", "The operator has"),
        ("webhooks/c.yaml", "url: http://127.0.0.1:1/c\nevents: [batch.end]", "not an event type"),
        (
            "schedules/c.yaml",
            "everySeconds: 60\nrequest: {task: {input: go}, budgetId: night}",
            "request.budgetId: is not read",
        ),
        ("schedules/c.yaml", "everySeconds: 60\nrequest: {task: {agentID: a}}", "task.agentID: is not read"),
        ("schedules/c.yaml", "cron: */5 * * * *", "needs quotation marks"),
        ("schedules/c.yaml", "cron: daily\nrequest: {task: {agentId: a}}", "cron"),
        (
            "schedules/c.yaml",
            "everySeconds: 60\nrequest: {task: {agentId: a}, policy: {model: gone}}",
            "no model or lane",
        ),
    ] {
        _ = fs::remove_dir_all(&directory);
        fill(&directory, &fabric.tools.url);
        write(&directory, name, text);
        let (code, said) = praxa(&fabric, api, "apply git --prune", &SECRETS).await;
        assert!(
            code == 1 && said.contains(complaint) && said.contains(name.split(['/', '.']).next().unwrap()),
            "{name}: {said}"
        );
    }
    assert_eq!(changes(api).await, untouched);
}
