//! Each mode of encryption, and changing keys.

use std::process::Command;

use kaniward_harness::{Scratch, tools::find_store_tool};

use super::*;

fn run(program: &str, arguments: &[&str]) -> Vec<u8> {
    let output = Command::new(find_store_tool(program).unwrap()).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// A new identity as `age-keygen` writes it, and its recipient.
pub fn age_key(arguments: &[&str]) -> (String, String) {
    let identity = String::from_utf8(run("age-keygen", arguments)).unwrap();
    let recipient = identity.lines().find_map(|line| line.strip_prefix("# public key: ")).unwrap().to_owned();
    (identity, recipient)
}

#[test]
fn the_store_encrypts_both_objects_in_its_own_two_modes() {
    let minio = minio();
    for (encryption, header) in [
        (json!({"mode": "providerManaged"}), "AES256"),
        (json!({"mode": "providerKms", "keyId": "backups"}), "aws:kms"),
    ] {
        let repository = open(spec(&minio.endpoint, &json!({"encryption": encryption})), &json!({}));
        for size in [100, LARGE] {
            let id = store(&repository, 1, &file(size));
            let described = minio
                .run(&format!(
                    "--json stat --recursive store/backups/idm/v1/tenants/identity/clusters/own/backups/{id}/"
                ))
                .unwrap();
            assert_eq!(
                described.matches(&format!(r#""X-Amz-Server-Side-Encryption":"{header}""#)).count(),
                2,
                "{described}"
            );
        }
    }
}

#[test]
fn the_age_command_opens_a_backup_with_the_key_of_any_recipient() {
    let minio = minio();
    let scratch = Scratch::new().unwrap();
    for kind in [&[][..], &["-pq"]] {
        let keys = [age_key(kind), age_key(kind)];
        let encryption = json!({"encryption": {"mode": "age", "recipients": [keys[0].1, keys[1].1]}});
        let id = store(&open(spec(&minio.endpoint, &encryption), &json!({})), 1, &file(200_000));
        let object = scratch.write("object", minio.get(&minio.payload_key(&id).unwrap()).unwrap()).unwrap();
        for (identity, _) in &keys {
            let identity = scratch.write("identity", identity).unwrap();
            assert!(
                run("age", &["--decrypt", "-i", identity.to_str().unwrap(), object.to_str().unwrap()]) == file(200_000)
            );
        }
    }
}

#[test]
fn a_key_that_cannot_encrypt_fails_the_check() {
    let minio = minio();
    let [(_, classic), (_, post_quantum)] = [age_key(&[]), age_key(&["-pq"])];
    let age = |recipients: &[&str]| json!({"encryption": {"mode": "age", "recipients": recipients}});
    for (patch, secrets, cause) in [
        (client_side(), master_key("short"), "encryption-key in Secret key is not 32 bytes, or their base64"),
        (client_side(), json!({"key": {}}), "Secret key does not exist, or has no text under encryption-key"),
        (age(&[&classic, &classic[..40]]), json!({}), "encryption.recipients[1] is not a whole public key of age"),
        (age(&[&classic, &post_quantum]), json!({}), "encryption.recipients cannot be used together"),
    ] {
        let error = block_on(open(spec(&minio.endpoint, &patch), &secrets).check()).unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
}

#[test]
fn old_backups_stay_readable_through_changes_of_key_and_mode_and_none_is_plain() {
    let minio = minio();
    let newer = KEY.to_uppercase();
    let (identity, recipient) = age_key(&[]);
    let age = json!({"encryption": {"mode": "age", "recipients": [recipient], "decryptionKeyRefs": [{"name": "old"}]}});
    let with_old = |old: Value| open(spec(&minio.endpoint, &age), &json!({"old": old}));
    let ids = [
        store(&open(spec(&minio.endpoint, &client_side()), &master_key(KEY)), 1, &file(100)),
        store(&open(spec(&minio.endpoint, &client_side()), &master_key(&newer)), 2, &file(100)),
        store(&with_old(json!({})), 3, &file(100)),
    ];
    for id in ids {
        assert!(!String::from_utf8_lossy(&minio.get(&minio.payload_key(&id).unwrap()).unwrap()).contains("password"));
    }
    let saved_on_windows = format!("\u{feff}{}", identity.replace('\n', "\r\n"));
    for (old, expected) in [
        (json!({}), [false, false, false]),
        (json!({"2025": KEY, "stranger": age_key(&[]).0}), [false, false, true]),
        (json!({"2025": KEY, "2026": newer, "keys.txt": saved_on_windows}), [true, true, true]),
    ] {
        let opens = read_all(&with_old(old)).into_iter().map(|(_, outcome)| match outcome {
            Err(Error::NoKey(_)) => false,
            other => other.unwrap() == file(100),
        });
        assert_eq!(opens.collect::<Vec<_>>(), expected);
    }
}
