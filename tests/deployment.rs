//! The services as processes, with the arguments and variables that Compose and the chart give their containers.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Command, Stdio},
};

use praxa_servers::free_port;
use praxa_testkit::{Api, Backing, address_in, installed, model::Model, receiver::Receiver, tools::Tools};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    archive::{approved_run, refund_task},
    fabric::{EGRESS, Fabric, Process, ROOT, SERVICES, id_of, output, praxa, settled, succeed, until_ready},
};

type Variables = BTreeMap<String, String>;

struct Container {
    arguments: Vec<String>,
    variables: Variables,
    health_check: Option<Vec<String>>,
}

/// By component, with `migrate` among them.
struct Deployment {
    containers: BTreeMap<String, Container>,
    /// Before each component's name in its host's.
    host_prefix: &'static str,
    secrets: Variables,
    config: String,
}

fn words(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

fn tool(name: &str) -> Command {
    let mut command = Command::new(installed(&format!("deploy/bin/{name}")));
    command.env_clear().env("HOME", "/nonexistent").current_dir(ROOT);
    command
}

/// Maps only hosts, ports and the configuration's path.
async fn complete_an_approved_billed_run(deployment: Deployment) {
    let Deployment { containers, host_prefix, secrets, config } = deployment;
    let backing = Backing::with_passwords(&secrets["NATS_PASSWORD"], &secrets["POSTGRES_PASSWORD"]).await;
    let config_path = backing.directory.path().join("praxa.toml");
    fs::write(&config_path, config).unwrap();
    let loopback = || format!("127.0.0.1:{}", free_port().unwrap());
    let addresses: BTreeMap<_, _> = SERVICES.map(|service| (service, loopback())).into();
    let mut mapping = vec![
        (format!("@{host_prefix}nats:4222"), format!("@{}", address_in(&backing.nats.url()))),
        (format!("@{host_prefix}postgres:5432"), format!("@{}", address_in(&backing.postgres.url()))),
        ("/etc/praxa/praxa.toml".to_owned(), config_path.to_str().unwrap().to_owned()),
    ];
    mapping.extend(
        addresses.iter().map(|(service, address)| (format!("//{host_prefix}{service}:7420"), format!("//{address}"))),
    );
    let command = |name: &str, arguments: &[String]| {
        let map = |text: &String| match text.as_str() {
            "0.0.0.0:7420" | "127.0.0.1:7420" => addresses[name].clone(),
            "0.0.0.0:9464" => loopback(),
            _ => mapping.iter().fold(text.clone(), |text, (from, to)| text.replace(from, to)),
        };
        let mut command = praxa();
        command
            .args(arguments.iter().map(map))
            .envs(containers[name].variables.iter().map(|(name, value)| (name, map(value))));
        command
    };

    succeed(command("migrate", &containers["migrate"].arguments)).await;
    let start =
        |service| Process(command(service, &containers[service].arguments).stderr(Stdio::null()).spawn().unwrap());
    let _processes = SERVICES.map(start);
    for service in SERVICES {
        until_ready(&format!("http://{}", addresses[service])).await;
        if let Some(check) = &containers[service].health_check {
            succeed(command(service, check)).await;
        }
    }
    let operator = Api::new(&format!("http://{}", addresses["gateway"]), &secrets["PRAXA_OPERATOR_TOKEN"]);
    let (api, receiver) = (operator.new_tenant(100_000_000).await.0, Receiver::start(200).await);
    api.post("/v1/webhooks", json!({"url": receiver.url, "events": ["response.final"]})).await.ok();
    let run = approved_run(&api, refund_task("deployed")).await;
    assert!(receiver.until_requests(1).await[0].body.contains(id_of(&run)));
    assert_eq!(settled(&api).await["balance"]["spentMicros"], 30);
    for path in ["/v1/tools", "/v1/telemetry/sessions", &format!("{run}/receipt")] {
        api.get(path).await.ok();
    }
}

/// The model comes from variables, as it does for someone who has only a key.
async fn user_settings(folder: &Path) -> (Model, Tools, Variables) {
    let (model, tools) = tokio::join!(Model::start(), Tools::start());
    fs::write(folder.join("praxa.toml"), tools.config("shop", EGRESS)).unwrap();
    let variables = [
        ("OPENAI_BASE_URL", model.url.as_str()),
        ("OPENAI_API_KEY", "sk-own"),
        ("PRAXA_MODEL", "m"),
        ("PRAXA_MODEL_PRICE", "1,1"),
    ];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    (model, tools, variables)
}

#[tokio::test]
async fn the_compose_file_runs_an_approved_billed_run() {
    let folder = TempDir::new().unwrap();
    let (model, _tools, variables) = user_settings(folder.path()).await;
    let secrets = succeed(Command::new(format!("{ROOT}/deploy/compose/make-secrets"))).await;
    fs::write(folder.path().join(".env"), &secrets).unwrap();
    let mut render = tool("docker-compose");
    render.args(["--file", "deploy/compose/compose.yaml", "--env-file"]).arg(folder.path().join(".env"));
    render.args(["config", "--format", "json"]).envs(variables).env("PRAXA_CONFIG", folder.path().join("praxa.toml"));
    let rendered: Value = serde_json::from_str(&succeed(render).await).unwrap();

    let services = rendered["services"].as_object().unwrap();
    let published = services
        .iter()
        .filter_map(|(name, service)| Some((name.as_str(), service.get("ports")?[0]["host_ip"].as_str()?)));
    assert_eq!(published.collect::<Vec<_>>(), [("gateway", "127.0.0.1")]);
    let ours = services.iter().filter(|(_, service)| service["image"] == "praxa:local");
    let containers = ours.map(|(name, service)| {
        let container = Container {
            arguments: words(&service["command"]),
            variables: serde_json::from_value(service["environment"].clone()).unwrap(),
            health_check: service.get("healthcheck").map(|check| words(&check["test"]).split_off(2)),
        };
        (name.clone(), container)
    });
    complete_an_approved_billed_run(Deployment {
        containers: containers.collect(),
        host_prefix: "",
        secrets: secrets
            .lines()
            .map(|line| line.split_once('=').unwrap())
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        config: fs::read_to_string(services["gateway"]["volumes"][0]["source"].as_str().unwrap()).unwrap(),
    })
    .await;
    assert_eq!(model.last().0["authorization"], "Bearer sk-own");
}

#[tokio::test]
async fn the_chart_runs_an_approved_billed_run() {
    const TO_JSON: &str = "import base64, json, sys, yaml
objects = [each for each in yaml.safe_load_all(open(sys.argv[1])) if each]
for each in objects:
    if each['kind'] == 'Secret':
        each['data'] = {name: base64.b64decode(value).decode() for name, value in each['data'].items()}
print(json.dumps(objects))";
    let folder = TempDir::new().unwrap();
    let (_model, _tools, model_secret) = user_settings(folder.path()).await;
    let mut render = tool("helm");
    render.args(["template", "praxa", "deploy/helm/praxa", "--set", "modelSecret=model", "--set-file"]);
    render.arg(format!("config={}/praxa.toml", folder.path().display()));
    fs::write(folder.path().join("chart.yaml"), succeed(render).await).unwrap();
    let mut convert = Command::new(installed("clients/bin/python"));
    convert.args(["-c", TO_JSON]).arg(folder.path().join("chart.yaml"));
    let objects: Vec<Value> = serde_json::from_str(&succeed(convert).await).unwrap();

    let data = |kind: &str, name: &Value| -> Variables {
        let object = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == *name);
        serde_json::from_value(object.unwrap()["data"].clone()).unwrap()
    };
    let workloads = objects
        .iter()
        .filter(|object| ["Deployment", "Job", "StatefulSet"].contains(&object["kind"].as_str().unwrap()));
    let containers = workloads.clone().map(|workload| {
        let container = &workload["spec"]["template"]["spec"]["containers"][0];
        let mut variables = if container["envFrom"][0]["secretRef"]["name"] == "model" {
            model_secret.clone()
        } else {
            Variables::new()
        };
        for variable in container["env"].as_array().unwrap() {
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["value"].as_str() {
                Some(text) => variables
                    .iter()
                    .fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value)),
                None => data("Secret", &secret["name"])[secret["key"].as_str().unwrap()].clone(),
            };
            variables.insert(variable["name"].as_str().unwrap().to_owned(), value);
        }
        (
            container["name"].as_str().unwrap().to_owned(),
            Container { arguments: words(&container["args"]), variables, health_check: None },
        )
    });
    let (containers, secrets): (BTreeMap<_, _>, _) = (containers.collect(), data("Secret", &json!("praxa")));
    let given = containers["nats"].variables["NATS_PASSWORD"].replace(&secrets["NATS_PASSWORD"], "12e4567k");
    fs::write(folder.path().join("nats.conf"), &data("ConfigMap", &json!("praxa-nats"))["nats.conf"]).unwrap();
    let mut check = Command::new(installed("nats"));
    check.args(["-t", "-c"]).arg(folder.path().join("nats.conf")).env("NATS_PASSWORD", given);
    succeed(check).await;

    let pod = &workloads.clone().find(|workload| workload["kind"] == "Job").unwrap()["spec"]["template"];
    let field = pod["spec"]["volumes"][0]["downwardAPI"]["items"][0]["fieldRef"]["fieldPath"].as_str().unwrap();
    complete_an_approved_billed_run(Deployment {
        containers,
        host_prefix: "praxa-",
        secrets,
        config: pod["metadata"]["annotations"][field.split('\'').nth(1).unwrap()].as_str().unwrap().to_owned(),
    })
    .await;
}

#[tokio::test]
async fn a_missing_secret_stops_start_up_with_its_name() {
    let fabric = Fabric::configure(Backing::start().await, "").await;
    let own = [
        ("gateway", "PRAXA_OPERATOR_TOKEN"),
        ("gateway", "PRAXA_DATABASE_URL"),
        ("billing", "PRAXA_SIGNING_KEYS"),
        ("scheduler", "PRAXA_MASTER_KEYS"),
        ("scheduler", "MODEL_KEY"),
        ("webhook-dispatcher", "PRAXA_MASTER_KEYS"),
    ];
    for (service, name) in own.into_iter().chain(SERVICES.map(|service| (service, "PRAXA_SERVICE_TOKEN"))) {
        let mut command = fabric.command(&["serve", service, "--listen", "127.0.0.1:0"]);
        command.env(name, "");
        let stopped = output(command).await;
        let said = String::from_utf8(stopped.stderr).unwrap();
        assert!(!stopped.status.success() && said.contains(&format!("{name} is not set")), "{service}: {said}");
    }
}
