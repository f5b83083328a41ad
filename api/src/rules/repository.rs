//! The rules on a KanidmBackupRepository, a KanidmBackupSchedule and the record of a backup.

use super::{
    checker::{Checker, each},
    syntax,
};
use crate::{
    Findings, Rule,
    finding::quote,
    layout::is_file_name,
    repository::{
        Encryption, EncryptionMode, RecordSpec, RepositorySpec, Retention, Role, S3, ScheduleSpec, parse_age,
    },
    schedule::CronJobSchedule,
};

/// Everything that is wrong with a KanidmBackupRepository.
pub fn check_repository(spec: &RepositorySpec) -> Findings {
    let mut check = Checker::default();
    check.with_rule(Rule::RepositoryInvalid, |check| {
        check_store(check, spec);
        check_authentication(check, spec);
        if let Some(encryption) = &spec.encryption {
            check_encryption(check, encryption, spec);
        }
    });
    check.pod_metadata("spec.podMetadata", spec.pod_metadata.as_ref());
    if let Some(limits) = &spec.limits {
        check.range("spec.limits.maxUploadBytesPerSecond", limits.max_upload_bytes_per_second, 0..=i64::MAX);
        check.range("spec.limits.maxDownloadBytesPerSecond", limits.max_download_bytes_per_second, 0..=i64::MAX);
        check.range("spec.limits.maxConcurrentParts", limits.max_concurrent_parts, 1..=64);
        check_age(&mut check, "spec.limits.safetyBackupMinRetention", limits.safety_backup_min_retention.as_ref());
    }
    check.finish()
}

fn check_store(check: &mut Checker, spec: &RepositorySpec) {
    let stores = [("s3", spec.s3.is_some()), ("gcs", spec.gcs.is_some()), ("azure", spec.azure.is_some())];
    check.exactly_one("spec", "a repository is in one store", &stores);
    if let Some(s3) = &spec.s3 {
        check_s3(check, s3);
    }
    if let Some(gcs) = &spec.gcs {
        check_location(check, "spec.gcs", ("bucket", &gcs.bucket), gcs.prefix.as_deref());
    }
    if let Some(azure) = &spec.azure {
        check_location(check, "spec.azure", ("container", &azure.container), azure.prefix.as_deref());
        check.syntax("spec.azure.account", &azure.account, syntax::DNS_LABEL);
        if let Some(endpoint) = &azure.endpoint {
            check.url("spec.azure.endpoint", endpoint, &["https"]);
        }
    }
}

fn check_s3(check: &mut Checker, s3: &S3) {
    check_location(check, "spec.s3", ("bucket", &s3.bucket), s3.prefix.as_deref());
    match &s3.endpoint {
        Some(endpoint) if endpoint.starts_with("http://") && s3.insecure != Some(true) => {
            check.invalid("spec.s3.endpoint", "it has no TLS", "Use https://, or set insecure: true");
        }
        Some(endpoint) => check.url("spec.s3.endpoint", endpoint, &["https", "http"]),
        None => {}
    }
    if let Some(region) = s3.region.as_ref().filter(|region| !is_plain_name(region)) {
        check.invalid("spec.s3.region", format!("{} is not a region", quote(region)), "Use one such as eu-north-1");
    }
    check.syntax("spec.s3.caBundleRef.name", s3.ca_bundle_ref.as_ref().map(|ca| &ca.name), syntax::OBJECT_NAME);
}

/// Whether a name can go into a host, a path or a header as it is.
fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn check_location(check: &mut Checker, store: &str, (field, bucket): (&str, &str), prefix: Option<&str>) {
    if !is_plain_name(bucket) {
        let problem = format!("{} is not the name of a {field}", quote(bucket));
        check.invalid(&format!("{store}.{field}"), problem, "Give the name alone, and any folder as prefix");
    }
    let prefix = prefix.unwrap_or_default().trim_matches('/');
    if !prefix.is_empty() && !prefix.split('/').all(is_file_name) {
        let problem = format!("{} is not a folder", quote(prefix));
        check.invalid(&format!("{store}.prefix"), problem, "Use names with one slash between them, and no ..");
    }
}

fn check_authentication(check: &mut Checker, spec: &RepositorySpec) {
    let mut first_account = None;
    for (role, credentials) in Role::ALL.into_iter().filter_map(|role| Some((role, spec.credentials(role)?))) {
        let field = format!("spec.authentication.{role}");
        let secret = credentials.secret_ref.as_ref().map(|secret| &secret.name);
        let choices = [("secretRef", secret.is_some()), ("workloadIdentity", credentials.workload_identity.is_some())];
        check.exactly_one(&field, "a role has one kind of credentials", &choices);
        check.syntax(&format!("{field}.secretRef.name"), secret, syntax::OBJECT_NAME);
        let Some(identity) = &credentials.workload_identity else {
            continue;
        };
        let account_field = format!("{field}.workloadIdentity.serviceAccountName");
        check.syntax(&account_field, &identity.service_account_name, syntax::OBJECT_NAME);
        if *first_account.get_or_insert(&identity.service_account_name) != &identity.service_account_name {
            check.invalid(&account_field, "one pod acts in every role", "Name the same ServiceAccount for each");
        }
        if spec.gcs.is_some() && identity.use_metadata_server != Some(true) {
            let field = format!("{field}.workloadIdentity.useMetadataServer");
            check.invalid(&field, "GKE gives out identities only at its metadata address", "Set it to true");
        }
        if spec.s3.is_none() && (identity.audience.is_some() || identity.role_arn.is_some()) {
            check.invalid(&format!("{field}.workloadIdentity"), "audience and roleArn are for S3", "Remove them");
        }
    }
}

fn check_encryption(check: &mut Checker, encryption: &Encryption, spec: &RepositorySpec) {
    use EncryptionMode::{Age, ClientSide, ProviderKms, ProviderManaged};
    let recipients = encryption.recipients.as_deref().unwrap_or_default();
    let own_fields = [
        ("keyId", ProviderKms, "providerKms", encryption.key_id.as_ref().is_some_and(|id| !id.is_empty())),
        ("keyRef", ClientSide, "clientSide", encryption.key_ref.is_some()),
        ("recipients", Age, "age", !recipients.is_empty()),
    ];
    for (field, mode, name, is_set) in own_fields {
        let field = format!("spec.encryption.{field}");
        match (encryption.mode == mode, is_set) {
            (true, false) => check.invalid(&field, format!("the mode {name} needs it"), "Set it"),
            (false, true) => check.invalid(&field, format!("it is only for the mode {name}"), "Remove it"),
            _ => {}
        }
    }
    if matches!(encryption.mode, ProviderManaged | ProviderKms) && spec.s3.is_none() {
        check.invalid("spec.encryption.mode", "that mode is S3's", "Set the key on the bucket, or use age");
    }
    // The value is not repeated, since it may be a private key that was pasted by mistake.
    for (field, _) in
        each("spec.encryption.recipients", &encryption.recipients).filter(|(_, key)| !key.starts_with("age1"))
    {
        check.invalid(&field, "it is not a public key of age", "Use what `age-keygen -y` prints");
    }
    let key = encryption.key_ref.as_ref().map(|key| &key.name);
    check.syntax("spec.encryption.keyRef.name", key, syntax::OBJECT_NAME);
    for (field, secret) in each("spec.encryption.decryptionKeyRefs", &encryption.decryption_key_refs) {
        check.syntax(&format!("{field}.name"), &secret.name, syntax::OBJECT_NAME);
    }
}

fn check_age(check: &mut Checker, field: &str, age: Option<&String>) {
    if let Some(age) = age.filter(|age| parse_age(age).is_none()) {
        check.invalid(field, format!("{} is not an age", quote(age)), "Use hours or days, such as 36h or 45d");
    }
}

/// Everything that is wrong with a KanidmBackupSchedule.
pub fn check_schedule(spec: &ScheduleSpec) -> Findings {
    let mut check = Checker::default();
    check.syntax("spec.kanidmRef.name", &spec.kanidm_ref.name, syntax::OBJECT_NAME);
    check.syntax("spec.repositoryRef.name", &spec.repository_ref.name, syntax::OBJECT_NAME);
    check_cron(&mut check, "spec.schedule", &spec.schedule);
    if let Some(schedule) = spec.drill.as_ref().and_then(|drill| drill.schedule.as_ref()) {
        check_cron(&mut check, "spec.drill.schedule", schedule);
    }
    check.time_zone("spec.timeZone", spec.time_zone.as_ref());
    check.range("spec.jitterSeconds", spec.jitter_seconds, 0..=86_400);
    check.range("spec.localVersions", spec.local_versions, 0..=3650);
    if let Some(Retention { keep_last, daily, weekly, monthly, min_age }) = &spec.retention {
        check.range("spec.retention.keepLast", *keep_last, 1..=3650);
        check.range("spec.retention.daily", *daily, 0..=3650);
        check.range("spec.retention.weekly", *weekly, 0..=520);
        check.range("spec.retention.monthly", *monthly, 0..=120);
        check_age(&mut check, "spec.retention.minAge", min_age.as_ref());
    }
    check.finish()
}

fn check_cron(check: &mut Checker, field: &str, text: &str) {
    match CronJobSchedule::parse(text) {
        Ok(schedule) if schedule.is_simplified => {
            let problem = "it runs at most once a minute, and in every year";
            check.warn(Rule::ValueIgnored, field, problem, "Name one second, and * as the year");
        }
        Ok(_) => {}
        Err(cause) => check.deny(
            Rule::CronInvalid,
            field,
            format!("{} is not a schedule: {cause}", quote(text)),
            "Use five fields such as \"0 3 * * *\", or @hourly, @daily or @weekly",
        ),
    }
}

/// Everything that is wrong with the record of a backup.
pub fn check_record(spec: &RecordSpec) -> Findings {
    let mut check = Checker::default();
    check.syntax("spec.repositoryRef.name", &spec.repository_ref.name, syntax::OBJECT_NAME);
    let key = &spec.manifest_key;
    if !key.ends_with(&format!("/{}/manifest.json", spec.backup_id)) || !key.split('/').all(is_file_name) {
        let problem = format!("{} is not the manifest of that backup", quote(key));
        check.invalid("spec.manifestKey", problem, "Give the whole key, which ends in /<backupId>/manifest.json");
    }
    check.finish()
}
