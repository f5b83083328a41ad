//! Spreading the reads of many accounts' Secrets over several resyncs.
//!
//! They cost the API server a few requests for each account. A change to a Secret, a resource or an entry is acted on at
//! once all the same, so only what falls due with time has to wait.

use kaniward_api::identity::Kind;
use kaniward_certs::digest;
use kaniward_index::Lane;
use kube::ResourceExt;

use crate::identity::{managed::Managed, status};

/// Up to this many credentials in a directory, each is looked at in every resync.
const FEW: usize = 100;
/// Beyond that, each is looked at in one of this many.
const PERIOD: u64 = 10;

/// Whether a pass may end before the credentials, since they were in order and it is not their turn.
pub fn may_skip(managed: &Managed<'_>) -> bool {
    let pass = &*managed.pass;
    let (credentials, resyncs) = managed.directory.credentials_and_resyncs();
    pass.lane == Lane::Resync
        && pass.memory.credentials_inputs.is_some()
        && status::is_settled(&pass.identity)
        && pass.report.is_clear()
        && !is_turn(managed.entry.uuid(), credentials, resyncs)
        && pass.memory.credentials_inputs == Some(inputs(managed))
}

/// Notes what the credentials have just been found in order with, if they have.
pub fn note(managed: &mut Managed<'_>) {
    let pass = &*managed.pass;
    let has_secrets = matches!(pass.identity.kind, Kind::OAuth2Client | Kind::ServiceAccount);
    let is_in_order = has_secrets && pass.report.is_clear() && pass.requeue_after.is_none();
    managed.pass.memory.credentials_inputs = is_in_order.then(|| inputs(managed));
}

fn inputs(managed: &Managed<'_>) -> String {
    let Managed { pass, directory, entry, .. } = managed;
    let policy = pass.controller.index.policy(&directory.kanidm);
    let connection = &directory.connection;
    digest([format!("{:?}", (pass.identity.resource_version(), entry, policy, &connection.id, &connection.epoch))])
}

fn is_turn(uuid: &str, credentials: usize, resyncs: u64) -> bool {
    let offset: u64 = uuid.bytes().map(u64::from).sum();
    credentials <= FEW || (offset + resyncs).is_multiple_of(PERIOD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_few_each_has_every_resync_and_among_many_one_in_ten_with_about_a_tenth_of_the_others() {
        let mut rng = fastrand::Rng::with_seed(1);
        let uuids: Vec<_> = (0..1000).map(|_| uuid::Uuid::from_u128(rng.u128(..)).to_string()).collect();
        for uuid in &uuids {
            let turns = |credentials| (7..17).filter(|resyncs| is_turn(uuid, credentials, *resyncs)).count();
            assert_eq!([turns(FEW), turns(FEW + 1)], [10, 1]);
        }
        for resyncs in 0..PERIOD {
            let count = uuids.iter().filter(|uuid| is_turn(uuid, uuids.len(), resyncs)).count();
            assert!((50..150).contains(&count), "{count}");
        }
    }
}
