//! Killing, pausing, draining and disconnecting.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use praxa_journal::queue::LEASE;
use praxa_testkit::eventually;
use rand::{RngExt, rngs::StdRng, seq::SliceRandom};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use super::system::System;

/// Past a wake's lease, and past the timeout that frees a paused reader's lock.
const PAUSE: Duration = LEASE.saturating_add(Duration::from_secs(5));

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Option<&'static str>),
    Pause(Option<&'static str>),
    Drain,
    KillLeader,
    PauseLeader,
    KillPostgres,
    Cut,
}

/// Dealt again, shuffled, for as long as faults are wanted.
const DECK: [Fault; 10] = [
    Fault::Kill(Some("scheduler")),
    Fault::Kill(None),
    Fault::Kill(None),
    Fault::Pause(Some("scheduler")),
    Fault::Pause(None),
    Fault::Drain,
    Fault::KillLeader,
    Fault::PauseLeader,
    Fault::KillPostgres,
    Fault::Cut,
];

/// Each waits until `progress` has reached its number, so the faults are spread over the work. They overlap, but the
/// cluster always keeps two nodes.
pub async fn inflict(
    system: &mut System,
    random: &mut StdRng,
    count: usize,
    begun: &AtomicUsize,
    progress: impl Fn() -> usize,
) {
    let (mut deck, mut paused) = (Vec::new(), Vec::<(Instant, usize)>::new());
    for number in 0..count {
        if deck.is_empty() {
            deck.extend(DECK);
            deck.shuffle(random);
        }
        begun.store(number, Ordering::Relaxed);
        let due = Instant::now() + Duration::from_millis(random.random_range(800..2000));
        while Instant::now() < due || progress() < number {
            paused
                .extract_if(.., |(until, _)| *until < Instant::now())
                .for_each(|(_, replica)| signal(system, replica, Signal::CONT));
            sleep(Duration::from_millis(50)).await;
        }
        let (fault, outage) = (deck.pop().unwrap(), Duration::from_millis(random.random_range(200..2500)));
        let wanted = if let Fault::Kill(service) | Fault::Pause(service) = fault { service } else { None };
        let candidates = (0..system.replicas.len())
            .filter(|replica| wanted.is_none_or(|name| system.replicas[*replica].service == name));
        let candidates: Vec<_> = candidates.collect();
        let replica = candidates[random.random_range(0..candidates.len())];
        let name = format!("{}-{}", system.replicas[replica].service, replica % 2);
        let leader = async |system: &System| eventually("a leader", async || system.log_state().await).await.0;
        let told = match fault {
            Fault::Kill(_) | Fault::Drain => {
                let is_drained = matches!(fault, Fault::Drain);
                signal(system, replica, Signal::CONT);
                signal(system, replica, if is_drained { Signal::TERM } else { Signal::KILL });
                let process = system.replicas[replica].process.as_mut().unwrap();
                eventually("an exit", async || process.0.try_wait().unwrap()).await;
                sleep(outage).await;
                system.launch(replica);
                format!("{} {name}", if is_drained { "drained" } else { "killed" })
            }
            Fault::Pause(_) => {
                signal(system, replica, Signal::STOP);
                paused.push((Instant::now() + PAUSE, replica));
                format!("paused {name}")
            }
            Fault::KillLeader => {
                let node = leader(system).await;
                system.nats[node].kill();
                sleep(outage).await;
                system.nats[node].restart().await.unwrap();
                format!("killed the leader, node{node}")
            }
            Fault::PauseLeader => {
                let node = leader(system).await;
                system.nats[node].signal(Signal::STOP);
                sleep(PAUSE).await;
                system.nats[node].signal(Signal::CONT);
                format!("paused the leader, node{node}")
            }
            Fault::KillPostgres => {
                system.postgres.kill();
                sleep(outage).await;
                system.postgres.restart().await.unwrap();
                "killed PostgreSQL".to_owned()
            }
            Fault::Cut => {
                let cut = system.proxies.iter().filter(|_| random.random_bool(0.6));
                let names: Vec<_> = cut.inspect(|(_, proxy)| proxy.cut()).map(|(name, _)| name.as_str()).collect();
                format!("cut the connections to {}", names.join(", "))
            }
        };
        println!("{} fault {number}: {told}", chrono::Utc::now().format("%T%.3f"));
    }
    begun.store(count, Ordering::Relaxed);
    for (until, replica) in paused {
        tokio::time::sleep_until(until).await;
        signal(system, replica, Signal::CONT);
    }
}

fn signal(system: &System, replica: usize, signal: Signal) {
    system.replicas[replica].process.as_ref().unwrap().signal(signal);
}
