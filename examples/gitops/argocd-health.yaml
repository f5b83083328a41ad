# Health checks for Argo CD. Merge them into its configuration:
#   kubectl patch configmap argocd-cm -n argocd --patch-file examples/gitops/argocd-health.yaml
data:
  resource.customizations.health.kaniop.rs_Kanidm: &check |
    -- These need a person. Any other reason may pass by itself.
    local faults = {
      AdminSecretExists = true, AwaitingRevive = true, DataLost = true, DomainNameDiffers = true,
      DomainsDiffer = true, EntryBuiltIn = true, EntryExists = true, InvalidSpec = true, KanidmError = true,
      NameTaken = true, NotEntryManager = true, PolicyForbids = true, Rejected = true, ResourceNotWatched = true,
      RestoreUnfinished = true, SecretNotOurs = true, TlsCertificateExpired = true, TlsSecretInvalid = true,
      Failed = true, TokenExpired = true, UpgradeCheckFailed = true, VersionIncompatible = true,
      BackupDamaged = true, BackupFailed = true, BootstrapBlocked = true, CheckFailed = true, JobNotStarting = true,
      ImageRequired = true, SharedSecretInvalid = true,
    }
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == obj.metadata.generation then
        local status = "Progressing"
        if condition.status == "True" then
          status = "Healthy"
        elseif condition.reason == "Paused" or condition.reason == "ScaledToZero" or condition.reason == "Suspended" then
          status = "Suspended"
        elseif faults[condition.reason] then
          status = "Degraded"
        end
        return {status = status, message = condition.message}
      end
    end
    return {status = "Progressing", message = "Waiting for Kaniward"}
  resource.customizations.health.kaniop.rs_KanidmPersonAccount: *check
  resource.customizations.health.kaniop.rs_KanidmGroup: *check
  resource.customizations.health.kaniop.rs_KanidmOAuth2Client: *check
  resource.customizations.health.kaniop.rs_KanidmServiceAccount: *check
  resource.customizations.health.kaniop.rs_KanidmBackup: *check
  resource.customizations.health.kaniop.rs_KanidmRestore: *check
  resource.customizations.health.kaniop.rs_KanidmBackupRepository: *check
  resource.customizations.health.kaniop.rs_KanidmBackupSchedule: *check
  resource.customizations.health.kaniop.rs_KanidmRadiusServer: *check
