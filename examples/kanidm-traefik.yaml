# Two servers behind Traefik, in the namespace identity. They need a TLS Secret called idm-tls for the domain.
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
      replicas: 2
  storage:
    volumeClaimTemplate:
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
  ingress: {}
  service:
    annotations:
      # The namespace and the name of the object below.
      traefik.ingress.kubernetes.io/service.serverstransport: identity-idm@kubernetescrd
---
# Traefik dials pods, and must be told which name and CA to expect there.
apiVersion: traefik.io/v1alpha1
kind: ServersTransport
metadata:
  name: idm
spec:
  serverName: idm.example.com
  # Leave this out if a public CA signed the certificate.
  rootCAs:
    - secret: idm-ca
