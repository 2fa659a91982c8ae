# PostgreSQL with cvmtune as an unprivileged sidecar. Replace the two images, and add your data volume
# and credentials. It meets the "restricted" Pod Security Standard.
apiVersion: v1
kind: Pod
metadata:
  name: postgres
spec:
  securityContext:
    runAsNonRoot: true
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: postgres
      image: your-postgres-with-the-extension
      # This replaces the image's own list, so name its libraries first, as in citus,cvmtune.
      args: ["-c", "shared_preload_libraries=cvmtune"]
      securityContext:
        # This is the user of Docker's Debian-based postgres image.
        runAsUser: 999
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: segment, mountPath: /run/cvmtune, readOnly: true }
    # A pod is ready only while all of its containers run. So this one has no probe, and a shell that
    # outlives the daemon. Its image must be pullable, and its memory limit must hold a sweep.
    - name: cvmtune
      image: your-build-of-cvmtune
      command: [sh, -c, 'trap exit TERM; while :; do cvmtune run & wait $!; sleep 5; done']
      ports:
        - { name: metrics, containerPort: 9877 }
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        # A sweep takes 288 MiB for a few seconds.
        limits: { memory: 448Mi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: segment, mountPath: /run/cvmtune }
        - { name: state, mountPath: /var/lib/cvmtune }
  volumes:
    - { name: segment, emptyDir: { medium: Memory, sizeLimit: 1Mi } }
    - { name: state, emptyDir: {} }
