name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  # The program is a copy of the runner's own Node, so each platform builds its own.
  program:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - run: npm run release -- program --tag "$GITHUB_REF_NAME"
      - name: Try it with no Node
        run: |
          tar -xzf release/*.tar.gz -C "$RUNNER_TEMP"
          env -i "$RUNNER_TEMP/kubectl-jobgate" check manifests/examples/migration-job.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: program-${{ matrix.runner }}
          path: release/
          if-no-files-found: error

  publish:
    needs: [test, program]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      # GitHub's own, which takes the workflow's token.
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: actions/download-artifact@v4
        with:
          pattern: program-*
          merge-multiple: true
          path: release
      - name: Name the packages
        # A registry takes no capitals.
        run: |
          {
            echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
            echo "VERSION=${GITHUB_REF_NAME#v}"
          } >>"$GITHUB_ENV"
      - name: Build the chart, the SBOM, krew's manifest and the checksums
        run: >-
          npm run release -- rest --tag "$GITHUB_REF_NAME" --image "$IMAGE"
          --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: docker/setup-buildx-action@v3
      # Helm reads this login too.
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ env.VERSION }}
      - run: helm push "release/jobgate-$VERSION.tgz" "$CHARTS"
      # Last, so that a release is never announced without its image and its chart.
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--verify-tag --generate-notes)
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" release/* "${flags[@]}"
