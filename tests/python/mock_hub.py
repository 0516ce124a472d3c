"""A Hub in memory, behind the real client. No request leaves the process."""

import hashlib
import re
from urllib.parse import unquote

import httpx2

NAME = "owner/name"


class MockHub:
    def __init__(self):
        self.commits, self.refs = {}, {}
        self.fetched = set()
        self.is_up = True
        self.after_a_download = lambda: None

    def push(self, files, branch="main"):
        commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit], self.refs[branch] = files, commit
        return commit

    def client(self):
        return httpx2.Client(transport=httpx2.MockTransport(self.answer))

    def answer(self, request):
        if not self.is_up:
            raise httpx2.ConnectError("the network is down")
        path = request.url.raw_path.decode().partition("?")[0]
        route = rf"(?:/api/models)?/{NAME}(?:/(revision|resolve)/([^/]+)/?(.*))?"
        if not (match := re.fullmatch(route, path)):
            return httpx2.Response(404, headers={"X-Error-Code": "RepoNotFound"})
        kind, revision, file = (unquote(part or "") for part in match.groups())
        commit = self.refs.get(revision or "main", revision)
        if (files := self.commits.get(commit)) is None:
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind != "resolve":
            listing = [{"rfilename": name} for name in files]
            return httpx2.Response(200, json={"id": NAME, "sha": commit, "siblings": listing})
        contents = files[file]
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(contents).hexdigest()}
        headers["Content-Length"] = str(len(contents))
        self.fetched.add(file)
        if request.method == "HEAD":
            return httpx2.Response(200, headers=headers)
        self.after_a_download()
        return httpx2.Response(200, headers=headers, content=contents)
