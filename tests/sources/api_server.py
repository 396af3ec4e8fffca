"""Enough of an API server to misbehave in ways that the real one cannot be made to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_PLURALS = {
    "Pod": "pods",
    "ResourceClaim": "resourceclaims",
    "ResourceSlice": "resourceslices",
    "DeviceClass": "deviceclasses",
}


class ApiServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, directory, version="v1"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.version, self.token = version, "first"
        self.changed = threading.Condition()
        self.history, self.requests = [], []
        # Watches of an older era end, or with `is_silent` hang. `refusals` answer the next requests.
        self.era, self.is_silent, self.refusals, self.oldest = 0, False, [], 0
        self.token_file, self.kubeconfig = directory / "token", directory / "kubeconfig"
        self.token_file.write_text(self.token)
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "u", "user": {"tokenFile": str(self.token_file)}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.end_watches()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Callers hang up."""

    def put(self, document, kind="MODIFIED"):
        with self.changed:
            metadata = {**document["metadata"], "resourceVersion": str(len(self.history) + 1)}
            self.history.append({"type": kind, "object": {**document, "metadata": metadata}})
            self.changed.notify_all()

    def end_watches(self, *, silently=False):
        with self.changed:
            self.era, self.is_silent = self.era + 1, silently
            self.changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n" if body else b"")

    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        api.requests.append((url.path, query))
        name = query.get("fieldSelector", "").partition("metadata.name=")[2]

        def selects(change):
            document = change["object"]
            return url.path.endswith(_PLURALS[document["kind"]]) and name in ("", document["metadata"]["name"])

        if self.headers["Authorization"] != f"Bearer {api.token}":
            self.reply(401, {"message": "Unauthorized"})
        elif api.refusals:
            self.reply(api.refusals.pop(), {"message": "not now"}, Retry_After="1")
        elif url.path == "/apis/resource.k8s.io":
            self.reply(200 if api.version else 404, {"versions": [{"version": api.version}]})
        elif url.path.startswith("/apis") and f"/{api.version}/" not in url.path:
            self.reply(404, {"message": "not served"})
        elif "watch" in query:
            self.watch(int(query["resourceVersion"]), selects)
        else:
            history = list(api.history)
            latest = {each["object"]["metadata"]["uid"]: each for each in history if selects(each)}
            items = [each["object"] for each in latest.values() if each["type"] != "DELETED"]
            self.reply(200, {"items": items, "metadata": {"resourceVersion": str(len(history))}})

    def watch(self, position, selects):
        api, era = self.server, self.server.era
        if position < api.oldest:
            self.reply(200, {"type": "ERROR", "object": {"code": 410, "message": "too old"}})
            return
        self.reply(200, None)
        while True:
            with api.changed:
                api.changed.wait_for(lambda position=position: len(api.history) > position or api.era != era)
                news, position = api.history[position:], len(api.history)
            if api.era != era:
                if api.is_silent:
                    self.rfile.read(1)  # Until the caller gives up.
                return
            self.wfile.writelines(json.dumps(each).encode() + b"\n" for each in news if selects(each))
