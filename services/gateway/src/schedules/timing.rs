//! When a schedule is due. The time is always passed in.

use chrono::TimeDelta;
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{ZonedDateTime, tz::TimeZone};
use praxa_contract::{Problem, Timestamp, schedule::ScheduleRequest, timestamp};

/// Of the times that an outage missed, this many are recorded.
const MAX_MISSED: usize = 10;

pub enum Timing {
    Cron(Box<Cron>, TimeZone),
    Every(TimeDelta),
    At(Timestamp),
}

fn zoned(at: Timestamp, zone: &TimeZone) -> ZonedDateTime {
    jiff::Timestamp::from_second(at.timestamp()).unwrap_or_default().to_zoned_datetime(zone.clone())
}

fn plain(at: ZonedDateTime) -> Timestamp {
    timestamp(at.timestamp().as_millisecond())
}

impl Timing {
    pub fn of(request: &ScheduleRequest) -> Result<Self, Problem> {
        let zone = request.timezone.as_deref().map(|name| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()));
        let unknown = || Problem::invalid_field("timezone", "is no known zone. Name one such as Europe/Berlin");
        let zone = zone.map(|zone| zone.ok_or_else(unknown)).transpose()?;
        match (&request.cron, request.every_seconds, &request.at) {
            (Some(pattern), None, None) => {
                let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
                let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern).map_err(|error| {
                    Problem::invalid_field("cron", format!("takes a minute, an hour, a day, a month and a weekday, such as 30 2 * * MON-FRI: {error}"))
                })?;
                Ok(Self::Cron(cron.into(), zone.unwrap_or(TimeZone::UTC)))
            }
            (None, Some(seconds), None) => Ok(Self::Every(TimeDelta::seconds(seconds.into()))),
            (None, None, Some(time)) => {
                let local = || zone?.to_zoned_datetime(time.parse().ok()?).ok().map(plain);
                let exact = time.parse::<jiff::Timestamp>().ok().map(|at| timestamp(at.as_millisecond()));
                let complaint =
                    "must be a time such as 2027-01-31T09:00:00Z. Without the Z or an offset, it needs a timezone";
                exact.or_else(local).map(Self::At).ok_or_else(|| Problem::invalid_field("at", complaint))
            }
            _ => Err(Problem::invalid_field("cron", "give one of cron, everySeconds and at")),
        }
    }

    /// The first time after this one.
    pub fn after(&self, at: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron, zone) => cron.find_next_occurrence(&zoned(at, zone), false).ok().map(plain),
            Self::Every(interval) => Some(at + *interval),
            Self::At(time) => Some(*time).filter(|time| *time > at),
        }
    }

    /// The times from `first` up to `now`, the latest first. `first` must be one of its times, and not after `now`.
    pub fn due(&self, first: Timestamp, now: Timestamp) -> Vec<Timestamp> {
        let latest: Box<dyn Iterator<Item = Timestamp>> = match self {
            Self::Cron(cron, zone) => Box::new(cron.iter_before(zoned(now + TimeDelta::seconds(1), zone)).map(plain)),
            Self::Every(interval) => {
                let (seconds, passed) = (interval.num_seconds(), (now - first).num_seconds());
                Box::new((0..=passed / seconds).rev().map(move |count| first + TimeDelta::seconds(count * seconds)))
            }
            Self::At(_) => Box::new(std::iter::empty()),
        };
        latest.take_while(|at| *at > first).chain([first]).take(MAX_MISSED + 1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(members: serde_json::Value) -> Timing {
        Timing::of(&serde_json::from_value(members).unwrap()).unwrap()
    }

    /// The firings of a replica that looks this often, for some hours, as hours and minutes in UTC.
    fn fired(cron: &str, zone: &str, from: &str, hours: i64, pause_ms: i64) -> String {
        let timing = timing(serde_json::json!({"cron": cron, "timezone": zone}));
        let start: Timestamp = from.parse().unwrap();
        let (mut next, mut fired) = (timing.after(start).unwrap(), Vec::new());
        for now in (0..=hours * 3_600_000 / pause_ms).map(|look| start + TimeDelta::milliseconds(look * pause_ms)) {
            if next <= now {
                let due = timing.due(next, now);
                next = timing.after(due[0]).unwrap();
                fired.extend(due.iter().rev().map(|at| at.format("%H:%M").to_string()));
            }
        }
        fired.join(" ")
    }

    #[test]
    fn each_time_comes_once_through_both_changes_of_summer_time() {
        for (cron, zone, from, hours, expected) in [
            // 02:30 does not exist, so it is at 03:00. Then it exists twice, and only the first counts.
            ("30 2 * * *", "Europe/Berlin", "2027-03-27T00:00:00Z", 72, "01:30 01:00 00:30"),
            ("30 2 * * *", "Europe/Berlin", "2027-10-30T00:00:00Z", 72, "00:30 00:30 01:30"),
            ("30 1,2 * * *", "America/New_York", "2027-11-07T00:00:00Z", 12, "05:30 07:30"),
            ("0 2,3 * * *", "America/New_York", "2027-03-14T00:00:00Z", 12, "07:00"),
            ("0 0 * * *", "America/Santiago", "2027-09-04T00:00:00Z", 72, "04:00 04:00 03:00"),
            // An interval goes on in real time.
            ("15 * * * *", "Europe/Berlin", "2027-03-27T23:00:00Z", 4, "23:15 00:15 01:15 02:15"),
            ("15 * * * *", "Europe/Berlin", "2027-10-30T23:00:00Z", 4, "23:15 00:15 01:15 02:15"),
        ] {
            for pause_ms in [7300, 60_000, 3_600_000, hours * 3_600_000] {
                assert_eq!(
                    fired(cron, zone, from, hours, pause_ms),
                    expected,
                    "{cron} in {zone} from {from}, every {pause_ms} ms"
                );
            }
        }
    }

    #[test]
    fn an_interval_keeps_its_beat_through_an_outage_and_a_local_time_takes_its_zone() {
        let due = timing(serde_json::json!({"everySeconds": 10})).due(timestamp(500), timestamp(1_000_000_000));
        assert_eq!((due.len(), due[0], due[1]), (MAX_MISSED + 1, timestamp(999_990_500), timestamp(999_980_500)));
        let once = timing(serde_json::json!({"at": "2027-07-01T09:00", "timezone": "Europe/Berlin"}));
        let at = "2027-07-01T07:00:00Z".parse().unwrap();
        assert_eq!([once.after(timestamp(0)), once.after(at)], [Some(at), None]);
    }
}
