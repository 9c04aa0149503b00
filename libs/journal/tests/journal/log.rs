use std::time::Duration;

use futures::future::join_all;
use praxa_journal::{Error, History, now_ms};
use praxa_run::{
    Draft, SealedCommit,
    commit::FORMAT,
    events::{Event, Record},
};
use praxa_testkit::{Backing, eventually, runs};
use prost::Message as _;

use crate::warn;

#[tokio::test]
async fn of_writers_that_read_the_same_log_exactly_one_appends() {
    let backing = Backing::start().await;
    let (log, key) = (backing.log().await, runs::new_key());
    let appends = (0..20).map(async |_| {
        let mut history = History::new(key.clone());
        let decision = history.chain.admit("request", runs::terms("same", &["main"]), &[], 1).unwrap();
        log.append(&mut history, decision).await
    });
    let outcomes = join_all(appends).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::Conflict))).count(), 19);
    assert_eq!(log.read_after(&key, 0).await.unwrap().entries.len(), 1);
}

#[tokio::test]
async fn content_larger_than_a_message_comes_back_whole() {
    let backing = Backing::start().await;
    let log = backing.log().await;
    let terms = runs::terms(&"é\0".repeat(1_000_000), &["main"]);
    let key = runs::admit(&log, terms.clone()).await;
    assert!(log.read_after(&key, 0).await.unwrap().entries[0].sealed.content_is_detached);
    assert!(*log.load(&key).await.unwrap().run().unwrap().terms == terms);
}

#[tokio::test]
async fn an_append_outlasts_a_restart_of_nats_and_a_follower_misses_nothing() {
    let mut backing = Backing::start().await;
    let log = backing.log().await;
    let key = runs::admit(&log, runs::terms("", &["main"])).await;
    let mut history = log.load(&key).await.unwrap();
    let (mut follower, mut followed) = (log.follow(&key).await.unwrap(), history.clone());

    backing.nats.kill();
    let mut draft = Draft::new(history.run().unwrap(), now_ms());
    draft.decide(warn("during")).unwrap();
    let appending = log.append_within(&mut history, draft.finish().unwrap(), Duration::from_secs(60));
    let (appended, restarted) = tokio::join!(appending, backing.nats.restart());
    restarted.and(appended.map_err(Into::into)).unwrap();
    runs::decide(&log, &key, &[warn("after")]).await;

    eventually("both commits", async || {
        let notice = follower.notice(followed.position).await;
        followed.absorb(&follower.read(notice, followed.position).await.ok()?);
        (followed.chain.last_sequence == 3).then_some(())
    })
    .await;
    assert_eq!((followed.chain.damage, log.read_after(&key, 0).await.unwrap().entries.len()), (None, 3));
}

#[tokio::test]
async fn a_log_that_lacks_the_message_a_consumer_delivered_is_not_taken_for_the_whole() {
    let backing = Backing::start().await;
    let log = backing.log().await;
    let key = runs::admit(&log, runs::terms("x", &["main"])).await;
    let delivered = log.load(&key).await.unwrap().position + 1;
    assert!(matches!(log.load_through(&key, delivered).await, Err(Error::Unavailable(_))));
    assert!(matches!(log.load_through(&runs::new_key(), 1).await, Err(Error::Unavailable(_))));

    runs::decide(&log, &key, &[warn("stored at last")]).await;
    assert_eq!(log.load_through(&key, delivered).await.unwrap().position, delivered);
}

#[tokio::test]
async fn a_commit_with_an_unknown_event_or_format_is_refused_and_never_skipped() {
    let backing = Backing::start().await;
    let (log, jetstream) = (backing.log().await, backing.context("").await.nats.jetstream);
    for record in [
        Record { format: 1, events: vec![Event { kind: None }], ..Record::default() },
        Record { format: FORMAT + 1, ..Record::default() },
    ] {
        let key = runs::admit(&log, runs::terms("x", &["main"])).await;
        let mut history = log.load(&key).await.unwrap();
        let newer = SealedCommit { record: record.encode_to_vec(), ..SealedCommit::default() }.encode_to_vec();
        jetstream.publish(format!("runs.{}.{}", key.tenant, key.run), newer.into()).await.unwrap().await.unwrap();

        assert!(matches!(log.load(&key).await, Err(Error::TooNew)));
        let decision = history.chain.decide(&[warn("unaware")], now_ms()).unwrap().unwrap();
        assert!(matches!(log.append(&mut history, decision).await, Err(Error::TooNew)));
    }
}

#[tokio::test]
async fn in_a_cluster_nothing_is_refused_on_a_stale_read() {
    let backing = Backing::start().await;
    let log = backing.context("storage.replicas = 3").await.open_log().await.unwrap();
    let terms = praxa_run::events::Admitted { batch_id: "b".into(), ..runs::terms("", &["main"]) };
    let key = runs::admit(&log, terms).await;
    let mut stale = log.load(&key).await.unwrap();
    runs::decide(&log, &key, &[warn("since")]).await;
    let needs_warnings = |count| {
        move |chain: &praxa_run::Chain| match chain.run.as_ref().unwrap().warnings.len() >= count {
            true => Ok(None),
            false => Err(Error::TooNew),
        }
    };
    log.update(&mut stale, needs_warnings(1)).await.unwrap();
    assert!(matches!(log.update(&mut stale, needs_warnings(2)).await, Err(Error::TooNew)));
}
