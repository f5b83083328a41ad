# A claim, and a pod through which a test puts files on it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: transfer
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: transfer
spec:
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 389
    runAsGroup: 389
    fsGroup: 389
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: shell
      image: lab.local/busybox:1
      command: [/bin/sleep, "3600"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: backups, mountPath: /backups}
  volumes:
    - name: backups
      persistentVolumeClaim: {claimName: transfer}
