"""The log on disk: appending, reading, verifying, snapshots, retention and repair."""
