"""The timeline as one page that needs no network."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template

from dra_store.forensics.timeline import Json


def render_report(timeline: Json) -> str:
    """Recorded text reaches the page only as JSON, and its policy lets nothing but our own script and style run."""
    page, style, script = (
        (files("dra_store.forensics") / "page" / name).read_text("utf-8")
        for name in ("page.html", "page.css", "page.js")
    )
    digests = {
        f"{name}_digest": base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for name, text in (("style", style), ("script", script))
    }
    data = json.dumps(timeline, separators=(",", ":")).replace("<", "\\u003c")
    return Template(page).substitute(style=style, script=script, data=data, **digests)
