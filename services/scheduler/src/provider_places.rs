//! Sharing each provider's `concurrent_calls` among the schedulers.
//!
//! A replica holds its places ahead of its calls, under a lease, so that a call seldom waits for PostgreSQL. It takes
//! only what the others' rows leave free, and its own row covers every call that it has under way.

use std::time::{Duration, Instant};

use sqlx::PgPool;
use uuid::Uuid;

use crate::Shared;

const LEASE: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);
/// While a call is waiting for a place.
const HURRIED_RENEWAL: Duration = Duration::from_millis(100);

#[derive(sqlx::FromRow)]
struct Holder {
    replica: Uuid,
    provider: String,
    held: i64,
    wanted: i64,
}

struct Lease {
    replica: Uuid,
    renewed_at: Option<Instant>,
    /// When it last failed or ran out. The others' rows may be gone too then, so it takes no more until they are back.
    lapsed_at: Option<Instant>,
}

/// Never returns. A replica that cannot renew goes on with the places that it has.
pub async fn keep(shared: &Shared, database: &PgPool) {
    let (mut lease, mut was_failing) = (Lease { replica: Uuid::new_v4(), renewed_at: None, lapsed_at: None }, false);
    loop {
        let outcome = renew(shared, database, &mut lease).await;
        if let Some(error) = outcome.as_ref().err().filter(|_| !was_failing) {
            tracing::warn!(%error, "sharing the providers' concurrent_calls failed, and will be tried again");
        }
        was_failing = outcome.is_err();
        if was_failing {
            lease.lapsed_at = lease.renewed_at.map(|_| Instant::now());
        }
        let due = Instant::now() + RENEWAL;
        tokio::time::sleep(HURRIED_RENEWAL).await;
        while Instant::now() < due && shared.providers.values().all(|(_, gate)| gate.waiting() == 0) {
            tokio::time::sleep(HURRIED_RENEWAL).await;
        }
    }
}

async fn renew(shared: &Shared, database: &PgPool, lease: &mut Lease) -> sqlx::Result<()> {
    let mut transaction = database.begin().await?;
    sqlx::query("select pg_advisory_xact_lock(hashtext('provider places'))").execute(&mut *transaction).await?;
    if lease.renewed_at.is_some_and(|at| at.elapsed() > LEASE) {
        lease.lapsed_at = Some(Instant::now());
    }
    let (replica, may_grow) = (lease.replica, lease.lapsed_at.is_none_or(|at| at.elapsed() > LEASE));
    sqlx::query("delete from provider_places where held_until < now()").execute(&mut *transaction).await?;
    // The order changes every few seconds, so that with fewer places than replicas each gets its turn.
    let read = sqlx::query_as(
        "select * from (
             select replica, provider, held, wanted from provider_places where replica <> $1
             union all select $1, unnest($2), 0, 0
         ) as holders order by hashtext(replica || ' ' || extract(epoch from now())::bigint / 3)",
    );
    let names = Vec::from_iter(shared.providers.keys());
    let holders: Vec<Holder> = read.bind(replica).bind(&names).fetch_all(&mut *transaction).await?;

    let (mut allowances, mut holdings, mut wishes) = (Vec::new(), Vec::new(), Vec::new());
    for name in &names {
        let (gate, limit) = (&shared.providers[*name].1, shared.context.config.providers[*name].concurrent_calls.get());
        let (holders, wanted) =
            (holders.iter().filter(|holder| holder.provider == **name), gate.taken() + gate.waiting());
        let wish =
            |holder: &Holder| if holder.replica == replica { (true, wanted) } else { (false, holder.wanted as usize) };
        let free = limit.saturating_sub(holders.clone().map(|holder| holder.held as usize).sum());
        let allowed = share(limit, &Vec::from_iter(holders.map(wish))).min(free);
        let allowed = if may_grow { allowed } else { allowed.min(gate.total()) };
        // Places are given up before the others are told, and taken after.
        gate.set_total(allowed.min(gate.total()));
        allowances.push((gate, allowed));
        holdings.push(allowed.max(gate.taken()) as i64);
        wishes.push(wanted as i64);
    }
    let write = sqlx::query(
        "insert into provider_places select $1, *, clock_timestamp() + $5 from unnest($2, $3, $4) on conflict (replica, provider)
         do update set held = excluded.held, wanted = excluded.wanted, held_until = excluded.held_until",
    );
    write.bind(replica).bind(&names).bind(holdings).bind(wishes).bind(LEASE).execute(&mut *transaction).await?;
    transaction.commit().await?;
    lease.renewed_at = Some(Instant::now());
    allowances.into_iter().for_each(|(gate, allowed)| gate.set_total(allowed));
    Ok(())
}

/// Deals places in turn to those that want more, and returns ours. `wishes` says of each whether it is ours, and how
/// many it wants. A part of the rest stays free, for a replica that replaces one which has died.
fn share(limit: usize, wishes: &[(bool, usize)]) -> usize {
    let most = wishes.iter().map(|(_, wanted)| *wanted).max().unwrap_or(0);
    let dealt = (0..most).flat_map(|round| wishes.iter().filter(move |(_, wanted)| *wanted > round)).take(limit);
    let rest = limit - dealt.clone().count();
    dealt.filter(|(is_ours, _)| *is_ours).count() + rest.div_ceil(wishes.len() + 1)
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn a_busy_replica_gets_what_the_others_do_not_want_and_no_more() {
        assert_eq!(share(10, &[(true, 100), (false, 2)]), 8);
        assert_eq!(share(10, &[(true, 100), (false, 50)]), 5);
        assert_eq!((share(1, &[(true, 9), (false, 1)]), share(1, &[(false, 1), (true, 9)])), (1, 0));
        assert_eq!(share(512, &[(true, 0)]), 256);
    }
}
