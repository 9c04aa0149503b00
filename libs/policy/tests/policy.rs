use std::sync::Arc;

use praxa_policy::{Condition, Facts, Policy, Replay, StandingGrant};
use praxa_run::{events::*, *};
use serde_json::{Value, json};

fn compile(rules: Value) -> Result<Policy, String> {
    Policy::compile(3, serde_json::from_value(json!({"rules": rules})).unwrap())
        .map_err(|faults| format!("{}: {}", faults[0].path, faults[0].message))
}

/// The verdict on the last of one reply's calls.
fn decide(policy: &Policy, terms: Admitted, calls: &[(&str, Value)], grants: &[Arc<StandingGrant>]) -> Verdict {
    let terms = Admitted {
        subject: "alice".into(),
        models: vec![Model { max_output_tokens: 1, ..Model::default() }],
        limits: Some(Limits { max_steps: 9, ..Limits::default() }),
        prompt: Some(Prompt { context_json: r#"{"userId": "u1"}"#.into(), ..Prompt::default() }),
        ..terms
    };
    let mut log = Chain::new(RunKey::for_idempotency_key("ten", "alice", "key"));
    log.extend(&log.seal(log.admit("request", terms, &[], 0).unwrap(), Default::default()).1);
    let proposal = |(tool, arguments): &(&str, Value)| Proposal {
        tool: (*tool).into(),
        arguments_json: arguments.to_string(),
        traits: ToolTraits { read_only: tool.contains("get"), labels: vec!["payment".into()], ..ToolTraits::default() },
        ..Proposal::default()
    };
    let mut draft = Draft::new(log.run.as_ref().unwrap(), 0);
    draft.decide(Input::StartModel { setting_hash: String::new(), extra_size: TokenCount::default() }).unwrap();
    draft
        .decide(Input::ModelReplied(ModelReply {
            calls: calls.iter().map(proposal).collect(),
            ..ModelReply::default()
        }))
        .unwrap();
    let facts = Facts::new(draft.run(), draft.run().calls().last().unwrap(), 1000);
    Replay::default().count(policy.assess(policy, &facts, grants), 0, (Share::Held, 0))
}

/// What keeps a draft from being published.
fn faults(pack: Value) -> String {
    let faults = Policy::review(serde_json::from_value(pack).unwrap(), 0).err().unwrap_or_default();
    faults.iter().map(|fault| fault.message.clone()).collect()
}

fn limited(members: Value) -> Value {
    let mut limit = json!({"name": "daily", "tool": "shop.refund", "per": "context.userId", "sum": "args.amount", "max": 22.05, "windowSeconds": 60});
    limit.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    json!({"rules": [{"name": "small", "when": "subject != '' && !has(args.ask)", "decision": "auto"}], "limits": [limit]})
}

fn shop() -> Policy {
    compile(json!([
        {"name": "small", "tool": "shop.refund", "when": "args.amount <= 50", "decision": "auto"},
        {"name": "large", "tool": "shop.refund", "when": "args.amount > 1000", "decision": "peer_review", "ttlSeconds": 9, "approvers": ["lead"]},
        {"name": "all deletes", "tool": "shop.delete_*", "decision": "auto"},
        {"name": "no deletes", "tool": "*.delete_*", "decision": "deny"},
    ]))
    .unwrap()
}

fn refund(amount: Value) -> (&'static str, Value) {
    ("shop.refund", json!({"amount": amount}))
}

#[test]
fn the_strictest_matching_rule_wins_and_a_failing_one_denies() {
    for (call, tier, rule) in [
        (refund(json!(50)), Tier::Auto, "small"),
        (refund(json!(49.5)), Tier::Auto, "small"),
        (refund(json!(50.01)), Tier::HumanApproval, "default: not trusted as read-only"),
        (refund(json!(1001)), Tier::PeerReview, "large"),
        (refund(json!("5")), Tier::Deny, "small"),
        (("shop.refund", json!({})), Tier::Deny, "small"),
        (("shop.delete_order", json!({})), Tier::Deny, "no deletes"),
        (("shop.get_order", json!({})), Tier::Auto, "default: trusted as read-only"),
    ] {
        let verdict = decide(&shop(), Admitted::default(), std::slice::from_ref(&call), &[]);
        assert_eq!((verdict.tier(), verdict.rule.as_str(), verdict.policy_version), (tier, rule, 3), "{call:?}");
    }
    let large = decide(&shop(), Admitted::default(), &[refund(json!(2000))], &[]);
    assert_eq!((large.ttl_ms, large.approvers), (9000, vec!["lead".to_owned()]));
}

#[test]
fn a_request_and_a_grant_move_a_tier_only_as_far_as_they_may() {
    let grant = |when: &str, expires_at_ms| {
        vec![Arc::new(StandingGrant {
            id: "g".into(),
            tool: "shop.refund".into(),
            when: Some(Condition::compile(when).unwrap()),
            expires_at_ms,
        })]
    };
    let (policy_mode, any) = (ApprovalMode::Unspecified, Tier::Unspecified);
    for (amount, ceiling, mode, grants, tier) in [
        (json!(100), Tier::Auto, policy_mode, vec![], Tier::Deny),
        (json!(100), Tier::HumanApproval, policy_mode, vec![], Tier::HumanApproval),
        (json!(2000), Tier::HumanApproval, policy_mode, vec![], Tier::Deny),
        (json!(1), any, ApprovalMode::Always, vec![], Tier::HumanApproval),
        (json!(100), any, ApprovalMode::Never, vec![], Tier::Deny),
        (json!(100), any, policy_mode, grant("args.amount < 200", 2000), Tier::Auto),
        (json!(300), any, policy_mode, grant("args.amount < 200", 2000), Tier::HumanApproval),
        (json!(100), any, policy_mode, grant("args.missing", 2000), Tier::HumanApproval),
        (json!(100), any, policy_mode, grant("true", 1000), Tier::HumanApproval),
        (json!(100), any, ApprovalMode::Always, grant("true", 2000), Tier::HumanApproval),
        (json!(2000), any, policy_mode, grant("true", 2000), Tier::PeerReview),
        (json!(null), any, policy_mode, grant("true", 2000), Tier::Deny),
    ] {
        let terms = Admitted { risk_ceiling: ceiling.into(), approval_mode: mode.into(), ..Admitted::default() };
        assert_eq!(
            decide(&shop(), terms, &[refund(amount.clone())], &grants).tier(),
            tier,
            "{amount} {ceiling:?} {mode:?} {grants:?}"
        );
    }
}

#[test]
fn conditions_see_the_tool_the_caller_the_time_and_earlier_calls() {
    for when in [
        "'payment' in tool.labels && !tool.readOnly && tool.server == 'shop'",
        "subject == 'alice' && context.userId.startsWith('u')",
        "now == timestamp('1970-01-01T00:00:01Z')",
        "run.spentMicros == 0 && run.calls.filter(c, c.tool == tool.name && c.args.amount + 1 == args.amount).size() == 1",
    ] {
        let policy = compile(json!([{"name": "r", "when": when, "decision": "auto"}])).unwrap();
        let verdict = decide(&policy, Admitted::default(), &[refund(json!(1)), refund(json!(2))], &[]);
        assert_eq!(verdict.tier(), Tier::Auto, "{when}: {}", verdict.error);
    }
}

#[test]
fn a_bad_pack_is_refused_with_the_rule_and_position() {
    let refusal = |when: &str| {
        compile(json!([{"name": "ok", "decision": "auto"}, {"name": "bad", "when": when, "decision": "deny"}]))
            .unwrap_err()
    };
    assert!(
        refusal("args.amount <= ").starts_with("rules.1.when: rule \"bad\": line 1, column 1"),
        "{}",
        refusal("args.amount <= ")
    );
    for (typed, told) in [
        ("args.amount <= ", "ends too soon"),
        ("args.amount = 5", "to compare, write =="),
        ("(args.amount > 5", "')' is missing"),
        ("tool == 'shop", "lacks its closing quote"),
        ("true and false", "'and' does not belong here"),
    ] {
        assert!(refusal(typed).ends_with(told), "{typed}: {}", refusal(typed));
    }
    assert!(refusal("true &&\n  arg.amount > 1").contains("line 2, column 3: `arg`"));
    for costly in [
        format!("{}1{}", "(".repeat(900), ")".repeat(900)),
        "1+".repeat(1000) + "1",
        "[1]".to_owned() + &".map(x,x+x+x+x)".repeat(20),
    ] {
        assert!(refusal(&costly).starts_with("rules.1.when"));
    }
    assert!(compile(json!([{"name": "r", "tool": "refund", "decision": "deny"}])).unwrap_err().contains("SERVER.TOOL"));
}

#[test]
fn a_name_that_does_not_exist_is_a_mistake_but_a_stored_pack_still_loads() {
    let mistake = |when: &str| {
        let rules = json!([{"name": "r", "when": when, "decision": "auto"}]);
        compile(rules.clone()).unwrap();
        faults(json!({"rules": rules}))
    };
    for (when, told) in [
        ("lenght(args.items) > 1", "column 1: `lenght` is not a function"),
        ("args.items.sum() > 1", "column 12: `sum` is not a method"),
        ("startsWith(subject, 'a')", "`startsWith` is not a function"),
        ("run.cals.size() > 1", "column 5: `cals` is none of id, agent, spentMicros, calls"),
        ("run['cals'] == []", "`cals` is none of"),
        ("has(tool.readonly)", "`readonly` is none of"),
        ("run.calls.exists(c, c.stauts == 'failed')", "`stauts` is none of tool, args, status"),
        ("run.calls[0].tol == ''", "`tol` is none of"),
        ("run.calls.size > 1", "`size` is not a member of a list"),
    ] {
        assert!(mistake(when).starts_with("rule \"r\": line 1") && mistake(when).contains(told), "{}", mistake(when));
    }
    for when in [
        "args.tools.all(tool, tool.anything == size(context.free) + int('1')) && tool.annotations.x",
        "subject.matches('a') && now.getHours() < 5 && run.calls.exists_one(c, c.args.x in [1] && -c.args.y % 2 != 1)",
    ] {
        assert_eq!(mistake(when), "");
    }
    // Each member that a condition is given counts as known.
    for (object, members) in [("tool", 6), ("run", 5), ("run.calls[0]", 3)] {
        let policy =
            compile(json!([{"name": "r", "when": format!("size({object}) == {members}"), "decision": "auto"}]));
        assert_eq!(
            decide(&policy.unwrap(), Admitted::default(), &[refund(json!(1)), refund(json!(2))], &[]).tier(),
            Tier::Auto
        );
    }
}

#[test]
fn arithmetic_mixes_whole_numbers_and_decimals() {
    let tier = |when: &str, amount| {
        let policy = compile(json!([{"name": "r", "when": when, "decision": "auto"}])).unwrap();
        decide(&policy, Admitted::default(), &[refund(amount)], &[]).tier()
    };
    for (amount, expected) in [
        (json!(19.99), Tier::Auto),
        (json!(50), Tier::Auto),
        (json!(200.01), Tier::HumanApproval),
        (json!("5"), Tier::Deny),
    ] {
        for when in
            ["0 + args.amount <= 200", "args.amount * 0.5 - 1 <= 99", "[args.amount].map(a, a / 2.0 + 0)[0] <= 100"]
        {
            assert_eq!(tier(when, amount.clone()), expected, "{when} of {amount}");
        }
    }
    let unmixed =
        "7 / 2 == 3 && 'a' + 'b' == 'ab' && [1] + [2] == [1, 2] && b'a' + b'b' == b'ab' && now - duration('1s') < now";
    assert_eq!([tier(unmixed, json!(1)), tier("args.amount + 1 > 0", json!(i64::MAX))], [Tier::Auto, Tier::Deny]);
}

#[test]
fn a_condition_too_costly_for_its_input_denies() {
    let policy =
        compile(json!([{"name": "r", "when": "args.amount.all(a, args.amount.all(b, a == b))", "decision": "auto"}]))
            .unwrap();
    let tier = |length| decide(&policy, Admitted::default(), &[refund(json!(vec![1; length]))], &[]).tier();
    assert_eq!((tier(50), tier(20_000)), (Tier::Auto, Tier::Deny));

    let when = format!("[args.amount]{}[0].size() > 0", ".map(a, a+a+a+a+a+a)".repeat(3));
    let policy = compile(json!([{"name": "r", "when": when, "decision": "auto"}])).unwrap();
    let tier = |length| decide(&policy, Admitted::default(), &[refund(json!("x".repeat(length)))], &[]).tier();
    assert_eq!((tier(50), tier(1_000_000)), (Tier::Auto, Tier::Deny));
}

#[test]
fn a_limit_takes_exact_amounts_and_denies_what_it_cannot_count() {
    for (members, amount, tier, told) in [
        (json!({}), json!(22.05), Tier::Auto, ""),
        (json!({}), json!(0), Tier::Auto, ""),
        (
            json!({}),
            json!(22.06),
            Tier::Deny,
            "allows 22.05 in 1 minute. What is left of it is 22.05, and this call needs 22.06",
        ),
        (json!({"sum": "args.amount * 3", "max": 0.3}), json!(0.1), Tier::Auto, ""),
        (json!({"sum": null, "max": 0}), json!(1), Tier::Deny, "allows 0 calls"),
        (json!({"when": "args.amount < 5"}), json!(500), Tier::Auto, ""),
        (json!({"decision": "peer_review"}), json!(500), Tier::PeerReview, "needs 500"),
        (json!({}), json!(-0.01), Tier::Deny, "sum (args.amount): it is negative"),
        (json!({}), json!("5"), Tier::Deny, "not a number"),
        (json!({}), json!(null), Tier::Deny, "not a number"),
        (json!({"sum": "args.amount / 0.0"}), json!(0), Tier::Deny, "not a number"),
        (json!({"decision": "human_approval"}), json!(1e300), Tier::Deny, "above 10^18"),
        (json!({"per": "' '"}), json!(1), Tier::Deny, "it is empty"),
        (json!({"per": "context.missing"}), json!(1), Tier::Deny, "per (context.missing)"),
        (json!({"per": "[1]"}), json!(1), Tier::Deny, "not text"),
    ] {
        let policy = Policy::compile(1, serde_json::from_value(limited(members.clone())).unwrap()).unwrap();
        let verdict = decide(&policy, Admitted::default(), &[refund(amount.clone())], &[]);
        assert!(verdict.tier() == tier && format!("{verdict:?}").contains(told), "{members} {amount}: {verdict:?}");
    }
}

#[test]
fn no_grant_lowers_a_limit_or_a_repeat_and_a_request_still_tightens_them() {
    let mut pack = limited(json!({"decision": "human_approval"}));
    pack["maxRepeats"] = json!(1);
    let policy = Policy::compile(1, serde_json::from_value(pack).unwrap()).unwrap();
    let grants =
        [Arc::new(StandingGrant { id: "g".into(), tool: "shop.refund".into(), when: None, expires_at_ms: 2000 })];
    let asking = |amount: u32| ("shop.refund", json!({"amount": amount, "ask": true}));
    let never = Admitted { approval_mode: ApprovalMode::Never.into(), ..Admitted::default() };
    for (terms, calls, tier, rule) in [
        (Admitted::default(), vec![asking(1), asking(2)], Tier::Auto, "default: not trusted as read-only"),
        (Admitted::default(), vec![asking(30)], Tier::HumanApproval, "daily"),
        (Admitted::default(), vec![asking(1), asking(1)], Tier::HumanApproval, "maxRepeats"),
        (never, vec![asking(30)], Tier::Deny, "approvalMode never, over daily"),
    ] {
        let verdict = decide(&policy, terms, &calls, &grants);
        assert_eq!((verdict.tier(), &*verdict.rule, verdict.grant_id.is_empty()), (tier, rule, tier != Tier::Auto));
    }
}

#[test]
fn a_draft_is_refused_for_a_bad_limit_or_a_failing_test() {
    for (members, told) in [
        (json!({"sum": "args.amount.sum()"}), "limit \"daily\": line 1, column 13: `sum`"),
        (json!({"per": "contxt.userId"}), "column 1: `contxt`"),
        (json!({"decision": "auto"}), "limit nothing"),
        (json!({"max": -1}), "it is negative"),
        (json!({"tool": "refund"}), "SERVER.TOOL"),
    ] {
        assert!(faults(limited(members.clone())).contains(told), "{}", faults(limited(members)));
    }
    let tested = |context: Value| {
        let mut pack = limited(json!({}));
        pack["tests"] = json!([{"tool": "shop.refund", "args": {"amount": 5}, "subject": "ann", "context": context, "expect": "auto"}]);
        faults(pack)
    };
    assert_eq!(tested(json!({"userId": "u"})), "");
    assert!(tested(json!({})).contains("expects auto, but gets deny (daily). The limit could not be evaluated: per"));
}
