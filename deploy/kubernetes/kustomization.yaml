# Put your image below, then:
#   kubectl apply -k deploy/kubernetes
#   kubectl -n tosac create secret generic tosac-tracker --from-literal=token="$(openssl rand -hex 16)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - tracker.yaml
  - scheduler.yaml
  - nightly.yaml
images:
  - name: tosac
    newName: registry.example.com/tosac
    newTag: latest
# Shards run the image of the job that submits them.
configurations:
  - image-fields.yaml
