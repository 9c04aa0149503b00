use praxa_run::{commit, events::*, *};

use crate::world::{World, reply, terms};

fn finished() -> World {
    let mut world = World::admit(terms(1000));
    world.work(Input::Claim { token: 1 });
    world.work(Input::ModelStreamed(Progress { text: "private words".into(), ..Progress::default() }));
    world.work(reply(&[], 1));
    world
}

#[test]
fn content_can_be_erased_and_the_chain_still_holds() {
    let world = finished();
    let has_words = |bytes: &[u8]| bytes.windows(7).any(|window| window == b"private");
    assert!(world.commits.iter().any(|stored| has_words(&stored.content)));
    assert!(!world.commits.iter().any(|stored| has_words(&stored.record)));

    let erased: Vec<_> =
        world.commits.iter().map(|stored| SealedCommit { content: Vec::new(), ..stored.clone() }).collect();
    let replayed = World::replay(&erased);
    assert_eq!((&replayed.chain.head_hash, &replayed.chain.damage), (&world.chain.head_hash, &None));
    assert_eq!(replayed.run().usage, world.run().usage);
}

#[test]
fn altered_content_and_a_missing_commit_are_noticed() {
    let mut commits = finished().commits;
    let mut altered = commits[0].clone();
    *altered.content.last_mut().unwrap() ^= 1;
    assert!(matches!(commit::open(&altered), Err(commit::OpenError::Altered("content"))));
    commits.remove(1);
    assert!(World::replay(&commits).chain.damage.is_some());
}

#[test]
fn a_fenced_hold_admits_nothing_and_a_new_one_does() {
    let mut world = World::replay(&[]);
    world.commit(world.chain.fence("old", 0).unwrap());
    let with_hold = |id: &str| Admitted { hold_id: id.into(), ..terms(1) };
    assert_eq!(world.chain.admit("request", with_hold("old"), &[], 0), None);
    world.commit(world.chain.admit("request", with_hold("new"), &[], 0).unwrap());
    assert_eq!(world.chain.fence("new", 0), None);
}
