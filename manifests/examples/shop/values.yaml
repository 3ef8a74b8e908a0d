# In the sandbox, the migration of a tag that ends in "broken" fails.
tag: "1"
podLabels: {}
