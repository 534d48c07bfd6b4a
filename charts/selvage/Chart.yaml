apiVersion: v2
name: selvage
description: The operator for Selvage, a permissioned ledger
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.33.0-0"
keywords: [ledger, operator, fabric-x]
