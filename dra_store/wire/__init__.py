"""What both ends of the gRPC API share: values and errors as messages."""
