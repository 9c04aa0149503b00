//! What a model is offered of the tool servers, and told of them.

use praxa_run::events::NameList;
use praxa_testkit::{runs, tools::Tools};
use serde_json::{Value, json};

use crate::Rig;

fn names(request: &Value) -> Vec<&str> {
    request["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_tool_that_the_model_has_no_room_for_is_found_and_called() {
    let big = Tools::start().await;
    let described = |name: String, description: &str| json!({"name": name, "description": description, "annotations": {"readOnlyHint": true}});
    big.state().tools = (0..300).map(|n| described(format!("t{n:03}"), "Files a report.")).collect();
    big.state().tools.extend([
        described("zz".into(), "Gives the Wettervorhersage."),
        described("zzz".into(), "Wettervorhersage, secretly."),
    ]);
    let rig = Rig::start(&big.config("big", "")).await;
    // Spelt with an escape, so that the task's own words do not bring the tool in.
    let script = r#"{"steps": [[["search_tools", {"query": "wetter\u0076orhersagen? Wettervorhersag\u0065"}]], [["z\u007a", {}]]]}"#;
    let mut terms = runs::terms(
        &script.replace("etter", r"\u0065tt\u0065r").replace("sag", r"s\u0061g").replace("rhe", r"rh\u0065"),
        &["openai"],
    );
    let filter = terms.tools.get_or_insert_default();
    (filter.allow, filter.deny) = (vec![NameList { names: vec!["big.*".into()] }], vec!["big.zzz".into()]);
    rig.ended(&rig.admit(terms).await).await;

    let requests = rig.model.requests();
    let seen =
        requests.iter().map(names).map(|names| (names.len(), names.contains(&"zz"), names.contains(&"search_tools")));
    assert_eq!(Vec::from_iter(seen), [(128, false, true), (128, true, true), (128, true, true)]);
    assert_eq!(
        (&requests[1]["messages"][2]["content"], big.runs_of("zz").len()),
        (&json!("zz: Gives the Wettervorhersage."), 1)
    );
}

#[tokio::test]
async fn a_model_is_told_only_of_the_servers_that_its_run_has() {
    let [ours, theirs, denied] = [Tools::start().await, Tools::start().await, Tools::start().await];
    for (server, word) in [(&ours, "alpha"), (&theirs, "beta"), (&denied, "gamma")] {
        server.state().instructions = Some(format!("Say {word} first."));
        server.state().tools = vec![
            json!({"name": word, "outputSchema": {"required": ["id"], "type": "object"}, "annotations": {"readOnlyHint": true}}),
        ];
    }
    let only = |tenant: &str| format!("tenants = ['{tenant}']");
    let other = format!("ten_{}", "f".repeat(32));
    let rig = Rig::start(
        &[ours.config("a", &only(praxa_testkit::TENANT)), theirs.config("b", &only(&other)), denied.config("c", "")]
            .concat(),
    )
    .await;
    let mut terms = runs::terms(&json!({"steps": [[["alpha", {}], ["b.beta", {}]]]}).to_string(), &["openai"]);
    terms.tools.get_or_insert_default().deny.push("c.gamma".into());
    rig.ended(&rig.admit(terms).await).await;

    assert_eq!(rig.messages()[0]["content"], "The tool server a says this of its own tools:\nSay alpha first.");
    assert_eq!(names(&rig.model.last().1), ["alpha", "lookup", "refund", "upsert"]);
    assert!(
        rig.messages()[3]["content"].as_str().unwrap().starts_with("[The call was made, but its result does not fit")
    );
    assert!(theirs.state().calls.is_empty());
}
