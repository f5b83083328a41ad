# Encrypted backups of kanidm.yaml in a bucket. docs/disaster-recovery.md has the two Secrets, and the line in the
# Kanidm that makes it start from here.
apiVersion: kaniop.rs/v1alpha1
kind: KanidmBackupRepository
metadata:
  name: vault
spec:
  s3:
    bucket: example-backups
    prefix: kanidm
    region: eu-north-1
  authentication:
    writer: {secretRef: {name: vault-login}}
    reader: {secretRef: {name: vault-login}}
    deleter: {secretRef: {name: vault-login}}
  encryption:
    mode: clientSide
    keyRef: {name: vault-key}
---
apiVersion: kaniop.rs/v1alpha1
kind: KanidmBackupSchedule
metadata:
  name: nightly
spec:
  kanidmRef: {name: idm}
  repositoryRef: {name: vault}
  schedule: "0 3 * * *"
  timeZone: Europe/Oslo
  jitterSeconds: 60
