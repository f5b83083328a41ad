//! The `server.toml` that the server is started with: the pod's own settings, and the peers that
//! suit what the node is doing.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZero,
    thread::available_parallelism,
};

use kaniward_client::roster::{Link, Roster};
use serde::Deserialize;
use toml::{Table, Value};

/// Kanidm has a thread for each CPU, and lets all but one of them read. With two CPUs, no login would be answered for
/// the seconds that it takes to read a large directory.
const MIN_THREADS: u16 = 4;

/// What a server is running for. In every mode but `Serving`, it listens for HTTPS on loopback only, so no client
/// reaches it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Serving,
    /// It is being removed, and runs only so that its peers can pull its last changes.
    Leaving,
    /// It has no peers, so that a copied volume stays as it was found.
    Isolated,
    /// It is being refreshed from this peer. No other is configured, because Kanidm would pick any of them, even an
    /// empty one.
    Refreshing(Link),
}

/// Why there is no `server.toml`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read server.toml: {0}")]
    Read(#[from] toml::de::Error),
    #[error("cannot write server.toml: {0}")]
    Write(#[from] toml::ser::Error),
}

/// What the controller has configured for one pod.
#[derive(Clone)]
pub struct Config {
    settings: String,
    /// How many the container may use.
    cpus: usize,
    pub roster: Roster,
    pub links: Vec<Link>,
    pub digest: String,
}

/// The settings of `server.toml` that the agent needs in order to talk to the server.
#[derive(Deserialize)]
pub struct Endpoint {
    pub domain: String,
    bindaddress: SocketAddr,
}

impl Endpoint {
    /// Where the server answers HTTPS, seen from inside its pod.
    pub fn local_address(&self) -> SocketAddr {
        let loopback: IpAddr = match self.bindaddress.ip() {
            address if !address.is_unspecified() => address,
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        SocketAddr::new(loopback, self.bindaddress.port())
    }
}

impl Config {
    pub fn new(pod: &str, settings: String, roster: Roster) -> Self {
        let cpus = available_parallelism().map_or(1, NonZero::get);
        Self { links: roster.links(pod), digest: roster.config_digest(pod, &settings), settings, cpus, roster }
    }

    pub fn endpoint(&self) -> Result<Endpoint, Error> {
        Ok(toml::from_str(&self.settings)?)
    }

    /// The text of `server.toml`. It never sets `automatic_refresh`, because with that one empty peer can erase every
    /// node.
    pub fn render(&self, mode: &Mode) -> Result<String, Error> {
        let mut file: Table = toml::from_str(&self.settings)?;
        if self.cpus < MIN_THREADS.into() {
            file.insert("thread_count".to_owned(), i64::from(MIN_THREADS).into());
        }
        if *mode != Mode::Serving {
            file.insert("bindaddress".to_owned(), self.endpoint()?.local_address().to_string().into());
            file.remove("ldapbindaddress");
        }
        if let Some(Value::Table(replication)) = file.get_mut("replication") {
            replication.extend(self.links_in(mode).into_iter().map(agreement));
        }
        Ok(toml::to_string(&file)?)
    }

    /// The host and port of each peer that the server pulls from.
    pub fn suppliers(&self, mode: &Mode) -> Vec<String> {
        self.links_in(mode).into_iter().filter(|link| link.pulls).map(|link| link.address).collect()
    }

    fn links_in(&self, mode: &Mode) -> Vec<Link> {
        match mode {
            Mode::Serving | Mode::Leaving => self.links.clone(),
            Mode::Isolated => vec![],
            Mode::Refreshing(supplier) => vec![Link { pulls: true, supplies: false, ..supplier.clone() }],
        }
    }
}

/// One peer as an entry of the `[replication]` table.
fn agreement(link: Link) -> (String, Value) {
    let (type_, key) = match (link.pulls, link.supplies) {
        (true, true) => ("mutual-pull", "partner_cert"),
        (true, false) => ("pull", "supplier_cert"),
        (false, _) => ("allow-pull", "consumer_cert"),
    };
    let fields = [("type".to_owned(), type_.into()), (key.to_owned(), link.certificate.into())];
    (format!("repl://{}", link.address), Value::Table(Table::from_iter(fields)))
}

#[cfg(test)]
mod tests {
    use kaniward_client::roster::Entry;

    use super::*;

    fn rendered(mode: &Mode) -> Table {
        rendered_for(8, mode)
    }

    fn rendered_for(cpus: usize, mode: &Mode) -> Table {
        let entry = |pod: &str, read_only| Entry {
            pod: pod.to_owned(),
            replication: format!("{pod}:1"),
            certificate: Some(pod.to_uppercase()),
            read_only,
            ..Entry::default()
        };
        let unknown = Entry { certificate: None, ..entry("new", false) };
        let roster = Roster {
            nodes: vec![entry("own", false), entry("rw", false), entry("ro", true), unknown],
            ..Roster::default()
        };
        let settings = "domain = 'a'\nbindaddress = '[::]:8443'\nldapbindaddress = '[::]:3636'\n[replication]";
        Config { cpus, ..Config::new("own", settings.to_owned(), roster) }.render(mode).unwrap().parse().unwrap()
    }

    #[test]
    fn a_serving_node_pulls_from_writers_and_supplies_everyone() {
        let expected = toml::toml! {
            domain = "a"
            bindaddress = "[::]:8443"
            ldapbindaddress = "[::]:3636"
            [replication]
            "repl://rw:1" = { type = "mutual-pull", partner_cert = "RW" }
            "repl://ro:1" = { type = "allow-pull", consumer_cert = "RO" }
        };
        assert_eq!(rendered(&Mode::Serving), expected);
        assert_eq!(rendered(&Mode::Leaving)["replication"], expected["replication"]);
    }

    #[test]
    fn a_server_with_few_cpus_gets_more_threads() {
        let threads = [1, 2, 4].map(|cpus| rendered_for(cpus, &Mode::Serving).get("thread_count").cloned());
        assert_eq!(threads, [Some(4.into()), Some(4.into()), None]);
    }

    #[test]
    fn a_node_that_is_refreshed_has_one_supplier_and_no_clients() {
        let supplier = Link { address: "ro:1".to_owned(), certificate: "RO".to_owned(), pulls: false, supplies: true };
        let expected = toml::toml! {
            domain = "a"
            bindaddress = "[::1]:8443"
            [replication]
            "repl://ro:1" = { type = "pull", supplier_cert = "RO" }
        };
        assert_eq!(rendered(&Mode::Refreshing(supplier)), expected);
        assert_eq!(rendered(&Mode::Isolated)["replication"], Value::Table(Table::new()));
    }
}
