"""Prints events.json, the JSON Schema of every event."""

import json

import msgspec

from dra_store.core.events import Event
from dra_store.model.value import schema_hook

schema = msgspec.json.schema(Event, schema_hook=schema_hook)
print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1))
