//! Readers of the log, when the stream's leader is behind or the archive is slow.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use praxa_testkit::eventually;
use serde_json::json;
use sqlx::Row;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    archive::{BRIEF, approved_run, refund_task},
    fabric::{Fabric, address_in},
};

/// Fronts NATS, and sends the next `stale_reads` reads of the run log to the empty stream `LAGS`.
async fn lagging_leader(url: &str, stale_reads: Arc<AtomicUsize>) -> String {
    const READ: &[u8] = b"MSG.GET.RUNS";
    let (listener, address) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), address_in(url));
    let fronted = url.replace(address, &listener.local_addr().unwrap().to_string());
    let (mut from_server, mut to_server) = TcpStream::connect(address).await.unwrap().into_split();
    tokio::spawn(async move {
        let ((mut from_client, mut to_client), mut chunk) =
            (listener.accept().await.unwrap().0.into_split(), [0; 4096]);
        tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
        while let Ok(length @ 1..) = from_client.read(&mut chunk).await {
            if let Some(at) = chunk[..length].windows(READ.len()).position(|bytes| bytes == READ)
                && stale_reads.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
            {
                chunk[at..at + READ.len()].copy_from_slice(b"MSG.GET.LAGS");
            }
            to_server.write_all(&chunk[..length]).await.unwrap();
        }
    });
    fronted
}

#[tokio::test]
async fn a_wake_that_the_leader_does_not_have_yet_is_not_dropped() {
    let (mut fabric, stale_reads) = (Fabric::start("").await, Arc::new(AtomicUsize::new(2)));
    async_nats::jetstream::new(fabric.context().await.nats).create_stream("LAGS").await.unwrap();
    let nats_url = lagging_leader(&fabric.backing.nats.url(), stale_reads.clone()).await;
    fabric.kill("scheduler");
    // Too large to travel with its wake, so the worker must read it.
    let run = fabric.api.submit(json!({"padding": "x".repeat(10_000)}), json!({})).await;
    fabric.add_replica("scheduler", &[("PRAXA_NATS_URL", &nats_url)]).await;
    fabric.api.until(&run, "completed").await;
    assert_eq!(stale_reads.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn a_rebuild_keeps_its_lock_while_the_archive_is_slower_than_a_paused_reader_may_be() {
    let fabric = Fabric::start(BRIEF).await;
    approved_run(&fabric.api, refund_task("archived")).await;
    fabric.until_messages_in("RUNS", 0).await;
    let mut blocker = praxa_service::JOURNAL.connect_for_long(&fabric.backing.environment()).await.unwrap();
    sqlx::raw_sql("begin; lock table archive").execute(&mut blocker).await.unwrap();
    fabric.sql("update journal.cursors set position = 0 where projection = 'runs'").await;
    eventually("the rebuild", async || fabric.sql("select from gateway.runs").await.is_empty().then_some(())).await;

    let holders = async || {
        let locks = "select pid from pg_locks join pg_stat_activity using (pid)
                     where locktype = 'advisory' and application_name = 'gateway'";
        Vec::from_iter(fabric.sql(locks).await.iter().map(|lock| lock.get::<i32, _>(0)))
    };
    let before = holders().await;
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert_eq!((before.len(), holders().await), (1, before));
    drop(blocker);
    eventually("the run", async || fabric.sql("select from gateway.runs").await.pop()).await;
}
