# One experiment from the image, on the cluster of cluster.yaml. Applied again, it resumes from the cache volume.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: flash-mxfp4-vs-fp8
spec:
  clusterSelector: {ray.io/cluster: abtest}
  entrypoint: abtest run /experiments/flash-mxfp4-vs-fp8.yaml --address auto --out /cache/runs/flash-mxfp4-vs-fp8
  runtimeEnvYAML: |
    env_vars:
      MLFLOW_TRACKING_URI: http://mlflow:5000
