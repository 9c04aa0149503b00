use std::{pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all};
use praxa_journal::{Error, OfferedRun, RunLog, archive::Packed, now_ms};
use praxa_run::{
    Decision, Draft, Input,
    events::{Admitted, Parent},
};
use praxa_testkit::{Backing, eventually, proxy::Proxy, runs};

fn warn(message: &str) -> Input {
    Input::Warn { code: "test".into(), message: message.into() }
}

#[tokio::test]
async fn of_writers_that_read_the_same_log_exactly_one_appends() {
    let backing = Backing::start().await;
    let (journal, key) = (backing.context("").await.journal, runs::new_key());
    let appends = (0..20).map(async |_| {
        let mut log = RunLog::new(key.clone());
        let decision = log.log.admit("request", runs::terms("same", &["main"]), &[], 1).unwrap();
        journal.append(&mut log, decision).await
    });
    let outcomes = join_all(appends).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::Conflict))).count(), 19);
    assert_eq!(journal.read_after(&key, 0).await.unwrap().len(), 1);
}

#[tokio::test]
async fn content_larger_than_a_message_comes_back_whole() {
    let backing = Backing::start().await;
    let journal = backing.context("").await.journal;
    let terms = runs::terms(&"é\0".repeat(1_000_000), &["main"]);
    let key = runs::admit(&journal, terms.clone()).await;
    assert!(journal.read_after(&key, 0).await.unwrap()[0].stored.content_is_detached);
    assert!(*journal.load(&key).await.unwrap().run().unwrap().terms == terms);
}

#[tokio::test]
async fn an_append_outlasts_a_restart_of_nats_and_a_follower_misses_nothing() {
    let mut backing = Backing::start().await;
    let journal = backing.context("").await.journal;
    let key = runs::admit(&journal, runs::terms("", &["main"])).await;
    let mut log = journal.load(&key).await.unwrap();
    let (mut follower, mut followed) = (journal.follow(&key).await.unwrap(), log.clone());

    backing.nats.kill();
    let mut draft = Draft::new(log.run().unwrap(), now_ms());
    draft.decide(warn("during")).unwrap();
    let appending = journal.append_within(&mut log, draft.finish().unwrap(), Duration::from_secs(60));
    let (appended, restarted) = tokio::join!(appending, backing.nats.restart());
    restarted.and(appended.map_err(Into::into)).unwrap();
    runs::decide(&journal, &key, &[warn("after")]).await;

    eventually("both commits", async || {
        let notice = follower.notice(followed.position).await;
        follower.read(notice, followed.position).await.ok()?.iter().for_each(|entry| followed.absorb(entry));
        (followed.log.last_sequence == 3).then_some(())
    })
    .await;
    assert_eq!((followed.log.damage, journal.read_after(&key, 0).await.unwrap().len()), (None, 3));
}

#[tokio::test]
async fn more_wakes_can_be_held_than_the_servers_default_allows() {
    let backing = Backing::start().await;
    let journal = backing.context("").await.journal;
    let mut keys: std::collections::HashSet<_> =
        join_all((0..1100).map(|_| runs::admit(&journal, runs::terms("", &["main"])))).await.into_iter().collect();
    let mut wakes = journal.wakes().await.unwrap();
    let taking = async {
        while !keys.is_empty() {
            keys.remove(&wakes.next().await.unwrap().key);
        }
    };
    assert!(tokio::time::timeout(praxa_testkit::PATIENCE, taking).await.is_ok());
}

#[tokio::test]
async fn a_log_that_lacks_the_message_a_consumer_delivered_is_not_taken_for_the_whole() {
    let backing = Backing::start().await;
    let journal = backing.context("").await.journal;
    let key = runs::admit(&journal, runs::terms("x", &["main"])).await;
    let delivered = journal.load(&key).await.unwrap().position + 1;
    assert!(matches!(journal.load_through(&key, delivered).await, Err(Error::Unavailable(_))));
    assert!(matches!(journal.load_through(&runs::new_key(), 1).await, Err(Error::Unavailable(_))));

    runs::decide(&journal, &key, &[warn("stored at last")]).await;
    assert_eq!(journal.load_through(&key, delivered).await.unwrap().position, delivered);
}

#[tokio::test]
async fn large_values_that_no_commit_refers_to_are_swept_and_no_others() {
    let backing = Backing::start().await;
    let context = backing.context("").await;
    let (journal, jetstream) = (&context.journal, async_nats::jetstream::new(context.nats.clone()));
    let terms = runs::terms(&"x".repeat(200_000), &["main"]);
    let (open, finished) = (runs::admit(journal, terms.clone()).await, runs::admit(journal, terms.clone()).await);
    runs::decide(journal, &finished, &[Input::Cancel { by: "alice".into(), reason: String::new() }]).await;
    journal.archive(Packed::new(finished.clone(), journal.read_after(&finished, 0).await.unwrap())).await.unwrap();
    journal.put_file(&open.tenant, "file", b"kept").await.unwrap();

    let store = jetstream.get_object_store("RUN_CONTENT").await.unwrap();
    let messages = async || jetstream.get_stream("OBJ_RUN_CONTENT").await.unwrap().cached_info().state.messages;
    let committed = messages().await;
    for key in [&finished, &runs::new_key()] {
        store.put(&*format!("{}/{}/00", key.tenant, key.run), &mut &b"orphan"[..]).await.unwrap();
    }
    jetstream.publish("$O.RUN_CONTENT.C.cutoff", "orphan".into()).await.unwrap().await.unwrap();

    // An object is a chunk and a description.
    journal.sweep_orphans(Duration::from_secs(3600)).await.unwrap();
    assert_eq!(messages().await, committed + 3);
    journal.sweep_orphans(Duration::ZERO).await.unwrap();
    assert_eq!(messages().await, committed);
    assert!(*journal.load(&open).await.unwrap().run().unwrap().terms == terms);
    assert_eq!(journal.file(&open.tenant, "file").await.unwrap().unwrap(), b"kept");
}

#[tokio::test]
async fn a_childs_report_is_not_dropped_on_a_log_from_before_its_parent_knew_of_it() {
    let backing = Backing::start().await;
    let journal = backing.context("").await.journal;
    let cancel = [Input::Cancel { by: "alice".into(), reason: String::new() }];
    let report_to = async |parent: &praxa_run::RunKey| {
        let parent = Some(Parent { run_id: parent.run.to_string(), call_id: "call00001".into(), depth: 1 });
        let child = runs::admit(&journal, Admitted { parent, ..runs::terms("", &["main"]) }).await;
        runs::decide(&journal, &child, &cancel).await;
        journal.report_to_ancestors(&journal.load(&child).await.unwrap().log).await
    };
    let parent = runs::admit(&journal, runs::terms("", &["main"])).await;
    for stale in [&runs::new_key(), &parent] {
        assert!(matches!(report_to(stale).await, Err(Error::Unavailable(_))));
    }
    runs::decide(&journal, &parent, &cancel).await;
    report_to(&parent).await.unwrap();
}

/// Dated ahead, so that no offer of it grows too old on a busy machine.
fn admission(log: &RunLog) -> Decision {
    log.log.admit("request", runs::terms("x", &["main"]), &[], now_ms() + 600_000).unwrap()
}

async fn start(offer: OfferedRun) -> Result<RunLog, Error> {
    let mut draft = Draft::new(offer.log.run().unwrap(), 0);
    runs::start_model().into_iter().for_each(|input| draft.decide(input).unwrap());
    offer.accept(draft.finish(), praxa_testkit::PATIENCE).await
}

#[tokio::test]
async fn an_offered_admission_is_stored_once_whether_it_is_accepted_declined_or_accepted_too_late() {
    let backing = Backing::start().await;
    let journal = backing.context("").await.journal;
    let inbox = journal.holder_inbox();
    let mut offers = pin!(journal.offers(&inbox).await.unwrap());
    let admit = async || {
        let mut log = RunLog::new(runs::new_key());
        let admission = admission(&log);
        journal.admit(&mut log, admission).await.unwrap();
        assert_eq!(journal.read_after(&log.log.key, 0).await.unwrap().len(), 1);
        assert_eq!(journal.load(&log.log.key).await.unwrap().run(), log.run());
        log.log.run.unwrap()
    };

    let (run, accepted) = tokio::join!(admit(), async { start(offers.next().await.unwrap()).await.unwrap() });
    assert_eq!((run.model_call.is_some(), Some(&run)), (true, accepted.run()));
    let (run, ()) = tokio::join!(admit(), async { offers.next().await.unwrap().decline().await });
    assert_eq!(run.claim, 0);
    let (run, offer) = tokio::join!(admit(), offers.next());
    assert!(run.claim == 0 && matches!(start(offer.unwrap()).await, Err(Error::Conflict)));

    // One that was too late is offered nothing for a while.
    admit().await;
    assert!(offers.next().now_or_never().is_none());
}

#[tokio::test]
async fn an_admission_whose_answer_is_lost_is_still_known_as_its_makers_own() {
    let backing = Backing::start().await;
    let context = backing.context("").await;
    let (journal, inbox, mut log) = (&context.journal, context.journal.holder_inbox(), RunLog::new(runs::new_key()));
    let mut requests = context.nats.subscribe("offers.>").await.unwrap();
    let accept_unheard = async {
        let request = requests.next().await.unwrap();
        let mut offers = pin!(journal.offers(&inbox).await.unwrap());
        context.nats.publish_with_reply(request.subject, "nobody", request.payload).await.unwrap();
        start(offers.next().await.unwrap()).await.unwrap();
        context.nats.publish(request.reply.unwrap(), "".into()).await.unwrap();
    };
    let (admission, mut rival) = (admission(&log), log.clone());
    let (opening, ()) = tokio::join!(journal.admit(&mut log, admission.clone()), accept_unheard);
    assert_eq!((opening.unwrap().position, log.run().unwrap().claim), (log.position, 1));
    drop(requests);
    assert!(matches!(journal.admit(&mut rival, admission).await, Err(Error::Conflict)));
}

#[tokio::test]
async fn a_scheduler_keeps_a_run_whose_admission_was_acknowledged_after_it_gave_up_waiting() {
    let mut backing = Backing::start().await;
    let (proxy, url) = Proxy::before(&backing.nats.url()).await;
    backing.set("PRAXA_NATS_URL", &url);
    let journal = backing.context("").await.journal;
    let (inbox, mut log) = (journal.holder_inbox(), RunLog::new(runs::new_key()));
    let (mut offers, admission) = (pin!(journal.offers(&inbox).await.unwrap()), admission(&log));
    let offer = tokio::select! {
        offer = offers.next() => offer.unwrap(),
        _ = journal.admit(&mut log, admission) => panic!("it was not offered"),
    };
    // Longer than the client waits for an acknowledgement.
    let ((), accepted) = tokio::join!(proxy.hold_answers(Duration::from_secs(7)), start(offer));
    assert_eq!(accepted.unwrap().run().unwrap().claim, 1);
}

#[tokio::test]
async fn a_wake_is_left_to_a_holder_that_takes_it_or_is_silent_for_the_first_time() {
    let backing = Backing::start().await;
    let journal = backing.context("").await.journal;
    let (inbox, mut log) = (journal.holder_inbox(), RunLog::new(runs::new_key()));
    let (mut offers, admission) = (pin!(journal.offers(&inbox).await.unwrap()), admission(&log));
    let accepting = async { start(offers.next().await.unwrap()).await };
    tokio::try_join!(journal.admit(&mut log, admission), accepting).unwrap();

    let mut wakes = journal.wakes().await.unwrap();
    let wake = wakes.next().await.unwrap();
    let holder = wake.holder.as_deref().unwrap();
    assert!(wake.is_left_to(holder).await);
    wake.lease.give_back().await;
    let again = wakes.next().await.unwrap();
    assert!(!again.is_left_to(holder).await);
    for (wake, takes) in [(&wake, false), (&again, true)] {
        let mut passes = pin!(inbox.listen(|named, _| takes && named == holder).await.unwrap());
        assert_eq!(tokio::join!(wake.is_left_to(holder), passes.next()).0, takes);
    }
}
