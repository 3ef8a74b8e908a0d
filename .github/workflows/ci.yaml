name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      matrix:
        # The oldest versions that are supported, and the newest.
        include:
          - { node: 20, kubernetes: "1.32", part: main }
          - { node: 24, kubernetes: "1.34", part: main }
          - { node: 24, kubernetes: "1.34", part: extended }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade tests build the released commits.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      # As root, because the tests run buildah and a kubelet.
      - run: sudo env "PATH=$PATH" JOBGATE_KUBERNETES_VERSION=${{ matrix.kubernetes }} .ci/run ${{ matrix.part }}
