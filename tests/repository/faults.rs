//! Whatever goes wrong, no half backup is listed as good, and no good one is lost.

use std::time::Duration;

use kaniward_harness::{Cut, Cutter};

use super::*;

/// Runs `work` through a proxy that cuts each of its requests in turn, and then `check`. Returns how many there were.
///
/// The work is dropped at the cut, as it would be with its pod.
fn at_every_cut(minio: &Minio, mut check: impl FnMut(), work: &impl AsyncFn(&Repository)) -> usize {
    let mut completes = |request, cut| {
        let cutter = Cutter::start(minio.port, request, cut).unwrap();
        let repository = open(spec(&format!("http://127.0.0.1:{}", cutter.port), &json!({})), &json!({}));
        let is_cut = async {
            while !cutter.has_cut() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        block_on(async {
            tokio::select! {
                () = work(&repository) => {}
                () = is_cut => {}
            }
        });
        check();
        !cutter.has_cut()
    };
    (0..50).find(|request| completes(*request, Cut::Request) || completes(*request, Cut::Response)).unwrap()
}

#[test]
fn an_upload_that_is_cut_at_any_step_is_whole_or_absent_and_its_remains_are_pruned() {
    let minio = minio();
    let direct = open(spec(&minio.endpoint, &json!({})), &json!({}));
    let good = store(&direct, 1, b"good");
    for (size, requests) in [(100, 4), (LARGE, 8)] {
        let file = file(size);
        let check = || assert!(whole_ids(&direct).contains(&good));
        assert_eq!(at_every_cut(&minio, check, &async |cut| drop(try_store(cut, "own", 2, &file).await)), requests);
    }
    assert!(minio.keys().unwrap().len() > 2 * whole_ids(&direct).len());
    block_on(keep_only_the_last(&direct, Timestamp::now() + jiff::SignedDuration::from_hours(25))).unwrap();
    assert_eq!((whole_ids(&direct).len(), minio.keys().unwrap().len()), (1, 2));
}

#[test]
fn pruning_that_is_cut_at_any_step_leaves_only_whole_backups_and_the_newest() {
    let minio = minio();
    let direct = open(spec(&minio.endpoint, &json!({})), &json!({}));
    let newest = store(&direct, 9, b"newest");
    let check_and_refill = || {
        let ids = whole_ids(&direct);
        assert_eq!(ids[0], newest);
        for _ in ids.len()..3 {
            store(&direct, 1, b"old");
        }
    };
    check_and_refill();
    // One listing, three manifests, and two objects of each old backup.
    assert_eq!(
        at_every_cut(&minio, check_and_refill, &async |cut| drop(keep_only_the_last(cut, Timestamp::now()).await)),
        8
    );
}

#[test]
fn damage_is_named_and_a_damaged_backup_never_displaces_a_good_one() {
    let minio = minio();
    let repository = open(spec(&minio.endpoint, &client_side()), &master_key(KEY));
    let good = store(&repository, 1, b"good");
    let [corrupt, truncated, emptied, unreadable] = [2, 3, 4, 5].map(|day| store(&repository, day, &file(100)));
    minio.corrupt(&corrupt).unwrap();
    let key = minio.payload_key(&truncated).unwrap();
    minio.put(&key, &minio.get(&key).unwrap()[..50]).unwrap();
    minio.run(&format!("rm store/backups/{}", minio.payload_key(&emptied).unwrap())).unwrap();
    minio.put(&format!("idm/v1/tenants/identity/clusters/own/backups/{unreadable}/manifest.json"), b"{").unwrap();

    let outcomes = read_all(&repository).into_iter().map(|(_, file)| match file {
        Err(Error::Damaged(why)) => why,
        other => String::from_utf8(other.unwrap()).unwrap(),
    });
    assert_eq!(
        outcomes.collect::<Vec<_>>(),
        [
            "its manifest is damaged: EOF while parsing an object at line 1 column 1",
            "its payload is missing",
            "its payload has 50 bytes, not 116",
            "its payload has changed since it was written",
            "good",
        ]
    );
    minio
        .run(&format!("rm --recursive --force store/backups/idm/v1/tenants/identity/clusters/own/backups/{corrupt}"))
        .unwrap();
    block_on(keep_only_the_last(&repository, Timestamp::now())).unwrap();
    assert_eq!(read_all(&repository).last().unwrap().0, good);
}

#[test]
fn a_full_store_refuses_in_its_own_words_and_keeps_what_it_has() {
    let minio = minio();
    let repository = open(spec(&minio.endpoint, &json!({})), &json!({}));
    let good = store(&repository, 1, b"good");
    minio.run("quota set store/backups --size 4KiB").unwrap();
    for size in [1 << 20, LARGE] {
        let error = block_on(try_store(&repository, "own", 2, &file(size))).unwrap_err().to_string();
        assert!(
            error.starts_with("the writer cannot write idm/v1/") && error.ends_with("Bucket quota exceeded"),
            "{error}"
        );
    }
    assert_eq!(whole_ids(&repository), [good]);
    assert_eq!(minio.run("ls --incomplete --recursive store/backups").unwrap(), "");
}
