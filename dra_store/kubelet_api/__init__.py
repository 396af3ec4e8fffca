"""Stubs for kubelet's gRPC services, generated from protos/dra_store/kubelet_api/."""
