"""Checks manifests as the API server would, and reports every problem."""
