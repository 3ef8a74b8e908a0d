# The policies that suit most teams. docs/policies.md explains each of them.
migrations:
  defaults:
    concurrency: Queue
    failedPods: Keep
    inputs: All
    ignore: [labels, resources, scheduling]
    ttl: KeepLatest
    strategy: suffix-for-helm
