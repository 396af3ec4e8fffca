apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.example.com, count: 4}
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  resourceClaims:
    - {name: gpus, resourceClaimTemplateName: four-gpus}
  containers:
    - name: main
      image: registry.example.com/trainer
      resources:
        claims: [{name: gpus}]
