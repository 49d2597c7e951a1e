# A Ray cluster for abtest, with H100 workers that scale from zero. docs/cluster.md lists the steps.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: abtest-cache  # weights and engine environments, shared by all nodes
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 2Ti}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: abtest
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}  # the operator keeps the token in a secret named like the cluster
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        # KubeRay replaces the image's entry point. This makes the pod's pause process a PID 1 that reaps.
        shareProcessNamespace: true
        restartPolicy: Never
        containers:
          - name: ray
            image: abtest:latest  # as pushed to your registry
            envFrom:
              - secretRef: {name: abtest-secrets, optional: true}  # HF_TOKEN, MLFLOW_TRACKING_TOKEN
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: cache, mountPath: /cache}
        volumes:
          - name: cache
            persistentVolumeClaim: {claimName: abtest-cache}
  workerGroupSpecs:
    - groupName: h100
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      labels: {ray.io/accelerator-type: H100}  # by which the autoscaler finds the group for a gpu_type
      template:
        spec:
          shareProcessNamespace: true
          restartPolicy: Never
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: abtest:latest
              envFrom:
                - secretRef: {name: abtest-secrets, optional: true}
              resources:
                limits: {cpu: "64", memory: 768Gi, nvidia.com/gpu: "8"}
              volumeMounts:
                - {name: cache, mountPath: /cache}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: cache
              persistentVolumeClaim: {claimName: abtest-cache}
            - name: shared-memory  # tensor-parallel workers talk through it
              emptyDir: {medium: Memory, sizeLimit: 64Gi}
