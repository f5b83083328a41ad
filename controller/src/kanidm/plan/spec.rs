//! The spec that a pass acts on, and whether it may act at all.
//!
//! The webhook's rules run again here, because requests race and admission can be bypassed.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::StatefulSet;
use kaniward_api::{
    Finding, Findings, Kanidm, KanidmSpec, Rule, decode,
    kanidm::ReplicaGroup,
    rules::{check_kanidm, check_mail_sender, check_suppliers, check_transition, markers::check_markers},
    version::Minor,
};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use crate::{
    kanidm::state::{Pin, TakeoverRecord},
    runtime::conditions::Blocker,
};

/// Decodes a stored Kanidm, with the size that `kubectl scale` may have given it.
pub fn typed(object: &DynamicObject) -> Result<Kanidm, Finding> {
    let spec = decode::<KanidmSpec>(&object.data, "spec")?.scaled();
    Ok(Kanidm { metadata: object.metadata.clone(), spec, status: decode(&object.data, "status").ok() })
}

/// The webhook's findings. What is running stands in for the object that an update would replace.
pub fn findings(kanidm: &Kanidm, pin: &Pin, sets: &[StatefulSet]) -> Findings {
    let claims = sets.iter().find_map(|set| set.spec.as_ref()?.volume_claim_templates.as_ref());
    let running = json!({"domain": pin.history.domain, "storage": {"volumeClaimTemplate": claims.map(|_| json!({}))}});

    // A fault that stops only the mail sender or one peer must not stop the healing of the servers.
    let contained = [check_mail_sender(&kanidm.spec), check_suppliers(&kanidm.spec)].concat();
    let soften = |finding: Finding| if contained.contains(&finding) { finding.into_warning() } else { finding };
    let mut findings: Findings = check_kanidm(&kanidm.name_any(), &kanidm.spec).into_iter().map(soften).collect();
    findings.extend(check_transition(&running, &kanidm.spec));
    // A marker endangers the resource, but says nothing about how to run it.
    findings.extend(check_markers(&kanidm.metadata).into_iter().map(Finding::into_warning));
    findings
}

/// The servers and Kaniward call HTTPS directly, which no range that must use the PROXY protocol can do.
pub fn check_pod_network(kanidm: &Kanidm, mut pods: impl Iterator<Item = IpAddr>) -> Option<Finding> {
    let trust = kanidm.spec.trusted_proxies.as_ref()?.https.as_ref()?;
    let (address, range) = pods.find_map(|address| Some((address, trust.range_that_blocks(address)?)))?;
    let problem = format!("{range} includes the server at {address}, which its peers could then not hear from");
    let remedy = "List only the proxies, or use XForwardedFor";
    Some(Finding::error(Rule::ValueInvalid, "spec.trustedProxies.https.cidrs", problem).remedy(remedy))
}

/// Why a spec with these findings must not be acted on.
pub fn invalid(findings: &Findings) -> Option<Blocker> {
    let errors: Vec<_> = findings.iter().filter(|finding| finding.is_error()).map(ToString::to_string).collect();
    let message = format!("Nothing is changed until this is corrected: {}", errors.join(" "));
    (!errors.is_empty()).then(|| Blocker::new("InvalidSpec", message))
}

/// The Kanidm with the image that last ran in place of its own, if that is known and `applies`.
pub fn with_running_image(kanidm: &Kanidm, pin: &Pin, applies: bool) -> Kanidm {
    match pin.history.image.as_ref().filter(|_| applies) {
        Some(image) => Kanidm { spec: kanidm.spec.clone().with_image(image), ..kanidm.clone() },
        None => kanidm.clone(),
    }
}

/// The Kanidm to act on after a takeover. Changes of size and version wait until every pod has an agent to carry them out.
pub fn during_takeover(kanidm: &Kanidm, takeover: Option<&TakeoverRecord>) -> Kanidm {
    let mut kanidm = kanidm.clone();
    let Some(takeover) = takeover else {
        return kanidm;
    };
    let is_other_minor = Minor::of_image(kanidm.spec.image()) != Minor::of_image(&takeover.image);
    if (takeover.rolling.is_some() && is_other_minor) || takeover.held.as_deref() == Some(kanidm.spec.image()) {
        kanidm.spec = kanidm.spec.with_image(&takeover.image);
    }
    if let Some(counts) = &takeover.rolling {
        let groups = &mut kanidm.spec.replica_groups;
        let dropped = counts.keys().filter(|name| groups.iter().all(|group| group.name != **name));
        let dropped: Vec<_> = dropped.map(|name| ReplicaGroup { name: name.clone(), ..Default::default() }).collect();
        groups.extend(dropped);
        for group in groups {
            group.replicas = counts.get(&group.name).copied().unwrap_or(0);
        }
    }
    kanidm
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn held(image: &str, rolling: bool) -> String {
        let groups = json!([{"name": "a", "replicas": 5}, {"name": "new", "replicas": 1}]);
        let spec = json!({"domain": "example.com", "image": image, "replicaGroups": groups});
        let takeover = TakeoverRecord {
            image: "server:1.10.5".to_owned(),
            held: Some("server:latest".to_owned()),
            rolling: rolling.then(|| [("a".to_owned(), 2), ("old".to_owned(), 3)].into()),
            ..TakeoverRecord::default()
        };
        let spec = during_takeover(&Kanidm::new("idm", serde_json::from_value(spec).unwrap()), Some(&takeover)).spec;
        let groups: Vec<_> =
            spec.replica_groups.iter().map(|group| format!("{}={}", group.name, group.replicas)).collect();
        format!("{} {}", spec.image(), groups.join(" "))
    }

    #[test]
    fn size_and_image_wait_for_the_roll_and_a_floating_tag_for_a_change() {
        assert_eq!(held("server:1.11.0", true), "server:1.10.5 a=2 new=0 old=3");
        assert_eq!(held("mirror:1.10.6", true), "mirror:1.10.6 a=2 new=0 old=3");
        assert_eq!(held("server:latest", false), "server:1.10.5 a=5 new=1");
        assert_eq!(held("server:1.11.0", false), "server:1.11.0 a=5 new=1");
    }
}
