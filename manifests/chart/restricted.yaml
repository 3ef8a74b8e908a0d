# The strictest installation that works. docs/threat-model.md says what it rules out, and what remains.
# It needs cert-manager, and an API server that presents a client certificate to webhooks. Where you cannot
# configure the API server, remove clientCa and fill in networkPolicy.apiServer.
migrations:
  # Name your own.
  namespaces: [shop, billing]
  readHelmRecords: false
gitrepos:
  mode: "off"
releases:
  mode: "off"
certificate:
  source: cert-manager
clientCa:
  # Create it in jobgate's namespace, with the key ca.crt.
  configMapName: jobgate-client-ca
networkPolicy:
  enabled: true
  # The API server's addresses, as in [{ipBlock: {cidr: 10.0.0.0/28}}].
  apiServer: []
