use wildmatch::WildMatchPattern;

use crate::{events::ToolFilter, family::DELEGATE};

/// Only `*` is special. NUL stands in for the single-character wildcard, which patterns do not have.
pub fn pattern_matches(pattern: &str, tool: &str) -> bool {
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(tool)
}

pub fn allows_tool(filter: &ToolFilter, tool: &str) -> bool {
    let any_matches = |patterns: &[String]| patterns.iter().any(|pattern| pattern_matches(pattern, tool));
    // A child is held to the same lists, so handing on work needs no place in them.
    filter.allow.iter().all(|list| any_matches(&list.names) || tool == DELEGATE && !list.names.is_empty())
        && !any_matches(&filter.deny)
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
