apiVersion: v2
name: kaniward
description: Admission webhook and controllers for the Kanidm identity server
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [kanidm, identity, operator]
