# A valid Kanidm. Tests count its lines.
apiVersion: kaniop.rs/v1beta1
kind: Kanidm
metadata:
  name: idm
spec:
  domain: idm.example.com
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
