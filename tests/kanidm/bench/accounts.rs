//! What many service accounts cost while nothing changes. `idm_admin` manages them, which is the costly case.

use kaniward_api::identity::Kind;
use serde_json::json;

use super::{idle, install_as_released, load, quick_or, resident, timed};
use crate::{
    client::block_on,
    cluster::Site,
    identities::open_site,
    operator::{self, install},
};

pub fn accounts() {
    let count = quick_or(2000, 10_000);
    let operator = Site::operator();
    install_as_released(operator);
    let site = open_site("bench-accounts");
    let accounts = (0..count).map(|number| site.robot(&format!("svc-{number}"), &json!({}))).collect();
    let time = timed(|| block_on(load::create_ready(&site, Kind::ServiceAccount, accounts)));
    println!("{count} service accounts are ready after {time:.0?}");
    // The first minute still has the passes that follow their creation.
    for _ in 0..2 {
        resident::watch("meanwhile", || idle::print_resync(&site));
    }
    install(operator, operator::RESYNC);
}
