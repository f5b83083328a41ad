//! The controller's own service account, and that of the agents with their heartbeat groups.
//!
//! Other clusters may share the domain, so every name starts with a digest of which cluster this is.

use kaniward_api::identity::{
    Purpose,
    reserved::{CLUSTER_DIGITS, OWN_PREFIX},
};
use kaniward_certs::digest;
use kaniward_client::{
    agent::Account,
    heartbeat::{Heartbeats, PROBE},
    kanidm::{
        Server,
        builtin::{DOMAIN_ADMINS, IDM_ADMINS, RECYCLE_BIN_ADMINS, SYSTEM_ADMINS},
        entries, groups,
    },
};
use secrecy::SecretString;

use super::{passwords::Logins, service_accounts};
use crate::{
    connection::Session,
    kanidm::{
        context::Pass,
        plan::accounts::{self, NO_TOKEN, Repair},
        secrets::TokenSecret,
        state::ClusterState,
    },
    runtime::{Error, conditions::Blocker},
};

const TOKEN: (&str, Purpose) = ("kaniward", Purpose::Readwrite);
/// The groups of the controller's account, and the administrator who can put it into each.
const GROUPS: [(&str, Account); 3] =
    [(IDM_ADMINS, Account::IdmAdmin), (DOMAIN_ADMINS, Account::Admin), (RECYCLE_BIN_ADMINS, Account::Admin)];

/// The controller's own account, and a session as it.
pub struct Operator {
    pub account: String,
    pub session: Session,
}

/// Makes whatever the controller's own account lacks, which takes the administrators' sessions.
pub async fn ensure(
    pass: Pass<'_>,
    secret: &mut TokenSecret,
    server: Server,
    logins: &Logins,
) -> Result<Result<Operator, Blocker>, Error> {
    if let Some(blocker) = secret.0.not_ours() {
        return Ok(Err(blocker.clone()));
    }
    let account = account_name(pass).await?;
    // A Secret that was restored from another cluster has the token of that cluster's account.
    let stored = secret.operator_token().filter(|_| secret.operator_account().as_ref() == Some(&account));
    let mut session = Session::new(pass.context.kube.clone(), server, stored.clone().unwrap_or_default());
    let entry = if stored.is_some() { session.query(entries::whoami()).await? } else { None };

    let repair = accounts::repair(entry.as_ref(), &GROUPS.map(|(group, _)| group));
    if repair != Repair::Nothing {
        let Some((admin, idm_admin)) = logins.admin.clone().zip(logins.idm_admin.clone()) else {
            let message = "Kaniward needs both admin passwords once, to give itself an API token. Until then it \
                           manages no identity, and cannot tell whether the servers are in sync";
            return Ok(Err(Blocker::new(NO_TOKEN, message)));
        };
        let admin = session.acting_as(admin);
        let idm_admin = session.acting_as(idm_admin);
        // Whoever manages the account can take its rights, so the manager must have more than idm_admin does.
        service_accounts::ensure(pass, &idm_admin, &account, SYSTEM_ADMINS).await?;
        for (group, manager) in GROUPS {
            let manager = if manager == Account::Admin { &admin } else { &idm_admin };
            manager.execute(groups::add_member(group, &account)).await?;
        }
        if repair == Repair::Everything {
            let store = async |token: &SecretString| secret.store_operator(pass, &account, token).await;
            session = session.acting_as(service_accounts::replace_token(pass, &admin, &account, TOKEN, store).await?);
        }
    }
    Ok(Ok(Operator { account, session }))
}

/// Makes the agents' account and their heartbeat groups.
pub async fn ensure_heartbeats(
    pass: Pass<'_>,
    secret: &mut TokenSecret,
    operator: &Operator,
    state: &ClusterState,
) -> Result<(), Error> {
    let session = &operator.session;
    let account = format!("{}-agents", operator.account);
    let heartbeats = Heartbeats { prefix: format!("{}-beat", operator.account), token: SecretString::default() };
    let has_token = match secret.heartbeats().filter(|stored| stored.prefix == heartbeats.prefix) {
        Some(stored) => session.acting_as(stored.token).is_valid().await?,
        None => false,
    };
    if !has_token {
        service_accounts::ensure(pass, session, &account, IDM_ADMINS).await?;
    }

    // A kept claim keeps its group, whose heartbeat is what would show the volume to be an older copy.
    let pods = state.with_volumes().map(|node| node.name.as_str()).chain([PROBE]);
    let wanted = pods.map(|pod| heartbeats.group(pod)).collect();
    let found = session.query(groups::search(&heartbeats.prefix)).await?;
    let changes = accounts::heartbeat_groups(&heartbeats.prefix, wanted, &found);
    for group in changes.delete {
        session.execute(groups::delete(group)).await?;
    }
    for group in changes.create {
        session.execute(groups::create(&group, &account)).await?;
    }

    if !has_token {
        let store = async |token: &SecretString| {
            secret.store_heartbeats(pass, &Heartbeats { token: token.clone(), ..heartbeats }).await
        };
        service_accounts::replace_token(pass, session, &account, TOKEN, store).await?;
    }
    Ok(())
}

async fn account_name(pass: Pass<'_>) -> Result<String, Error> {
    let cluster = digest([pass.context.cluster_id().await?, pass.namespace(), pass.kanidm.names().0]);
    Ok(format!("{OWN_PREFIX}{cluster:.CLUSTER_DIGITS$}"))
}
