//! Carrying out the controller's orders. Each first checks the state that it expects.

use std::time::Duration;

use jiff::Timestamp;
use kaniward_api::layout::is_file_name;
use kaniward_client::agent::{Database, Order, Outcome};
use tokio::{task::block_in_place, time::sleep};
use tracing::info;

use super::{Supervisor, TICK, state::OrderFailure};
use crate::{
    backup::LiveBackup,
    config::Mode,
    disk,
    process::Process,
    request::{Refusal, failed},
    volume::{self, Keep},
    volume_state::Record,
    watchdog,
};

const FIRST_RETRY: Duration = Duration::from_secs(2);

/// What has become of an order.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(super) enum Execution {
    Done(Outcome),
    /// It is done once this backup has been made, which happens beside the supervisor's loop.
    Background(LiveBackup),
}

impl Supervisor {
    pub(super) async fn execute(&mut self, order: Order) -> Result<Execution, Refusal> {
        info!(?order, "received an order");
        self.read_mounted_files();
        let is_disruptive = matches!(
            order,
            Order::Refresh { .. } | Order::Seed { .. } | Order::RenewCertificate { .. } | Order::Restore { .. }
        );
        let is_refresh = matches!(order, Order::Refresh { .. });
        let outcome = self.dispatch(order).await;
        self.activity = None;
        match &outcome {
            Err(Refusal::Failed(reason)) if is_disruptive => {
                self.last_failure.reason.clone_from(reason);
                self.last_failure.retry.fail(FIRST_RETRY);
                self.last_failure.was_refresh = is_refresh;
            }
            Ok(_) if is_disruptive => self.last_failure = OrderFailure::default(),
            _ => {}
        }
        outcome
    }

    async fn dispatch(&mut self, order: Order) -> Result<Execution, Refusal> {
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
                return Ok(Execution::Background(self.prepare_backup(domain_uuid, None).await?));
            }
            Order::BackUp { file, .. } if !is_file_name(&file) => return Err(failed("that is not a file name")),
            Order::BackUp { domain_uuid, file } => {
                return Ok(Execution::Background(self.prepare_backup(domain_uuid, Some(file)).await?));
            }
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
                self.set_aside(Keep::Always).await?;
                self.record_ticket(ticket);
            }
            Order::Refresh { database, supplier, domain_uuid, ticket } => {
                self.check_holds(&database).await?;
                self.refresh(&database, supplier, domain_uuid.as_deref(), ticket).await?;
            }
            Order::Seed { database, seed, ticket } => self.seed(&database, &seed, ticket).await?,
        }
        Ok(Execution::Done(outcome))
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

    pub(super) async fn check_holds(&mut self, expected: &Database) -> Result<(), Refusal> {
        self.server_in_domain(&expected.domain_uuid).await?;
        if self.database.as_ref() == Ok(expected) {
            Ok(())
        } else {
            Err(Refusal::Stale("the node holds data by now".to_owned()))
        }
    }

    /// Stops a server whose database is about to be replaced with a peer's.
    pub(super) async fn stop_for_refill(&mut self) -> Result<(), Refusal> {
        const REASON: &str = "it is being refreshed";
        // One that serves is not given up for a second database that would leave it no room to write. One that does not
        // serve has nothing to lose by trying.
        if self.health().is_ok() {
            let usage = disk::usage(&self.settings.paths).map_err(failed)?;
            usage
                .check_room(usage.database)
                .map_err(|why| failed(format!("there is no room for a second database: {why}")))?;
        }
        if self.mark_unready(REASON) {
            self.drain().await;
            self.flush_to_peers().await;
        }
        self.stop_server(REASON).await.map_err(failed)
    }

    /// Says how far a long order is, for the Kanidm's status.
    pub(super) fn report_activity(&mut self, activity: impl Into<String>) {
        let activity = activity.into();
        info!("{activity}");
        self.activity = Some(activity);
        self.publish();
    }

    fn record_ticket(&mut self, ticket: Option<String>) {
        self.volume_state.change(|record| record.ticket = ticket.or(record.ticket.take()));
    }

    /// Notes that an order has just put this database there, so that it is not taken for a copy.
    pub(super) fn accept_new_database(&mut self, ticket: Option<String>, is_behind: bool) {
        self.volume_state.reset(Record { is_behind, ticket, ..Record::default() }, self.epoch().cloned());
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

    /// Starts the server if it is stopped, and waits until it answers, ends or stalls.
    pub(super) async fn start_and_wait(&mut self, mode: Mode) -> Result<&Process, Refusal> {
        if self.process.is_none() {
            self.start_server(mode).await;
        }
        let stalled = watchdog::stalled(self.process.as_ref().and_then(Process::id));
        let answered = async {
            while self.database.is_err() && self.process.as_mut().is_some_and(Process::is_alive) {
                sleep(TICK).await;
                self.examine().await;
            }
        };
        tokio::select! {
            () = answered => {}
            () = stalled => {}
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

    pub(super) async fn set_aside(&mut self, keep: Keep) -> Result<(), Refusal> {
        self.stop_server("moving the database aside").await.map_err(failed)?;
        let paths = &self.settings.paths;
        block_in_place(|| volume::undo_refresh(paths).and_then(|()| volume::set_aside(paths, keep, Timestamp::now())))
            .map_err(failed)?;
        self.volume_state.reset(Record { empty: true, ..Record::default() }, None);
        self.start_retry.reset();
        Ok(())
    }
}
