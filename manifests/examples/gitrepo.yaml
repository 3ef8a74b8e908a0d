apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata:
  name: app
spec:
  repo: https://git.example.com/org/app.git
