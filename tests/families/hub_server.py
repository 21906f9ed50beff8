"""A stand-in for the Hugging Face Hub, on loopback."""

import hashlib
import http.server

FIRST, SECOND = "1" * 40, "2" * 40
OPEN = """
import json, sys
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import SutError
try:
    folder = open_folder(sys.argv[1])
    folder.load_tokenizer()
    print(json.dumps([folder.name, folder.path.name]))
except SutError as error:
    print(json.dumps(str(error)))
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        self.server.asked.append(self.path)
        hub, (repository, _, rest) = self.server, self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = hub.refs.get(revision, revision)
        content = hub.commits.get(commit, {}).get(name)
        missing = {
            "RepoNotFound": repository != "/org/model",
            "RevisionNotFound": commit not in hub.commits,
            "EntryNotFound": content is None,
        }
        code = next((code for code, found in missing.items() if found), None)
        self.send_response(403 if name in hub.failing else 404 if code else 200)
        content = b"" if code or name in hub.failing else content
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
        if code and hub.is_mirror:
            headers, code = {}, None
        for header, value in (
            headers | {"Content-Length": len(content), "X-Error-Code": code}
        ).items():
            if value is not None:
                self.send_header(header, str(value))
        self.end_headers()
        if self.command == "GET" and content:
            hub.fetched.append((commit, name))
            hub.refs |= hub.moves_after.get(name, {})
        return content

    def log_message(self, *_):
        pass
