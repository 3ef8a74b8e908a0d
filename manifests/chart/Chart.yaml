apiVersion: v2
name: jobgate
description: An admission webhook that keeps migration Jobs and Rancher Fleet deployments from going wrong
type: application
version: 0.1.0
appVersion: 0.1.0
# Match conditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"
