//! Replacing the database with a supplier's, by Kanidm's own refresh.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use kaniward_archive::ServerIdentity;
use kaniward_client::{agent::Database, roster::Link};
use tokio::{net::TcpStream, task::block_in_place, time::timeout};
use tracing::{info, warn};

use super::Supervisor;
use crate::{
    config::Mode,
    kanidmd::Kanidmd,
    request::{Refusal, failed},
    volume::{self, Keep},
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

impl Supervisor {
    /// A copy is made first, and unless the result is accepted here, the next start puts that copy back.
    pub(super) async fn refresh(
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

        self.report_activity("copying its old database");
        self.stop_for_refill().await?;
        if let Err(error) = block_in_place(|| volume::begin_refresh(&self.settings.paths)) {
            if !old.holds_data {
                return Err(failed(format!("cannot write to the data volume: {error}")));
            }
            warn!(%error, "cannot copy the database, so it is moved aside instead");
            return self.set_aside(Keep::Always).await;
        }
        let pulled = self.pull(old, supplier, domain_uuid).await;
        self.stop_server("the server is restarting").await.map_err(failed)?;

        let keep = Keep::when_replaced(old, &pulled?.domain_uuid);
        block_in_place(|| volume::finish_refresh(&self.settings.paths, keep, Timestamp::now())).map_err(failed)?;
        self.accept_new_database(ticket, false);
        Ok(())
    }

    async fn pull(&mut self, old: &Database, supplier: Link, domain_uuid: Option<&str>) -> Result<Database, Refusal> {
        let address = supplier.address.clone();
        let mode = Mode::Refreshing(supplier);
        let server = self.start_and_wait(mode.clone()).await?;
        let name = server.domain_name.clone();
        let socket = server.socket.clone();
        self.report_activity(format!("receiving the database of {address}"));
        if socket.refresh().await.is_err() {
            if !self.has_refreshed_after_all(old).await? {
                return Err(failed(format!(
                    "{address} did not supply its database. It must list this node's certificate, run the same minor \
                     version, and send all of it within 5 s"
                )));
            }
            info!("the refresh has finished, although Kanidm did not confirm it");
            self.start_and_wait(mode).await?;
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

    /// Kanidm answers a slow refresh just as it does a failed one, and shows the new domain before it has committed it.
    /// So the server is left to finish and exit. A refresh that was committed has given it another id.
    async fn has_refreshed_after_all(&mut self, old: &Database) -> Result<bool, Refusal> {
        self.report_activity("applying the database that it has received");
        self.mark_unready("it is being refreshed");
        if let Some(process) = self.process.take() {
            process.stop_when_done().await.map_err(failed)?;
        }
        let paths = &self.settings.paths;
        let before = self.server_uuid(old, &volume::copy_before_refresh(paths)).await.map_err(failed)?;
        let after = self.server_uuid(old, &paths.data).await.map_err(failed)?;
        Ok(before != after)
    }

    async fn server_uuid(&self, database: &Database, folder: &Path) -> Result<String, String> {
        let kanidmd =
            Kanidmd::offline(&self.settings.kanidmd, &database.domain_name, folder, &self.settings.paths.run)?;
        Ok(kanidmd.back_up(ServerIdentity::read).await?.0.uuid)
    }
}
