# Checks four nodes with the job's own image. `kubectl logs` of the pod with index 0 shows the report.
# The image has envdoctor beside torch, installed from a checkout:
#   RUN --mount=type=bind,from=envdoctor,target=/mnt,rw pip install /mnt
# In a PyTorchJob, whose operator supplies the addresses, the command is `torchrun -m envdoctor cluster`.
apiVersion: v1
kind: Service
metadata:
  name: envdoctor
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: envdoctor}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: envdoctor
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # By index, so that one pod's failure does not delete the others and their logs.
  backoffLimitPerIndex: 0
  # A pod that is never scheduled blocks torchrun itself.
  activeDeadlineSeconds: 1200
  template:
    spec:
      subdomain: envdoctor
      restartPolicy: Never
      containers:
        - name: envdoctor
          image: registry.example.com/training:1.0
          command: [sh, -c]
          args:
            - >-
              exec torchrun --nnodes 4 --nproc-per-node 8 --node-rank "$JOB_COMPLETION_INDEX"
              --master-addr envdoctor-0.envdoctor --master-port 29500
              -m envdoctor cluster --require distributed
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
