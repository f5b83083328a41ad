# A valid spec for each kind, and then merge patches on them that break exactly one rule each.
KanidmPersonAccount:
  kanidmRef: {name: idm}
  personAttributes: {displayname: Ada}
KanidmGroup:
  kanidmRef: {name: idm}
KanidmOAuth2Client:
  kanidmRef: {name: idm}
  displayname: App
  origin: https://app.example.com
  redirectUrl: []
KanidmServiceAccount:
  kanidmRef: {name: idm}
  serviceAccountAttributes: {displayname: Robot, entryManagedBy: idm_admin}
---
KanidmPersonAccount:
  - {rule: entry-name-invalid, field: metadata.name, name: 7th}
  - {rule: entry-name-invalid, field: spec.kanidmName, spec: {kanidmName: "ada lovelace"}}
  - {rule: entry-name-invalid, field: spec.kanidmName, spec: {kanidmName: Root}}
  - {rule: entry-name-invalid, field: spec.kanidmName, spec: {kanidmName: a0995f8b-743c-44fb-bcd2-a8843dca435c}}
  - {rule: entry-reserved, field: spec.kanidmName, spec: {kanidmName: IDM_admin}}
  - {rule: entry-reserved, field: metadata.name, name: kaniward-0123456789ab-agents}
  - {rule: entry-reserved, field: metadata.name, name: kaniward-record-key}
  - {rule: entry-reserved, field: spec.renamedFrom, spec: {renamedFrom: anonymous}}
  - {rule: value-invalid, field: spec.renamedFrom, spec: {kanidmName: same, renamedFrom: Same}}
  - {rule: value-invalid, field: spec.sshPublicKeys, spec: {sshPublicKeys: {laptop: "-----BEGIN OPENSSH PRIVATE KEY-----"}}}
  - {rule: value-invalid, field: spec.sshPublicKeys, spec: {sshPublicKeys: {"a: b": ssh-ed25519 AAAA}}}
  - {rule: entry-reserved, field: metadata.name, name: idm-mail-sender}
  - {rule: decode-failed, field: spec.personAttributes, spec: {personAttributes: {displayname: null}}}
  - {rule: decode-failed, field: spec.deletionPolicy, spec: {deletionPolicy: delete}}
  - {rule: value-invalid, field: spec.kanidmRef.namespace, spec: {kanidmRef: {namespace: A}}}
  - {rule: value-invalid, field: spec.personAttributes.displayname, spec: {personAttributes: {displayname: "a\nb"}}}
  - {rule: value-invalid, field: "spec.personAttributes.mail[0]", spec: {personAttributes: {mail: [a@b@example.com]}}}
  - {rule: value-invalid, field: "spec.personAttributes.mail[1]",
     spec: {personAttributes: {mail: [a@example.com, A@example.com]}}}
  - {rule: value-invalid, field: spec.personAttributes.accountExpire,
     spec: {personAttributes: {accountExpire: "2030-01-01"}}}
  - {rule: value-invalid, field: spec.posixAttributes.gidnumber, spec: {posixAttributes: {gidnumber: 999}}}
  - {rule: value-invalid, field: spec.posixAttributes.gidnumber, spec: {posixAttributes: {gidnumber: 65534}}}
  - {rule: value-invalid, field: spec.credentialsTokenTtl, spec: {credentialsTokenTtl: -1}}
  - {rule: value-invalid, field: spec.passwordSecretRef.name, spec: {passwordSecretRef: {name: "a/b"}}}
  - {rule: value-invalid, field: spec.posixPasswordSecretRef, spec: {posixPasswordSecretRef: {name: a}}}
KanidmGroup:
  - {rule: value-invalid, field: "spec.members[1]", spec: {members: [ada, ADA@idm.example.com]}}
  - {rule: value-invalid, field: "spec.members[0]", spec: {members: [../domain]}}
  - {rule: value-invalid, field: spec.entryManagedBy, spec: {entryManagedBy: ""}}
  - {rule: value-invalid, field: "spec.mail[1]", spec: {mail: [a@example.com, a@EXAMPLE.com]}}
  - {rule: value-invalid, field: spec.posixAttributes.gidnumber, spec: {posixAttributes: {gidnumber: 60001}}}
  - {rule: value-invalid, field: spec.accountPolicy.authSessionExpiry, spec: {accountPolicy: {authSessionExpiry: 0}}}
  - {rule: value-invalid, field: spec.accountPolicy.privilegeExpiry, spec: {accountPolicy: {privilegeExpiry: 3601}}}
  - {rule: value-invalid, field: spec.accountPolicy.webauthnAttestationCaList,
     spec: {accountPolicy: {webauthnAttestationCaList: "[]"}}}
KanidmOAuth2Client:
  - {rule: value-invalid, field: spec.description, spec: {description: "two\nlines"}}
  - {rule: value-invalid, field: spec.refreshTokenExpiry, spec: {refreshTokenExpiry: 0}}
  - {rule: value-invalid, field: spec.secretName, spec: {secretName: My_Secret}}
  - {rule: value-invalid, field: spec.secretTemplate.data, spec: {secretTemplate: {data: {CLIENT_SECRET: mine}}}}
  - {rule: value-invalid, field: spec.origin, spec: {origin: app.example.com}}
  - {rule: value-invalid, field: "spec.redirectUrl[1]",
     spec: {redirectUrl: ["https://a.example.com", "https://A.example.com/"]}}
  - {rule: value-invalid, field: "spec.scopeMap[1].group",
     spec: {scopeMap: [{group: a, scopes: [x]}, {group: A@idm.example.com, scopes: [z]}]}}
  - {rule: value-invalid, field: "spec.supScopeMap[0].group",
     spec: {supScopeMap: [{group: a0995f8b-743c-44fb-bcd2-a8843dca435c, scopes: [x]}]}}
  - {rule: value-invalid, field: "spec.scopeMap[0].scopes[0]", spec: {scopeMap: [{group: a, scopes: [open id]}]}}
  - {rule: value-invalid, field: "spec.scopeMap[0].scopes[1]", spec: {scopeMap: [{group: a, scopes: [x, X]}]}}
  - {rule: value-invalid, field: "spec.claimMap[0].name", spec: {claimMap: [{name: a/b, valuesMap: []}]}}
  - {rule: value-invalid, field: "spec.claimMap[1].name",
     spec: {claimMap: [{name: a, valuesMap: []}, {name: a, valuesMap: []}]}}
  - {rule: value-invalid, field: "spec.claimMap[0].valuesMap[0].values[1]",
     spec: {claimMap: [{name: a, valuesMap: [{group: a, values: [x, x]}]}]}}
  - {rule: value-invalid, field: spec.image.url, spec: {image: {url: "http://example.com/a.png"}}}
  - {rule: value-invalid, field: spec.secretRotation.periodDays, spec: {secretRotation: {periodDays: 0}}}
  - {rule: value-invalid, field: spec.secretTemplate.labels, spec: {secretTemplate: {labels: {a: "b c"}}}}
  - {rule: value-invalid, field: "spec.secretKeyAliases.clientId[0]", spec: {secretKeyAliases: {clientId: [a/b]}}}
  - {rule: value-invalid, field: "spec.secretKeyAliases.clientId[0]",
     spec: {secretKeyAliases: {clientId: [CLIENT_SECRET]}}}
  - {rule: value-invalid, field: "spec.secretKeyAliases.clientSecret[0]",
     spec: {secretKeyAliases: {clientId: [a], clientSecret: [a]}}}
  - {rule: client-type-conflict, field: spec.allowLocalhostRedirect, spec: {allowLocalhostRedirect: false}}
  - {rule: client-type-conflict, field: spec.secretRotation, spec: {public: true, secretRotation: {}}}
  - {rule: client-type-conflict, field: spec.secretKeyAliases, spec: {public: true, secretKeyAliases: {}}}
  - {rule: client-type-conflict, field: spec.allowInsecureClientDisablePkce,
     spec: {public: true, allowInsecureClientDisablePkce: false}}
KanidmServiceAccount:
  - {rule: value-invalid, field: "spec.apiTokens[1].label",
     spec: {apiTokens: [{label: a}, {label: A, secretName: other}]}}
  - {rule: value-invalid, field: "spec.apiTokens[0].label", spec: {apiTokens: [{label: a b, secretName: a}]}}
  - {rule: value-invalid, field: "spec.apiTokens[0].secretName", spec: {apiTokens: [{label: Upper}]}}
  - {rule: value-invalid, field: "spec.apiTokens[1].secretName",
     spec: {apiTokens: [{label: a}, {label: b, secretName: ada-a-api-token}]}}
  - {rule: value-invalid, field: "spec.apiTokens[0].expiry", spec: {apiTokens: [{label: a, expiry: soon}]}}
  - {rule: value-invalid, field: spec.apiTokenRotation.periodDays, spec: {apiTokenRotation: {periodDays: 0}}}
  - {rule: value-invalid, field: spec.credentialsRotation.periodDays, spec: {credentialsRotation: {periodDays: 0}}}
  - {rule: name-too-long, field: metadata.name, name: a123456789b123456789c123456789d123456789e123456789f123456789g123,
     spec: {generateCredentials: true}}
  - {rule: value-invalid, field: "spec.apiTokens[0].ldap.url", spec: {apiTokens: [{label: a, ldap: {url: "ldap://idm"}}]}}
