"""What a running store tells about itself: logs, traces, metrics and probes."""
