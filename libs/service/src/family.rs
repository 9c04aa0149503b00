//! Carrying a run's news to its parent and children. `praxa_run::family` says what that news is.
//!
//! Every step can be repeated, by any service.

use praxa_journal::{Error, History, Log, now_ms};
use praxa_run::{Chain, Input, RunKey};

/// Tells the run's descendants, and then its ancestors.
pub async fn tell(log: &Log, chain: &Chain) -> Result<(), Error> {
    for cancelled in tell_descendants(log, chain).await? {
        tell_ancestors(log, &cancelled).await?;
    }
    tell_ancestors(log, chain).await
}

/// Opens the run's children. If it is stopping, this cancels them and theirs, without waiting for any worker.
///
/// Returns the descendants that it found stopping, lowest first.
pub async fn tell_descendants(log: &Log, chain: &Chain) -> Result<Vec<Chain>, Error> {
    let (mut parents, mut stopping) = (vec![chain.clone()], Vec::new());
    while let Some(Chain { run, .. }) = parents.pop() {
        let Some(run) = run else { continue };
        for child in run.open_children() {
            let (key, looked_at_ms) = (run.child_key(child), now_ms());
            if !log.exists(&key).await? {
                let admit = |chain: &Chain| Ok::<_, Error>(chain.admit_child(&run, child, looked_at_ms));
                log.update(&mut History::new(key.clone()), admit).await?;
            }
            if let Some(cancel) = run.cancellation_of_children() {
                let cancelled = deliver(log, &key, cancel).await?;
                stopping.insert(0, cancelled.clone());
                parents.push(cancelled);
            }
        }
    }
    Ok(stopping)
}

/// Each ancestor's own worker would pass the news on too. Going all the way now lets the next read see it.
pub async fn tell_ancestors(log: &Log, chain: &Chain) -> Result<(), Error> {
    let mut due = chain.report();
    while let Some((parent, report)) = due {
        due = deliver(log, &parent, report).await?.report();
    }
    Ok(())
}

/// Cancels a run and its descendants. Returns false if it had ended already.
pub async fn cancel(log: &Log, key: &RunKey, by: &str, reason: &str) -> Result<bool, Error> {
    if log.load(key).await?.run().is_none_or(|run| run.finished.is_some()) {
        return Ok(false);
    }
    let cancelled = deliver(log, key, Input::Cancel { by: by.to_owned(), reason: reason.to_owned() }).await?;
    tell(log, &cancelled).await.map(|()| true)
}

/// An input that the run has moved past is let be.
pub async fn deliver(log: &Log, key: &RunKey, input: Input) -> Result<Chain, Error> {
    let mut history = log.load(key).await?;
    if !history.chain.can_hear(&input) {
        return Err(Error::leader_is_behind());
    }
    let inputs = [input];
    log.update(&mut history, |chain| Ok::<_, Error>(chain.decide(&inputs, now_ms()).ok().flatten())).await?;
    Ok(history.chain)
}
