//! Mixed work on two replicas of every service and a NATS cluster, under faults. `PRAXA_CHAOS` is "SEED RUNS FAULTS".
//!
//! The seed fixes the work and the faults, but not how they interleave.

mod checker;
mod client;
pub mod cluster;
mod faults;
mod perform;
mod system;
mod work;

use std::{path::PathBuf, sync::atomic::AtomicUsize, time::Instant};

use checker::{Evidence, Promise};
pub use cluster::{connect, start_cluster};
use futures::{StreamExt, stream};
use perform::Record;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::json;
use system::{System, World};
use work::{Kind, POT};

use crate::{fabric::binary, isolation::is_isolated};

const CLIENTS: usize = 96;

#[tokio::test(flavor = "multi_thread")]
async fn every_promise_holds_under_faults_and_the_checker_sees_each_one_broken() {
    if is_isolated().await {
        let (system, world, records) = endure(binary()).await;
        // Each break gathers all receipts and deliveries twice, which would take minutes after a long seed.
        if std::env::var_os("PRAXA_CHAOS").is_none() {
            break_each_promise(&system, &world, &records).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PRAXA_OLD_BINARY"]
async fn every_promise_holds_through_a_rolling_upgrade() {
    if is_isolated().await {
        endure(std::env::var_os("PRAXA_OLD_BINARY").expect("PRAXA_OLD_BINARY names a release's binary").into()).await;
    }
}

async fn endure(first_binary: PathBuf) -> (System, World, Vec<Record>) {
    let settings = std::env::var("PRAXA_CHAOS").unwrap_or("1 105 12".to_owned());
    let numbers: Vec<usize> = settings.split_whitespace().map(|word| word.parse().expect("SEED RUNS FAULTS")).collect();
    let [seed, runs, fault_count] = numbers[..] else { panic!("PRAXA_CHAOS is SEED RUNS FAULTS") };
    let mut random = StdRng::seed_from_u64(seed as u64);
    let (mut system, world) = System::start(first_binary, if seed % 2 == 0 { -1 } else { 1 }).await;
    let faults = match world.began_old {
        true => faults::rolling_upgrade(&mut random, system.replicas.len()),
        false => faults::deal(&mut random, fault_count),
    };
    let (jobs, fault_count) = (work::plan(&mut random, runs, world.began_old), faults.len());
    let (faults_begun, started) = (AtomicUsize::new(0), Instant::now());

    // Work is let in as the faults go by, so that every fault finds some.
    let working = stream::iter(jobs).map(async |job| {
        while faults_begun.load(std::sync::atomic::Ordering::Relaxed) < job.number * fault_count / runs {
            tokio::time::sleep(std::time::Duration::from_millis(rand::random_range(20..1500))).await;
        }
        perform::perform(&world, job).await
    });
    let admitted = || world.submitted.load(std::sync::atomic::Ordering::Relaxed) * fault_count / runs;
    let breaking = faults::inflict(&mut system, &mut random, faults, &faults_begun, admitted);
    let (records, ()) = tokio::join!(working.buffer_unordered(CLIENTS).collect::<Vec<Record>>(), breaking);

    let evidence = Evidence::gather_when_quiet(&world, &records).await;
    let violations = checker::check(&evidence, &records);
    violations.iter().take(30).for_each(|(promise, complaint)| println!("{promise:?}: {complaint}"));
    assert_eq!(violations.len(), 0);
    println!(
        "seed {seed}: {runs} jobs and {fault_count} faults in {:.0?}; {}",
        started.elapsed(),
        evidence.summary(&records)
    );
    (system, world, records)
}

/// Each is broken behind the product's back, in its tables or at the tool, and the evidence is gathered anew.
async fn break_each_promise(system: &System, world: &World, records: &[Record]) {
    let refunded = |record: &&Record| world.tools.runs_of("refund").contains(&record.job.arguments());
    let mut victims = records.iter().filter(|record| record.job.kind == Kind::Approved).filter(refunded);
    let one = |kind| records.iter().find(|record| record.job.kind == kind).unwrap();
    let sample =
        [victims.next().unwrap(), victims.next().unwrap(), one(Kind::Batch), one(Kind::Scheduled)].map(Record::clone);
    let [first, second, item, firing] = sample.each_ref().map(|record| record.run_id().unwrap());
    let assert_newly_broken = async |promise: Promise, sabotage: &dyn Fn() -> String| {
        let is_broken = async || {
            checker::check(&Evidence::gather(world, &sample).await, &sample).iter().any(|found| found.0 == promise)
        };
        assert!(!is_broken().await, "{promise:?}");
        system.sql(sabotage()).await;
        assert!(is_broken().await, "{promise:?}");
    };
    let refund = |arguments| {
        world.tools.state().calls.push(json!({"name": "refund", "arguments": arguments}));
        "select".to_owned()
    };
    system.until_archived_only().await;

    assert_newly_broken(Promise::WriteOnce, &|| refund(sample[0].job.arguments())).await;
    let altered = json!({"job": sample[1].job.number, "amount": 9999});
    assert_newly_broken(Promise::ApprovedIsWhatRuns, &|| refund(altered.clone())).await;
    let overdraw = || (0..=POT).map(|_| refund(json!({"pot": 0})) + ";").collect();
    assert_newly_broken(Promise::LimitHolds, &overdraw).await;
    for (column, run) in [("batch_id", item), ("schedule_id", firing)] {
        let twin = format!("(select {column} from gateway.runs where id = '{run}')");
        let other = format!(
            "(select id from gateway.runs where batch_id is null and schedule_id is null and parent_id is null
                              and tenant_id = (select tenant_id from gateway.runs where id = '{run}') limit 1)"
        );
        assert_newly_broken(Promise::StartsOnce, &|| {
            format!("update gateway.runs set {column} = {twin} where id = {other}")
        })
        .await;
        system.sql(format!("update gateway.runs set {column} = null where id = (select id from gateway.runs where {column} = {twin} limit 1)")).await;
    }
    assert_newly_broken(Promise::CapHolds, &|| "update billing.accounts set held = held + 1".to_owned()).await;
    assert_newly_broken(Promise::Provable, &|| format!("delete from billing.receipts where run_id = '{second}'")).await;
    let deliveries_lost = || {
        world.receiver.forget(&second);
        "select".to_owned()
    };
    assert_newly_broken(Promise::WebhooksArrive, &deliveries_lost).await;
    assert_newly_broken(Promise::NothingLost, &|| format!("delete from journal.archive where run_id = '{second}'"))
        .await;
    let other = &world.tenants[(sample[0].job.tenant + 1) % world.tenants.len()].id;
    let moved = || {
        format!(
            "update billing.receipts set tenant_id = '{other}', sequence = -1 where run_id = '{first}';
                            update gateway.runs set tenant_id = '{other}', position = 1e15 where id = '{first}'"
        )
    };
    assert_newly_broken(Promise::Isolated, &moved).await;
}
