# Wi-Fi logins for the group staff. It needs the Secrets wifi-devices and wifi-eap; see docs/radius.md.
apiVersion: kaniop.rs/v1beta1
kind: KanidmRadiusServer
metadata:
  name: wifi
spec:
  kanidmRef: {name: idm}
  authorization:
    requiredGroups: [staff@idm.example.com]
  clients:
    - name: access-points
      ipaddr: 192.0.2.0/26
      sharedSecretRef: {name: wifi-devices, key: access-points}
  radiusTls:
    secretRef: {name: wifi-eap}
  service:
    type: LoadBalancer
    externalTrafficPolicy: Local
  tokenRotation: {enabled: true, periodDays: 30}
