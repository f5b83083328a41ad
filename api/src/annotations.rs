//! The annotations that people set on our resources, and those that we keep there ourselves.

use kube::core::ObjectMeta;

use crate::names::Map;

/// `"true"` on a Kanidm: use the admin Secret that already exists.
pub const ADOPT_ADMIN_SECRET: &str = "kaniop.rs/adopt-admin-secret";
/// `"true"` on a Kanidm or one of our CRDs: consent to delete it.
pub const ALLOW_DELETE: &str = "kaniop.rs/allow-delete";
/// The pinned domain UUID, on a Kanidm: give that domain up.
pub const REINITIALIZE: &str = "kaniop.rs/reinitialize";
/// A domain UUID, on a Kanidm: pin this one when the nodes, or the backups in its repository, differ.
pub const DOMAIN_UUID: &str = "kaniop.rs/domain-uuid";
/// On a Kanidm that has `spec.bootstrap`: start from the backups of the Kanidm with this uid, even if it still runs. A
/// slash and a code from the status follow, so that the value works once.
pub const BOOTSTRAP_FROM: &str = "kaniop.rs/bootstrap-from";
/// `"true"` on a restore: accept the record of a backup that was made of another Kanidm.
pub const DISASTER_RECOVERY: &str = "backup.kaniop.rs/disaster-recovery";
/// On a restore that skips its safety backup, or that has [`DISASTER_RECOVERY`]: why, and who agreed.
pub const BREAK_GLASS: [&str; 2] = ["backup.kaniop.rs/break-glass-reason", "backup.kaniop.rs/break-glass-approved-by"];
/// The uid of a pod, on a Kanidm: back that node up and refill it from its peers, once.
pub const REFRESH: &str = "kaniop.rs/refresh";
/// The uid of a claim, on a Kanidm: give that volume up, and refill its server from the others, once.
pub const REPLACE_VOLUME: &str = "kaniop.rs/replace-volume";
/// `"true"` or `"false"` on an identity: take back an entry that was deleted earlier, or make a new one.
pub const REVIVE: &str = "kaniop.rs/revive";
/// The UUID of its entry, on an identity: treat that entry as made for this resource, and so delete it with it.
pub const ADOPT: &str = "kaniop.rs/adopt";
/// Any value on an OAuth2 client or a service account: replace its credentials once. It is then removed.
pub const FORCE_ROTATION: &str = "kaniop.rs/force-secret-rotation";
/// Any value on a person: put a credential reset link into a Secret. It is then removed.
pub const RESET_LINK: &str = "kaniop.rs/reset-link";
/// A number, on a person: mail the invitation again if it is higher than it last was.
pub const RESEND_REVISION: &str = "kaniop.rs/credential-bootstrap-resend-revision";
/// Any value on a person: release the lock that failed logins have put on the account. It is then removed.
pub const UNLOCK: &str = "kaniop.rs/unlock";
/// The code in the condition `DeletionsAllowed`, on a Kanidm: delete the entries that its brake holds.
pub const CONFIRM_DELETIONS: &str = "kaniop.rs/confirm-deletions";
/// `"true"` on any of our kinds: observe, change nothing.
pub const PAUSED: &str = "kaniop.rs/paused";

/// Ties a Kanidm to its admin Secret. Unlike an owner reference, it survives backup and restore.
pub const INSTANCE_ID: &str = "kaniop.rs/instance-id";
/// On an identity: which entry is its own. See [`crate::identity::record`].
pub const RECORD: &str = "kaniop.rs/entry";
/// On an identity, while a rotation or a reset link is asked for: an id that tells that request from earlier ones.
pub const REQUEST_ID: &str = "kaniop.rs/request-id";
/// On a backup or a restore: that it has been started, and what came of it. See [`crate::backup::Run`].
pub const RUN: &str = "kaniop.rs/run";
/// On the admin Secret: the image that last opened the volumes.
pub const RECORDED_IMAGE: &str = "kaniop.rs/image";
/// On the admin Secret: the pod security context, as JSON, under which the files were written.
pub const RECORDED_SECURITY_CONTEXT: &str = "kaniop.rs/security-context";

/// The annotations that we write and no manifest in Git has. The mutating webhook carries them over a replace.
pub const BOOKKEEPING: [&str; 2] = [INSTANCE_ID, RECORD];

/// On all that outlives its Kanidm. Argo CD would otherwise take it for a leftover of an Application of that name.
pub const KEEP_FROM_ARGO_CD: [(&str, &str); 2] = [
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
];

/// Those of [`KEEP_FROM_ARGO_CD`] that an object lacks. A value that its user has set stays.
pub fn missing_for_argo_cd(meta: &ObjectMeta) -> Map {
    let missing = KEEP_FROM_ARGO_CD.into_iter().filter(|(key, _)| get(meta, key).is_none());
    missing.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The command that sets an annotation on a target such as `kanidm idm -n identity`.
///
/// Flux removes what kubectl writes under its own field manager, and leaves this one alone.
pub fn command(target: &str, key: &str, value: &str) -> String {
    format!("kubectl annotate {target} {key}={value} --overwrite --field-manager=flux-client-side-apply")
}

/// The value of an annotation.
pub fn get<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Whether an annotation is exactly `"true"`.
pub fn is_true(meta: &ObjectMeta, key: &str) -> bool {
    get(meta, key) == Some("true")
}

/// Whether a Kanidm may use an existing admin Secret: it is its own, or it asks to adopt it.
pub fn may_use_admin_secret(kanidm: &ObjectMeta, secret: &ObjectMeta) -> bool {
    let own = get(kanidm, INSTANCE_ID).is_some_and(|id| get(secret, INSTANCE_ID) == Some(id));
    own || is_true(kanidm, ADOPT_ADMIN_SECRET)
}
