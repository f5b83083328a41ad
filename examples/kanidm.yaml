# One server on a volume that outlives it. It needs a TLS Secret called idm-tls for the domain.
apiVersion: kaniop.rs/v1beta1
kind: Kanidm
metadata:
  name: idm
spec:
  domain: idm.example.com
  identityPolicy:
    # A line that leaves an identity's manifest leaves its entry too.
    omittedFields: Withdraw
    # Past ten deletions in an hour, entries stay until someone confirms.
    deletionBrake: {count: 10}
  replicaGroups:
    - name: main
      replicas: 1
  storage:
    volumeClaimTemplate:
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
