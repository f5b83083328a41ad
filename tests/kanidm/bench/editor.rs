//! Timing edits of one person, from the API server to Kanidm.

use std::{thread::sleep, time::Duration};

use kaniward_api::identity::Kind;
use kaniward_harness::eventually;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use reqwest::Method;
use serde_json::json;

use super::{load, print_percentiles, timed};
use crate::{
    client::{Client, Session, block_on},
    cluster::Site,
    identities::applied,
};

const PROBE: &str = "probe";

pub struct Editor<'a> {
    api: Api<DynamicObject>,
    session: Session<'a>,
    edits: usize,
}

impl<'a> Editor<'a> {
    pub fn new(site: &Site, client: &'a Client) -> Self {
        applied(&site.kubectl, &site.person(PROBE, &json!({})));
        let session = client.login("idm_admin", &site.password("idm_admin").unwrap()).unwrap();
        Self { api: block_on(load::api(site, &Kind::Person.resource())), session, edits: 0 }
    }

    /// The time from sending one edit to the API server until Kanidm has it.
    pub fn edit(&mut self) -> Duration {
        self.edits += 1;
        let name = format!("Edit {}", self.edits);
        let patch = Patch::Merge(json!({"spec": {"personAttributes": {"displayname": name}}}));
        timed(|| {
            block_on(self.api.patch(PROBE, &PatchParams::default(), &patch)).unwrap();
            let entry = || self.session.call(Method::GET, &format!("/v1/person/{PROBE}"), None);
            // A busy server fails a read that has waited for five seconds.
            while eventually("Kanidm to answer", entry).unwrap()["attrs"]["displayname"][0] != name {
                sleep(Duration::from_millis(20));
            }
        })
    }

    /// Edits twice a second, and prints how long the edits took.
    pub fn measure(&mut self, what: &str, is_over: impl Fn() -> bool) {
        let mut times = vec![self.edit()];
        while !is_over() {
            sleep(Duration::from_millis(500));
            times.push(self.edit());
        }
        print_percentiles(what, times);
    }
}
