"""Generated from `protos/dra_store/v1` by `make protos`."""
