//! `kaniward backups`, with no cluster.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use kaniward_harness::Scratch;

use super::{keys::age_key, *};

#[test]
fn a_manifest_and_a_key_are_enough_to_list_verify_and_download() {
    let minio = minio();
    let scratch = Scratch::new().unwrap();
    let (identity, recipient) = age_key(&[]);
    let spec = spec(&minio.endpoint, &json!({"encryption": {"mode": "age", "recipients": [recipient]}}));
    let [older, newer] =
        [(1, "older"), (2, "newer")].map(|(day, text)| store(&open(spec.clone(), &json!({})), day, text.as_bytes()));
    let manifest = json!({"apiVersion": "kaniop.rs/v1alpha1", "kind": "KanidmBackupRepository", "metadata": {"name": "vault"}, "spec": spec});
    scratch
        .write(
            "git/vault.yaml",
            format!("\u{feff}{}", serde_saphyr::to_string(&manifest).unwrap().replace('\n', "\r\n")),
        )
        .unwrap();
    scratch.write("keys.txt", identity).unwrap();
    let backups = |arguments: &str, user: Option<&str>| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kaniward"));
        command
            .current_dir(scratch.join(""))
            .env_clear()
            .args(["backups", "-f", "git"])
            .args(arguments.split_whitespace());
        command.envs(user.iter().flat_map(|user| {
            [("AWS_ACCESS_KEY_ID", (*user).to_owned()), ("AWS_SECRET_ACCESS_KEY", Minio::secret_key(user))]
        }));
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let expect = |arguments: &str, succeeds: bool, part: &str| {
        let (has_succeeded, text) = backups(arguments, Some("root"));
        assert!(has_succeeded == succeeds && text.contains(part), "{arguments}: {text}");
    };
    assert!(backups("", None).1.contains("Secret root does not exist, or has no text under AWS_ACCESS_KEY_ID"));
    expect("", true, &format!("{newer} 2026-01-02T03:00:00Z idm.example.com 1.11 7 5 scheduled age stored {older}"));
    expect("other", false, r#"there is no KanidmBackupRepository "other" in the manifests, only vault"#);
    expect("--download out", false, "no age identity opens it");
    assert!(!scratch.join("out").exists());

    expect(&format!("--key keys.txt --id {older:.8} --download out"), true, "Wrote backup");
    expect("--key keys.txt --download out", false, "out exists, and is not overwritten");
    assert_eq!(fs::read(scratch.join("out")).unwrap(), b"older");
    assert_eq!(fs::metadata(scratch.join("out")).unwrap().permissions().mode() & 0o777, 0o600);

    expect("--key keys.txt --verify", true, "age verified");
    minio.corrupt(&older).unwrap();
    expect("--key keys.txt --verify", false, "its payload has changed since it was written kaniward: 1 of 2 backups");
}
