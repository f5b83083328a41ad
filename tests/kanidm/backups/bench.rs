//! How long the disaster drill takes, against the first start of an empty Kanidm.

use std::time::Instant;

use kaniward_harness::{eventually, until};
use serde_json::json;

use super::{
    bucket::{Bucket, bootstrapped},
    coming_back::{OWN_PASSWORD, log_in, without_drills},
};
use crate::{
    cluster::{PODS, Site, merged, replicas},
    identities::applied,
};

crate::tests![drill];

fn drill() {
    let bucket = Bucket::start();
    let site = Site::new("bench-disaster");
    let apply_git = |is_up: &dyn Fn() -> anyhow::Result<()>| {
        let start = Instant::now();
        bucket.apply(&site, &json!({}));
        site.kubectl.send("apply", &without_drills()).unwrap();
        site.apply(&merged(bootstrapped(), &replicas(2)));
        until("a Ready pod", || Ok(site.is_pod_ready(PODS[0]))).unwrap();
        eventually("a login", is_up).unwrap();
        let time = start.elapsed();
        site.await_ready();
        (time, start.elapsed())
    };
    let (first, _) = apply_git(&|| log_in(&site, PODS[0], "admin", &site.password("admin")?));
    site.as_admin(PODS[0], "idm_admin", |session| session.create_persons(1000)).unwrap();
    site.kubectl.put_secret("ada-password", &json!({"password": OWN_PASSWORD})).unwrap();
    applied(&site.kubectl, &site.lenient_policy());
    applied(&site.kubectl, &site.person("ada", &json!({"passwordSecretRef": {"name": "ada-password"}})));
    site.create_person(PODS[0], "witness");
    site.await_everywhere("witness");
    println!("the first install, until a login: {first:.1?}");
    for _ in 0..3 {
        site.back_up_now();
        site.lose_namespace();
        let (login, whole) = apply_git(&|| log_in(&site, PODS[0], "ada", OWN_PASSWORD));
        println!(
            "1,000 persons, until a login: {login:.1?}, {:.1}x; until both are Ready: {whole:.1?}",
            login.div_duration_f64(first)
        );
    }
}
