//! Checking a repository, and asking through it whether its writer still runs.

use kaniward_harness::{TestCertificate, free_port};

use super::*;

fn check(spec: Value, secrets: &Value) -> String {
    match block_on(open(spec, secrets).check()) {
        Ok(None) => "ready".to_owned(),
        Ok(Some(why)) => format!("ready, but {why}"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_check_names_the_role_that_fails_in_the_stores_words() {
    let minio = minio();
    minio.add_user("put", &["PutObject"]).unwrap();
    minio.add_user("get", &["GetObject", "ListBucket"]).unwrap();
    minio.add_user("list", &["ListBucket"]).unwrap();
    minio.add_user("prune", &["DeleteObject"]).unwrap();
    let denied = "AccessDenied: Access Denied.";
    for (users, start, end) in [
        (["put", "get", "prune"], "ready", "ready"),
        (["put", "get", "put"], "ready, but the deleter cannot delete idm/v1/checks/", denied),
        (["put", "get", ""], "ready, but the repository has no deleter", ""),
        (["get", "get", "prune"], "the writer cannot write idm/v1/checks/", denied),
        (["put", "put", "prune"], "the reader cannot list idm/v1/checks/", denied),
        (["put", "list", "prune"], "the reader cannot read idm/v1/checks/", denied),
        (["put", "get", "nobody"], "the deleter cannot delete", "does not exist in our records."),
    ] {
        let [writer, reader, deleter] =
            users.map(|user| (!user.is_empty()).then(|| json!({"secretRef": {"name": user}})));
        let roles = json!({"authentication": {"writer": writer, "reader": reader, "deleter": deleter}});
        let outcome = check(spec(&minio.endpoint, &roles), &json!({}));
        assert!(outcome.starts_with(start) && outcome.ends_with(end), "{users:?}: {outcome}");
    }
}

#[test]
fn a_store_that_is_absent_or_untrusted_is_an_error_and_never_an_empty_repository() {
    let tls = TestCertificate::new("127.0.0.1").unwrap();
    let secure = Minio::start("127.0.0.1", Some(&tls)).unwrap();
    let plain = minio();
    let closed = format!("http://127.0.0.1:{}", free_port().unwrap());
    let with_ca = json!({"s3": {"insecure": null, "caBundleRef": {"name": "ca", "key": "roots.pem"}}});
    for (endpoint, patch, cause) in [
        (&closed, json!({}), "Connection refused"),
        (&plain.endpoint, json!({"s3": {"bucket": "typo"}}), "NoSuchBucket"),
        (&secure.endpoint, json!({}), "UnknownIssuer"),
        (&secure.endpoint, with_ca.clone(), "ConfigMap ca does not exist, or has no PEM certificate under roots.pem"),
    ] {
        let error = block_on(open(spec(endpoint, &patch), &json!({})).list()).unwrap_err().to_string();
        assert!(error.starts_with("the reader cannot") && error.contains(cause), "{error}");
    }
    let secrets = [("root".to_owned(), serde_json::from_value(Minio::credentials("root")).unwrap())].into();
    let inputs = Inputs { secrets, ca_bundle: Some(tls.authority), ..Inputs::default() };
    let trusting = Repository::new(
        serde_json::from_value(spec(&secure.endpoint, &with_ca)).unwrap(),
        inputs,
        std::env::temp_dir(),
    );
    assert_eq!(block_on(trusting.check()).unwrap(), None);
}

#[test]
fn a_bucket_with_object_lock_takes_backups_and_keeps_those_that_are_pruned() {
    let minio = minio();
    minio.run("mb --with-lock store/locked").unwrap();
    minio.run("retention set --default compliance 1d store/locked").unwrap();
    goes_through_its_whole_life(&open(spec(&minio.endpoint, &json!({"s3": {"bucket": "locked"}})), &json!({})));
    let versions = minio.run("ls --versions --recursive store/locked").unwrap();
    assert_eq!(versions.lines().filter(|line| line.contains(" PUT ") && line.ends_with("manifest.json")).count(), 4);
}

#[test]
fn only_the_writer_that_is_asked_answers_and_only_the_question_that_stands() {
    let minio = minio();
    let repository = open(spec(&minio.endpoint, &json!({})), &json!({}));
    store(&repository, 1, b"file");
    let backup = block_on(repository.list()).unwrap().backups.remove(0);
    let first = block_on(repository.ask(&backup)).unwrap();
    block_on(repository.answer(&writer("own"), &mut vec![])).unwrap();
    assert!(block_on(repository.is_answered(&first)).unwrap());

    let replaced = block_on(repository.ask(&backup)).unwrap();
    let unheard = block_on(repository.ask(&backup)).unwrap();
    block_on(repository.answer(&writer("other"), &mut vec![])).unwrap();
    assert!(!block_on(repository.is_answered(&unheard)).unwrap());
    let error = block_on(repository.is_answered(&replaced)).unwrap_err();
    assert_eq!(error.to_string(), "another cluster is starting from this repository just now");
}
