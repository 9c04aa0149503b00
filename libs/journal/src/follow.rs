//! Following a run as it is written, with no consumer: the stream republishes each commit to core NATS.

use std::time::Duration;

use async_nats::{Message, Subscriber};
use futures::{Stream, StreamExt};
use praxa_run::RunKey;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{
    Entry, Error, Journal,
    read::previous_position,
    streams::{key_of, live_subject, position_in},
};

/// Core NATS may drop a message, and only a later one would show it. So a silence is checked against the log.
const FIRST_SILENCE: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(8);
/// How long a writer waits before it starts to listen.
const IDLE: Duration = Duration::from_millis(50);

pub struct Follower {
    journal: Journal,
    key: RunKey,
    subscriber: Option<Subscriber>,
    heard_at: Instant,
    silence: Duration,
}

/// A sign that the log may have grown.
pub struct Notice(Option<(u64, Message)>);

impl Journal {
    /// A tenant's commits from now on. Unlike a follower, it does not notice one that core NATS drops.
    pub async fn overhear(&self, tenant: &str) -> Result<impl Stream<Item = (RunKey, Entry)> + use<>, Error> {
        self.check_connection()?;
        let (subscriber, journal) =
            (self.client.subscribe(format!("live.{tenant}.*")).await.map_err(Error::nats)?, self.clone());
        self.client.flush().await.map_err(Error::nats)?;
        Ok(subscriber.filter_map(move |message| {
            let journal = journal.clone();
            async move {
                let key = key_of(&message.subject)?;
                let entry = journal.open(&key, 0, &message.payload).await.ok()?;
                Some((key, entry))
            }
        }))
    }

    /// Call this before reading the log, so that nothing falls between the two.
    pub async fn follow(&self, key: &RunKey) -> Result<Follower, Error> {
        self.check_connection()?;
        let subscriber = self.client.subscribe(live_subject(key)).await.map_err(Error::nats)?;
        Ok(Follower { subscriber: Some(subscriber), ..self.follow_when_idle(key) })
    }

    /// For a writer. While it is busy its own appends show what others wrote, and it is spared hearing its own back.
    pub fn follow_when_idle(&self, key: &RunKey) -> Follower {
        Follower {
            journal: self.clone(),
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
            self.subscriber = self.journal.client.subscribe(live_subject(&self.key)).await.ok();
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
            (self.heard_at, self.silence) = (Instant::now(), FIRST_SILENCE);
            if let Some(stored_at) = position_in(&message).filter(|stored_at| *stored_at > position) {
                return Notice(Some((stored_at, message)));
            }
        }
    }

    /// What follows `position`: the notice's own commit if that comes next, and otherwise whatever the log has.
    pub async fn read(&self, notice: Notice, position: u64) -> Result<Vec<Entry>, Error> {
        match notice.0 {
            Some((stored_at, message)) if message.headers.as_ref().and_then(previous_position) == Some(position) => {
                Ok(vec![self.journal.open(&self.key, stored_at, &message.payload).await?])
            }
            _ => self.journal.read_after(&self.key, position).await,
        }
    }
}
