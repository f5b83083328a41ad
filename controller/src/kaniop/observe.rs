//! Asking Kaniop's servers, which have no agent, what they hold.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kaniward_api::finding::quote;
use kaniward_client::kanidm::Server;
use secrecy::SecretString;

use super::plan::{self, Found, blocked};
use crate::{
    kanidm::{
        Pass,
        observe::{Observed, nodes::ask_server, pods},
        provision::passwords::Logins,
    },
    runtime::failure::Failure,
};

/// A server that holds the data and what it holds, once every other is known to hold the same or nothing.
pub async fn source(
    pass: Pass<'_>,
    observed: &Observed,
    sizes: &BTreeMap<String, i32>,
    logins: &mut Logins,
    now: Timestamp,
) -> Result<(Server, Found), Failure> {
    let remedy = plan::remedy(&pass.kanidm.spec, &observed.children.stateful_sets()?);
    let fault = |name: &str, why: &str| blocked(format!("{name}: {why}. {remedy}"));
    let mut source: Option<(Server, Found)> = None;
    for name in plan::pods_in_order(pass.kanidm, sizes) {
        let pod = observed.pods.get(&name).ok_or_else(|| fault(&name, "the pod does not exist"))?;
        if let Some(path) = plan::odd_database_path(pod).filter(|_| pods::is_agentless(pod)) {
            return Err(blocked(format!(
                "{name} keeps its database in {}, where Kaniward would not look",
                quote(path)
            )));
        }
        let ask = async |token: Option<&SecretString>| {
            ask_server(pod, observed.tls.leaf.as_ref(), token).await.map_err(|why| fault(&name, &why))
        };
        // One login serves all, since every member accepts its session. A wrong password then fails only once.
        if source.is_none() {
            let node = ask(None).await?;
            // Only an empty server tells what it holds without a login.
            if node.report.database.is_some() {
                continue;
            }
            logins.open_both(pass, &observed.admin, &node.server()?, now).await.map_err(blocked)?;
        }
        let node = ask(logins.admin.as_ref()).await?;
        let Some(database) = node.report.database.clone().filter(|database| database.holds_data) else {
            continue;
        };
        let image = pod.spec.as_ref().and_then(pods::server_image).unwrap_or_default().to_owned();
        let found = Found { pod: name.clone(), database, version: node.report.version.clone(), image };
        match &source {
            Some((_, first)) => plan::check_agreement(first, &found).map_err(|why| fault(&name, &why))?,
            None => source = Some((node.server()?, found)),
        }
    }
    source.ok_or_else(|| blocked(format!("no pod holds data. {remedy}")))
}
