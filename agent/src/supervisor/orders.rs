//! Carrying out the controller's orders. Each first checks the state that it expects.

use std::time::Duration;

use jiff::Timestamp;
use kaniward_api::layout::is_file_name;
use kaniward_client::{
    agent::{Database, Order, Outcome},
    roster::Link,
};
use tokio::{
    net::TcpStream,
    task::block_in_place,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{Supervisor, TICK};
use crate::{
    config::Mode,
    process::Process,
    request::{Refusal, failed},
    volume,
};

const START_TIMEOUT: Duration = Duration::from_mins(1);
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// Kanidm reports a refresh as failed after 15 s, and goes on with it.
const KANIDM_REFRESH_TIMEOUT: Duration = Duration::from_secs(14);
const SLOW_REFRESH_TIMEOUT: Duration = Duration::from_mins(5);

impl Supervisor {
    pub(super) async fn execute(&mut self, order: Order) -> Result<Outcome, Refusal> {
        info!(?order, "received an order");
        self.read_mounted_files();
        let is_disruptive =
            matches!(order, Order::Refresh { .. } | Order::RenewCertificate { .. } | Order::Restore { .. });
        let outcome = self.dispatch(order).await;
        match &outcome {
            Err(Refusal::Failed(reason)) if is_disruptive => {
                self.last_failure.reason.clone_from(reason);
                self.last_failure.retry.fail(FIRST_RETRY);
            }
            Ok(_) if is_disruptive => self.last_failure.retry.reset(),
            _ => {}
        }
        outcome
    }

    async fn dispatch(&mut self, order: Order) -> Result<Outcome, Refusal> {
        let mut outcome = Outcome::default();
        match order {
            Order::RecoverAccount { account, domain_uuid } => {
                let socket = &self.server_in_domain(&domain_uuid).await?.socket;
                let password = socket.recover_account(account.name()).await.map_err(failed)?;
                outcome.password = Some(password);
                self.examine().await;
            }
            Order::CheckUpgrade => {
                outcome.objections = self.server()?.socket.upgrade_objections().await.map_err(failed)?;
            }
            Order::CheckReferences { domain_uuid } => {
                self.backups.references_asked = Some(Timestamp::now());
                self.export(&domain_uuid).await?;
            }
            Order::BackUp { file, .. } if !is_file_name(&file) => return Err(failed("that is not a file name")),
            Order::BackUp { domain_uuid, file } => self.back_up(&domain_uuid, &file).await?,
            Order::Restore { epoch, checksum } => self.restore(epoch, &checksum).await?,
            Order::Restart { config } => self.stop_unless_running(&config).await?,
            Order::RenewCertificate { config, certificate } => {
                self.renew_replication_certificate(&config, &certificate).await?;
            }
            Order::Trust { domain_uuid } => {
                self.server_in_domain(&domain_uuid).await?;
                self.volume_state.trust();
                self.join_epoch();
                self.peers.is_trusted = true;
                self.stop_server("the server is restarting").await.map_err(failed)?;
            }
            Order::SetAside { domain_uuid, ticket } => {
                match domain_uuid {
                    Some(domain_uuid) => drop(self.server_in_domain(&domain_uuid).await?),
                    None if self.start_retry.is_failing() => {}
                    None => return Err(Refusal::Stale("the server is not failing".to_owned())),
                }
                self.set_aside().await?;
                self.record_ticket(ticket);
            }
            Order::Refresh { database, supplier, domain_uuid, ticket } => {
                self.server_in_domain(&database.domain_uuid).await?;
                if self.database.as_ref() != Ok(&database) {
                    return Err(Refusal::Stale("the node holds data by now".to_owned()));
                }
                self.refresh(&database, supplier, domain_uuid.as_deref(), ticket).await?;
            }
        }
        Ok(outcome)
    }

    fn server(&self) -> Result<&Process, Refusal> {
        let reason = || self.database.clone().err().unwrap_or_default();
        self.process.as_ref().filter(|_| self.database.is_ok()).ok_or_else(|| Refusal::Stale(reason()))
    }

    /// The server, if it is in this domain right now.
    pub(super) async fn server_in_domain(&mut self, domain_uuid: &str) -> Result<&Process, Refusal> {
        self.examine().await;
        match &self.database {
            Ok(database) if database.domain_uuid != domain_uuid => {
                Err(Refusal::Stale(format!("the node's domain is {}", database.domain_uuid)))
            }
            _ => self.server(),
        }
    }

    fn record_ticket(&mut self, ticket: Option<String>) {
        self.volume_state.change(|record| record.ticket = ticket.or(record.ticket.take()));
    }

    /// Notes that an order has just put this database there, so that it is not taken for a copy.
    pub(super) fn accept_new_database(&mut self, ticket: Option<String>) {
        self.volume_state.reset(false, self.epoch().cloned(), ticket);
        self.backups.references = None;
        self.peers.is_trusted = true;
    }

    async fn stop_unless_running(&mut self, config: &str) -> Result<(), Refusal> {
        if self.mounted.config.as_ref().is_none_or(|mounted| mounted.digest != config) {
            return Err(Refusal::Stale("that configuration has not reached the pod".to_owned()));
        }
        if self.process.as_ref().is_some_and(|process| process.config_digest != config || process.stale_certificate) {
            self.stop_server("restarting with a new configuration").await.map_err(failed)?;
        }
        Ok(())
    }

    /// Starts the server if it is stopped, and waits until it answers.
    async fn start_and_wait(&mut self, mode: Mode) -> Result<&Process, Refusal> {
        if self.process.is_none() {
            self.start_server(mode).await;
        }
        let start = Instant::now();
        while self.database.is_err()
            && start.elapsed() < START_TIMEOUT
            && self.process.as_mut().is_some_and(Process::is_alive)
        {
            sleep(TICK).await;
            self.examine().await;
        }
        self.server().map_err(|_| failed("the server did not start; the pod's log has the reason"))
    }

    async fn renew_replication_certificate(&mut self, config: &str, certificate: &str) -> Result<(), Refusal> {
        let old = self.server()?.identity.clone();
        if old.as_ref().is_none_or(|old| old.to_base64url() != certificate) {
            return Err(Refusal::Stale("the node has another certificate".to_owned()));
        }
        // The new certificate gets its name from the configuration that is running.
        self.stop_unless_running(config).await?;
        self.start_and_wait(self.mode()).await?.socket.renew_replication_certificate().await;
        self.stop_server("restarting with a new replication certificate").await.map_err(failed)?;
        let is_renewed = self.start_and_wait(self.mode()).await?.identity != old;
        is_renewed.then_some(()).ok_or_else(|| failed("Kanidm kept its old certificate; its log has the reason"))
    }

    pub(super) async fn set_aside(&mut self) -> Result<(), Refusal> {
        self.stop_server("moving the database aside").await.map_err(failed)?;
        let paths = &self.settings.paths;
        block_in_place(|| volume::undo_refresh(paths).and_then(|()| volume::set_aside(paths, Timestamp::now())))
            .map_err(failed)?;
        self.volume_state.reset(true, None, None);
        self.start_retry.reset();
        Ok(())
    }

    /// Replaces the database with the supplier's. A copy is made first, and unless the result is accepted here, the
    /// next start puts that copy back.
    async fn refresh(
        &mut self,
        old: &Database,
        supplier: Link,
        domain_uuid: Option<&str>,
        ticket: Option<String>,
    ) -> Result<(), Refusal> {
        // The supplier is dialled first, because Kanidm would hang on a name that does not resolve, and gives no reason
        // for any failure.
        let dialled = timeout(DIAL_TIMEOUT, TcpStream::connect(&supplier.address)).await;
        let dialled = dialled.unwrap_or_else(|elapsed| Err(elapsed.into()));
        drop(dialled.map_err(|error| failed(format!("cannot reach {}: {error}", supplier.address)))?);

        self.stop_server("it is being refreshed").await.map_err(failed)?;
        if let Err(error) = block_in_place(|| volume::begin_refresh(&self.settings.paths)) {
            if !old.holds_data {
                return Err(failed(format!("cannot write to the data volume: {error}")));
            }
            warn!(%error, "cannot copy the database, so it is moved aside instead");
            return self.set_aside().await;
        }
        let pulled = self.pull(old, supplier, domain_uuid).await;
        self.stop_server("the server is restarting").await.map_err(failed)?;
        let new = pulled?;

        let keep = match old {
            Database { holds_data: false, .. } => volume::Keep::Never,
            _ if old.domain_uuid == new.domain_uuid => volume::Keep::Recent,
            _ => volume::Keep::Always,
        };
        block_in_place(|| volume::finish_refresh(&self.settings.paths, keep, Timestamp::now())).map_err(failed)?;
        self.accept_new_database(ticket);
        Ok(())
    }

    async fn pull(&mut self, old: &Database, supplier: Link, domain_uuid: Option<&str>) -> Result<Database, Refusal> {
        let address = supplier.address.clone();
        let server = self.start_and_wait(Mode::Refreshing(supplier)).await?;
        let socket = server.socket.clone();
        let name = server.domain_name.clone();
        let start = Instant::now();
        let mut has_arrived = socket.refresh().await.is_ok();
        // After Kanidm has timed out, a change of domain UUID is the only sign that the refresh has finished.
        let may_be_late = start.elapsed() >= KANIDM_REFRESH_TIMEOUT && domain_uuid != Some(&old.domain_uuid);
        while !has_arrived && may_be_late && start.elapsed() < SLOW_REFRESH_TIMEOUT {
            sleep(TICK * 4).await;
            has_arrived = socket.domain().await.map_err(failed)?.uuid != old.domain_uuid;
        }
        if !has_arrived {
            return Err(failed(format!(
                "{address} did not supply its database. It must list this node's certificate, and run the same minor version"
            )));
        }
        self.examine().await;
        let new = self.database.clone().map_err(failed)?;
        match domain_uuid {
            _ if !new.holds_data => Err(failed(format!("{address} holds no data"))),
            _ if new.domain_name != name => {
                Err(failed(format!("{address} holds the domain {}, not {name}", new.domain_name)))
            }
            Some(uuid) if uuid != new.domain_uuid => {
                Err(failed(format!("{address} holds domain {}, not {uuid}", new.domain_uuid)))
            }
            _ => Ok(new),
        }
    }
}
