use praxa_run::{events::*, *};

use crate::world::{World, reply, terms};

fn started(terms: Admitted) -> World {
    let mut world = World::admit(terms);
    world.work(Input::Claim { token: 1 });
    world
}

#[test]
fn the_output_limit_is_cut_to_what_the_hold_can_pay_for() {
    let world = started(terms(60));
    let call = world.run().model_call.clone().unwrap();
    assert_eq!((call.max_output_tokens + call.input_size.unwrap().conservative, call.cut_by_budget), (60, true));
    let too_poor = started(terms(20));
    assert_eq!((too_poor.outcome(), too_poor.run().usage.model_calls), (Some(Outcome::Partial), 0));
}

#[test]
fn the_tenant_pays_no_more_than_the_hold_and_the_rest_is_recorded() {
    let mut world = started(terms(200));
    world.work(reply(&[], 995));
    let last = commit::open(world.commits.last().unwrap()).unwrap();
    let Some((_, event::Kind::ModelEnded(ended))) = last.events().next() else { panic!("{last:?}") };
    assert_eq!((ended.billed_micros, ended.excess_micros), (200, 800));
}

#[test]
fn time_parked_or_without_a_worker_does_not_count() {
    let mut world = started(terms(1000));
    world.now += 60_000;
    world.work(reply(&["write"], 1));
    world.now += 59_000;
    world.approve_first().unwrap();
    world.now += 500_000;
    world.work(Input::Claim { token: 2 });
    assert_eq!(world.run().next_timer_ms(world.now), Some(world.now + 40_000));

    // The ceiling waits for the write.
    world.now += 40_000;
    world.work(Input::Tick);
    assert_eq!(world.outcome(), None);
    world.work(Input::CallEnded { call_id: "call00001".into(), outcome: CallOutcome::completed("1") });
    assert_eq!(world.outcome(), Some(Outcome::Partial));
}

#[test]
fn a_call_that_was_never_sent_is_not_charged() {
    let mut world = started(terms(1000));
    world.work(reply(&["write"], 1));
    world.approve_first().unwrap();
    world.work(Input::Claim { token: 2 });
    assert_eq!(world.run().usage.billed_micros, 6 + 7);
    world.work(Input::CallEnded {
        call_id: "call00001".into(),
        outcome: CallOutcome::NotSent { message: String::new() },
    });
    assert_eq!(world.run().usage.billed_micros, 6);
}

#[test]
fn a_summary_shows_hidden_characters_and_says_when_it_is_cut() {
    assert_eq!(summary("shop.mail", "{\"to\":\"a\u{202e}b\"}"), r#"Call shop.mail with {"to":"a\u202eb"}"#);
    let long = summary("shop.mail", &"é".repeat(5000));
    assert_eq!(long.chars().count(), MAX_SUMMARY_CHARS);
    assert!(long.contains("truncated"));
}
