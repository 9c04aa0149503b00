use std::collections::HashSet;

use praxa_run::events::ToolFilter;
use praxa_testkit::tools::{Tools, tool};
use praxa_tools::Toolset;

use crate::servers;

#[tokio::test]
async fn aliases_are_legal_distinct_and_the_same_under_any_filter() {
    let (one, two, long) = (Tools::start().await, Tools::start().await, "x".repeat(128));
    one.state().tools = ["a.b", "a_b", &long, "search"].map(|name| tool(name, "readOnlyHint")).into();
    two.state().tools = vec![tool("search", "readOnlyHint")];
    let servers = servers(&(one.config("one", "") + &two.config("two", "")));
    let toolset = Toolset::gather(&servers, Vec::new(), &ToolFilter::default()).await;

    let aliases: HashSet<_> = toolset.tools.iter().map(|(alias, _)| alias.as_str()).collect();
    assert_eq!(aliases.len(), 5);
    assert!(aliases.is_superset(&["a_b", "one__search", "two__search"].into()));
    for (alias, tool) in &toolset.tools {
        assert!(
            alias.len() <= 64 && alias.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)),
            "{alias}"
        );
        assert_eq!(toolset.resolve(alias).unwrap().0.name, tool.name);
    }
    let narrowed =
        Toolset::gather(&servers, Vec::new(), &ToolFilter { deny: vec!["one.*".into()], ..ToolFilter::default() })
            .await;
    assert_eq!(narrowed.tools.iter().map(|(alias, _)| alias).collect::<Vec<_>>(), ["two__search"]);
}

#[tokio::test]
async fn hints_count_only_from_a_trusted_server_and_the_operator_has_the_last_word() {
    let mock = Tools::start().await;
    let read_only = async |config: String| {
        let listing = servers(&config)[0].listing().await.unwrap();
        listing.tools.iter().filter(|tool| tool.traits.read_only).map(|tool| tool.own_name.clone()).collect::<Vec<_>>()
    };
    assert_eq!(read_only(mock.config("shop", "")).await, ["lookup"]);
    assert_eq!(read_only(mock.config("shop", "").replace("true", "false")).await, [""; 0]);
    assert_eq!(
        read_only(mock.config("shop", "overrides = { lookup.read_only = false, upsert.read_only = true }")).await,
        ["upsert"]
    );
}
