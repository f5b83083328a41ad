# The identities of a server that runs elsewhere. docs/existing.md says how to make the token.
apiVersion: kaniop.rs/v1beta1
kind: Kanidm
metadata:
  name: legacy
spec:
  domain: idm.example.com
  identityPolicy:
    omittedFields: Withdraw
    deletionBrake: {count: 10}
  external:
    url: https://idm.example.com
    tokenSecretRef:
      name: legacy-token
