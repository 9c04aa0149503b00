//! When a stream's leader is behind or cut off, or the archive is slow.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use praxa_baton::{Envelope, buffer};
use praxa_testkit::{TENANT, address_in, eventually};
use serde_json::json;
use sqlx::Row;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    archive::{BRIEF, approved_run, refund_task},
    chaos::{connect, start_cluster},
    fabric::Fabric,
};

/// Replacements of equal length, each to be made once in what a service sends to NATS.
type Swaps = Arc<Mutex<Vec<(&'static str, &'static str)>>>;

/// Sends a read of the run log to an empty stream.
const STALE_READ: (&str, &str) = ("MSG.GET.RUNS", "MSG.GET.LAGS");
const QUIET_CONSUMER: (&str, &str) = (r#""opt_start_seq":2,"#, r#""opt_start_seq":9,"#);

/// Fronts NATS, and returns the URL.
async fn lagging_leader(fabric: &Fabric, swaps: Swaps) -> String {
    fabric.context().await.nats.jetstream.create_stream("LAGS").await.unwrap();
    let url = fabric.backing.nats.url();
    let (listener, address) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), address_in(&url));
    let fronted = url.replace(address, &listener.local_addr().unwrap().to_string());
    let (mut from_server, mut to_server) = TcpStream::connect(address).await.unwrap().into_split();
    tokio::spawn(async move {
        let ((mut from_client, mut to_client), mut chunk) =
            (listener.accept().await.unwrap().0.into_split(), [0; 4096]);
        tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
        while let Ok(length @ 1..) = from_client.read(&mut chunk).await {
            swaps.lock().unwrap().retain(|(old, new)| {
                let found = chunk[..length].windows(old.len()).position(|bytes| bytes == old.as_bytes());
                found.inspect(|&at| chunk[at..at + old.len()].copy_from_slice(new.as_bytes())).is_none()
            });
            to_server.write_all(&chunk[..length]).await.unwrap();
        }
    });
    fronted
}

#[tokio::test]
async fn a_wake_that_the_leader_does_not_have_yet_is_not_dropped() {
    let (mut fabric, swaps) = (Fabric::start("").await, Swaps::new(vec![STALE_READ; 2].into()));
    let nats_url = lagging_leader(&fabric, swaps.clone()).await;
    fabric.kill("scheduler");
    // Keeps the archive from answering in the leader's place.
    let mut archiver = praxa_service::JOURNAL.connect_for_long(&fabric.backing.environment()).await.unwrap();
    sqlx::query("select pg_advisory_lock(hashtext('journal'), hashtext('archive'))")
        .execute(&mut archiver)
        .await
        .unwrap();
    // Too large to travel with its wake, so the worker must read it.
    let run = fabric.api.submit(json!({"padding": "x".repeat(10_000)}), json!({})).await;
    fabric.add_replica("scheduler", &[("PRAXA_NATS_URL", &nats_url)]).await;
    fabric.api.until(&run, "completed").await;
    assert_eq!(*swaps.lock().unwrap(), []);
}

#[tokio::test]
async fn a_projection_does_not_skip_what_one_stale_answer_calls_purged() {
    let (mut fabric, swaps) = (Fabric::start("").await, Swaps::new(vec![QUIET_CONSUMER, STALE_READ].into()));
    let nats_url = lagging_leader(&fabric, swaps.clone()).await;
    fabric.park(json!({})).await;
    fabric.kill("approval");
    fabric.sql("delete from approval.inbox").await;
    fabric.sql("update journal.cursors set position = 1 where projection = 'inbox'").await;
    fabric.add_replica("approval", &[("PRAXA_NATS_URL", &nats_url)]).await;
    eventually("the approval", async || fabric.sql("select from approval.inbox").await.pop()).await;
    assert_eq!(*swaps.lock().unwrap(), []);
}

#[tokio::test]
async fn a_retried_event_is_not_called_stored_by_a_leader_that_could_not_replicate_the_first() {
    let directory = tempfile::TempDir::new().unwrap();
    let mut nodes = start_cluster(&directory, "nats-2.10").await;
    let any = connect(&nodes).await.unwrap();
    let leader: usize = eventually("the stream's leader", async || {
        buffer::provision(&any.jetstream, 3, 1 << 20).await.ok()?;
        let stream = any.jetstream.get_stream(buffer::STREAM).await.ok()?;
        stream.cached_info().cluster.as_ref()?.leader.as_ref()?.strip_prefix("node")?.parse().ok()
    })
    .await;
    let buffer = buffer::Buffer::new(&connect(&nodes[leader..=leader]).await.unwrap().jetstream);
    let event = |id: &str| {
        let event = json!({
            "event_id": id, "event_type": "annotation", "tenant_id": "local", "vendor_id": "shop", "session_id": "one",
            "sequence_number": 1, "captured_at": chrono::Utc::now(), "consent_token": "yes", "payload": {},
        });
        [Envelope::accept(event, TENANT).unwrap()]
    };
    eventually("a stored event", async || buffer.add(TENANT, &event("before")).await.ok()).await;

    [1, 2].iter().for_each(|offset| nodes[(leader + offset) % 3].kill());
    let during = event("during");
    let (first, retry) = tokio::join!(buffer.add(TENANT, &during), buffer.add(TENANT, &during));
    assert!(first.is_err() && retry.is_err(), "{first:?} {retry:?}");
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
                     where locktype = 'advisory' and application_name = 'praxa-gateway'";
        Vec::from_iter(fabric.sql(locks).await.iter().map(|lock| lock.get::<i32, _>(0)))
    };
    let before = holders().await;
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert_eq!((before.len(), holders().await), (1, before));
    drop(blocker);
    eventually("the run", async || fabric.sql("select from gateway.runs").await.pop()).await;
}

#[tokio::test]
async fn requests_that_wait_for_an_index_leave_connections_for_the_others() {
    let fabric = Fabric::start("").await;
    let lock = fabric.lock("lock journal.cursors".to_owned()).await;
    let waiting = futures::future::join_all((0..40).map(|_| fabric.api.get("/v1/runs/a-request-id")));
    let others = async {
        fabric.until_blocked("select position from journal.cursors", 2).await;
        for _ in 0..20 {
            fabric.api.get("/v1/agents").await.ok();
        }
        drop(lock);
    };
    assert!(tokio::join!(waiting, others).0.iter().all(|run| run.status == 404));
}
