//! Following a run as it is written, with no consumer: the stream republishes each commit to core NATS.

use std::time::Duration;

use async_nats::Subscriber;
use futures::{Stream, StreamExt};
use praxa_run::RunKey;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{Log, Tail};
use crate::{
    Error,
    nats::{Message, check_connection, key_of, live_subject},
};

/// Core NATS may drop a message, and only a later one would show it. So a silence is checked against the log.
const FIRST_SILENCE: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(8);
/// How long a writer waits before it starts to listen.
const IDLE: Duration = Duration::from_millis(50);

pub struct Follower {
    log: Log,
    key: RunKey,
    subscriber: Option<Subscriber>,
    heard_at: Instant,
    silence: Duration,
}

/// A sign that the log may have grown.
pub struct Notice(Option<Message>);

impl Log {
    /// A tenant's commits from now on. Unlike a follower, it does not notice one that core NATS drops.
    pub async fn overhear(&self, tenant: &str) -> Result<impl Stream<Item = Tail> + use<>, Error> {
        check_connection(&self.client)?;
        let (copies, log) =
            (self.client.subscribe(format!("live.{tenant}.*")).await.map_err(Error::nats)?, self.clone());
        self.client.flush().await.map_err(Error::nats)?;
        Ok(copies.filter_map(move |copy| {
            let log = log.clone();
            async move { log.open(&key_of(&copy.subject)?, &[Message::copied(copy)?]).await.ok() }
        }))
    }

    /// Call this before reading the log, so that nothing falls between the two.
    pub async fn follow(&self, key: &RunKey) -> Result<Follower, Error> {
        check_connection(&self.client)?;
        let subscriber = self.client.subscribe(live_subject(key)).await.map_err(Error::nats)?;
        Ok(Follower { subscriber: Some(subscriber), ..self.follow_when_idle(key) })
    }

    /// For a writer. While it is busy its own appends show what others wrote, and it is spared hearing its own back.
    pub fn follow_when_idle(&self, key: &RunKey) -> Follower {
        Follower {
            log: self.clone(),
            key: key.clone(),
            subscriber: None,
            heard_at: Instant::now(),
            silence: FIRST_SILENCE,
        }
    }
}

impl Follower {
    /// Waits for a sign of anything after `position`. Safe to cancel.
    pub async fn notice(&mut self, position: u64) -> Notice {
        let Some(subscriber) = &mut self.subscriber else {
            sleep(IDLE).await;
            self.subscriber = self.log.client.subscribe(live_subject(&self.key)).await.ok();
            self.heard_at = Instant::now();
            return Notice(None);
        };
        loop {
            let deadline = self.heard_at + self.silence;
            let Ok(Some(message)) = timeout_at(deadline, subscriber.next()).await else {
                sleep_until(deadline).await;
                (self.heard_at, self.silence) = (Instant::now(), LONGEST_SILENCE.min(self.silence * 2));
                return Notice(None);
            };
            self.heard_at = Instant::now();
            if let Some(message) = Message::copied(message).filter(|message| message.position > position) {
                self.silence = FIRST_SILENCE;
                return Notice(Some(message));
            }
        }
    }

    /// There is other evidence that the run is where it was, so the log need not be asked yet.
    pub fn reassure(&mut self) {
        self.heard_at = Instant::now();
    }

    /// What follows `position`: the notice's own message if that comes next, and otherwise whatever the log has.
    pub async fn read(&self, Notice(message): Notice, position: u64) -> Result<Tail, Error> {
        match message.filter(|message| position > 0 && message.previous() == Some(position)) {
            Some(next) => self.log.open(&self.key, &[next]).await,
            None => self.log.read_after(&self.key, position).await,
        }
    }
}
