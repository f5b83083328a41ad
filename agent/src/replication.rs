//! Watching replication: reading every node's heartbeats, writing this node's, and deciding whether it is in sync.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kaniward_api::version::Minor;
use kaniward_certs::Certificate;
use kaniward_client::{
    Error,
    heartbeat::{Heartbeats, PROBE, Reading},
    kanidm::Server,
    roster::{Entry, Roster},
};
use kaniward_server::Health;
use tokio::{
    net::lookup_host,
    time::{Instant, sleep, timeout},
};
use tracing::{debug, warn};

use crate::heartbeats::{BEAT_PERIOD, Beats, reference};

/// How long a node may be out of sync and stay Ready. Every heartbeat takes a moment to arrive, so this allows ten of
/// Kanidm's replication polls.
const GRACE: Duration = Duration::from_secs(20);
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// A starting node serves alone only after this many checks without a peer, so that a slow peer is not taken for a dead
/// one.
const CHECKS_BEFORE_SERVING_ALONE: u32 = 2;
/// How long a node that is known to be behind waits for its peers, which may only be restarting.
const WAIT_FOR_PEERS: Duration = Duration::from_secs(15);
/// The same for a seed. Its donor has a large database, and so may need this long to restart.
const WAIT_FOR_DONOR: Duration = Duration::from_mins(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(6);
const FLUSH_POLL: Duration = Duration::from_millis(300);

/// Reads and writes heartbeats from one node.
pub struct HeartbeatClient<'a> {
    pub pod: &'a str,
    pub local: &'a Server,
    /// The certificates to accept from peers. They mount the same TLS Secret as this node.
    pub certificates: &'a [Certificate],
    pub roster: &'a Roster,
    pub heartbeats: &'a Heartbeats,
}

struct Peer {
    server: Server,
    beats: Beats,
    minor: Option<Minor>,
}

/// The heartbeats on every node, at one moment.
pub struct ClusterBeats {
    pub own: Beats,
    /// The peers that answered and accepted the token.
    peers: Vec<Peer>,
}

impl HeartbeatClient<'_> {
    fn beats(&self, pod: &str, reading: Option<&Reading>) -> Beats {
        let pods = self.roster.nodes.iter().map(|entry| entry.pod.as_str()).chain([PROBE]);
        let beat = |pod: &str| Some((pod.to_owned(), *reading?.groups.get(&self.heartbeats.group(pod))?));
        let read_only = self.roster.entry(pod).is_some_and(|entry| entry.read_only);
        Beats { pod: pod.to_owned(), read_only, values: pods.filter_map(beat).collect() }
    }

    async fn read_peer(&self, entry: &Entry) -> Option<Peer> {
        let ask = async {
            let server = Server::new(lookup_host(&entry.https).await.ok()?.next()?, self.certificates).ok()?;
            let reading = self.heartbeats.read(&server).await;
            let reading = reading.inspect_err(|error| debug!(peer = entry.pod, %error, "no answer")).ok()??;
            let minor = reading.version.as_deref().and_then(Minor::parse);
            Some(Peer { beats: self.beats(&entry.pod, Some(&reading)), server, minor })
        };
        timeout(PEER_TIMEOUT, ask).await.ok()?
    }

    pub async fn read_all(&self) -> Result<ClusterBeats, Error> {
        let others = self.roster.nodes.iter().filter(|entry| entry.pod != self.pod);
        let peers = join_all(others.map(|entry| self.read_peer(entry)).collect::<Vec<_>>()).await;
        let own = self.beats(self.pod, self.heartbeats.read(self.local).await?.as_ref());
        Ok(ClusterBeats { own, peers: peers.into_iter().flatten().collect() })
    }

    /// Writes a later value than `node` has for `pod`, even if the clock has gone back.
    async fn write_next(&self, server: &Server, node: &Beats, pod: &str) -> Result<i64, Error> {
        let beat = Timestamp::now().as_millisecond().max(node.of(pod).saturating_add(1));
        self.heartbeats.write(server, pod, beat).await.map(|()| beat)
    }

    /// Writes this node's heartbeat, unless it is read-only or its heartbeat group has not arrived yet.
    pub async fn write_own_beat(&self, own: &Beats) -> Option<i64> {
        if own.read_only || !own.values.contains_key(self.pod) {
            return None;
        }
        self.write_next(self.local, own, self.pod)
            .await
            .inspect_err(|error| warn!(%error, "cannot write a heartbeat"))
            .ok()
    }

    /// Whether a node that stays has `beat`, and so every earlier change. A read-only node counts
    /// only if no other stays, since nobody pulls from it.
    pub fn is_delivered(&self, cluster: &ClusterBeats, beat: i64) -> bool {
        let staying = || self.roster.nodes.iter().filter(|entry| !entry.leaving && entry.pod != self.pod);
        let needs_writer = staying().any(|entry| !entry.read_only);
        let has_it = |entry: &Entry| {
            cluster.peers.iter().any(|peer| peer.beats.pod == entry.pod && peer.beats.of(self.pod) >= beat)
        };
        staying().filter(|entry| !(needs_writer && entry.read_only)).any(has_it)
    }

    /// Gives the peers a moment to pull the last changes before the server stops. The heartbeat that this writes also
    /// exposes any older copy of the volume, which lacks it.
    pub async fn flush_to_peers(&self) {
        let flush = async {
            let mut cluster = self.read_all().await.ok()?;
            let beat = self.write_own_beat(&cluster.own).await?;
            while !cluster.peers.is_empty() && !self.is_delivered(&cluster, beat) {
                sleep(FLUSH_POLL).await;
                cluster = self.read_all().await.ok()?;
            }
            Some(())
        };
        timeout(FLUSH_TIMEOUT, flush).await.ok();
    }
}

impl ClusterBeats {
    /// A peer that has a later beat from this node than the node itself.
    pub fn peer_showing_rollback(&self) -> Option<&str> {
        // A node that lacks the token or its group is merely behind.
        let is_known = self.own.values.contains_key(&self.own.pod);
        let mut peers = self.peers.iter().map(|peer| &peer.beats);
        peers.find(|peer| is_known && self.own.is_rolled_back(peer)).map(|peer| peer.pod.as_str())
    }
}

/// How much a starting node is known to lack, which is how reluctant it is to serve alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Recent,
    Stale,
    /// It lacks all that has happened since a peer made its backup.
    Seed,
}

/// A time in which changes have not flowed between this node and the reference node.
struct Lag {
    since: Instant,
    /// The pod of the reference node.
    reference: String,
}

/// A value that this node has written on a peer, to see it arrive by replication.
struct Probe {
    peer: String,
    value: i64,
}

/// Whether one run of the server is in sync with its peers.
#[derive(Default)]
pub struct SyncState {
    /// It has caught up once since it started.
    has_caught_up: bool,
    out_of_sync: Option<Lag>,
    /// How far it is behind the reference node's heartbeat, beyond the one period that is normal.
    gap: Duration,
    probe: Option<Probe>,
    checks_alone: u32,
    alone_since: Option<Instant>,
    last_beat: Option<Instant>,
    /// Whether any peer answered last time.
    pub has_live_peer: bool,
}

impl SyncState {
    pub fn health(&self) -> Health {
        match &self.out_of_sync {
            Some(Lag { since, reference }) if since.elapsed() >= GRACE => {
                Err(format!("out of sync: changes do not flow between it and {reference}"))
            }
            _ if self.has_caught_up => Ok(()),
            _ => Err("not in sync yet: it is catching up with its peers".to_owned()),
        }
    }

    /// Whether its readiness may be about to change, so that the peers should be checked again soon.
    pub fn is_unsettled(&self) -> bool {
        self.out_of_sync.as_ref().map_or(!self.has_caught_up, |lag| lag.since.elapsed() < GRACE)
    }

    pub fn lag(&self) -> Duration {
        self.out_of_sync.as_ref().map_or(Duration::ZERO, |lag| lag.since.elapsed().max(self.gap))
    }

    /// For a node that has no peers, or no heartbeat token to check them with.
    pub fn assume_in_sync(&mut self) {
        *self = Self { has_caught_up: true, ..Self::default() };
    }

    pub async fn update(
        &mut self,
        client: &HeartbeatClient<'_>,
        mut cluster: ClusterBeats,
        minor: Option<Minor>,
        age: Age,
    ) {
        self.has_live_peer = !cluster.peers.is_empty();
        self.alone_since = (!self.has_live_peer).then(|| self.alone_since.unwrap_or_else(Instant::now));
        let is_behind = self.health().is_err() && (age != Age::Recent || self.out_of_sync.is_some());
        let patience = if age == Age::Seed { WAIT_FOR_DONOR } else { WAIT_FOR_PEERS };
        if is_behind && self.alone_since.is_some_and(|since| since.elapsed() < patience) {
            return;
        }
        // Different minors do not replicate, and waiting for that would halt every upgrade.
        cluster.peers.retain(|peer| peer.minor == minor);
        let mut nodes: Vec<_> = cluster.peers.iter().map(|peer| &peer.beats).chain([&cluster.own]).collect();
        nodes.sort_by_key(|node| client.roster.nodes.iter().position(|entry| entry.pod == node.pod));
        let best = reference(&nodes).filter(|best| best.pod != client.pod);
        let mut out_of_sync_with = best.filter(|best| !cluster.own.is_in_sync_with(best));

        if !self.has_caught_up {
            nodes.retain(|node| node.pod != client.pod);
            let target = best.or_else(|| reference(&nodes));
            if let Some(peer) = target.and_then(|target| cluster.peers.iter().find(|peer| peer.beats.pod == target.pod))
            {
                let grace = if age == Age::Seed { WAIT_FOR_DONOR } else { GRACE };
                let has_waited = self.out_of_sync.as_ref().is_some_and(|lag| lag.since.elapsed() >= grace);
                // The reference node itself serves after the grace period even if the probe never arrives, or no node
                // would.
                let may_serve =
                    self.has_probe_arrived(client, &cluster.own, peer).await || (best.is_none() && has_waited);
                self.has_caught_up = may_serve && out_of_sync_with.is_none();
                out_of_sync_with = Some(&peer.beats).filter(|_| !self.has_caught_up);
            } else {
                self.checks_alone += 1;
                self.has_caught_up = self.checks_alone >= CHECKS_BEFORE_SERVING_ALONE;
            }
        }
        let since = self.out_of_sync.as_ref().map_or_else(Instant::now, |lag| lag.since);
        self.out_of_sync = out_of_sync_with.map(|reference| Lag { since, reference: reference.pod.clone() });
        self.gap = out_of_sync_with
            .map(|reference| cluster.own.gap_to(reference).saturating_sub(BEAT_PERIOD))
            .unwrap_or_default();

        let is_due = self.last_beat.is_none_or(|last| last.elapsed() >= BEAT_PERIOD);
        if is_due && self.health().is_ok() && client.write_own_beat(&cluster.own).await.is_some() {
            self.last_beat = Some(Instant::now());
        }
    }

    /// Whether a value written on `peer` since this server started has arrived here. The first call writes it.
    /// Heartbeats are too rare to show this: a node that was away for seconds has missed none, yet may have missed a
    /// write.
    async fn has_probe_arrived(&mut self, client: &HeartbeatClient<'_>, own: &Beats, peer: &Peer) -> bool {
        match &self.probe {
            _ if !peer.beats.values.contains_key(PROBE) => true,
            // Another starting node may have overwritten it, which does just as well.
            Some(probe) if probe.peer == peer.beats.pod => own.of(PROBE) >= peer.beats.of(PROBE).min(probe.value),
            _ => {
                match client.write_next(&peer.server, &peer.beats, PROBE).await {
                    Ok(value) => self.probe = Some(Probe { peer: peer.beats.pod.clone(), value }),
                    Err(error) => warn!(%error, peer = peer.beats.pod, "cannot write the probe"),
                }
                false
            }
        }
    }
}
