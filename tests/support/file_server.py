"""A plain web server for one folder, on the loopback interface."""

import re
import threading
import zlib
from collections import deque
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class FileServer:
    def __init__(self, folder):
        self.folder = folder
        # Given a file's name and the query, it says whether the request is allowed.
        self.allows = lambda file, query: True
        self.missing = lambda: (404, b"", {})
        self.has_ranges = True
        self.content_type = "application/octet-stream"
        self.redirects_to = "model.safetensors?sig=SECRET"
        # Each is used up by one request for tensor data.
        self.faults = deque()
        self.authorizations = set()
        # The header by which it tells the versions of a file apart.
        self.validator = "ETag"
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"site": self}))
        self._server.handle_error = lambda *_: None
        self._server.socket.listen(128)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/models/llama"

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def do_GET(self):
        site = self.site
        site.authorizations.add(self.headers.get("Authorization"))
        path, _, query = self.path.partition("?")
        file = unquote(path).removeprefix("/models/llama/")
        if file == "redirect":
            return self.reply(302, b"", {"Location": site.redirects_to})
        if not site.allows(file, query):
            return self.reply(403, b"", {})
        if not (site.folder / file).is_file():
            return self.reply(*site.missing())
        data = (site.folder / file).read_bytes()
        if not site.has_ranges:
            return self.reply(200, data, {})
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        if first >= len(data):
            return self.reply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
        body, last = data[first : last + 1], min(last, len(data) - 1)
        headers = {"Content-Range": f"bytes {first}-{last}/{len(data)}", "Content-Type": site.content_type}
        digest = zlib.crc32(data)
        headers[site.validator] = f'"{digest}"' if site.validator == "ETag" else formatdate(digest, usegmt=True)
        fault = site.faults.popleft() if site.faults and file.endswith(".safetensors") and len(body) > 5000 else None
        if fault == "cut":
            self.close_connection = True
            return self.reply(206, body[:100], headers | {"Content-Length": len(body)})
        return self.reply(fault, b"", {}) if fault else self.reply(206, body, headers)
