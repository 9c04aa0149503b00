//! The billing service alone, on real NATS and PostgreSQL. Tests play the other services by writing to the journal.

use praxa_journal::{Log, now_ms};
use praxa_proto::api::{billing_service_client::BillingServiceClient, *};
use praxa_run::{
    RunKey,
    events::{Admitted, Budget, Tier, Verdict},
};
use praxa_service::{
    Context, Failure,
    grpc::{Peer, document},
    random_id,
};
use praxa_testkit::{Backing, TENANT, eventually, runs};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use sqlx::PgPool;

struct Rig {
    context: Context,
    log: Log,
    client: BillingServiceClient<Peer>,
    database: PgPool,
}

fn request(key: &RunKey, amount_micros: u64) -> ReserveRequest {
    ReserveRequest {
        tenant_id: key.tenant.clone(),
        run_id: key.run.to_string(),
        amount_micros,
        api_key_id: "key".into(),
        ..Default::default()
    }
}

async fn admit(log: &Log, key: &RunKey, hold: &ReserveResponse) -> bool {
    admit_on(log, key, hold, runs::terms("", &["main"])).await
}

/// False if the hold has been fenced.
async fn admit_on(log: &Log, key: &RunKey, hold: &ReserveResponse, terms: Admitted) -> bool {
    let budget =
        Budget { cap_micros: 10_000, hold_micros: hold.granted_micros, admit_by_ms: hold.admit_by_ms, cap_source: 0 };
    let terms = Admitted { hold_id: hold.hold_id.clone(), budget: Some(budget), ..terms };
    let mut history = log.load(key).await.unwrap();
    log.update(&mut history, |chain| Ok::<_, praxa_journal::Error>(chain.admit("r", terms.clone(), &[], now_ms())))
        .await
        .unwrap();
    history.run().is_some()
}

/// Returns what was billed.
async fn finish(log: &Log, key: &RunKey, cost: u64) -> u64 {
    runs::decide(log, key, &[&runs::start_model()[..], &[runs::reply(cost, Vec::new())]].concat())
        .await
        .usage
        .billed_micros
}

impl Rig {
    async fn start(backing: &Backing, config: &str) -> Self {
        let (context, url) = backing.run(praxa_billing::SCHEMA, praxa_billing::run, config).await;
        Self {
            log: context.open_log().await.unwrap(),
            context,
            client: BillingServiceClient::new(backing.peer(&url)),
            database: praxa_billing::SCHEMA.pool(&backing.environment()).unwrap(),
        }
    }

    async fn credit(&self, tenant: &str, amount_micros: u64) -> Result<Value, u16> {
        let answer = self
            .client
            .clone()
            .credit(CreditRequest { tenant_id: tenant.into(), amount_micros, idempotency_key: "top-up".into() })
            .await;
        answer
            .map(|answer| serde_json::from_str(&answer.get_ref().json).unwrap())
            .map_err(|status| Failure::from(status).0.status)
    }

    /// A refusal is its status, and whether it is retryable.
    async fn reserve(&self, request: ReserveRequest) -> Result<ReserveResponse, (u16, bool)> {
        let answer = self.client.clone().reserve(request).await.map_err(Failure::from);
        answer.map(tonic::Response::into_inner).map_err(|refusal| (refusal.0.status, refusal.0.retryable))
    }

    async fn usage(&self, tenant: &str) -> Value {
        let caller = Some(Caller { tenant_id: tenant.into(), ..Caller::default() });
        let answer = self
            .client
            .clone()
            .get_usage(PutRequest { caller, id: String::new(), document: Some(document(json!({}))) })
            .await;
        serde_json::from_str(&answer.unwrap().get_ref().json).unwrap()
    }

    /// Each balance is the sum of its transfers, and what is held is the sum of the holds.
    async fn assert_balanced(&self, tenant: &str, credit: i64) {
        let books: ([i64; 3], [i64; 3], i64) = sqlx::query_as(
            "select array[available, held, spent],
                    array(select (select coalesce(sum(amount * ((credit = book)::int - (debit = book)::int)), 0) from transfers where tenant_id = $1)::bigint
                          from unnest('{available,held,spent}'::text[]) as book),
                    (select coalesce(sum(amount), 0) from holds where tenant_id = $1)::bigint
             from accounts where tenant_id = $1",
        )
        .bind(tenant)
        .fetch_one(&self.database)
        .await
        .unwrap();
        assert_eq!((books.0, books.0[1], books.0.iter().sum::<i64>()), (books.1, books.2, credit));
        assert!(books.0.iter().all(|balance| *balance >= 0));
    }
}

#[tokio::test]
async fn holds_repeats_crashes_and_sweeps_keep_the_ledger_balanced() {
    const CONFIG: &str = "[billing]\nadmit_within_seconds = 0.3";
    let backing = Backing::start().await;
    let (steady, mut crashing) = (Rig::start(&backing, CONFIG).await, Rig::start(&backing, CONFIG).await);
    let log = steady.log.clone();
    for seed in 0..4 {
        let (mut random, tenant) = (StdRng::seed_from_u64(seed), random_id::<16>("ten_"));
        steady.credit(&tenant, 3000).await.unwrap();
        let (mut reserved, mut running, mut billed, mut ended) = (Vec::new(), Vec::new(), 0, 0);
        for _ in 0..80 {
            match random.random_range(0..20) {
                0..7 => {
                    let (key, amount) = (RunKey::new(&tenant, uuid::Uuid::now_v7()), random.random_range(100..300));
                    let (one, other) =
                        tokio::join!(steady.reserve(request(&key, amount)), crashing.reserve(request(&key, amount)));
                    reserved.extend(one.or(other).map(|hold| (key, hold)));
                }
                7..12 if !reserved.is_empty() => {
                    let (key, hold) = reserved.swap_remove(random.random_range(0..reserved.len()));
                    if admit(&log, &key, &hold).await {
                        running.push(key);
                    }
                }
                12..17 if !running.is_empty() => {
                    let key = running.swap_remove(random.random_range(0..running.len()));
                    (billed, ended) = (billed + finish(&log, &key, random.random_range(0..250)).await, ended + 1);
                }
                // Every settlement so far is delivered again.
                17 => {
                    _ = sqlx::query("update journal.cursors set position = 0 where projection = 'settlement'")
                        .execute(&steady.database)
                        .await
                        .unwrap()
                }
                18 => {
                    crashing.context.shutdown.cancel();
                    let reader = "select pg_terminate_backend(pid) from pg_locks where locktype = 'advisory'";
                    sqlx::query(reader).execute(&steady.database).await.unwrap();
                    crashing = Rig::start(&backing, CONFIG).await;
                }
                _ => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
            steady.assert_balanced(&tenant, 3000).await;
        }
        for key in running {
            (billed, ended) = (billed + finish(&log, &key, 1).await, ended + 1);
        }
        let usage = eventually("nothing held", async || {
            Some(steady.usage(&tenant).await).filter(|usage| usage["balance"]["heldMicros"] == 0)
        })
        .await;
        assert_eq!(
            [&usage["balance"]["spentMicros"], &usage["totals"]["billableAmountMicros"], &usage["totals"]["runs"]],
            [billed, billed, ended]
        );
        steady.assert_balanced(&tenant, 3000).await;
        assert!(ended > 0, "seed {seed} settled nothing");
    }
}

#[tokio::test]
async fn an_orphaned_hold_is_fenced_and_a_settled_run_is_a_replay() {
    let backing = Backing::start().await;
    let rig = Rig::start(&backing, "[billing]\nadmit_within_seconds = 1").await;
    let (log, key) = (&rig.log, runs::new_key());
    rig.credit(TENANT, 100).await.unwrap();
    let orphan = rig.reserve(request(&key, 100)).await.unwrap();
    eventually("the sweep", async || (rig.usage(TENANT).await["balance"]["availableMicros"] == 100).then_some(()))
        .await;
    assert!(!admit(log, &key, &orphan).await);

    assert!(admit(log, &key, &rig.reserve(request(&key, 100)).await.unwrap()).await);
    assert_eq!(finish(log, &key, 130).await, 100);
    eventually("the settlement", async || rig.reserve(request(&key, 100)).await.unwrap().is_known.then_some(())).await;
    assert_eq!(
        sqlx::query_scalar::<_, i64>("select excess_micros from receipts").fetch_one(&rig.database).await.unwrap(),
        30
    );
}

#[tokio::test]
async fn a_refusal_says_whether_waiting_could_help() {
    let backing = Backing::start().await;
    let rig = Rig::start(&backing, "[billing]\nadmit_within_seconds = 600").await;
    assert_eq!(
        (
            rig.credit(TENANT, 100).await.unwrap()["replayed"].clone(),
            rig.credit(TENANT, 100).await.unwrap()["replayed"].clone()
        ),
        (json!(false), json!(true))
    );
    assert_eq!(rig.credit(TENANT, 101).await, Err(409));
    let granted = async |amount, may_shrink, daily_cap_micros, monthly_cap_micros| {
        let request =
            ReserveRequest { may_shrink, daily_cap_micros, monthly_cap_micros, ..request(&runs::new_key(), amount) };
        rig.reserve(request).await.map(|hold| hold.granted_micros)
    };
    assert_eq!(granted(101, false, None, None).await, Err((402, false)));
    assert_eq!(granted(50, false, None, Some(40)).await, Err((402, false)));
    assert_eq!(granted(500, true, Some(60), None).await, Ok(60));
    assert_eq!(granted(10, false, Some(60), None).await, Err((402, true)));
    assert_eq!(granted(500, true, None, None).await, Err((402, true)));
    assert_eq!(granted(40, false, None, None).await, Ok(40));
}

#[tokio::test]
async fn parked_runs_do_not_count_toward_the_limit_on_waiting_runs() {
    let backing = Backing::start().await;
    let rig = Rig::start(&backing, "[limits]\nwaiting_runs_per_tenant = 1").await;
    let (log, key) = (&rig.log, runs::new_key());
    rig.credit(TENANT, 1000).await.unwrap();
    admit(log, &key, &rig.reserve(request(&key, 500)).await.unwrap()).await;
    assert_eq!(rig.reserve(request(&runs::new_key(), 1)).await, Err((429, true)));

    let verdict = Verdict { tier: Tier::HumanApproval.into(), ..Verdict::default() };
    let parking =
        [runs::reply(1, vec![Default::default()]), praxa_run::Input::Rule { call_id: "call00001".into(), verdict }];
    runs::decide(log, &key, &[runs::start_model(), parking].concat()).await;
    eventually("a free place", async || rig.reserve(request(&runs::new_key(), 1)).await.ok()).await;
}

#[tokio::test]
async fn many_tenants_are_settled_from_one_batch_however_long_their_budgets_names() {
    let backing = Backing::start().await;
    let rig = Rig::start(&backing, "").await;
    let keys = Vec::from_iter((0..9).map(|tenant| RunKey::new(format!("ten{tenant}"), uuid::Uuid::new_v4())));
    for key in &keys {
        rig.credit(&key.tenant, 10_000).await.unwrap();
        let hold = rig.reserve(request(key, 10_000)).await.unwrap();
        let budget_ids = Vec::from_iter((0..64).map(|_| random_id::<48>("")));
        assert!(admit_on(&rig.log, key, &hold, Admitted { budget_ids, ..runs::terms("", &["main"]) }).await);
    }
    let mut billed = Vec::new();
    for key in &keys {
        billed.push(finish(&rig.log, key, 30).await);
    }
    for (key, billed) in keys.iter().zip(billed) {
        let usage = eventually("its receipt", async || {
            Some(rig.usage(&key.tenant).await).filter(|usage| usage["totals"]["runs"] == 1)
        })
        .await;
        assert_eq!((&usage["balance"]["spentMicros"], &usage["balance"]["heldMicros"]), (&json!(billed), &json!(0)));
        rig.assert_balanced(&key.tenant, 10_000).await;
    }
}
