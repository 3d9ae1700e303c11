"""A mock Hub server on 127.0.0.1, for the real huggingface-hub client."""

import base64
import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def compute_sha1(data):
    return hashlib.sha1(data).hexdigest()


@dataclass
class Repo:
    files: dict = field(default_factory=dict)
    private: bool = False

    @property
    def commit(self):
        return compute_sha1(repr(sorted((name, compute_sha1(data)) for name, data in self.files.items())).encode())


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.large_files = {}
        self.injected_error = None  # (path substring, status, X-Error-Code)
        self.xet = False  # redirect downloads to Xet storage, which only returns errors
        self.next_page = None
        self.requests = []  # (method, path, headers, body)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send_content(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def dispatch_request(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, path, self.headers, body))
        if hub.injected_error and hub.injected_error[0] in path:
            return self.send_content({}, hub.injected_error[1], X_Error_Code=hub.injected_error[2])
        if path == "/api/repos/create":
            return self.create_repo(json.loads(body))
        if path == "/xet-token":
            headers = {"X_Xet_Access_Token": "t", "X_Xet_Token_Expiration": 2**32}
            return self.send_content({}, X_Xet_Cas_Url=f"{hub.url}/storage", **headers)
        if path == "/api/validate-yaml":
            return self.send_content({})
        if path.startswith("/large/"):
            hub.large_files[path.removeprefix("/large/")] = body
            return self.send_content({})
        path_match = re.fullmatch(r"(?:/api)?(?:/datasets)?/([^/]+/[^/.]+)(?:\.git)?(?:/(\w+)/([^/]+)/?(.*))?", path)
        if not path_match or path_match[1] not in hub.repos:
            return self.send_content({}, 404, X_Error_Code="RepoNotFound")
        name, route, revision, file = path_match.groups()
        repo = hub.repos[name]
        if revision not in (None, "main", "lfs", repo.commit):
            return self.send_content({}, 404, X_Error_Code="RevisionNotFound")
        match route:
            case "revision":
                self.send_content({"id": name, "sha": repo.commit})
            case None:
                siblings = [{"rfilename": file} for file in repo.files]
                self.send_content({"id": name, "sha": repo.commit, "private": repo.private, "siblings": siblings})
            case "tree":
                self.send_content(
                    [
                        {"type": "file", "path": f, "size": len(data), "oid": compute_sha1(data)}
                        for f, data in repo.files.items()
                    ],
                    **({"Link": f'<{hub.next_page}>; rel="next"'} if hub.next_page else {}),
                )
            case "resolve":
                data = repo.files[file]
                xet = {"X_Xet_Hash": hashlib.sha256(data).hexdigest(), "X_Xet_Refresh_Route": f"{hub.url}/xet-token"}
                self.send_content(data, ETag=compute_sha1(data), X_Repo_Commit=repo.commit, **xet if hub.xet else {})
            case "preupload":
                paths = [file["path"] for file in json.loads(body)["files"]]
                modes = {p: "lfs" if p.endswith(".parquet") else "regular" for p in paths}
                self.send_content(
                    {"files": [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()]}
                )
            case "info":
                objects = json.loads(body)["objects"]
                for obj in objects:
                    obj["actions"] = {"upload": {"href": f"{hub.url}/large/{obj['oid']}"}}
                self.send_content({"objects": objects})
            case "commit":
                self.apply_commit(name, repo, body)

    do_GET = do_HEAD = do_POST = do_PUT = dispatch_request

    def create_repo(self, request):
        name = f"{request['organization']}/{request['name']}"
        existed = name in self.server.repos
        self.server.repos.setdefault(name, Repo(private=request.get("visibility") == "private"))
        self.send_content({"url": f"{self.server.url}/datasets/{name}"}, 409 if existed else 200)

    def apply_commit(self, name, repo, body):
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                repo.files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                repo.files[value["path"]] = self.server.large_files[value["oid"]]
            elif line["key"] == "deletedFile":
                del repo.files[value["path"]]
        url = f"{self.server.url}/datasets/{name}/commit/{repo.commit}"
        self.send_content({"commitOid": repo.commit, "commitUrl": url})


@contextmanager
def serve_mock_hub():
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def build_hub_environment(hub, home):
    """Return a subprocess environment without any other Hub endpoint, proxy, token or cache."""
    inherited = {k: v for k, v in os.environ.items() if not is_hub_setting(k)}
    return {**inherited, "HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1"}


def is_hub_setting(name):
    return name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy")
