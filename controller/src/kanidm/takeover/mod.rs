//! Taking over a Kanidm that Kaniop deployed.
//!
//! 1. [`begin`] reads the domain from each pod, makes our tokens and pins it. Until then nothing changes.
//! 2. Ordinary passes recreate the StatefulSets and replace the pods, under a spec that [`in_force`] holds
//!    at what was found running. The servers keep their old names meanwhile, so replication goes on.
//! 3. [`proceed`] ends that, and the servers get new names and certificates like after any other change.

mod begin;
mod bridge;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kaniward_api::{
    Kanidm, annotations,
    kanidm::{ReplicaGroup, address},
    layout::REPLICATION_PORT,
    names,
    version::Minor,
};
use kaniward_certs::Certificate;
use kaniward_client::{
    agent::{Account, Database, Report},
    kanidm::Server,
};
use kube::ResourceExt;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

pub use begin::begin;

use super::{
    Pass,
    agents::Contact,
    observe::Observed,
    plan::{Blocker, ClusterState, Node, listed, rollout},
    render::{CLAIM_TEMPLATE_HASH, POD_HASH},
};
use crate::runtime::Error;

/// The reason of the hold that lasts while Kaniop's pods are being replaced.
pub const TAKING_OVER: &str = "TakingOver";

/// What was found. It is kept in the pin; unknown fields are ignored and absent ones default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Takeover {
    /// Identities that are older than this may be Kaniop's.
    pub at: Timestamp,
    /// The image that was running, with its version for a floating tag.
    pub image: String,
    /// The floating image in the spec, for which `image` stands in.
    pub held: Option<String>,
    /// The size of each group, until the last pod has been replaced.
    pub rolling: Option<BTreeMap<String, i32>>,
    /// Whether the servers replicated under names in the client Service, which was headless.
    pub renames: bool,
}

impl Takeover {
    /// Whether the servers still go by Kaniop's names.
    pub fn keeps_old_names(&self) -> bool {
        self.renames && self.rolling.is_some()
    }
}

pub fn is_kaniops(set: &StatefulSet) -> bool {
    annotations::get(&set.metadata, CLAIM_TEMPLATE_HASH).is_none()
}

/// Whether Kaniop made the pod, which then has no agent.
pub fn is_inherited(pod: &Pod) -> bool {
    annotations::get(&pod.metadata, POD_HASH).is_none()
}

/// The Kanidm to act on. Changes of size and version wait until every pod has an agent to carry them out.
pub fn in_force(kanidm: &Kanidm, takeover: Option<&Takeover>) -> Kanidm {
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

/// Asks a server without an agent for what an agent would say. `token` is any that may read the domain.
pub async fn contact(
    pod: &Pod,
    certificate: Option<&Certificate>,
    token: Option<&SecretString>,
) -> Result<Contact, String> {
    let address = super::pods::address(pod)?;
    let certificates = vec![certificate.ok_or("the TLS Secret is unusable")?.to_base64url()];
    let report = Report { pod: pod.name_any(), has_database: true, certificates, ..Report::default() };
    let mut contact = Contact { agent: None, report, address };
    let ask = async |server: Server, report: &mut Report| {
        if !server.has_credential(Account::IdmAdmin.name()).await? {
            report.database =
                Some(Database { domain_uuid: String::new(), domain_name: String::new(), holds_data: false });
            report.unready = Some("no admin password is set".to_owned());
        } else if let Some(token) = token {
            let (database, version) = server.domain(token).await?;
            report.database = Some(database);
            report.version = version;
        }
        Ok::<_, Error>(())
    };
    let server = contact.server().map_err(|error| error.to_string())?;
    ask(server, &mut contact.report)
        .await
        .map_err(|error| format!("it has no agent yet, and its domain cannot be read: {error}"))?;
    Ok(contact)
}

/// Keeps the old names resolving, and ends the roll once it is through. Returns whether it did that.
pub async fn proceed(pass: &Pass<'_>, observed: &mut Observed, state: &ClusterState) -> Result<bool, Error> {
    let mut pin = observed.pin.pin.clone();
    let Some(takeover) = pin.history.takeover.as_mut().filter(|takeover| takeover.rolling.is_some()) else {
        return Ok(false);
    };
    if awaited(state).next().is_some() || observed.children.stateful_sets()?.iter().any(is_kaniops) {
        return bridge::maintain(pass, observed).await.map(|()| false);
    }
    bridge::remove(pass, observed).await?;
    takeover.rolling = None;
    observed.pin.write(pass, pin).await?;
    pass.announce("TakenOver", "Every pod has been replaced").await;
    Ok(true)
}

fn awaited(state: &ClusterState) -> impl Iterator<Item = &Node> {
    state.wanted().filter(|node| node.is_inherited() || !rollout::has_rolled(node))
}

/// What is left to do, if anything, and else what the user must know.
pub fn standing(kanidm: &Kanidm, state: &ClusterState) -> Option<Result<String, Blocker>> {
    let takeover = state.pin.history.takeover.as_ref()?;
    if takeover.rolling.is_some() {
        let message = format!(
            "Waiting for {} to run with an agent. Changes of size and minor version wait too",
            listed(awaited(state))
        );
        return Some(Err(Blocker::new(TAKING_OVER, message)));
    }
    let mut notes = vec![format!("Taken over from Kaniop at {:.0}", takeover.at)];
    if let Some(floating) = takeover.held.as_ref().filter(|_| kanidm.spec.image() == takeover.image) {
        notes.push(format!("{floating} is held at {}, until spec.image changes", takeover.image));
    }
    let renamed =
        state.wanted().filter(|node| takeover.renames && node.host == node.pod_host && !state.external.is_empty());
    notes.extend(renamed.map(|node| {
        let address = address(&node.host, REPLICATION_PORT.into());
        let secret = names::certificate_secret(&node.name);
        format!("External peers must now know {} as {address}, by the new certificate in Secret {secret}", node.name)
    }));
    Some(Ok(notes.join(". ")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn held(image: &str, rolling: bool) -> String {
        let groups = json!([{"name": "a", "replicas": 5}, {"name": "new", "replicas": 1}]);
        let spec = json!({"domain": "example.com", "image": image, "replicaGroups": groups});
        let takeover = Takeover {
            image: "server:1.10.5".to_owned(),
            held: Some("server:latest".to_owned()),
            rolling: rolling.then(|| [("a".to_owned(), 2), ("old".to_owned(), 3)].into()),
            ..Takeover::default()
        };
        let spec = in_force(&Kanidm::new("idm", serde_json::from_value(spec).unwrap()), Some(&takeover)).spec;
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
