# A sweep on KubeRay, with the workspace on a volume of the head alone. This file has not been run.
# See running.md#clusters for the image and the volume.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep-tickets
spec:
  entrypoint: >-
    orchestrator sweep /data/tickets.csv --text body --label queue --workspace /data/runs
    --workers 4 --gpus-per-worker 1 --time-budget 8h
  shutdownAfterJobFinishes: true
  # A new attempt resumes from the workspace, with a budget of its own.
  backoffLimit: 1
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: head
              image: YOUR_REGISTRY/orchestrator:TAG
              env:
                - {name: HF_HOME, value: /data/huggingface}
                - {name: RAY_worker_maximum_startup_concurrency, value: "4"}
              resources:
                limits: {cpu: 4, memory: 16Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: orchestrator-data}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_REGISTRY/orchestrator:TAG
                resources:
                  # The node's cache of encoders and trunks, and Ray's own files.
                  limits: {cpu: 4, memory: 24Gi, nvidia.com/gpu: 1, ephemeral-storage: 50Gi}
