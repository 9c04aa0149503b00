use std::time::Duration;

use praxa_journal::{
    Error, Files, History, Log, now_ms,
    queue::Queue,
    retention::{Archiver, Trimmer, sweep_orphans},
};
use praxa_run::{Input, RunKey};
use praxa_service::Context;
use praxa_testkit::{Backing, eventually, runs};

use crate::warn;

struct Stores {
    context: Context,
    log: Log,
}

impl Stores {
    async fn open(backing: &Backing) -> Self {
        let context = backing.context("[storage]\nkeep_in_log_seconds = 0.05").await;
        Self { log: context.open_log().await.unwrap(), context }
    }

    async fn messages(&self) -> u64 {
        let stream = self.context.nats.jetstream.get_stream("RUNS").await.unwrap();
        stream.cached_info().state.messages
    }

    /// Plays a scheduler that has nothing to do for the run, until the stream is empty.
    async fn trim_away(&self, key: &RunKey) {
        archive(&self.context, &self.log, &[key]).await;
        let (mut trimmer, mut wakes) = (Trimmer::new(&self.log, None), Queue::new(&self.log).wakes().await.unwrap());
        let acknowledging = async {
            loop {
                wakes.next().await.unwrap().lease.finish().await;
            }
        };
        let trimming = eventually("an empty stream", async || {
            trimmer.trim().await.unwrap();
            (self.messages().await == 0).then_some(())
        });
        tokio::select! {
            () = trimming => {}
            _ = acknowledging => {}
        }
    }
}

/// Copies what is new of these runs, and moves the archive's cursor to the stream's end.
async fn archive(context: &Context, log: &Log, keys: &[&RunKey]) {
    let mut transaction = context.journal_database.begin().await.unwrap();
    let copied = praxa_service::projection::cursor(&mut *transaction, "archive").await.unwrap();
    for key in keys {
        let entries = log.read_after(key, copied).await.unwrap().entries;
        Archiver::new(log).copy(&mut transaction, entries).await.unwrap();
    }
    let end = praxa_journal::last_position(&context.nats, "RUNS").await.unwrap();
    let advance = sqlx::query("update cursors set position = $1 where projection = 'archive'").bind(end as i64);
    advance.execute(&mut *transaction).await.unwrap();
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn a_writer_that_slept_through_other_commits_and_their_trim_cannot_append_over_them() {
    let backing = Backing::start().await;
    let stores = Stores::open(&backing).await;
    let (log, key) = (&stores.log, runs::admit(&stores.log, runs::terms(&"x".repeat(100_000), &["main"])).await);
    let mut sleeper = log.load(&key).await.unwrap();
    for message in ["first", "second"] {
        stores.trim_away(&key).await;
        runs::decide(log, &key, &[warn(message)]).await;
    }
    stores.trim_away(&key).await;

    let stale = sleeper.chain.decide(&[warn("third")], now_ms()).unwrap().unwrap();
    assert!(matches!(log.append(&mut sleeper, stale).await, Err(Error::Conflict)));
    log.update::<Error>(&mut sleeper, |chain| Ok(chain.decide(&[warn("third")], now_ms()).unwrap())).await.unwrap();
    let read = log.load(&key).await.unwrap();
    assert_eq!((read.chain.last_sequence, &read.chain.damage, read.run()), (4, &None, sleeper.run()));
}

#[tokio::test]
async fn an_admission_that_was_paused_past_the_trim_reopens_no_run_open_or_finished() {
    let backing = Backing::start().await;
    let stores = Stores::open(&backing).await;
    let (log, looked_at_ms) = (&stores.log, now_ms());
    let key = runs::admit(log, runs::terms("original", &["main"])).await;
    for input in [warn("open"), Input::Cancel { by: "alice".into(), reason: String::new() }] {
        let before = runs::decide(log, &key, &[input]).await;
        stores.trim_away(&key).await;
        let mut paused = History::new(key.clone());
        let opening = paused.chain.admit("late", runs::terms("late", &["main"]), &[], looked_at_ms).unwrap();
        assert!(matches!(log.append(&mut paused, opening).await, Err(Error::Conflict)));
        assert_eq!(log.load(&key).await.unwrap().run(), Some(&before));
    }
    // It checks that exactly one event is terminal.
    runs::ended(log, &key).await;
}

async fn connect_as_format_1(backing: &Backing) -> sqlx::PgConnection {
    <sqlx::PgConnection as sqlx::Connection>::connect(&format!("{}&application_name=billing", backing.postgres.url()))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_format_1_replica_that_comes_back_behind_the_trim_skips_nothing_and_holds_nothing_back() {
    let backing = Backing::start().await;
    let stores = Stores::open(&backing).await;
    let key = runs::admit(&stores.log, runs::terms("x", &["main"])).await;
    stores.trim_away(&key).await;

    let mut old = connect_as_format_1(&backing).await;
    let skip = sqlx::query("update journal.cursors set position = 9 where projection = 'settlement'");
    assert!(skip.execute(&mut old).await.unwrap_err().to_string().contains("behind the trim"));
    runs::decide(&stores.log, &key, &[warn("later")]).await;
    stores.trim_away(&key).await;
}

#[tokio::test]
async fn a_stream_that_is_too_full_for_a_bookmark_is_thinned_behind_a_held_wake() {
    let backing = Backing::start().await;
    let stores = Stores::open(&backing).await;
    let (log, queue) = (&stores.log, Queue::new(&stores.log));
    let key = runs::admit(log, runs::terms("x", &["main"])).await;
    let wake = queue.wakes().await.unwrap().next().await.unwrap();
    for letter in ["a", "b", "c", "d", "e"] {
        runs::decide(log, &key, &[warn(&letter.repeat(1000))]).await;
    }
    assert_eq!(stores.messages().await, 6);
    let (before, jetstream) = (log.load(&key).await.unwrap(), stores.context.nats.jetstream.clone());
    let mut info = jetstream.get_stream("RUNS").await.unwrap().cached_info().clone();
    info.config.max_bytes = info.state.bytes as i64 + 1;
    jetstream.update_stream(info.config).await.unwrap();
    let carry = || queue.carry(&key, wake.position, "holder", &wake.lease);
    assert!(carry().await.is_err());

    archive(&stores.context, log, &[&key]).await;
    let mut trimmer = Trimmer::new(log, None);
    eventually("the wake and the last commit alone", async || {
        trimmer.trim().await.unwrap();
        (stores.messages().await == 2).then_some(())
    })
    .await;
    let after = log.load(&key).await.unwrap();
    assert_eq!((after.position, &after.chain.damage, after.run()), (before.position, &None, before.run()));
    carry().await.unwrap();
}

#[tokio::test]
async fn large_values_count_against_their_tenant_until_they_are_deleted() {
    let backing = Backing::start().await;
    let stores = Stores::open(&backing).await;
    let (log, key) = (&stores.log, runs::admit(&stores.log, runs::terms("x", &["main"])).await);
    // One more than a pass deletes.
    let backlog = sqlx::query(
        "insert into spent_objects (name, run_id, commit_position) select n, $1, 1 from generate_series(1, 201) as n",
    );
    backlog.bind(key.run).execute(&stores.context.journal_database).await.unwrap();
    stores.trim_away(&key).await;
    assert!(log.usage().await.unwrap().bytes_by_tenant.contains_key(&key.tenant));
    let mut trimmer = Trimmer::new(log, None);
    eventually("nothing counted", async || {
        trimmer.trim().await.unwrap();
        log.usage().await.unwrap().bytes_by_tenant.is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn open_runs_stay_in_the_stream_while_a_format_1_replica_is_connected() {
    let backing = Backing::start().await;
    let stores = Stores::open(&backing).await;
    let old = connect_as_format_1(&backing).await;
    let key = runs::admit(&stores.log, runs::terms("x", &["main"])).await;
    let mut trimming = std::pin::pin!(stores.trim_away(&key));
    assert!(tokio::time::timeout(Duration::from_secs(2), &mut trimming).await.is_err());
    assert_eq!(stores.messages().await, 1);
    drop(old);
    trimming.await;
}

#[tokio::test]
async fn large_values_that_no_commit_refers_to_are_swept_and_no_others() {
    let backing = Backing::start().await;
    let Stores { context, log, .. } = &Stores::open(&backing).await;
    let (files, jetstream) = (Files::new(&context.nats).await.unwrap(), context.nats.jetstream.clone());
    let terms = runs::terms(&"x".repeat(200_000), &["main"]);
    let (open, finished) = (runs::admit(log, terms.clone()).await, runs::admit(log, terms.clone()).await);
    runs::decide(log, &finished, &[Input::Cancel { by: "alice".into(), reason: String::new() }]).await;
    archive(context, log, &[&finished]).await;
    files.put(&open.tenant, "file", b"kept").await.unwrap();

    let store = jetstream.get_object_store("RUN_CONTENT").await.unwrap();
    let messages = async || jetstream.get_stream("OBJ_RUN_CONTENT").await.unwrap().cached_info().state.messages;
    let committed = messages().await;
    for key in [&finished, &runs::new_key()] {
        store.put(&*format!("{}/{}/00", key.tenant, key.run), &mut &b"orphan"[..]).await.unwrap();
    }
    jetstream.publish("$O.RUN_CONTENT.C.cutoff", "orphan".into()).await.unwrap().await.unwrap();

    // An object is a chunk and a description.
    sweep_orphans(log, Duration::from_secs(3600)).await.unwrap();
    assert_eq!(messages().await, committed + 3);
    sweep_orphans(log, Duration::ZERO).await.unwrap();
    assert_eq!(messages().await, committed);
    assert!(*log.load(&open).await.unwrap().run().unwrap().terms == terms);
    assert_eq!(files.get(&open.tenant, "file").await.unwrap().unwrap(), b"kept");
}

#[tokio::test]
async fn archiving_a_run_does_not_read_through_the_others_under_a_plan_made_while_there_were_none() {
    let backing = Backing::start().await;
    let Stores { context, log } = Stores::open(&backing).await;
    let (open, ended) = (runs::terms("open", &["main"]), runs::terms("ended", &["main"]));
    let keys = [runs::admit(&log, open).await, runs::admit(&log, ended).await];
    runs::decide(&log, &keys[1], &[Input::Cancel { by: "alice".into(), reason: String::new() }]).await;

    let mut transaction = context.journal_database.begin().await.unwrap();
    sqlx::query("set local plan_cache_mode = force_generic_plan").execute(&mut *transaction).await.unwrap();
    for key in &keys {
        Archiver::new(&log).copy(&mut transaction, log.read_after(key, 0).await.unwrap().entries).await.unwrap();
    }
    let counts = sqlx::query_as(
        "select count(*), pg_stat_get_xact_numscans('archive_position_idx'::regclass) from archive where position > 0",
    );
    assert_eq!(counts.fetch_one(&mut *transaction).await.ok(), Some((1_i64, 0_i64)));
}

#[tokio::test]
async fn the_trim_stays_behind_an_archive_that_is_late_so_that_a_projection_can_get_back_to_the_stream() {
    let backing = Backing::start().await;
    let Stores { context, log } = Stores::open(&backing).await;
    let (key, mut trimmer) = (runs::admit(&log, runs::terms("x", &["main"])).await, Trimmer::new(&log, None));
    eventually("some passes", async || {
        trimmer.trim().await.unwrap();
        trimmer.old_replicas_are_gone().then_some(())
    })
    .await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    archive(&context, &log, &[&key]).await;
    assert_eq!(trimmer.trim().await.unwrap(), 0);
    eventually("its turn", async || (trimmer.trim().await.unwrap() > 0).then_some(())).await;
}
