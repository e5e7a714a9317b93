# A KubeRay cluster for Spantune: a head that runs no trials, and up to eight GPU workers. See docs/guides/cluster.md.
# Replace YOUR_IMAGE, and make both claims first. spantune-shared must be ReadWriteMany.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: spantune}
spec:
  rayVersion: 2.61.0
  enableInTreeAutoscaling: true
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: head
            image: YOUR_IMAGE
            env:
              - {name: SPANTUNE_HOME, value: /runs}
              - {name: SPANTUNE_STORAGE, value: /shared/storage}
              # Spantune cannot read KubeRay's limits, so this names the workers that may come.
              - {name: SPANTUNE_SCALES_TO, value: 8x4cpu+1gpu}
            volumeMounts: [{name: shared, mountPath: /shared}, {name: runs, mountPath: /runs}]
        volumes:
          - {name: shared, persistentVolumeClaim: {claimName: spantune-shared}}
          - {name: runs, persistentVolumeClaim: {claimName: spantune-runs}}
  workerGroupSpecs:
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 8
      template:
        spec:
          containers:
            - name: worker
              image: YOUR_IMAGE
              resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}
              volumeMounts: [{name: shared, mountPath: /shared}]
          volumes: [{name: shared, persistentVolumeClaim: {claimName: spantune-shared}}]
