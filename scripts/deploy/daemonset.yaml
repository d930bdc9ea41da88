# lrec on each node of a Kubernetes cluster, shipping to S3. docs/fleet.md has the steps: set the
# image below, and make the secret lrec-store.
apiVersion: v1
kind: Namespace
metadata:
  name: lrec
  labels:
    # The baseline level forbids hostPID, hostPath and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lrec
  namespace: lrec
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lrec
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
      maxSurge: 0 # a second lrec on the same output is refused
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lrec
    spec:
      hostPID: true # or other pods' samples have no process
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: lrec
          image: registry.example/lrec:latest
          args:
            - --all-cpus
            - -g
            - --freq=99
            - --compact # or -z, for the time and CPU of each sample
            - --all-cgroups
            - --embed-symbols
            - --label=host=$(NODE)
            - --switch-output=5m
            - --max-total=2G
            - --output=/var/lib/lrec/perf.data
            - --metrics=/run/lrec/lrec.prom
            # lrec does the retrying, and can tell of it.
            - --ship=rclone copy --retries=1 --low-level-retries=1 "$1" "store:$BUCKET/$NODE/"
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - {name: RCLONE_CONFIG, value: /dev/null}
            - {name: RCLONE_CONFIG_STORE_TYPE, value: s3}
            - {name: RCLONE_CONFIG_STORE_NO_CHECK_BUCKET, value: "true"}
          envFrom:
            - secretRef:
                name: lrec-store
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {cpu: 500m, memory: 512Mi}
          securityContext:
            # Kubernetes gives capabilities to no other user.
            runAsUser: 0
            # This also keeps rclone from regaining them.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - PERFMON # events
                - SYSLOG # the kernel's addresses
                - SYS_PTRACE # other containers' mappings and roots
                - DAC_READ_SEARCH # their binaries and JIT maps, and the names of pods
                - CHECKPOINT_RESTORE # binaries that were deleted
                - SETUID # to parse those binaries as nobody
                - SETGID
            seccompProfile:
              type: RuntimeDefault
            # The default AppArmor profile and SELinux type hide other containers' processes.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          # The recording loop rewrites the metrics at least once a minute.
          livenessProbe:
            exec:
              command: [sh, -c, "find /run/lrec/lrec.prom -mmin -3 | grep -q ."]
            initialDelaySeconds: 60
            periodSeconds: 60
            timeoutSeconds: 10
          volumeMounts:
            - {name: segments, mountPath: /var/lib/lrec}
            - {name: metrics, mountPath: /run/lrec}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
      volumes:
        # On the node, so that the next pod ships what this one could not.
        - {name: segments, hostPath: {path: /var/lib/lrec, type: DirectoryOrCreate}}
        # For node_exporter's --collector.textfile.directory.
        - {name: metrics, hostPath: {path: /run/lrec, type: DirectoryOrCreate}}
        # A container's own view has only its own cgroup.
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: pods, hostPath: {path: /var/log/pods, type: Directory}}
        - {name: containers, hostPath: {path: /var/log/containers, type: Directory}}
