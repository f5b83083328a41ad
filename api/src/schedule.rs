//! Cron schedules, and their time zones.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

/// Saturday, 1 January 2000. A fixed start keeps a check independent of the clock.
const START: Timestamp = Timestamp::constant(946_684_800, 0);

/// The zone with this name in the IANA database, or UTC without one.
pub fn time_zone(name: Option<&str>) -> Option<TimeZone> {
    name.map_or(Some(TimeZone::UTC), |name| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()))
}

/// A schedule that matches some date.
#[derive(Clone, Debug)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// Reads five fields, seven with seconds and year, or one of three names. It is in UTC.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (seconds, year) = match text.split_whitespace().count() {
            1 if ["@hourly", "@daily", "@weekly"].contains(&text.trim()) => (Seconds::Disallowed, Year::Disallowed),
            5 => (Seconds::Disallowed, Year::Disallowed),
            7 => (Seconds::Required, Year::Required),
            _ => return Err("it has the wrong number of fields".to_owned()),
        };
        let parser = CronParser::builder().seconds(seconds).year(year).sloppy_ranges(true).build();
        let cron = parser.parse(text.trim()).map_err(|error| error.to_string().trim_end_matches('.').to_owned())?;
        let schedule = Self { cron, zone: TimeZone::UTC };
        schedule.next_after(START).ok_or("it matches no date")?;
        Ok(schedule)
    }

    /// The same times on the clocks of another zone.
    #[must_use]
    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// The first time that it matches after `time`.
    ///
    /// An hour that the clocks skip counts as the next one, and one that they repeat counts once.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let mut clock = self.zone.to_datetime(time);
        loop {
            clock = self.cron.find_next_occurrence(&clock, false).ok()?;
            let next = self.zone.to_timestamp(clock).ok()?;
            if next > time {
                return Some(next);
            }
        }
    }
}

/// A schedule as a CronJob can have it, which knows neither seconds nor years.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CronJobSchedule {
    /// Five fields, or a name.
    pub text: String,
    /// The first second of the minute that the schedule matches.
    pub second: i64,
    /// Whether it named several seconds or particular years, which is lost.
    pub is_simplified: bool,
}

impl CronJobSchedule {
    /// Reads what [`Schedule::parse`] does, and six fields with seconds.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut fields: Vec<_> = text.split_whitespace().collect();
        if fields.len() == 6 {
            fields.push("*");
        }
        Schedule::parse(&fields.join(" "))?;
        let (seconds, [minute, hour, day, month, weekday], year) = match fields[..] {
            [seconds, minute, hour, day, month, weekday, year] => (seconds, [minute, hour, day, month, weekday], year),
            [minute, hour, day, month, weekday] => ("0", [minute, hour, day, month, weekday], "*"),
            _ => return Ok(Self { text: fields.concat(), second: 0, is_simplified: false }),
        };
        if day.contains(char::is_alphabetic) || weekday.contains(['L', 'l', '#', '+']) {
            return Err("a CronJob knows no L, W, # or +".to_owned());
        }
        let seconds = matches(&format!("{seconds} * * * * * *"), SignedDuration::from_mins(1))?;
        // A CronJob does not take 7 for Sunday, so the days are spelled out.
        let weekdays = if ["*", "?"].contains(&weekday) {
            "*".to_owned()
        } else {
            let days = matches(&format!("0 0 * * {weekday}"), SignedDuration::from_hours(7 * 24))?;
            days.iter().map(|offset| ((offset.as_hours() / 24 + 6) % 7).to_string()).collect::<Vec<_>>().join(",")
        };
        Ok(Self {
            text: [minute, hour, day, month, &weekdays].join(" "),
            second: seconds.first().map_or(0, SignedDuration::as_secs),
            is_simplified: seconds.len() > 1 || year != "*",
        })
    }
}

/// How long after [`START`] each match of a schedule is, within one period.
fn matches(text: &str, period: SignedDuration) -> Result<Vec<SignedDuration>, String> {
    let schedule = Schedule::parse(text)?;
    let first = schedule.next_after(START - SignedDuration::from_secs(1));
    let times = std::iter::successors(first, |time| schedule.next_after(*time));
    Ok(times.map(|time| time.duration_since(START)).take_while(|offset| *offset < period).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_next_time() {
        for (text, next) in [
            ("@hourly", "2026-01-01T04:00:00Z"),
            ("@weekly", "2026-01-04T00:00:00Z"),
            ("0 3 * * *", "2026-01-02T03:00:00Z"),
            ("0 0 * * 1", "2026-01-05T00:00:00Z"),
            ("*/5 * * * * * *", "2026-01-01T03:00:05Z"),
        ] {
            let thursday = "2026-01-01T03:00:00.5Z".parse().unwrap();
            assert_eq!(format!("{:.0}", Schedule::parse(text).unwrap().next_after(thursday).unwrap()), next, "{text}");
        }
    }

    #[test]
    fn a_daily_time_comes_once_on_the_days_that_the_clocks_change() {
        let schedule = Schedule::parse("30 2 * * *").unwrap().in_zone(time_zone(Some("Europe/Oslo")).unwrap());
        for (after, next) in [
            ("2026-01-01T00:00:00Z", "2026-01-01T01:30:00Z"),
            ("2026-03-28T12:00:00Z", "2026-03-29T01:30:00Z"),
            ("2026-10-24T12:00:00Z", "2026-10-25T00:30:00Z"),
            ("2026-10-25T01:10:00Z", "2026-10-26T01:30:00Z"),
        ] {
            assert_eq!(schedule.next_after(after.parse().unwrap()).unwrap().to_string(), next, "{after}");
        }
        assert_eq!(["Oslo", "Etc/Unknown", ""].map(|name| time_zone(Some(name))), [None, None, None]);
    }

    #[test]
    fn a_cron_job_gets_five_fields_and_a_second() {
        for (text, expected) in [
            (" @daily ", "@daily at 0"),
            ("25 1 * * *", "25 1 * * * at 0"),
            ("0 3 * * 7", "0 3 * * 0 at 0"),
            ("0 3 1 JAN mon-wed,6-7", "0 3 1 JAN 6,0,1,2,3 at 0"),
            ("20 10 */4 * * *", "10 */4 * * * at 20"),
            ("*/5 * * * * * *", "* * * * * at 0, simplified"),
            ("0 0 0 * * * 2031", "0 0 * * * at 0, simplified"),
            ("0 0 L * *", "a CronJob knows no L, W, # or +"),
            ("0 0 * * 1#2", "a CronJob knows no L, W, # or +"),
            ("", "it has the wrong number of fields"),
        ] {
            let describe = |CronJobSchedule { text, second, is_simplified }| {
                format!("{text} at {second}{}", if is_simplified { ", simplified" } else { "" })
            };
            assert_eq!(CronJobSchedule::parse(text).map_or_else(|why| why, describe), expected);
        }
    }
}
