use praxa_config::Config;

const MODEL: &str = "[providers.p]\nkind = 'openai'\n[models.m]\nprovider = 'p'\nname = 'x'\ninput_usd_per_mtok = 0.15\noutput_usd_per_mtok = 0\n";

fn variables<'a>(pairs: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + Sync + 'a {
    |name| pairs.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let config = Config::parse(&format!("\u{feff}{}", MODEL.replace('\n', "\r\n"))).unwrap();
    assert_eq!(config.lane("default").unwrap()[0].1.input_usd_per_mtok.micros, 150_000);
}

#[test]
fn an_error_names_its_cause_and_never_a_secret() {
    for (text, expected) in [
        (MODEL.replace("kind", "api_key = 'sk-secret'\nkind"), "line 2: unknown field `api_key`"),
        (MODEL.replace("output_usd_per_mtok = 0\n", ""), "missing field `output_usd_per_mtok`"),
        (MODEL.replace("0.15", "-1"), "line 6: an amount in dollars"),
        (MODEL.replace("provider = 'p'", "provider = 'q'"), "models.m: there is no [providers.q]"),
        (format!("{MODEL}extra_body = {{ max_tokens = 9 }}"), "may not set `max_tokens`"),
        ("[tools.'a.b']\nurl = 'http://localhost'".to_owned(), "tools.a.b: a server's name"),
        (
            "[[jwt]]\nissuer = 'https://a'\nclient_id = 'c'\ntenant = 't'\nrequired_claims = { org.id = 1 }".to_owned(),
            "in quotes",
        ),
        ("[mail]\nhost = 'a:587'\nfrom = 'a@b'\nallowed_domains = ['b']".to_owned(), "mail: host is only a name"),
        (MODEL.replace("kind", "quirks = { max_tool = 3 }\nkind"), "line 2: unknown field `max_tool`"),
        (MODEL.replace("kind", "quirks = { omit = ['max_tokens'] }\nkind"), "omit may not set `max_tokens`"),
        (MODEL.replace("kind", "host = 'vertex'\nregion = 'eu'\nkind"), "project goes with"),
        (MODEL.replace("kind", "host = 'bedrock'\nregion = 'a.example/'\nkind"), "region and project are ids"),
        (MODEL.replace("kind", "auth = 'entra'\napi_key_env = 'K'\nkind"), "api_key_env goes with"),
        ("[tools.a]\nurl = 'https://a'\ntenants = ['acme']".to_owned(), "tenants lists ids"),
        ("[tools.a]\nurl = 'https://a'\noauth.client_id = 'c'".to_owned(), "oauth goes with auth"),
        ("[tools.a]\ntrust_annotations = true".to_owned(), "either url or command"),
    ] {
        let error = Config::parse(&text).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("sk-secret"), "{error}");
    }
}

#[test]
fn other_clients_server_lists_are_read() {
    let json = r#"{"mcpServers": {"my git": {"command": "uvx", "args": ["git"], "env": {"T": "${TOKEN}"}, "autoApprove": []},
        "web": {"type": "http", "url": "${BASE:-https://example.com}/mcp"}, "off": {"command": "x", "disabled": true}}}"#;
    let mut config = Config::default();
    config.add_mcp_servers(json, &variables(&[("TOKEN", "t")])).unwrap();
    assert_eq!(config.tools.keys().collect::<Vec<_>>(), ["my_git", "web"]);
    assert_eq!(
        (config.tools["my_git"].command.join(" ").as_str(), config.tools["my_git"].env["T"].as_str()),
        ("uvx git", "t")
    );
    assert!(
        Config::default().add_mcp_servers(json, &variables(&[])).unwrap_err().to_string().contains("TOKEN is not set")
    );
}

#[test]
fn an_editors_file_loads_and_what_it_switches_off_stays_off() {
    let project = tempfile::tempdir().unwrap();
    let path = project.path().join(".vscode/mcp.json");
    let json = r#"{"disabledServers": ["listed"], "servers": { // Ours.
        "git": {"command": "git-mcp", "args": ["${workspaceFolder}/a"], "disabledTools": ["push"], "envFile": ".env",},
        "few": {"command": "x", "includeTools": ["read"]},
        "off": {"command": "${UNSET}", "enabled": false}, "listed": {"command": "x"}}}"#;
    std::fs::create_dir(path.parent().unwrap()).unwrap();
    std::fs::write(&path, json).unwrap();
    let mut config = Config::default();
    config.load_mcp_servers(&path, &variables(&[])).unwrap();
    assert_eq!(config.tools.keys().collect::<Vec<_>>(), ["few", "git"]);
    assert_eq!(config.tools["git"].command[1], project.path().join("a").to_str().unwrap());
    let offered = |server: &str| ["read", "push"].map(|tool| config.tools[server].offers(tool));
    assert_eq!([offered("git"), offered("few")], [[true, false]; 2]);
    assert_eq!(config.warnings(), [r#"The member "envFile" of the MCP server "git" is not read."#]);
    let quoted = r#"{"servers": {"off": {"command": "x", "enabled": "false"}}}"#;
    assert!(Config::default().add_mcp_servers(quoted, &variables(&[])).is_err());
}
