"""Frozen values: quantities, resources, devices and Kubernetes objects. No I/O."""
