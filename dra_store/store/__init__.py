"""The running store: one writer with group commit, watches, and reads of any moment."""
