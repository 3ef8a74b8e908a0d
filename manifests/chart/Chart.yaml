apiVersion: v2
name: jobgate
description: An admission webhook that keeps migration Jobs and Rancher Fleet deployments from going wrong
type: application
version: 0.1.0
appVersion: 0.1.0
# A Job's spec.managedBy is on by default from 1.32.
kubeVersion: ">=1.32.0-0"
