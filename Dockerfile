ARG BUILD_BASE=docker.io/library/node:24-slim
ARG RUNTIME_BASE=gcr.io/distroless/nodejs24-debian13:nonroot

# The bundle is the same on every platform, so no build needs emulation.
FROM --platform=$BUILDPLATFORM ${BUILD_BASE} AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY scripts/build.js scripts/
COPY src src
COPY manifests/chart/files/migration-crd.json manifests/chart/files/
RUN node scripts/build.js

FROM ${RUNTIME_BASE}
# The bundle holds its dependencies. package.json only tells Node that it is made of ES modules.
COPY --from=build /app/package.json /app/
COPY --from=build /app/dist /app/dist
ENV JOBGATE_HOST=0.0.0.0 JOBGATE_CERT_DIR=/tmp/certs
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8443 8080
# Node 24 would let its young generation outgrow the chart's memory limit, and takes this only at start.
ENTRYPOINT ["/nodejs/bin/node", "--max-semi-space-size=4", "/app/dist/cli.js"]
CMD ["serve"]
