//! Who may see a run.

use praxa_contract::Problem;
use praxa_journal::{History, Log, Tail};
use praxa_proto::{api::Caller, run::Admitted};
use praxa_run::{Commit, Person, Run, RunKey};

use crate::{Failure, Result};

pub fn sees(caller: &Caller, terms: &Admitted) -> bool {
    caller.sees_whole_tenant || terms.subject == caller.subject
}

pub fn person(caller: &Caller) -> Person {
    Person { subject: caller.subject.clone(), groups: caller.groups.clone() }
}

/// An approver may also read the run that asks them, but do nothing else to it.
fn reads(caller: &Caller, run: &Run) -> bool {
    sees(caller, &run.terms) || run.involves(&person(caller))
}

pub fn no_such_run() -> Failure {
    Problem::not_found("run").into()
}

pub fn run_key(caller: &Caller, id: &str) -> Result<RunKey> {
    Ok(RunKey::new(&caller.tenant_id, id.parse().map_err(|_| no_such_run())?))
}

/// A run that the caller may not see is as missing as one that does not exist.
pub async fn load_visible(log: &Log, caller: &Caller, key: &RunKey) -> Result<History> {
    let history = log.load(key).await?;
    if history.run().is_some_and(|run| sees(caller, &run.terms)) { Ok(history) } else { Err(no_such_run()) }
}

pub async fn load_readable(log: &Log, caller: &Caller, key: &RunKey) -> Result<History> {
    let history = log.load(key).await?;
    if history.run().is_some_and(|run| reads(caller, run)) { Ok(history) } else { Err(no_such_run()) }
}

/// Like [`load_readable`], for the commits themselves.
pub async fn read_visible(log: &Log, caller: &Caller, key: &RunKey) -> Result<Tail> {
    let tail = log.read_after(key, 0).await?;
    let is_visible = tail.commits().find_map(Commit::admission).is_some_and(|terms| sees(caller, terms))
        || History::of(key.clone(), &tail).run().is_some_and(|run| reads(caller, run));
    if is_visible { Ok(tail) } else { Err(no_such_run()) }
}

/// The operator, acting on a tenant.
pub fn operator(tenant: &str) -> Caller {
    Caller {
        tenant_id: tenant.to_owned(),
        subject: "operator".to_owned(),
        sees_whole_tenant: true,
        ..Caller::default()
    }
}
