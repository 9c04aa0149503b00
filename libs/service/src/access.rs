//! Who may see a run.

use praxa_contract::Problem;
use praxa_journal::{Journal, RunLog};
use praxa_proto::{api::Caller, run::Admitted};
use praxa_run::RunKey;

use crate::{Failure, Outcome};

pub fn sees(caller: &Caller, terms: &Admitted) -> bool {
    caller.sees_whole_tenant || terms.subject == caller.subject
}

pub fn no_such_run() -> Failure {
    Problem::not_found("run").into()
}

pub fn run_key(caller: &Caller, id: &str) -> Outcome<RunKey> {
    Ok(RunKey::new(&caller.tenant_id, id.parse().map_err(|_| no_such_run())?))
}

/// A run that the caller may not see is as missing as one that does not exist.
pub async fn load_visible(journal: &Journal, caller: &Caller, key: &RunKey) -> Outcome<RunLog> {
    let log = journal.load(key).await?;
    if log.run().is_some_and(|run| sees(caller, &run.terms)) { Ok(log) } else { Err(no_such_run()) }
}
