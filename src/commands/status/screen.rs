//! A summary as one screen of text.

use clap::builder::styling::{AnsiColor, Style};
use jiff::Timestamp;
use kaniward_review::printable;
use serde_json::json;

use super::summary::{Count, Problem, Replica, Summary};
use crate::commands::output::table;

const UNKNOWN: &str = "-";

pub fn render(summary: &Summary, now: Timestamp, is_coloured: bool) -> String {
    let paint = |colour: AnsiColor, text: &str| {
        let style = if is_coloured { colour.on_default().bold() } else { Style::new() };
        format!("{style}{text}{style:#}")
    };
    let state = if summary.ready { paint(AnsiColor::Green, "Ready") } else { paint(AnsiColor::Red, "Not ready") };
    let mut lines =
        vec![format!("Kanidm {}/{} ({}): {state}", summary.namespace, summary.name, printable(&summary.domain))];
    if !summary.replicas.is_empty() {
        let head = ["SERVER", "ROLE", "READY", "IN SYNC", "LAG", "VERSION", "CERTIFICATE"].map(str::to_owned);
        let rows: Vec<_> = [head].into_iter().chain(summary.replicas.iter().map(|each| replica(each, now))).collect();
        lines.extend([String::new(), table(&rows)]);
    }
    let facts = [
        ("Admin passwords", passwords(summary)),
        ("TLS certificate", expiry(summary.tls_certificate_expiry, now)),
        ("Last backup", backups(summary, now)),
        ("Identities", identities(summary)),
    ];
    lines.extend([String::new(), table(&facts.map(|(label, text)| [format!("{label}:"), text]))]);
    for Problem { reason, message, remedy } in &summary.problems {
        lines.push(format!("\n{}: {}", paint(AnsiColor::Yellow, &printable(reason)), printable(message)));
        lines.extend(remedy.iter().map(|remedy| format!("  {remedy}")));
    }
    lines.join("\n") + "\n"
}

fn replica(replica: &Replica, now: Timestamp) -> [String; 7] {
    let yes = |holds: Option<bool>| holds.map_or(UNKNOWN, |holds| if holds { "yes" } else { "no" }).to_owned();
    [
        replica.pod.clone(),
        json!(replica.role).as_str().unwrap_or(UNKNOWN).to_owned(),
        yes(Some(replica.ready)),
        yes(replica.in_sync),
        replica.lag_seconds.map_or(UNKNOWN.to_owned(), short_duration),
        replica.version.as_deref().unwrap_or(UNKNOWN).to_owned(),
        expiry(replica.certificate_expiry, now),
    ]
}

fn short_duration(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

fn expiry(time: Option<Timestamp>, now: Timestamp) -> String {
    match time.map(|time| time.duration_since(now).as_secs()) {
        None => UNKNOWN.to_owned(),
        Some(left @ ..0) => format!("expired {} ago", short_duration(-left)),
        Some(left) => format!("expires in {}", short_duration(left)),
    }
}

fn passwords(summary: &Summary) -> String {
    let state =
        summary.admin_passwords_work.map_or("untested", |work| if work { "both log in" } else { "not working" });
    summary.admin_secret.as_ref().map_or("none yet".to_owned(), |secret| format!("{state} (Secret {secret})"))
}

fn backups(summary: &Summary, now: Timestamp) -> String {
    let ago = |time: Timestamp| format!("{} ago", short_duration(now.duration_since(time).as_secs().max(0)));
    let age = |time: Option<Timestamp>| time.map_or("none yet".to_owned(), ago);
    let local = summary
        .backup_schedule
        .iter()
        .map(|schedule| format!("{} (schedule {schedule})", age(summary.last_scheduled_backup)));
    let stored = summary.schedules.iter().map(|each| {
        format!("{} (KanidmBackupSchedule {}, drill {})", age(each.last_backup), each.name, age(each.last_drill))
    });
    let all: Vec<_> = stored.chain(local).collect();
    let scheduled = if all.is_empty() { "none is scheduled".to_owned() } else { all.join("; ") };
    let export =
        summary.last_export.as_ref().map(|export| format!("; KanidmBackup {} {}", export.name, ago(export.time)));
    scheduled + &export.unwrap_or_default()
}

fn identities(summary: &Summary) -> String {
    let nouns = ["persons", "groups", "OAuth2 clients", "service accounts"];
    let count = |(Count { ready, total, .. }, noun): (&Count, &str)| format!("{ready}/{total} {noun}");
    let counts: Vec<_> = summary.identities.iter().zip(nouns).map(count).collect();
    format!("{} ready{}", counts.join(", "), if summary.partial { ", of those that you may list" } else { "" })
}
