"""Enough of the Hugging Face Hub's HTTP API, on loopback, to push a model and to load it."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api

USER, WRITE_TOKEN, READ_TOKEN = "lan", "hf_standinwrite", "hf_standinread"
REPO = r"([\w.-]+/[\w.-]+?)"


@dataclass
class Repository:
    private: bool
    files: dict = field(default_factory=lambda: {".gitattributes": b"*.safetensors filter=lfs"})
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(str(self.commits).encode()).hexdigest()


class Refusal(Exception):
    """(status, the Hub's error code)"""


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.large_files = {}, {}
        self.storage_is_full = False


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        request = f"{self.command.replace('HEAD', 'GET')} {unquote(urlsplit(self.path).path)}"
        self.reply_headers = {}
        try:
            for pattern, route in ROUTES.items():
                if match := re.fullmatch(pattern, request):
                    return self.reply(200, route(self, *match.groups()))
            raise Refusal(404, "NoSuchRoute")
        except Refusal as refusal:
            status, code = refusal.args
            self.reply_headers["X-Error-Code"] = code
            return self.reply(status, {"error": code})

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def reply(self, status, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        for name, value in {"Content-Length": len(data), **self.reply_headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass

    def readable(self, name):
        repository = self.server.repositories.get(name)
        if not repository or (repository.private and self.token not in (READ_TOKEN, WRITE_TOKEN)):
            raise Refusal(404, "RepoNotFound")
        return repository

    def check_write(self, name):
        if self.token != WRITE_TOKEN or not name.startswith(f"{USER}/"):
            raise Refusal(403, "Forbidden")

    def whoami(self):
        if self.token not in (READ_TOKEN, WRITE_TOKEN):
            raise Refusal(401, "Unauthorized")
        return {"name": USER}

    def create(self):
        request = json.loads(self.body)
        name = f"{request['organization'] or USER}/{request['name']}"
        self.check_write(name)
        if name in self.server.repositories:
            raise Refusal(409, "Conflict")
        private = request.get("visibility") == "private" or request.get("private", False)
        self.server.repositories[name] = Repository(private)
        return {"url": f"{self.server.url}/{name}"}

    def info(self, name):
        found = self.readable(name)
        files = [{"rfilename": path} for path in found.files]
        return {"id": name, "sha": found.sha, "private": found.private, "siblings": files}

    def tree(self, name, folder):
        files = self.readable(name).files
        if folder:
            raise Refusal(404, "EntryNotFound")
        return [
            {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for path, data in files.items()
        ]

    def download(self, name, path):
        repository = self.readable(name)
        self.reply_headers["X-Repo-Commit"] = repository.sha
        if path not in repository.files:
            raise Refusal(404, "EntryNotFound")
        self.reply_headers["ETag"] = f'"{hashlib.sha1(repository.files[path]).hexdigest()}"'
        return repository.files[path]

    def plan_upload(self, name):
        self.check_write(name)
        modes = {
            file["path"]: "lfs" if file["size"] > 100_000 else "regular"
            for file in json.loads(self.body)["files"]
        }
        files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
        return {"files": files}

    def plan_large_files(self, name):
        self.check_write(name)
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/storage/{item['oid']}"}}
        return {"objects": objects}

    def store(self, oid):
        if self.server.storage_is_full:
            raise Refusal(413, "StorageFull")
        self.server.large_files[oid] = self.body
        return {}

    def commit(self, name):
        self.check_write(name)
        repository = self.readable(name)
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                repository.files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                repository.files[value["path"]] = self.server.large_files[value["oid"]]
            elif kind == "deletedFile":
                del repository.files[value["path"]]
        repository.commits += 1
        url = f"{self.server.url}/{name}/commit/{repository.sha}"
        return {"commitUrl": url, "commitOid": repository.sha}


ROUTES = {
    "GET /api/whoami-v2": Handler.whoami,
    "POST /api/repos/create": Handler.create,
    "POST /api/validate-yaml": lambda _: {},
    f"GET /api/(?:models|datasets)/{REPO}(?:/revision/\\w+)?": Handler.info,
    f"GET /api/(?:models|datasets)/{REPO}/tree/\\w+(.*)": Handler.tree,
    f"GET /(?:datasets/)?{REPO}/resolve/\\w+/(.+)": Handler.download,
    f"POST /api/models/{REPO}/preupload/main": Handler.plan_upload,
    f"POST /{REPO}.git/info/lfs/objects/batch": Handler.plan_large_files,
    r"PUT /storage/(\w+)": Handler.store,
    f"POST /api/models/{REPO}/commit/main": Handler.commit,
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A fresh stand-in, which is the Hub for this process, with a token that may write."""
    server = Hub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    settings = {  # the client reads its environment variables once, on import
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "no-token"),
        "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    # Transformers keeps a client of its own, with the first endpoint that it saw.
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()
