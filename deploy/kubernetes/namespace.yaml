apiVersion: v1
kind: Namespace
metadata:
  name: cinderbox
  labels:
    pod-security.kubernetes.io/enforce: restricted
