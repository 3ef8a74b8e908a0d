# The same rename for OPA. It hashes the template as sent, and so does less than jobgate, which drops defaults first.
package system

job := input.request.object

is_migration if {
	not job.metadata.annotations["helm.sh/hook"]
	regex.match(`(migrate|migrations?|migrator)($|[^a-z0-9])`, job.metadata.name)
}

hash := substring(crypto.sha256(json.marshal([job.metadata.name, job.spec.template])), 0, 10)

name := concat("-", [substring(job.metadata.name, 0, 52), hash])

patch := [
	{"op": "replace", "path": "/metadata/name", "value": name},
	{"op": "add", "path": "/metadata/labels/jobgate.io~1name", "value": job.metadata.name},
	{"op": "add", "path": "/metadata/labels/jobgate.io~1hash", "value": hash},
]

response := {
	"uid": input.request.uid,
	"allowed": true,
	"patchType": "JSONPatch",
	"patch": base64.encode(json.marshal(patch)),
	"warnings": [concat(" ", ["Job", job.metadata.name, "runs as", name])],
} if {
	is_migration
} else := {"uid": input.request.uid, "allowed": true}

main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
