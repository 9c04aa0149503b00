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
        ("[tools.a]\ntrust_annotations = true".to_owned(), "either url or command"),
    ] {
        let error = Config::parse(&text).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("sk-secret"), "{error}");
    }
}

#[test]
fn a_model_is_taken_from_the_environment_only_with_a_price() {
    let adopt = |pairs: &[(&str, &str)]| {
        let mut config = Config::default();
        config.adopt_model(&variables(pairs)).map_err(|error| error.to_string())?;
        Ok::<_, String>(
            config.models.values().map(|model| (model.provider.clone(), model.output_usd_per_mtok.micros)).next(),
        )
    };
    assert_eq!(adopt(&[]), Ok(None));
    assert_eq!(adopt(&[("ANTHROPIC_API_KEY", "k")]), Ok(Some(("anthropic".into(), 10_000_000))));
    assert_eq!(
        adopt(&[("ANTHROPIC_API_KEY", "k"), ("OLLAMA_HOST", "box"), ("PRAXA_MODEL", "qwen")]),
        Ok(Some(("openai".into(), 0)))
    );
    assert!(adopt(&[("OLLAMA_HOST", "box")]).unwrap_err().contains("PRAXA_MODEL"));
    let unlisted = [("OPENAI_API_KEY", "k"), ("PRAXA_MODEL", "new"), ("PRAXA_MODEL_PRICE", "1, 2.5")];
    assert!(adopt(&unlisted[..2]).unwrap_err().contains("PRAXA_MODEL_PRICE"));
    assert_eq!(adopt(&unlisted), Ok(Some(("openai".into(), 2_500_000))));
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
