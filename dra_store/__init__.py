"""An event-sourced store for a Kubernetes node's DRA claims and in-place resizes."""
