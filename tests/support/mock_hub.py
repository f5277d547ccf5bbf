"""A Hub on loopback, with commits, branches and private repos, for the real `huggingface_hub` client."""

import base64
import hashlib
import json
import re
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub.hf_api
import pytest
import transformers.utils.hub
from huggingface_hub import RepoCard, constants

TOKEN, USER = "hf_mockTokenThatMustNeverBeUploaded", "you"


class Refusal(Exception):
    """A status, an error code and perhaps more headers."""


@dataclass
class Repo:
    name: str
    private: bool = False
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        # No two repos share a hash, so a revision that reaches the wrong repo fails as it would on the Hub.
        sha = hashlib.sha1(f"{self.name} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    def resolve(self, revision):
        sha = self.branches.get(revision, revision)
        if sha not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.resolve(revision)]


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.repos, self.requests = f"http://127.0.0.1:{self.server_port}", {}, []

    def add(self, name, folder=None, private=False):
        """Create a repo if need be, and commit the files of `folder` as its whole content."""
        repo = self.repos.setdefault(name, Repo(name, private))
        return repo.commit({path.name: path.read_bytes() for path in Path(folder).iterdir()} if folder else {})

    def environment(self, home):
        """For another process, with its own empty cache."""
        switches = {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "0"}
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub"), **switches}


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        path, hub = urlsplit(self.path).path, self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(f"{self.command} {path}")
        try:
            status, (content, headers) = 200, self.reply(path, body)
        except Refusal as refusal:
            status, code, *more = refusal.args
            content, headers = {"error": code, "errors": [{"message": code}]}, {"X-Error-Code": code, **dict(*more)}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = handle_request

    def reply(self, path, body):
        hub, is_owner = self.server, self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.command == "POST" and not is_owner:
            raise Refusal(401, "Unauthorized")
        if path == "/api/validate-yaml":
            if RepoCard(json.loads(body)["content"]).data.get("license") not in (None, "mit", "apache-2.0"):
                raise Refusal(400, '"license" must be one of [apache-2.0, mit]')
            return {}, {}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked.get('organization') or USER}/{asked['name']}"
            if name not in hub.repos:
                hub.add(name, private=bool(asked.get("private")) or asked.get("visibility") == "private")
            return {"url": f"{hub.url}/{name}"}, {}
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        repo = hub.repos.get(match and match[1])
        if repo is None or (repo.private and not is_owner):
            raise Refusal(404, "RepoNotFound")
        action, revision, rest = match[2] or "revision", unquote(match[3] or "main"), unquote(match[4] or "")
        if action == "branch":
            repo.branches.setdefault(revision, repo.resolve("main"))
            return {}, {}
        sha, files = repo.resolve(revision), repo.files(revision)
        if action == "resolve":
            if rest not in files:
                raise Refusal(404, "EntryNotFound", {"X-Repo-Commit": sha})
            return files[rest], {"X-Repo-Commit": sha, "ETag": f'"{_oid(files[rest])}"'}
        if action == "revision":
            return {
                "id": repo.name,
                "sha": sha,
                "private": repo.private,
                "siblings": [{"rfilename": name} for name in files],
            }, {}
        if action == "tree":
            inside = {name: data for name, data in files.items() if name.startswith(rest)}
            return [{"type": "file", "path": n, "size": len(d), "oid": _oid(d)} for n, d in inside.items()], {}
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return {"files": [{"path": file["path"], **mode} for file in json.loads(body)["files"]]}, {}
        if action == "commit":
            sha = repo.commit(_changed(files, body), revision)
            return {"commitUrl": f"{hub.url}/{repo.name}/commit/{sha}", "commitOid": sha}, {}
        raise Refusal(404, "UnknownRoute")

    def log_message(self, *_):
        pass


def _changed(files, body):
    files = dict(files)
    for line in map(json.loads, body.splitlines()):
        if line["key"] == "file":
            files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        elif line["key"] == "deletedFile" and files.pop(line["value"]["path"], None) is None:
            raise Refusal(404, "EntryNotFound")
    return files


def _oid(data):
    return hashlib.sha1(data).hexdigest()


@contextmanager
def serving_hub(home):
    """Run a `MockHub` as this process's Hub, with an empty cache under `home` and `TOKEN` logged in."""
    with MockHub() as hub, pytest.MonkeyPatch.context() as patch:
        # The client reads its environment once, on import, so the values that it took are replaced.
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            patch.setattr(constants, name, value)
        patch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        patch.setattr(transformers.utils.hub, "_hf_api", None)
        patch.setenv("HF_TOKEN", TOKEN)
        patch.setattr(socket, "getaddrinfo", _only_loopback(socket.getaddrinfo))
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def _only_loopback(resolve):
    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"The client tried to reach {host}, not the mock Hub.")
        return resolve(host, *args, **kwargs)

    return guarded
