"""A file on any HTTP server, and the files beside it. The Hub's token is never sent there."""

import base64
import hashlib
import re
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import closing
from functools import cache
from urllib.parse import quote, unquote

from dtype_lint.errors import SourceError
from dtype_lint.storage.http_client import (
    HttpClient,
    httpx,
    range_headers,
    same_server,
    transient_network_errors,
    version_in,
)
from dtype_lint.storage.http_file import HttpFile
from dtype_lint.storage.remote import AccessDenied, FolderStore, RemoteFolder, Version
from dtype_lint.storage.retries import Outage, with_retries
from dtype_lint.storage.store import Store

# Some object stores write the slashes in a file's path as %2F.
_LAST_NAME = re.compile(r"(?P<folder>.*(?:/|%2F))(?P<name>.*)", re.IGNORECASE)
_WHOLE_SIZE = re.compile(r"bytes (?:\d+-\d+|\*)/(\d{1,18})")
_NOT_FOUND = (404, 410)
_EMPTY_RANGE = 416
# Enough of a file to tell whether it is a web page.
_START_BYTES = 256


class UrlFolder(RemoteFolder, HttpClient):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.outage = Outage(self.name, "the server", has_answered=False)
        try:
            self._url = httpx.URL(address).copy_with(fragment=None)
            is_valid = bool(self._url.host) and (self._url.port or 0) < 1 << 16
        except (httpx.InvalidURL, ValueError):
            is_valid = False
        if not is_valid:
            raise SourceError(f"{self.name}: not a valid URL. In a password, / ? # and @ must be percent-encoded")
        path, _, self._query = self._url.raw_path.decode().partition("?")
        parts = _LAST_NAME.fullmatch(path)
        if not parts or not parts["name"]:
            raise SourceError(
                f"{self.name}: a folder on a web server cannot be listed; give the URL of a .safetensors file or an "
                "index. If this is a mirror of the Hub, set HF_ENDPOINT"
            )
        self._path_of_folder, self.name_in_url = parts["folder"], unquote(parts["name"])
        # A download link may end in a number, and `fix` has to give the file a name that loaders accept.
        self.named_file = self.name_in_url + ("" if "." in self.name_in_url else ".safetensors")
        # Files that the server gives only without the named file's query.
        self._public: set[str] = set()

    def url(self, file: str) -> str:
        if file == self.named_file:
            return str(self._url)
        # A signature may cover the whole folder, as Azure's and CloudFront's can.
        query = f"?{self._query}" if self._query and file not in self._public else ""
        try:
            return str(self._url.copy_with(raw_path=f"{self._path_of_folder}{quote(file)}{query}".encode()))
        except (httpx.InvalidURL, UnicodeError):
            raise SourceError(f"{self.name}: the file name {file[:100]!r} cannot be part of a URL") from None

    def describe(self, file: str) -> str:
        if file == self.named_file:
            return self.name
        return _LAST_NAME.sub(lambda parts: parts["folder"] + file, self.name, count=1)

    def identity(self, file: str) -> str:
        # Two URLs that differ only in their queries can be different files.
        return hashlib.sha256(self.url(file).encode()).hexdigest()

    def file(self, file: str, version: Version) -> HttpFile:
        return HttpFile(self, file, self.describe(file), version)

    def is_own_server(self, url: httpx.URL) -> bool:
        return same_server(url, self._url)

    def credentials_for(self, url: httpx.URL) -> dict[str, str]:
        # httpx sends a URL's user name and password by itself, but a redirect's URL does not repeat them.
        if not (self._url.userinfo and self.is_own_server(url)):
            return {}
        login = base64.b64encode(f"{self._url.username}:{self._url.password}".encode()).decode()
        return {"Authorization": f"Basic {login}"}

    def session(self) -> httpx.Client:
        return _session()

    def refusal(self, response: httpx.Response, subject: str) -> AccessDenied:
        response.close()
        if not response.is_client_error:
            hint = ""
        elif not self._query:
            hint = " The file may not exist, or its URL may need a signature or a password."
        elif subject == self.name:
            hint = " The signature may have expired, or the shell may have cut the URL at an &. Put it in quotes."
        else:
            hint = (
                " A presigned URL covers only one file, so the files beside it cannot be read. Check the model on "
                "disk or in its bucket (s3://, gs://), or use a signature that covers the whole folder."
            )
        return AccessDenied(f"{subject}: the server refused the request (HTTP {response.status_code}).{hint}")

    def version_of(self, file: str) -> Version | None:
        # A presigned URL is valid for GET only, so this asks for the first bytes instead of using HEAD.
        response, is_page = self._start_of(file)
        if _is_refusal(response) and self._query and file != self.named_file:
            self._public.add(file)
            if (without_query := self._start_of(file))[0].is_success:
                response, is_page = without_query
        headers = response.headers
        if response.status_code in _NOT_FOUND:
            return None
        if _is_refusal(response):
            raise self.refusal(response, self.describe(file))
        if is_page:
            return None  # some servers answer an unknown path with a page and HTTP 200
        if response.status_code == _EMPTY_RANGE:
            return Version(0)
        if whole := _WHOLE_SIZE.fullmatch(headers.get("content-range", "")):
            return version_in(response, int(whole[1]))
        if response.status_code == 200 and headers.get("content-length", "").isdecimal():
            return version_in(response, int(headers["content-length"]))
        raise SourceError(
            f"{self.describe(file)}: the server does not give the file's size, so this may be a web page. "
            "Use the direct link to the file, or download the model and check it on disk"
        )

    def _start_of(self, file: str) -> tuple[httpx.Response, bool]:
        """The closed response, and whether it holds a web page."""

        def request() -> tuple[httpx.Response, bool]:
            with closing(self.open(self.url(file), range_headers(0, _START_BYTES))) as response:
                return response, response.is_success and file != self.named_file and _is_page(file, response)

        return with_retries(request, self.describe(file), self.outage)


def open_url(address: str, usual_files: Iterable[str], executor: Executor) -> tuple[Store, str]:
    """The store, and the file in it that the address names."""
    folder = UrlFolder(address)
    version = folder.version_of(folder.named_file)
    if version is None:
        raise SourceError(
            f"{folder.name}: the server has no such file. Give the URL of a .safetensors file or an index. "
            "If this is a mirror of the Hub, set HF_ENDPOINT"
        )
    store = FolderStore(folder, {folder.named_file: version})
    # Any other URL is a download link, and what lies beside it has nothing to do with the model.
    if folder.name_in_url.endswith((".safetensors", ".json")):
        store.add_those_found(usual_files, executor)
    return store, folder.named_file


def _is_refusal(response: httpx.Response) -> bool:
    return not response.is_success and response.status_code not in (*_NOT_FOUND, _EMPTY_RANGE)


def _is_page(file: str, response: httpx.Response) -> bool:
    """The content decides where it can, because some servers give every file the same Content-Type."""
    is_labelled_html = response.headers.get("content-type", "").startswith("text/html")
    with transient_network_errors():
        start = next(response.iter_bytes(_START_BYTES), b"")
    if file.endswith(".safetensors") and start[8:9] == b"{":
        return False
    text = start.lstrip(b"\xef\xbb\xbf \t\r\n")
    if not file.endswith((".json", ".safetensors")):  # a vocabulary or a README can start with a tag
        return is_labelled_html or text.lower().startswith((b"<!doctype html", b"<html"))
    return text.startswith(b"<") or (is_labelled_html and not text.startswith((b"{", b"[")))


@cache
def _session() -> httpx.Client:
    """Not the Hub's session, which may have been given a token, and which stops working in offline mode."""
    return httpx.Client()
