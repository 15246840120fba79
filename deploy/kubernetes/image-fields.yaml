# Tells kustomize of one more field that names the image.
images:
  - kind: CronJob
    path: spec/jobTemplate/spec/template/metadata/annotations/image
