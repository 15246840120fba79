# Put your image below, then:
#   kubectl apply -k deploy/kubernetes
#   read=--from-literal=read-token="$(openssl rand -hex 16)"
#   kubectl -n tosac create secret generic tosac-tracker "$read" --from-literal=token="$(openssl rand -hex 16)"
#   kubectl -n tosac-system create secret generic tosac-tracker "$read"
#   kubectl -n tosac-system rollout restart deployment tosac-scheduler
# Give people the read token for the dashboard. Uploading and acknowledging take the other.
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
