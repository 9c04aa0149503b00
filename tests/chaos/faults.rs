//! Killing, pausing, draining, disconnecting, filling disks, and replacing one release with the next.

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
use crate::fabric::binary;

/// Past a wake's lease, and past the timeout that frees a paused reader's lock.
const PAUSE: Duration = LEASE.saturating_add(Duration::from_secs(5));

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Option<&'static str>),
    Pause(Option<&'static str>),
    Drain,
    KillLeader,
    PauseLeader,
    KillPostgres,
    Cut,
    FillLeadersDisk,
    FillDatabasesDisk,
    Migrate,
    Upgrade(usize),
}

/// Dealt again, shuffled, for as long as faults are wanted.
const DECK: [Fault; 12] = [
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
    Fault::FillLeadersDisk,
    Fault::FillDatabasesDisk,
];

pub fn deal(random: &mut StdRng, count: usize) -> Vec<Fault> {
    let mut faults: Vec<_> = DECK.into_iter().cycle().take(count.next_multiple_of(DECK.len())).collect();
    faults.chunks_mut(DECK.len()).for_each(|deck| deck.shuffle(random));
    faults.truncate(count);
    faults
}

/// Every replica in turn, in any order, with an old or a new scheduler killed now and then.
pub fn rolling_upgrade(random: &mut StdRng, replicas: usize) -> Vec<Fault> {
    let mut upgrades = Vec::from_iter((0..replicas).map(Fault::Upgrade));
    upgrades.shuffle(random);
    let rest = upgrades.chunks(3).flat_map(|some| [some, &[Fault::Kill(Some("scheduler"))]].concat());
    [Fault::Cut, Fault::Migrate].into_iter().chain(rest).collect()
}

/// Each waits until `progress` has reached its number, so the faults are spread over the work. They overlap, but the
/// cluster always keeps two nodes.
pub async fn inflict(
    system: &mut System,
    random: &mut StdRng,
    faults: Vec<Fault>,
    begun: &AtomicUsize,
    progress: impl Fn() -> usize,
) {
    let (count, mut paused) = (faults.len(), Vec::<(Instant, usize)>::new());
    let mut binaries = vec![system.binary.clone(); system.replicas.len()];
    for (number, fault) in faults.into_iter().enumerate() {
        begun.store(number, Ordering::Relaxed);
        let due = Instant::now() + Duration::from_millis(random.random_range(800..2000));
        while Instant::now() < due || progress() < number {
            paused
                .extract_if(.., |(until, _)| *until < Instant::now())
                .for_each(|(_, replica)| signal(system, replica, Signal::CONT));
            sleep(Duration::from_millis(50)).await;
        }
        let outage = Duration::from_millis(random.random_range(200..2500));
        let wanted = if let Fault::Kill(service) | Fault::Pause(service) = fault { service } else { None };
        let candidates = (0..system.replicas.len())
            .filter(|replica| wanted.is_none_or(|name| system.replicas[*replica].service == name));
        let candidates: Vec<_> = candidates.collect();
        let replica = if let Fault::Upgrade(replica) = fault {
            binaries[replica] = binary();
            replica
        } else {
            candidates[random.random_range(0..candidates.len())]
        };
        let name = format!("{}-{}", system.replicas[replica].service, replica % 2);
        let leader = async |system: &System| eventually("a leader", async || system.log_state().await).await.0;
        let told = match fault {
            Fault::Kill(_) | Fault::Drain | Fault::Upgrade(_) => {
                let is_drained = !matches!(fault, Fault::Kill(_));
                signal(system, replica, Signal::CONT);
                signal(system, replica, if is_drained { Signal::TERM } else { Signal::KILL });
                let process = system.replicas[replica].process.as_mut().unwrap();
                eventually("an exit", async || process.0.try_wait().unwrap()).await;
                sleep(outage).await;
                system.binary.clone_from(&binaries[replica]);
                system.launch(replica);
                format!(
                    "{} {name}, and started {}",
                    if is_drained { "drained" } else { "killed" },
                    system.binary.display()
                )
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
            // A store may stop when it cannot write, so it is restarted once there is room.
            Fault::FillLeadersDisk => {
                let node = leader(system).await;
                system.disks[node].fill().await;
                sleep(outage * 2).await;
                system.disks[node].make_room().await;
                system.nats[node].restart().await.unwrap();
                format!("filled the disk of the leader, node{node}")
            }
            Fault::FillDatabasesDisk => {
                system.disks[3].fill().await;
                sleep(outage * 2).await;
                system.disks[3].make_room().await;
                if system.postgres.has_exited() {
                    system.postgres.restart().await.unwrap();
                }
                "filled PostgreSQL's disk".to_owned()
            }
            Fault::Migrate => {
                system.binary = binary();
                system.migrate().await;
                "migrated".to_owned()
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
