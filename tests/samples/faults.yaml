# Specs that must be denied. Each `spec` is a merge patch on the first document, and breaks exactly
# one rule, at one field. The unit tests and the tests on a real API server both read this table.
domain: idm.example.com
replicaGroups: [{name: main, replicas: 1}]
storage:
  volumeClaimTemplate:
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
- {rule: name-invalid, field: metadata.name, name: idm.prod}
- {rule: name-invalid, field: metadata.name, name: 1st}
- {rule: name-too-long, field: metadata.name, name: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa,
   spec: {replicaGroups: [{name: a, replicas: 1}]}}
- {rule: name-too-long, field: "spec.replicaGroups[0].name", name: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}
- {rule: name-invalid, field: "spec.replicaGroups[0].name", spec: {replicaGroups: [{name: Main, replicas: 1}]}}

- {rule: domain-invalid, field: spec.domain, spec: {domain: IDM.example.com}}
- {rule: domain-invalid, field: spec.domain, spec: {domain: "https://idm.example.com"}}
- {rule: domain-invalid, field: spec.domain, spec: {domain: 192.0.2.1}}
- {rule: domain-invalid, field: spec.domain, spec: {domain: 10-0-0-1.example.com}}
- {rule: domain-invalid, field: spec.domain, spec: {domain: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.example.com}}
- {rule: domain-invalid, field: spec.domain, spec: {domain: root}}
- {rule: origin-invalid, field: spec.origin, spec: {origin: "https://example.com"}}
- {rule: origin-invalid, field: spec.origin, spec: {origin: "https://notidm.example.com"}}
- {rule: origin-invalid, field: spec.origin, spec: {origin: "http://idm.example.com"}}
- {rule: origin-invalid, field: spec.origin, spec: {origin: "https://idm.example.com/login"}}
- {rule: origin-invalid, field: spec.origin, spec: {origin: idm.example.com}}

- {rule: replica-group-count, field: spec.replicaGroups, spec: {replicaGroups: []}}
- {rule: replica-group-duplicate, field: "spec.replicaGroups[1].name",
   spec: {replicaGroups: [{name: a, replicas: 1}, {name: a, replicas: 1}]}}
- {rule: value-invalid, field: "spec.replicaGroups[0].replicas", spec: {replicaGroups: [{name: a, replicas: -1}]}}
- {rule: primary-read-only, field: "spec.replicaGroups[0].primaryNode",
   spec: {replicaGroups: [{name: a, replicas: 1, role: read_only_replica, primaryNode: true}]}}
- {rule: primary-ambiguous, field: "spec.replicaGroups[1].primaryNode",
   spec: {replicaGroups: [{name: a, replicas: 1, primaryNode: true}, {name: b, replicas: 1, primaryNode: true}]}}
- rule: primary-ambiguous
  field: spec.externalReplicationNodes[0].automaticRefresh
  spec:
    replicaGroups: [{name: a, replicas: 1, primaryNode: true}]
    externalReplicationNodes:
      - {name: a, hostname: a.example.com, port: 8444, automaticRefresh: true, certificate: &cert {name: a, key: a, optional: true}}
- rule: peer-invalid
  field: spec.externalReplicationNodes[0].automaticRefresh
  spec:
    externalReplicationNodes:
      - {name: a, hostname: a.example.com, port: 8444, type: allow-pull, automaticRefresh: true, certificate: *cert}
- {rule: peer-invalid, field: "spec.externalReplicationNodes[0].hostname",
   spec: {externalReplicationNodes: [{name: a, hostname: "fd00::1", port: 8444, certificate: *cert}]}}
- {rule: value-invalid, field: "spec.replicaGroups[0].services.replicationHostnameTemplate",
   spec: {replicaGroups: [{name: a, replicas: 1, services: {replicationHostnameTemplate: "fd00::{replica_index}"}}]}}
- {rule: peer-invalid, field: "spec.externalReplicationNodes[0].port",
   spec: {externalReplicationNodes: [{name: a, hostname: a.example.com, port: 70000, certificate: *cert}]}}
- {rule: peer-invalid, field: "spec.externalReplicationNodes[0].hostname",
   spec: {externalReplicationNodes: [{name: a, hostname: "repl://a", port: 8444, certificate: *cert}]}}
- {rule: peer-invalid, field: "spec.externalReplicationNodes[0].certificate.name",
   spec: {externalReplicationNodes: [{name: a, hostname: a, port: 8444, certificate: {name: ../a, key: a}}]}}
- rule: peer-duplicate
  field: spec.externalReplicationNodes[1].hostname
  spec:
    externalReplicationNodes:
      - {name: a, hostname: a.example.com, port: 8444, certificate: *cert}
      - {name: b, hostname: A.example.com, port: 8444, certificate: *cert}
- rule: peer-duplicate
  field: spec.externalReplicationNodes[1].name
  spec:
    externalReplicationNodes:
      - {name: a, hostname: a.example.com, port: 8444, certificate: *cert}
      - {name: a, hostname: b.example.com, port: 8444, certificate: *cert}
- {rule: peer-duplicate, field: "spec.replicaGroups[0].services.replicationHostnameTemplate",
   spec: {replicaGroups: [{name: a, replicas: 2, services: {replicationHostnameTemplate: "repl.{domain}"}}]}}
- {rule: value-invalid, field: "spec.replicaGroups[0].services.replicationHostnameTemplate",
   spec: {replicaGroups: [{name: a, replicas: 1, services: {replicationHostnameTemplate: "{pod}.{domain}"}}]}}

- {rule: replication-needs-storage, field: "spec.replicaGroups[0].replicas",
   spec: {storage: null, replicaGroups: [{name: a, replicas: 2}]}}
- {rule: replication-needs-storage, field: "spec.replicaGroups[0].replicas",
   spec: {storage: null, replicaGroups: [{name: a, replicas: 0}]}}
- {rule: replication-needs-storage, field: spec.replicaGroups,
   spec: {storage: null, replicaGroups: [{name: a, replicas: 1}, {name: b, replicas: 1}]}}
- {rule: replication-needs-storage, field: spec.externalReplicationNodes,
   spec: {storage: null, externalReplicationNodes: [{name: a, hostname: a, port: 8444, certificate: *cert}]}}
- {rule: storage-ambiguous, field: spec.storage, spec: {storage: {emptyDir: {}}}}
- {rule: value-invalid, field: spec.storage.volumeClaimTemplate.spec.resources.requests.storage,
   spec: {storage: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1GB}}}}}}}
- {rule: value-invalid, field: spec.storage.volumeClaimTemplate.spec.accessModes,
   spec: {storage: {volumeClaimTemplate: {spec: {accessModes: null}}}}}
- {rule: value-invalid, field: spec.persistentVolumeClaimRetentionPolicy.whenDeleted,
   spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: retain}}}

- {rule: backup-invalid, field: spec.backup,
   spec: {storage: null, replicaGroups: &primary [{name: a, replicas: 1, primaryNode: true}], backup: {schedule: "@daily"}}}
- {rule: backup-invalid, field: spec.backup.versions, spec: {replicaGroups: *primary, backup: {schedule: "@daily", versions: 0}}}
- {rule: cron-invalid, field: spec.backup.schedule, spec: {replicaGroups: *primary, backup: {schedule: ""}}}
- {rule: cron-invalid, field: spec.backup.schedule, spec: {replicaGroups: *primary, backup: {schedule: "61 3 * * *"}}}
- {rule: cron-invalid, field: spec.backup.schedule, spec: {replicaGroups: *primary, backup: {schedule: "0 3 30 2 *"}}}
- {rule: selector-invalid, field: "spec.personNamespaceSelector.matchExpressions[0].operator",
   spec: {personNamespaceSelector: {matchExpressions: [{key: a, operator: Equals, values: [b]}]}}}
- {rule: selector-invalid, field: "spec.groupNamespaceSelector.matchExpressions[0].values",
   spec: {groupNamespaceSelector: {matchExpressions: [{key: a, operator: In}]}}}
- {rule: selector-invalid, field: spec.oauth2ClientNamespaceSelector.matchLabels,
   spec: {oauth2ClientNamespaceSelector: {matchLabels: {a: not a value}}}}

- {rule: value-invalid, field: spec.tlsSecretName, spec: {tlsSecretName: My_Cert}}
- {rule: value-invalid, field: spec.ingress.tlsSecretName, spec: {ingress: {tlsSecretName: My_Cert}}}
- {rule: value-invalid, field: spec.regionIngress.tlsSecretName, spec: {regionIngress: {region: eu, tlsSecretName: My_Cert}}}
- {rule: value-invalid, field: "spec.ingress.extraTlsHosts[1]", spec: {ingress: {extraTlsHosts: [a.example.com, a.example.com]}}}
- {rule: value-invalid, field: spec.gateway.parentRefs, spec: {gateway: {parentRefs: []}}}
- {rule: value-invalid, field: spec.gateway.backendTlsPolicy.validation,
   spec: {gateway: {parentRefs: [{name: a}], backendTlsPolicy: {validation: {}}}}}
- {rule: value-invalid, field: spec.trustedProxies.https.cidrs, spec: {trustedProxies: {https: {protocol: XForwardedFor, cidrs: []}}}}
- {rule: value-invalid, field: "spec.trustedProxies.https.cidrs[0]", spec: {trustedProxies: {https: {protocol: ProxyV2, cidrs: [traefik]}}}}
- {rule: value-invalid, field: "spec.trustedProxies.https.cidrs[0]", spec: {trustedProxies: {https: {protocol: ProxyV2, cidrs: [10.0.0.1/8]}}}}
- {rule: value-invalid, field: spec.trustedProxies.https.cidrs, spec: {trustedProxies: {https: {protocol: ProxyV1, cidrs: [0.0.0.0/0]}}}}
- {rule: value-invalid, field: spec.trustedProxies.ldap.protocol,
   spec: {ldapPortName: ldap, trustedProxies: {ldap: {protocol: XForwardedFor, cidrs: [10.0.0.0/8]}}}}
- {rule: value-invalid, field: spec.portName, spec: {portName: a-name-that-is-too-long}}
- {rule: value-invalid, field: spec.ldapPortName, spec: {ldapPortName: https}}
- {rule: value-invalid, field: spec.service.type, spec: {service: {type: Loadbalancer}}}
- {rule: value-invalid, field: spec.service.annotations, spec: {service: {annotations: {"a b": c}}}}

- {rule: value-invalid, field: spec.image, spec: {image: "kanidm/server: 1.10.5"}}
- {rule: value-invalid, field: spec.imagePullPolicy, spec: {imagePullPolicy: Sometimes}}
- {rule: value-invalid, field: spec.replaceLostVolumeAfterSeconds, spec: {replaceLostVolumeAfterSeconds: 10}}
- {rule: value-invalid, field: spec.minReadySeconds, spec: {minReadySeconds: -1}}
- {rule: value-invalid, field: spec.dnsConfig.nameservers, spec: {dnsPolicy: None}}
- {rule: value-invalid, field: "spec.hostAliases[0].ip", spec: {hostAliases: [{ip: relay}]}}
- {rule: value-invalid, field: spec.securityContext.runAsUser, spec: {securityContext: {runAsUser: 0, runAsNonRoot: true}}}
- {rule: value-invalid, field: "spec.env[0].name", spec: {env: [{name: A=B}]}}
- {rule: value-invalid, field: "spec.volumes[0].name", spec: {volumes: [{name: kanidm-data, emptyDir: {}}]}}
- {rule: value-invalid, field: "spec.volumeMounts[0].name", spec: {volumeMounts: [{name: absent, mountPath: /a}]}}
- {rule: value-invalid, field: "spec.volumeMounts[0].mountPath",
   spec: {volumes: [{name: a, emptyDir: {}}], volumeMounts: [{name: a, mountPath: /data/}]}}
- {rule: value-invalid, field: "spec.containers[0].image", spec: {containers: [{name: kanidn}]}}
- {rule: value-invalid, field: "spec.initContainers[0].name", spec: {initContainers: [{name: kanidm, image: a}]}}
- {rule: value-invalid, field: "spec.replicaGroups[0].resources.requests.memory",
   spec: {replicaGroups: [{name: a, replicas: 1, resources: {requests: {memory: 2Gi}, limits: {memory: 1Gi}}}]}}
- {rule: value-invalid, field: "spec.replicaGroups[0].tolerations[0].value",
   spec: {replicaGroups: [{name: a, replicas: 1, tolerations: [{key: a, operator: Exists, value: b}]}]}}
- {rule: value-invalid, field: "spec.replicaGroups[0].topologySpreadConstraints[0].maxSkew",
   spec: {replicaGroups: [{name: a, replicas: 1, topologySpreadConstraints: [{maxSkew: 0, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]}]}}
- {rule: value-invalid, field: spec.mailSender.relay,
   spec: {mailSender: {relay: relay.example.com, fromAddress: a@example.com, credentialsSecret: {name: a}}}}
- {rule: value-invalid, field: spec.mailSender.fromAddress,
   spec: {mailSender: {relay: "smtps://a.example.com", fromAddress: "Name <a@example.com>", credentialsSecret: {name: a}}}}
- {rule: value-invalid, field: spec.mailSender.replyToAddress,
   spec: {mailSender: {relay: "smtps://a.example.com", fromAddress: a@example.com, replyToAddress: "a@example.com, b@example.com", credentialsSecret: {name: a}}}}
- {rule: value-invalid, field: spec.mailSender,
   spec: {image: "kanidm/server:1.9.4", mailSender: {relay: "smtps://a.example.com", fromAddress: a@example.com, credentialsSecret: {name: a}}}}
- {rule: value-invalid, field: spec.domainAppearance.image.url, spec: {domainAppearance: {image: {url: logo.svg}}}}
- {rule: value-invalid, field: spec.identityPolicy.deletionBrake.count, spec: {identityPolicy: {deletionBrake: {count: -1}}}}
- {rule: value-invalid, field: spec.identityPolicy.deletionBrake.windowMinutes, spec: {identityPolicy: {deletionBrake: {count: 1, windowMinutes: 0}}}}
- {rule: value-invalid, field: spec.domainSettings.ldapBaseDn, spec: {domainSettings: {ldapBaseDn: "DC=example, DC=com"}}}
- {rule: value-invalid, field: "spec.domainSettings.passwordBadlist[0]", spec: {domainSettings: {passwordBadlist: [""]}}}
- {rule: value-invalid, field: spec.service.ldapPort, spec: {ldapPortName: ldaps, service: {ldapPort: 8443}}}

- {rule: decode-failed, field: "spec.replicaGroups[0].replicas", spec: {replicaGroups: [{name: a, replicas: two}]}}
- {rule: decode-failed, field: "spec.replicaGroups[0].role", spec: {replicaGroups: [{name: a, replicas: 1, role: WriteReplica}]}}
- {rule: decode-failed, field: spec, spec: {domain: null}}
- {rule: value-invalid, field: spec.bootstrap, spec: {bootstrap: {}}}
- {rule: value-invalid, field: spec.bootstrap.claim, spec: {storage: null, bootstrap: {claim: {name: old}}}}
- {rule: value-invalid, field: spec.bootstrap.claim.path, spec: {bootstrap: {claim: {name: old, path: ../kanidm.db}}}}
- {rule: value-invalid, field: spec.podMetadata.labels, spec: {podMetadata: {labels: {team: two words}}}}
- {rule: selector-invalid, field: spec.radiusServerNamespaceSelector.matchLabels,
   spec: {radiusServerNamespaceSelector: {matchLabels: {team: two words}}}}
