"""History that outlives the node: shipping logs to PostgreSQL, reading them there, and events over OTLP."""
