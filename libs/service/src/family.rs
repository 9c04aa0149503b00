//! Carrying a run's news to its parent and children. `praxa_run::family` says what that news is.
//!
//! Every step can be repeated, by any service.

use praxa_journal::{Error, History, Log, now_ms};
use praxa_run::{Chain, Input, RunKey};

/// Tells the run's descendants, and then its ancestors.
pub async fn tell(log: &Log, chain: &Chain) -> Result<(), Error> {
    for told in tell_descendants(log, chain).await? {
        tell_ancestors(log, &told).await?;
    }
    tell_ancestors(log, chain).await
}

/// Opens the run's children. If it is stopping or was steered, this tells them and theirs, without waiting for any worker.
///
/// Returns the descendants that it told, lowest first.
async fn tell_descendants(log: &Log, chain: &Chain) -> Result<Vec<Chain>, Error> {
    let (mut parents, mut told) = (vec![chain.clone()], Vec::new());
    while let Some(Chain { run, .. }) = parents.pop() {
        let Some(run) = run else { continue };
        for child in run.open_children() {
            let (key, looked_at_ms) = (run.child_key(child), now_ms());
            if !log.exists(&key).await? {
                let admit = |chain: &Chain| Ok::<_, Error>(chain.admit_child(&run, child, looked_at_ms));
                log.update(&mut History::new(key.clone()), admit).await?;
            }
            let mut latest = None;
            for news in run.news_for_children() {
                latest = Some(deliver(log, &key, news).await?);
            }
            told.splice(..0, latest.clone());
            parents.extend(latest);
        }
    }
    Ok(told)
}

/// Each ancestor's own worker would pass the news on too. Going all the way now lets the next read see it.
pub async fn tell_ancestors(log: &Log, chain: &Chain) -> Result<(), Error> {
    let mut due = chain.report();
    while let Some((parent, report)) = due {
        due = deliver(log, &parent, report).await?.report();
    }
    Ok(())
}

/// The run and all its descendants, each after the path of call ids that leads to it. Parents come before their children.
pub async fn load_all(log: &Log, root: History) -> Result<Vec<(String, History)>, Error> {
    let (mut family, mut next) = (vec![(String::new(), root)], 0);
    while let Some((prefix, history)) = family.get(next) {
        let children = history.run().into_iter().flat_map(|run| {
            run.children().map(move |child| (format!("{prefix}{}.", child.spawned.call_id), run.child_key(child)))
        });
        for (prefix, key) in Vec::from_iter(children) {
            family.push((prefix, log.load(&key).await?));
        }
        next += 1;
    }
    Ok(family)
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
