apiVersion: v2
name: praxa
description: Praxa Fabric, which runs AI agents' tasks durably, under a policy, within a budget, with a receipt
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
