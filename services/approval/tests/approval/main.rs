//! The approval service alone, on real NATS and PostgreSQL. Tests play the scheduler by writing to the journal.

mod ledger;

use praxa_journal::Log;
use praxa_proto::api::{approval_service_client::ApprovalServiceClient, *};
use praxa_run::{
    Run,
    events::{Outcome, Tier, Verdict},
};
use praxa_service::grpc::{Peer, document};
use praxa_testkit::{Backing, TENANT, peers::body, runs};
use serde_json::{Value, json};

async fn start(backing: &Backing) -> (Log, ApprovalServiceClient<Peer>) {
    let (context, url) = backing.run(praxa_approval::SCHEMA, praxa_approval::run, "").await;
    (context.open_log().await.unwrap(), ApprovalServiceClient::new(backing.peer(&url)))
}

/// A person who sees only what is theirs, or `admin`.
fn caller(subject: &str) -> Option<Caller> {
    Some(Caller {
        tenant_id: TENANT.into(),
        subject: subject.into(),
        sees_whole_tenant: subject == "admin",
        ..Caller::default()
    })
}

fn put(subject: &str, id: impl ToString, body: Value) -> PutRequest {
    PutRequest { caller: caller(subject), id: id.to_string(), document: Some(document(body)) }
}

fn approval(subject: &str, run: &Run) -> PutRequest {
    put(subject, run.key.run, json!({"action_digest": run.steps[0].calls[0].digest, "decision": "approve"}))
}

async fn park(log: &Log, amount: u32, tier: Tier, ttl_ms: u64, approvers: &[&str]) -> Run {
    let approvers = approvers.iter().map(|name| (*name).to_owned()).collect();
    runs::propose_refund(log, amount, tier, Verdict { ttl_ms, approvers, ..Verdict::default() }).await
}

#[tokio::test]
async fn only_those_whom_the_rule_allows_can_see_and_decide() {
    let backing = Backing::start().await;
    let (log, mut client) = start(&backing).await;
    let run = park(&log, 1, Tier::PeerReview, 600_000, &["alice", "lead"]).await;

    let item = |subject| ItemRequest { caller: caller(subject), id: run.steps[0].calls[0].digest.clone() };
    assert_eq!(body(client.get_approval(item("lead")).await)["arguments"], json!({"amount": 1}));
    for (subject, items, status) in [("alice", 1, 403), ("admin", 1, 403), ("stranger", 0, 404)] {
        let inbox =
            body(client.list_inbox(ListRequest { caller: caller(subject), limit: 10, cursor: String::new() }).await);
        assert_eq!(inbox["data"].as_array().unwrap().len(), items, "{subject}");
        assert_eq!(body(client.decide(approval(subject, &run)).await)["status"], status, "{subject}");
        assert_eq!(body(client.mint_receipt(item(subject)).await)["status"], status, "{subject}");
    }
    assert_eq!(body(client.decide(approval("lead", &run)).await)["decision"], "approved");
    assert_eq!(body(client.decide(approval("lead", &run)).await)["code"], "conflict");
}

#[tokio::test]
async fn an_approval_that_lapsed_while_the_service_was_down_is_refused_and_ends_its_run() {
    let backing = Backing::start().await;
    let run = park(&backing.log().await, 1, Tier::HumanApproval, 1, &[]).await;
    let (log, mut client) = start(&backing).await;
    assert_eq!(body(client.decide(approval("admin", &run)).await)["code"], "approval_timed_out");
    let (ended, events) = runs::ended(&log, &run.key).await;
    assert_eq!(
        (ended.finished.unwrap().outcome(), &events.last().unwrap()["problem"]["code"]),
        (Outcome::Expired, &json!("approval_timed_out"))
    );
    assert_eq!(body(client.decide(approval("admin", &run)).await)["status"], 409);
}

#[tokio::test]
async fn packs_are_versioned_and_a_draft_is_tried_on_past_calls() {
    let backing = Backing::start().await;
    let (log, mut client) = start(&backing).await;
    let pack =
        |when: &str| json!({"rules": [{"name": "small", "tool": "shop.refund", "when": when, "decision": "auto"}]});
    assert_eq!(
        body(client.put_policy(put("admin", "", pack("args.amount <"))).await)["fieldErrors"][0]["path"],
        "rules.0.when"
    );
    for version in [1, 2] {
        assert_eq!(
            body(client.put_policy(put("admin", "", pack(&format!("args.amount < {version}")))).await)["version"],
            version
        );
    }
    let first =
        client.get_rules(GetRulesRequest { tenant_id: TENANT.into(), version: Some(1) }).await.unwrap().into_inner();
    assert!(first.pack_json.contains("args.amount < 1"));

    let small = park(&log, 10, Tier::HumanApproval, 600_000, &[]).await;
    park(&log, 90, Tier::HumanApproval, 600_000, &[]).await;
    let simulation = body(client.simulate_policy(put("admin", "", pack("args.amount <= 50"))).await);
    assert_eq!((&simulation["callsExamined"], &simulation["callsChanged"]), (&json!(2), &json!(1)));
    assert_eq!(
        (&simulation["data"][0]["runId"], &simulation["data"][0]["after"]),
        (&json!(small.key.run), &json!({"tier": "auto", "rule": "small"}))
    );
}

#[tokio::test]
async fn a_call_without_the_service_credential_is_refused() {
    let mut backing = Backing::start().await;
    let (_context, url) = backing.run(praxa_approval::SCHEMA, praxa_approval::run, "").await;
    backing.set("PRAXA_SERVICE_TOKEN", "another-token-of-some-length");
    let refusal =
        ApprovalServiceClient::new(backing.peer(&url)).get_rules(GetRulesRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
}
