"""The gRPC services, and the process that serves them."""
