"""The `dra-store` command. Commands that work on files import neither gRPC nor the server."""
