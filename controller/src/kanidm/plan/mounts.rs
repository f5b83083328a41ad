//! Whether a pod's mounted files are behind. Annotating the pod makes the kubelet sync them in a second, not a minute.

use jiff::{SignedDuration, Timestamp};
use kaniward_certs::digest;
use kaniward_client::agent::Report;
use serde_json::json;

/// On a pod: a digest of what it should have mounted when it was last annotated, and when that was.
pub const ANNOTATION: &str = "kanidm.kaniop.rs/mounts";
/// The kubelet may hear of the annotation before it hears of the changed file, so it is written again.
const ANNOTATE_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(3);

/// What a pod should have mounted, in the form in which its agent reports that.
#[derive(Default)]
pub struct Mounts<'a> {
    pub pin: Option<&'a str>,
    pub config: &'a str,
    pub roster: &'a str,
    pub heartbeats: Option<&'a str>,
    pub tls: Option<&'a str>,
    /// The agents' CA. No report names it, since an agent with another cannot be asked.
    pub authority: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Sync {
    Current,
    /// The files are behind, and the kubelet has been told.
    Pending,
    /// The files are behind, and the pod should get this value for [`ANNOTATION`].
    Annotate(String),
}

pub fn decide(wanted: &Mounts<'_>, report: Option<&Report>, annotation: Option<&str>, now: Timestamp) -> Sync {
    let Mounts { pin, config, roster, heartbeats, tls, authority } = *wanted;
    let is_current = |report: &Report| {
        report.pin.as_deref() == pin
            && report.mounted_config.as_deref() == Some(config)
            && report.mounted_roster.as_deref() == Some(roster)
            && report.mounted_heartbeats.as_deref() == heartbeats
            && report.mounted_tls.as_deref() == tls
    };
    if report.is_some_and(is_current) {
        return Sync::Current;
    }
    let digest = format!("{:.16}", digest([json!([pin, config, roster, heartbeats, tls, authority]).to_string()]));
    match annotation.and_then(|value| value.strip_prefix(&digest)?.trim().parse::<Timestamp>().ok()) {
        // An agent that does not answer may be out of reach for good, so once is enough for it.
        Some(at) if report.is_none() || now.duration_since(at) < ANNOTATE_AGAIN_AFTER => Sync::Pending,
        _ => Sync::Annotate(format!("{digest} {now:.0}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::second;

    #[test]
    fn a_pod_is_annotated_until_its_agent_has_the_files_and_a_silent_one_only_once() {
        let wanted = Mounts { config: "new", roster: "roster", ..Mounts::default() };
        let mounting = |config: &str| Report {
            mounted_config: Some(config.to_owned()),
            mounted_roster: Some("roster".to_owned()),
            ..Report::default()
        };
        let Sync::Annotate(first) = decide(&wanted, None, Some("other 1970-01-01T00:00:00Z"), second(0)) else {
            panic!("an annotation for other files counts for nothing");
        };
        let later = |report: Option<Report>, now| decide(&wanted, report.as_ref(), Some(&first), second(now));
        assert_eq!(later(Some(mounting("new")), 9), Sync::Current);
        assert_eq!(later(Some(mounting("old")), 2), Sync::Pending);
        assert_eq!(later(Some(mounting("old")), 3), Sync::Annotate(first.replace("00Z", "03Z")));
        assert_eq!(later(None, 9), Sync::Pending);
    }
}
