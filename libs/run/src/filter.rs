use wildmatch::WildMatchPattern;

use crate::{events::ToolFilter, family::DELEGATE};

/// Only `*` is special. NUL stands in for the single-character wildcard, which patterns do not have.
pub fn pattern_matches(pattern: &str, tool: &str) -> bool {
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(tool)
}

pub fn allows_tool(filter: &ToolFilter, tool: &str) -> bool {
    let any_matches = |patterns: &[String]| patterns.iter().any(|pattern| pattern_matches(pattern, tool));
    // A model knows a tool by its bare name, so people deny it by that too.
    let bare = tool.split_once('.').map_or(tool, |(_, bare)| bare);
    let is_denied = any_matches(&filter.deny) || filter.deny.iter().any(|pattern| pattern == bare);
    // A child is held to the same lists, so handing on work needs no place in them.
    filter.allow.iter().all(|list| any_matches(&list.names) || tool == DELEGATE && !list.names.is_empty()) && !is_denied
}

/// False when no tool of this server could pass the filter, so the server need not be asked.
pub fn may_allow_server(filter: &ToolFilter, server: &str) -> bool {
    let prefix = format!("{server}.");
    let may_match = |pattern: &String| match pattern.split_once('*') {
        Some((literal, _)) => literal.starts_with(&prefix) || prefix.starts_with(literal),
        None => pattern.starts_with(&prefix),
    };
    let denies_all = |pattern: &String| pattern.strip_suffix('*').is_some_and(|literal| prefix.starts_with(literal));
    filter.allow.iter().all(|list| list.names.iter().any(may_match)) && !filter.deny.iter().any(denies_all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_denies_that_tool_on_every_server() {
        let filter = ToolFilter { deny: vec!["refund".into()], ..ToolFilter::default() };
        let tools = ["shop.refund", "crm.refund", "shop.refund_status", "refund.list"];
        assert_eq!(tools.map(|tool| allows_tool(&filter, tool)), [false, false, true, true]);
    }
}
