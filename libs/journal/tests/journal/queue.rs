use std::{pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all};
use praxa_journal::{
    Error, History, now_ms,
    queue::{Offer, Offers, Queue},
};
use praxa_run::{Decision, Draft};
use praxa_testkit::{Backing, proxy::Proxy, runs};

#[tokio::test]
async fn more_wakes_can_be_held_than_the_servers_default_allows() {
    let backing = Backing::start().await;
    let log = backing.log().await;
    let mut keys: std::collections::HashSet<_> =
        join_all((0..1100).map(|_| runs::admit(&log, runs::terms("", &["main"])))).await.into_iter().collect();
    let mut wakes = Queue::new(&log).wakes().await.unwrap();
    let taking = async {
        while !keys.is_empty() {
            keys.remove(&wakes.next().await.unwrap().key);
        }
    };
    assert!(tokio::time::timeout(praxa_testkit::PATIENCE, taking).await.is_ok());
}

/// Dated ahead, so that no offer of it grows too old on a busy machine.
fn admission(history: &History) -> Decision {
    history.chain.admit("request", runs::terms("x", &["main"]), &[], now_ms() + 600_000).unwrap()
}

async fn start(offer: Offer) -> Result<History, Error> {
    let mut draft = Draft::new(offer.history.run().unwrap(), 0);
    runs::start_model().into_iter().for_each(|input| draft.decide(input).unwrap());
    offer.accept(draft.finish(), praxa_testkit::PATIENCE).await
}

#[tokio::test]
async fn an_offered_admission_is_stored_once_whether_it_is_accepted_declined_or_accepted_too_late() {
    let backing = Backing::start().await;
    let log = backing.log().await;
    let (queue, maker) = (Queue::new(&log), Offers::new(&log));
    let inbox = queue.holder_inbox();
    let mut offers = pin!(queue.offers(&inbox).await.unwrap());
    let admit = async || {
        let mut history = History::new(runs::new_key());
        let admission = admission(&history);
        maker.admit(&mut history, admission).await.unwrap();
        assert_eq!(log.read_after(&history.chain.key, 0).await.unwrap().entries.len(), 1);
        assert_eq!(log.load(&history.chain.key).await.unwrap().run(), history.run());
        history.chain.run.unwrap()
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
    // On one connection, since NATS orders a subscription and a later message only there.
    let log = context.open_log().await.unwrap();
    let (queue, maker) = (Queue::new(&log), Offers::new(&log));
    let (inbox, mut history) = (queue.holder_inbox(), History::new(runs::new_key()));
    let mut requests = context.nats.subscribe("offers.>").await.unwrap();
    let accept_unheard = async {
        let request = requests.next().await.unwrap();
        let mut offers = pin!(queue.offers(&inbox).await.unwrap());
        context.nats.publish_with_reply(request.subject, "nobody", request.payload).await.unwrap();
        start(offers.next().await.unwrap()).await.unwrap();
        context.nats.publish(request.reply.unwrap(), "".into()).await.unwrap();
    };
    let (admission, mut rival) = (admission(&history), history.clone());
    let (opening, ()) = tokio::join!(maker.admit(&mut history, admission.clone()), accept_unheard);
    assert_eq!((opening.unwrap().position, history.run().unwrap().claim), (history.position, 1));
    drop(requests);
    assert!(matches!(maker.admit(&mut rival, admission).await, Err(Error::Conflict)));
}

#[tokio::test]
async fn a_scheduler_keeps_a_run_whose_admission_was_acknowledged_after_it_gave_up_waiting() {
    let mut backing = Backing::start().await;
    let (proxy, url) = Proxy::before(&backing.nats.url()).await;
    backing.set("PRAXA_NATS_URL", &url);
    let log = backing.log().await;
    let (queue, maker) = (Queue::new(&log), Offers::new(&log));
    let (inbox, mut history) = (queue.holder_inbox(), History::new(runs::new_key()));
    let (mut offers, admission) = (pin!(queue.offers(&inbox).await.unwrap()), admission(&history));
    let offer = tokio::select! {
        offer = offers.next() => offer.unwrap(),
        _ = maker.admit(&mut history, admission) => panic!("it was not offered"),
    };
    // Longer than the client waits for an acknowledgement.
    let ((), accepted) = tokio::join!(proxy.hold_answers(Duration::from_secs(7)), start(offer));
    assert_eq!(accepted.unwrap().run().unwrap().claim, 1);
}

#[tokio::test]
async fn a_wake_is_left_to_a_holder_that_takes_it_or_is_silent_for_the_first_time() {
    let backing = Backing::start().await;
    let log = backing.log().await;
    let (queue, maker) = (Queue::new(&log), Offers::new(&log));
    let (inbox, mut history) = (queue.holder_inbox(), History::new(runs::new_key()));
    let (mut offers, admission) = (pin!(queue.offers(&inbox).await.unwrap()), admission(&history));
    let accepting = async { start(offers.next().await.unwrap()).await };
    tokio::try_join!(maker.admit(&mut history, admission), accepting).unwrap();

    let mut wakes = Queue::new(&log).wakes().await.unwrap();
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
