use std::fs;

use praxa_receipt::{verify, verify_log};
use praxa_testkit::{eventually, issuer::python, model::Piece};
use serde_json::{Value, json};

use crate::fabric::{Fabric, id_of, output, settled};

/// The value with each of its leaves changed in turn.
fn alterations(value: &Value) -> Vec<Value> {
    let replaced = |place: &dyn Fn(&mut Value, Value), part: &Value| -> Vec<Value> {
        let whole = |altered| {
            let mut whole = value.clone();
            place(&mut whole, altered);
            whole
        };
        alterations(part).into_iter().map(whole).collect()
    };
    match value {
        Value::Object(members) => {
            members.iter().flat_map(|(name, part)| replaced(&|whole, altered| whole[name] = altered, part)).collect()
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(at, part)| replaced(&|whole, altered| whole[at] = altered, part))
            .collect(),
        Value::String(text) => vec![json!(format!(
            "{}{}",
            if text.starts_with('B') { 'C' } else { 'B' },
            text.get(1..).unwrap_or_default()
        ))],
        Value::Number(number) => vec![json!(number.as_i64().unwrap() + 1)],
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Null => vec![json!("x")],
    }
}

#[tokio::test]
async fn a_receipt_verifies_offline_and_no_change_to_it_or_its_log_does() {
    let fabric = Fabric::start("").await;
    let (api, (run, approval)) = (&fabric.api, fabric.park(json!({"amount": 10})).await);
    assert_eq!(api.get(&format!("{run}/receipt")).await.refusal(), (409, "conflict"));
    api.decide(&run, &approval, "approved").await.ok();
    api.until(&run, "completed").await;

    let (id, folder) = (id_of(&run), fabric.backing.directory.path());
    let (receipt, jwks, log) = (
        fabric.cli(&["receipt", id]).await,
        fabric.cli(&["receipt", "jwks"]).await,
        fabric.cli(&["runs", "log", id]).await,
    );
    let forged = log.replace("\\\"amount\\\":10", "\\\"amount\\\":99");
    for (name, text) in [("receipt", &receipt), ("jwks", &jwks), ("log", &log), ("forged", &forged)] {
        fs::write(folder.join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    assert!(fabric.cli(&["receipt", "verify", "receipt", "--jwks", "jwks", "--log", "log"]).await.starts_with("Valid"));
    let refused = output(fabric.command(&["receipt", "verify", "receipt", "--jwks", "jwks", "--log", "forged"])).await;
    assert!(
        refused.status.code() == Some(1)
            && String::from_utf8_lossy(&refused.stderr).contains("commit 1 of the log: events.0.admitted.prompt"),
        "{refused:?}"
    );
    assert!(!log.contains("\"pricing\"") && !log.contains("\"token\""));

    let (signed, keys): (Value, _) = (serde_json::from_str(&receipt).unwrap(), serde_json::from_str(&jwks).unwrap());
    let call = &signed["receipt"]["toolCalls"][0];
    assert_eq!(
        [&call["digest"], &call["approval"]["by"], &call["result"]],
        [&approval["approvalId"], &json!("owner"), &json!("completed")]
    );
    let check = |signed: &Value| verify(&serde_json::from_value(signed.clone()).unwrap(), &keys);
    let (verified, forgeries) = (check(&signed).unwrap(), alterations(&signed));
    assert!(forgeries.len() > 50 && forgeries.iter().all(|forgery| check(forgery).is_err()));
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let shortened = (0..lines.len()).map(|at| json!([&lines[..at], &lines[at + 1..]].concat()));
    for forgery in alterations(&json!(lines)).into_iter().chain(shortened) {
        assert!(verify_log(&verified, forgery.as_array().unwrap()).is_err());
    }

    let script = "import sys, jwt, json; keys = jwt.PyJWKSet.from_json(sys.argv[1]); token = sys.argv[2]\n\
        print(json.dumps(jwt.decode(token, keys[jwt.get_unverified_header(token)['kid']], algorithms=['EdDSA'])))";
    assert_eq!(
        serde_json::from_str::<Value>(&python(script, &[&jwks, signed["jws"].as_str().unwrap()])).unwrap(),
        signed["receipt"]
    );
}

#[tokio::test]
async fn receipts_chain_across_a_key_rotation_and_add_up_to_the_usage() {
    let mut fabric = Fabric::start("").await;
    let api = fabric.api.clone();
    let (cancelled, _) = fabric.park(json!({})).await;
    api.post(&format!("{cancelled}/cancel"), json!({})).await.ok();
    fabric.model.queue([vec![Piece::Refuse(400, "")]]);
    api.until(&api.submit(json!("x"), json!({})).await, "failed").await;
    settled(&api).await;
    fabric.backing.set("PRAXA_SIGNING_KEYS", &"22".repeat(32));
    fabric.restart("billing").await;
    eventually("billing", async || (api.get("/v1/usage").await.status == 200).then_some(())).await;
    api.until(&api.submit(json!("x"), json!({})).await, "completed").await;
    let usage = settled(&api).await;
    fabric.put_policy(json!([])).await;

    let trail = fabric.cli(&["receipt", "audit"]).await;
    let entries: Vec<Value> = trail.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        praxa_testkit::types_of(&entries),
        ["credit.added", "key.created", "receipt", "receipt", "receipt", "policy.published"]
    );
    for member in ["inputTokens", "outputTokens", "modelCalls", "toolCalls", "billableAmountMicros"] {
        assert_eq!(
            usage["totals"][member],
            entries.iter().filter_map(|entry| entry["receipt"]["usage"][member].as_u64()).sum::<u64>()
        );
    }
    fabric.sql("update billing.usage set billed_micros = 7").await;
    fabric.cli(&["admin", "rebuild", "usage"]).await;
    assert_eq!(api.get("/v1/usage").await.ok(), usage);
    assert_eq!(
        fabric.cli(&["usage", "--by", "model", "--csv"]).await.lines().nth(1),
        Some("main,3,3,0,20,10,0.000030")
    );
    assert_eq!(api.get("/v1/usage?group_by=hour&api_key_id=other").await.ok()["totals"]["runs"], 0);

    // Whole days come from their sums, and the rest from the runs.
    let spread = "with moved as (delete from billing.usage returning *) insert into billing.usage
        select run_id, model, tenant_id, api_key_id, '2026-01-01T12:00Z'::timestamptz + dense_rank() over (order by run_id) * interval '1 day',
            input_tokens, output_tokens, model_calls, tool_calls, billed_micros from moved";
    fabric.sql(spread).await;
    for (range, runs) in [
        ("", 3),
        ("from=2026-01-03", 2),
        ("from=2026-01-02T12:00:00Z&to=2026-01-04T12:00:00Z", 2),
        ("to=2026-01-02T13:00:00Z", 1),
    ] {
        let report = async |by: &str| api.get(&format!("/v1/usage?group_by={by}&{range}")).await.ok();
        let (by_day, by_hour) = (report("day").await, report("hour").await);
        assert_eq!((&by_day["totals"], &by_day["byModel"]), (&by_hour["totals"], &by_hour["byModel"]));
        assert_eq!(
            (&by_day["totals"]["runs"], by_day["series"].as_array().unwrap().len()),
            (&json!(runs), runs),
            "{range}"
        );
    }

    let folder = fabric.backing.directory.path();
    fs::write(folder.join("jwks"), fabric.cli(&["receipt", "jwks"]).await).unwrap();
    fs::write(folder.join("trail"), &trail).unwrap();
    fs::write(folder.join("gapped"), trail.replace(trail.lines().nth(3).unwrap(), "")).unwrap();
    assert!(fabric.cli(&["receipt", "verify", "trail", "--jwks", "jwks"]).await.contains("receipts 1 to 3"));
    let refused = output(fabric.command(&["receipt", "verify", "gapped", "--jwks", "jwks"])).await;
    assert!(String::from_utf8_lossy(&refused.stderr).contains("receipt number 2 is missing"));
}
