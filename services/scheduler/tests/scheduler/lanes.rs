//! Failing providers, falling back, and prices that depend on the call.

use praxa_run::events::{Price, PriceTier, PriceTiers, Status};
use praxa_testkit::{
    model::{Piece, call, ending},
    of_type, runs,
};
use serde_json::json;

use crate::Rig;

#[tokio::test]
async fn a_model_that_keeps_failing_is_tried_last_until_it_works() {
    let rig = Rig::start("").await;
    let failure = || vec![Piece::Refuse(503, "0")];
    for failures in [2, 2, 1, 0] {
        let before = rig.model.requests().len();
        rig.model.queue(std::iter::repeat_with(failure).take(failures));
        let (run, events) = rig.run("go", &["openai", "deepseek"]).await;
        let asked = rig.model.requests().split_off(before);
        assert_eq!(
            (run.status(), asked.len(), &asked[failures]["model"]),
            (Status::Completed, failures + 1, &json!("deepseek"))
        );
        assert_eq!(json!(events).to_string().contains("skipped"), failures < 2);
    }
    rig.model.queue([vec![Piece::Refuse(400, "")]]);
    let (run, _) = rig.run("go", &["openai", "deepseek"]).await;
    assert_eq!((run.status(), &rig.model.last().1["model"]), (Status::Completed, &json!("openai")));
    assert!(of_type(&rig.run("go", &["openai", "deepseek"]).await.1, "retry").is_empty());
}

#[tokio::test]
async fn only_a_lanes_last_model_waits_out_a_rate_limit() {
    let rig = Rig::start("").await;
    rig.model.queue(std::iter::repeat_n(vec![Piece::Refuse(429, "0")], 9));
    let mut terms = runs::terms("go", &["openai", "deepseek"]);
    terms.models.iter_mut().for_each(|model| model.max_attempts_when_busy = 8);
    assert_eq!(rig.ended(&rig.admit(terms).await).await.0.status(), Status::Completed);
    let count = |name| rig.model.requests().iter().filter(|request| request["model"] == name).count();
    assert_eq!([count("openai"), count("deepseek")], [2, 8]);
}

#[tokio::test]
async fn a_call_above_a_tier_is_billed_and_capped_at_its_price() {
    let rig = Rig::start("").await;
    let run = async |above_input_tokens, cap_micros| {
        let mut terms = runs::terms("go", &["openai"]);
        let price = Some(Price { input: 5_000_000, output: 5_000_000, ..Price::default() });
        let tiers = PriceTiers { tiers: vec![PriceTier { above_input_tokens, price }] };
        terms.pricing.as_mut().unwrap().tiers.insert("openai".to_owned(), tiers);
        terms.budget.as_mut().unwrap().cap_micros = cap_micros;
        rig.ended(&rig.admit(terms).await).await.0.usage.billed_micros
    };
    assert_eq!([run(10, 100_000).await, run(9, 100_000).await], [15, 75]);
    let mut limits = Vec::new();
    for above_input_tokens in [100_000, 9] {
        run(above_input_tokens, 2000).await;
        limits.push(rig.model.last().1["max_tokens"].as_u64().unwrap());
    }
    assert!(limits[0] == 1000 && limits[1] < 2000 / 5, "{limits:?}");
}

#[tokio::test]
async fn a_fallback_is_sent_what_its_row_and_its_settings_ask_for() {
    let gemini = "[providers.g]\nkind = 'openai'\nbase_url = 'MODEL_URL'\nquirks = { omit = ['stream_options'], cache_marks = true }\n\
        [models.g]\nprovider = 'g'\nname = 'g'\nknown_as = 'gemini-3.5-flash'\ninput_usd_per_mtok = 1\noutput_usd_per_mtok = 1";
    let rig = Rig::start(gemini).await;
    rig.model.queue([ending(vec![call(0, "a", "lookup", "{}")], "tool_calls", 5), vec![Piece::Refuse(400, "")]]);
    rig.run("go", &["openai", "g"]).await;
    let signature = &rig.messages()[1]["tool_calls"][0]["extra_content"]["google"]["thought_signature"];
    assert_eq!(
        (signature, rig.model.last().1.get("stream_options")),
        (&json!("skip_thought_signature_validator"), None)
    );
    assert_eq!(rig.messages()[2]["content"][0]["cache_control"]["type"], "ephemeral");
}
