//! The value in one cell of a table.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use kaniward_api::finding::quote;

use super::header::Field;

/// Those that leave no doubt which number is the day.
const DATE_FORMATS: [&str; 5] = ["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"];

/// The values in a cell that may have several.
pub fn items(cell: Option<&str>) -> impl Iterator<Item = &str> {
    cell.unwrap_or_default().split([',', ';', '|', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

/// The groups in a cell, each as it is written there and by its name. Active Directory gives them as DNs.
pub fn groups_in(cell: Option<&str>) -> Vec<(&str, String)> {
    fn common_name(dn: &str) -> Option<String> {
        let rest = dn.get(3..).filter(|_| dn[..3].eq_ignore_ascii_case("cn="))?;
        rest.replace("\\,", " ").split(',').next().map(one_line)
    }
    let dns = cell.unwrap_or_default().split([';', '|', '\n']).map(str::trim).filter(|dn| !dn.is_empty());
    let named: Option<Vec<_>> = dns.map(|dn| Some((dn, common_name(dn)?))).collect();
    named.unwrap_or_else(|| items(cell).map(|name| (name, name.to_owned())).collect())
}

/// A date without a time is a whole day in UTC, on which the account works.
pub fn time(field: Field, text: &str) -> Result<Option<String>, String> {
    let day = DATE_FORMATS.iter().find_map(|format| Date::strptime(format, text).ok().filter(|day| day.year() >= 1970));
    // HR systems write the last day there is for no end at all.
    if field == Field::Expire && (text.starts_with("9999-") || day.is_some_and(|day| day.year() == 9999)) {
        return Ok(None);
    }
    let day = day.and_then(|day| if field == Field::Expire { day.tomorrow().ok() } else { Some(day) });
    let start = day.and_then(|day| day.to_zoned(TimeZone::UTC).ok()).map(|start| start.timestamp());
    let problem = || {
        let remedy = "Write it as 2030-01-31, or with its time zone as 2030-01-31T12:00:00Z";
        format!("{} as {} can be read in more than one way, or in none. {remedy}", quote(text), field.name())
    };
    start.or_else(|| text.parse::<Timestamp>().ok()).map(|time| Some(time.to_string())).ok_or_else(problem)
}

/// A spreadsheet may add `.0` to a whole number.
pub fn id(text: &str) -> Result<String, String> {
    let number: Option<u32> = text.strip_suffix(".0").unwrap_or(text).parse().ok();
    number.map(|id| id.to_string()).ok_or_else(|| format!("{} as gidnumber is not plain digits", quote(text)))
}

/// A name with single spaces, where a cell may have line breaks or tabs.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn yes_or_no(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "1" | "x" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => Err(format!("{} as disabled is neither yes nor no", quote(text))),
    }
}
