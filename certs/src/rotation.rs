//! Rotating a CA that several servers share, without a moment in which one is not trusted.
//!
//! ```text
//! old CA  |-------- signs --------|---- trusted ----|
//! new CA              |-- trusted |-------- signs ----------
//!                     ^ 2/3 of old ^ published for `settle`
//! ```

use jiff::{SignedDuration, Timestamp};

use crate::{Authority, Certificate, Error};

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";

/// The timing of a rotation. Everything follows from the life of a CA.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// How long a CA is valid.
    pub authority_lifetime: SignedDuration,
}

impl Schedule {
    /// How long a leaf is valid.
    pub fn leaf_lifetime(self) -> SignedDuration {
        (self.authority_lifetime / 2).min(SignedDuration::from_hours(30 * 24))
    }

    /// How long every API server is given to learn of a published CA before it signs.
    pub fn settle(self) -> SignedDuration {
        (self.authority_lifetime / 12).min(SignedDuration::from_secs(15))
    }

    /// How long a lost CA stays trusted: until every server has surely moved off it.
    fn handover(self) -> SignedDuration {
        self.settle() * 4
    }
}

/// The CAs that are trusted now.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Keyring {
    /// Those that can sign, oldest first.
    authorities: Vec<Authority>,
    /// Those whose keys are gone, but whose leaves may still be in use.
    inherited: Vec<Certificate>,
}

impl Keyring {
    /// Reads [`Self::authorities_pem`] and [`Self::bundle_pem`]. What is damaged counts as lost.
    pub fn from_pem(authorities: &[u8], bundle: &[u8]) -> Self {
        let text = String::from_utf8_lossy(authorities);
        let parse = |rest| Authority::from_pem(&format!("{BEGIN}{rest}")).ok();
        let authorities: Vec<_> = text.split(BEGIN).skip(1).filter_map(parse).collect();
        let mut inherited = Certificate::all_from_pem(bundle).unwrap_or_default();
        inherited.retain(|certificate| authorities.iter().all(|known| known.certificate != *certificate));
        Self { authorities, inherited }
    }

    /// The CAs that can sign, with their keys.
    pub fn authorities_pem(&self) -> String {
        self.authorities.iter().map(Authority::to_pem).collect()
    }

    /// What clients must trust.
    pub fn bundle_pem(&self) -> String {
        let own = self.authorities.iter().map(|authority| &authority.certificate);
        self.inherited.iter().chain(own).map(Certificate::to_pem).collect()
    }

    /// The keyring as it should be at `now`, given what clients trust at the moment.
    pub fn advance(mut self, published: &[Certificate], schedule: Schedule, now: Timestamp) -> Result<Self, Error> {
        // One that is not valid yet stays: it may come from a replica whose clock is ahead.
        self.authorities.retain(|authority| now < authority.certificate.not_after);
        let newest = self.authorities.last().map(|authority| authority.certificate.clone());
        match &newest {
            None => self.inherited = published.to_vec(),
            Some(newest) if now.duration_since(newest.issued_at()) > schedule.handover() => self.inherited.clear(),
            Some(_) => {}
        }
        self.inherited.retain(|certificate| certificate.is_valid_at(now));
        if self.authorities.iter().all(|authority| authority.certificate.is_due(now)) {
            self.authorities.push(Authority::generate("kaniward", now, schedule.authority_lifetime)?);
        }
        Ok(self)
    }

    /// The CA that a server's leaf should come from. `None` means to keep the leaf in use: its CA, `current`, has lost
    /// its key but is still trusted, and no other has settled yet.
    pub fn signer(
        &self,
        current: Option<&Certificate>,
        trust: &Trust,
        schedule: Schedule,
        now: Timestamp,
    ) -> Option<&Authority> {
        let valid = || self.authorities.iter().filter(|authority| authority.certificate.is_valid_at(now));
        let trusted_for = |certificate: &Certificate| trust.since(certificate).map(|since| now.duration_since(since));
        let settled =
            |authority: &&Authority| trusted_for(&authority.certificate).is_some_and(|time| time >= schedule.settle());

        if let Some(authority) = valid().rfind(settled) {
            return Some(authority);
        }
        match current.filter(|current| current.is_valid_at(now) && trusted_for(current).is_some()) {
            Some(current) => valid().find(|authority| authority.certificate == *current),
            // Nothing is in use that works, so the longest-trusted CA is the best bet.
            None => valid().find(|authority| trusted_for(&authority.certificate).is_some()).or(valid().next_back()),
        }
    }
}

/// Since when this process has seen each CA published.
#[derive(Default)]
pub struct Trust(Vec<(Certificate, Timestamp)>);

impl Trust {
    /// Records what is published at `now`.
    pub fn observe(&mut self, published: &[Certificate], now: Timestamp) {
        let entry = |certificate: &Certificate| (certificate.clone(), self.since(certificate).unwrap_or(now));
        self.0 = published.iter().map(entry).collect();
    }

    fn since(&self, certificate: &Certificate) -> Option<Timestamp> {
        self.0.iter().find(|(known, _)| known == certificate).map(|(_, since)| *since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEDULE: Schedule = Schedule { authority_lifetime: SignedDuration::from_secs(120) };

    /// One server and the bundle that its clients trust, stepped a second at a time.
    struct World {
        now: Timestamp,
        keyring: Keyring,
        trust: Trust,
        signer: Option<Certificate>,
        published: Vec<Certificate>,
    }

    impl World {
        fn started() -> Self {
            let now = Timestamp::from_second(1_800_000_000).unwrap();
            let mut world =
                Self { now, keyring: Keyring::default(), trust: Trust::default(), signer: None, published: vec![] };
            world.step();
            world
        }

        /// Returns whether a client that is one step behind still trusts the server.
        fn step(&mut self) -> bool {
            self.now += SignedDuration::from_secs(1);
            let stored =
                Keyring::from_pem(self.keyring.authorities_pem().as_bytes(), self.keyring.bundle_pem().as_bytes());
            assert!(stored == self.keyring, "the keyring survives storage");
            self.keyring = stored.advance(&self.published, SCHEDULE, self.now).unwrap();
            let bundle = Certificate::all_from_pem(self.keyring.bundle_pem().as_bytes()).unwrap();
            let lagging = std::mem::replace(&mut self.published, bundle);
            self.trust.observe(&self.published, self.now);
            if let Some(signer) = self.keyring.signer(self.signer.as_ref(), &self.trust, SCHEDULE, self.now) {
                self.signer = Some(signer.certificate.clone());
            }
            let signer = self.signer.as_ref().unwrap();
            signer.is_valid_at(self.now) && lagging.contains(signer) && self.published.contains(signer)
        }
    }

    #[test]
    fn the_server_is_trusted_throughout_many_rotations() {
        let mut world = World::started();
        let mut signers = vec![];
        for second in 0..400 {
            assert!(world.step(), "second {second}");
            assert!(world.published.len() <= 2);
            signers.push(world.signer.clone());
        }
        signers.dedup();
        assert_eq!(signers.len(), 5);
    }

    #[test]
    fn a_lost_ca_is_handed_over_and_then_dropped() {
        let mut world = World::started();
        let lost = world.signer.clone().unwrap();
        world.keyring = Keyring::default();
        for second in 0..45 {
            assert!(world.step(), "second {second}");
        }
        assert!(!world.published.contains(&lost));
    }

    #[test]
    fn an_expired_ca_is_replaced_at_once() {
        let mut world = World::started();
        world.now += SignedDuration::from_hours(1);
        world.step();
        assert!(world.step());
        assert_eq!(world.published.len(), 1);
    }

    #[test]
    fn a_server_that_starts_during_a_rotation_uses_the_older_ca() {
        let mut world = World::started();
        while world.published.len() < 2 {
            world.step();
        }
        world.signer = None;
        world.trust = Trust::default();
        world.step();
        assert_eq!(world.signer.as_ref(), world.published.first());
    }
}
