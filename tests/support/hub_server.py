"""A Hub and its file server on the loopback interface, with faults on request."""

import hashlib
import json
import re
import socket
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "c0ffee" + "0" * 34
REPO = "org/model"
TOKEN = "hf_aSecretForThisTest"


class FakeClock:
    """Time passes only when someone sleeps, and sleeping takes no real time."""

    def __init__(self):
        self.sleeps = []
        self.after_sleep = lambda: None

    def now(self):
        return sum(self.sleeps)

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.after_sleep()


class Hub:
    def __init__(self):
        self.clock = FakeClock()
        self.folder = None
        self.gated = False
        # The status and headers of its answer to every request for a file, or else for the API.
        self.file_refusal = self.api_refusal = None
        # A repo that was renamed leads to its new address first.
        self.is_renamed = False
        self.refused_links = 0
        # Some mirrors give files' sizes only in the tree, and not with the repo's other metadata.
        self.is_mirror = False
        self.tree_stalls = 0
        # The server that the tree names for its second page, if it is not the Hub itself.
        self.next_page_at = None
        self.requests = []  # (server, path, Authorization)
        self.sent = 0
        # Each is used up by one request: for tensor data, and for the API.
        self.faults = deque()
        self.api_faults = deque()
        self.always = None
        # Given the file and the first byte of each request for tensor data, it returns a fault or None.
        self.fault_for = lambda file, first: self.always
        self.link_version = 0
        self.stalled = threading.Event()
        self.closing = threading.Event()
        self._servers = [self._serve(name) for name in ("hub", "files")]
        self.endpoint, self.files_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    def _serve(self, name, port=0):
        handler = type("Handler", (_Handler,), {"hub": self, "role": name})
        server = ThreadingHTTPServer(("127.0.0.1", port), handler)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def stop_file_server(self):
        """New connections to it are refused. The port stays bound, so that nothing else can take it."""
        server = self._servers[1]
        server.shutdown()
        server.server_close()
        server.socket = socket.socket()
        server.server_bind()

    def restart_file_server(self):
        self._servers[1].server_close()
        self._servers[1] = self._serve("files", self._servers[1].server_port)

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def size(self):
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())


def _facts(file, digest_key):
    size = file.stat().st_size
    lfs = {digest_key: hashlib.sha256(file.read_bytes()).hexdigest(), "size": size, "pointerSize": 130}
    return {"size": size} | ({"lfs": lfs} if file.suffix == ".safetensors" else {})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body) if length is None else length, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.hub.sent += len(body)
        with suppress(OSError):
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.hub, unquote(self.path)
        hub.requests.append((self.role, path, self.headers.get("Authorization")))
        if self.role == "files":
            # As on the real Hub, a link that was asked for with a range serves only that range.
            path, _, signed_range = path.partition("?range=")
            _, version, file = path.split("/", 2)
            if int(version) != hub.link_version or signed_range not in ("", self.headers["Range"]):
                hub.refused_links += 1
                return self.reply(403)
            return self.send_file(file)
        if REPO not in path:
            return self.reply(401, X_Error_Code="RepoNotFound")
        if refusal := hub.api_refusal if path.startswith("/api/") else hub.file_refusal:
            return self.reply(refusal[0], **refusal[1])
        if path.startswith("/api/"):
            return self.send_api(path)
        if hub.gated:
            return self.reply(403, X_Error_Code="GatedRepo")
        if hub.is_renamed and not path.startswith("/new-"):
            return self.reply(307, Location=f"/new-{self.path[1:]}")
        file = self.path.partition(f"/resolve/{COMMIT}/")[2]
        signed_range = f"?range={self.headers['Range']}" if "Range" in self.headers else ""
        return self.reply(302, Location=f"{hub.files_url}/{hub.link_version}/{file}{signed_range}")

    def send_api(self, path):
        hub = self.hub
        if hub.api_faults:
            fault = hub.api_faults.popleft()
            if fault == "stall":
                return hub.closing.wait(30)
            return self.reply(200, fault) if isinstance(fault, bytes) else self.reply(fault, Retry_After=0)
        files = {
            file.relative_to(hub.folder).as_posix(): file for file in sorted(hub.folder.rglob("*")) if file.is_file()
        }
        if "/revision/" in path:
            if path.partition("?")[0].rpartition("/revision/")[2] not in ("main", "refs/pr/1", COMMIT):
                return self.reply(404, X_Error_Code="RevisionNotFound")
            sizes = "blobs=true" in path.lower() and not hub.is_mirror
            siblings = [{"rfilename": name} | (_facts(file, "sha256") if sizes else {}) for name, file in files.items()]
            return self.reply(200, json.dumps({"id": REPO, "sha": COMMIT, "siblings": siblings}).encode())
        if hub.tree_stalls:
            hub.tree_stalls -= 1
            return hub.closing.wait(30)
        entries = [{"type": "file", "path": name, "oid": "0"} | _facts(file, "oid") for name, file in files.items()]
        if "page=2" in path:
            return self.reply(200, json.dumps(entries[1:]).encode())
        link = f'<{hub.next_page_at or hub.endpoint}{self.path}&page=2>; rel="next"'
        return self.reply(200, json.dumps(entries[:1]).encode(), Link=link)

    def send_file(self, file):
        hub = self.hub
        data = (hub.folder / file).read_bytes()
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        body, content_range = data[first : last + 1], f"bytes {first}-{last}/{len(data)}"
        is_data = file.endswith(".safetensors") and len(body) > 20_000
        fault = (hub.faults.popleft() if hub.faults else hub.fault_for(file, first)) if is_data else None
        if isinstance(fault, int):
            return self.reply(fault, **({"Retry_After": 0} if fault == 429 else {}))
        if fault == "quota":
            return self.reply(429, Retry_After=280)
        if fault == "reset":
            self.close_connection = True
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return self.connection.close()
        if fault == "trickle":
            self.close_connection = True
            self.reply(206, b"", len(body), Content_Range=content_range)
            for byte in body[:-1]:
                time.sleep(0.001)
                hub.clock.sleep(0.9)
                self.wfile.write(bytes([byte]))
            return None
        if fault == "long wait":
            return self.reply(429, Retry_After=86_400)
        if fault == "expire":
            hub.link_version += 1
            return self.reply(403)
        if fault == "ignore range":
            return self.reply(200, data)
        if fault == "wrong range":
            return self.reply(206, data[: len(body)], Content_Range=f"bytes 0-{len(body) - 1}/{len(data)}")
        if fault in ("cut", "stall", "silence"):
            self.close_connection = True
            self.reply(
                206, b"" if fault == "silence" else body[: len(body) // 3], len(body), Content_Range=content_range
            )
            if fault != "cut":
                hub.stalled.set()
                hub.closing.wait(30)
            return time.sleep(0.01)
        return self.reply(206, body, Content_Range=content_range)
