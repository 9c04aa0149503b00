use praxa_run::{events::*, *};

use crate::world::{World, terms};

/// A run whose worker has reserved sequences, and a piece that it has shown under the first of them.
fn speaking() -> (World, [ModelStreamed; 1]) {
    let mut world = World::admit(terms(1000));
    world.work(Input::Claim { token: 1 });
    let mut draft = Draft::of_worker(world.run(), 0, &[]);
    draft.decide(Input::ModelStreamed(Progress { output_tokens: 7, ..Progress::default() })).unwrap();
    draft.reserve_for_text();
    world.commit(draft.finish().unwrap());
    (world, [ModelStreamed { text: "shown".into(), estimated_output_tokens: 8, ..ModelStreamed::default() }])
}

fn cancel() -> Input {
    Input::Cancel { by: "bob".into(), reason: String::new() }
}

#[test]
fn the_workers_next_commit_begins_with_what_it_has_shown() {
    let (world, shown) = speaking();
    let mut draft = Draft::of_worker(world.run(), 0, &shown);
    draft.decide(Input::Tick).unwrap();
    draft.reserve_for_text();
    assert_eq!(draft.finish(), None);

    let mut draft = Draft::of_worker(world.run(), 0, &shown);
    draft.decide(cancel()).unwrap();
    assert_eq!((draft.run().text(), draft.run().usage.output_tokens), ("shown".to_owned(), 8));
    assert_eq!(draft.finish().unwrap().events[0], event::Kind::ModelStreamed(shown[0].clone()));
}

#[test]
fn the_time_until_a_takeover_does_not_count_toward_the_ceiling() {
    let (mut world, _) = speaking();
    world.commit(world.chain.decide(&[Input::Claim { token: 2 }, Input::Tick], 500_000).unwrap().unwrap());
    assert_eq!((&world.run().finished, &world.run().stopping), (&None, &None));
}

#[test]
fn a_release_that_knows_no_reservations_cannot_append_under_one() {
    let formats =
        |world: &World| Vec::from_iter(world.commits.iter().map(|it| commit::open(it).unwrap().record.format));
    let formats = formats(&speaking().0);
    assert!(formats.ends_with(&[1, 2]), "{formats:?}");
}

#[test]
fn any_other_writer_passes_over_the_reserved_sequences_and_withdraws_the_text_once() {
    let steer = Input::Steer(MessageReceived { text: "stop".into(), ..MessageReceived::default() });
    let warn = Input::Warn { code: "c".into(), message: "m".into() };
    for input in
        [cancel(), steer, warn, Input::Claim { token: 2 }, Input::Abort { reason: "r".into(), retryable: false }]
    {
        let (mut world, _) = speaking();
        assert_eq!(world.chain.decide(&[Input::Expire], 0), Ok(None));
        let reserved = world.run().reserved as usize;
        let decision = world.chain.decide(std::slice::from_ref(&input), 0).unwrap().unwrap();
        let is_silent = |event: &&event::Kind| matches!(event, event::Kind::ModelStreamed(it) if it.text.is_empty());
        let retries = decision.events.iter().filter(|event| matches!(event, event::Kind::RetryScheduled(_)));
        assert_eq!((decision.events.iter().take_while(is_silent).count(), retries.count()), (reserved, 1), "{input:?}");
        world.commit(decision);
        assert_eq!((&world.run().model_call, world.run().usage.output_tokens, reserved > 0), (&None, 7, true));
    }
}
