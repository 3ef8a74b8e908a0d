# An ordinary Job, not a Helm hook. Change the image and apply it again: without jobgate, that fails.
apiVersion: batch/v1
kind: Job
metadata:
  name: db-migrate
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: registry.example.com/shop:1.0.0
          args: [migrate, up]
