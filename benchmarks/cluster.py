"""One Dask worker against four, reading from a Hub on the loopback interface that limits each process's bandwidth.

python -m benchmarks.cluster FOLDER
"""

import json
import os
import re
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.run import dtype_lint, gigabytes, row, run_once
from tests.support.dask_cluster import DaskCluster

BYTES_PER_SECOND = 10_000_000
THREADS_PER_WORKER = 2
_CHUNK_BYTES = 256 << 10


class Link:
    """One process's connection to the network, which all of its requests share."""

    def __init__(self):
        self._lock = threading.Lock()
        self._free_at = 0.0

    def carry(self, count):
        with self._lock:
            # The allowance of 10 ms makes up for sleeps that last longer than was asked.
            done_at = self._free_at = max(self._free_at, time.monotonic() - 0.01) + count / BYTES_PER_SECOND
        time.sleep(max(done_at - time.monotonic(), 0))


class SlowHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        # Each process has a token of its own, which tells its requests from the others'.
        self.links = defaultdict(Link)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        # A reader hangs up once it has what it needs.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self.path.startswith("/api/"):
            self._send_listing()
        else:
            self._send_file(self.server.folder / self.path.rpartition("/")[2])

    def _send_listing(self):
        siblings = [{"rfilename": path.name, "size": path.stat().st_size} for path in self.server.folder.iterdir()]
        body = json.dumps({"id": "org/model", "sha": "0" * 40, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def _send_file(self, path):
        size, wanted = path.stat().st_size, self.headers["Range"]
        first, last = map(int, re.findall(r"\d+", wanted)) if wanted else (0, size - 1)
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", last + 1 - first)
        if wanted:
            self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
        self.end_headers()
        with path.open("rb") as file:
            for start in range(first, last + 1, _CHUNK_BYTES):
                count = min(_CHUNK_BYTES, last + 1 - start)
                self.server.links[self.headers["Authorization"]].carry(count)
                self.connection.sendfile(file, start, count)


def main(folder):
    hub = SlowHub(folder)
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    work = f"{gigabytes(folder):.1f} GB of bf16 on a Hub that gives each process {BYTES_PER_SECOND / 1e6:.0f} MB/s"
    with tempfile.TemporaryDirectory() as scratch, closing(DaskCluster(Path(scratch))) as cluster:
        os.environ.update(
            HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
            HF_HOME=scratch,
            HF_TOKEN="hf_command",
            HF_HUB_OFFLINE="0",
            HF_HUB_DISABLE_TELEMETRY="1",
        )
        for numbers in ([1], [2, 3, 4]):
            for number in numbers:
                cluster.add_worker({"HF_TOKEN": f"hf_worker{number}"}, THREADS_PER_WORKER)
            cluster.wait_for_workers(numbers[-1])
            command = dtype_lint("org/model", "--scheduler", cluster.address)
            # A worker's first task also pays for its imports.
            run_once([*command, "--no-run", "--include", "k_proj,v_proj,embed_tokens,lm_head"])
            workers = "one Dask worker" if numbers == [1] else "four Dask workers"
            for options, label in (((), ""), (("--no-run",), " with `--no-run`")):
                timing = run_once([*command, *options])
                row(work, f"dtype-lint{label} on {workers}", timing)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
