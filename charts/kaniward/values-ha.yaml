# One replica on each control-plane node: helm install -f values-ha.yaml
# Set replicas to the number of those nodes. A surplus replica stays Pending.
replicas: 3
oneReplicaPerNode: true

# The label's value is empty on most clusters, and "true" on k3s.
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}

podDisruptionBudget:
  enabled: true
