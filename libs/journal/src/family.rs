//! Carrying a run's news to its parent and children. Every step can be repeated, by any service.

use praxa_run::{Draft, Input, Log, Run, RunKey};

use futures::TryStreamExt;

use crate::{Error, Journal, RunLog, now_ms, streams::key_of};

impl Journal {
    /// Opens the run's children, cancels them if it is stopping, and reports to its parent.
    pub async fn tell_family(&self, log: &Log) -> Result<(), Error> {
        let Some(run) = &log.run else { return Ok(()) };
        for child in run.open_children() {
            let key = run.key.relative(&child.spawned.run_id);
            let looked_at_ms = now_ms();
            if !self.exists(&key).await? {
                let terms = run.child_terms(child);
                let admit = |log: &RunLog| Ok(log.log.admit(&child.spawned.run_id, terms.clone(), &[], looked_at_ms));
                self.update::<Error>(&mut RunLog::new(key.clone()), admit).await?;
            }
            if let Some(cancel) = cancellation(run) {
                self.tell(&key, cancel).await?;
            }
        }
        self.report_to_ancestors(log).await
    }

    /// Each ancestor's own worker would pass the news on too. Going all the way now lets the next read see it.
    pub async fn report_to_ancestors(&self, log: &Log) -> Result<(), Error> {
        let next = |log: &Log| log.run.as_ref()?.parent().zip(log.report());
        let mut due = next(log);
        while let Some((parent, report)) = due {
            due = next(&self.tell(&parent, Input::ChildReported(report)).await?);
        }
        Ok(())
    }

    /// Cancels every run in the stream that has not ended, and returns how many there were.
    pub async fn cancel_all(&self, by: &str, reason: &str) -> Result<usize, Error> {
        let subjects = self.stream.info_with_subjects("runs.>").await.map_err(Error::nats)?;
        let (subjects, mut open): (Vec<_>, _) = (subjects.try_collect().await.map_err(Error::nats)?, 0);
        for key in subjects.iter().filter_map(|(subject, _)| key_of(subject)) {
            if self.load(&key).await?.run().is_some_and(|run| run.finished.is_none()) {
                let log = self.tell(&key, Input::Cancel { by: by.to_owned(), reason: reason.to_owned() }).await?;
                self.tell_family(&log).await?;
                open += 1;
            }
        }
        Ok(open)
    }

    /// An input that the run has moved past is let be.
    async fn tell(&self, key: &RunKey, input: Input) -> Result<Log, Error> {
        let mut log = self.load(key).await?;
        // A leader that has just been replaced can still answer, from before the two runs were related.
        let knows = |run: &Run| match &input {
            Input::ChildReported(report) => run.call(&report.call_id).is_some_and(|call| call.child.is_some()),
            _ => true,
        };
        if !log.run().is_some_and(|run| run.finished.is_some() || knows(run)) {
            return Err(Error::nats("the stream's leader is behind"));
        }
        let decide = |log: &RunLog| {
            let mut draft = Draft::new(log.run()?, now_ms());
            draft.decide(input.clone()).ok()?;
            draft.finish()
        };
        self.update(&mut log, |log| Ok::<_, Error>(decide(log))).await?;
        Ok(log.log)
    }
}

fn cancellation(parent: &Run) -> Option<Input> {
    let ending = parent.stopping.as_ref()?;
    let by = if ending.cancelled_by.is_empty() { "its parent run" } else { &ending.cancelled_by };
    Some(Input::Cancel { by: by.to_owned(), reason: "Its parent run is ending.".to_owned() })
}
