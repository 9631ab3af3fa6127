"""A fake GitHub on loopback, backed by a real git repository. Pull request 7 is `topic`."""

import base64
import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.support.fake_graphql import Graph
from tests.support.project import run_git

TOKEN, BOT, NAME, NUMBER = "ghs_" + "Zq7" * 12, "github-actions[bot]", "team/kernels", 7
TIME, LOG_BRANCH = "2027-01-01T00:00:00Z", "acf-gate-log"
ROUTES = {
    "add_status": ("post", "/statuses/{sha}"),
    "list_comments": ("get", "/issues/{issue_number}/comments"),
    "add_comment": ("post", "/issues/{issue_number}/comments"),
    "edit_comment": ("patch", "/issues/comments/{comment_id}"),
    "add_blob": ("post", "/git/blobs"),
    "add_tree": ("post", "/git/trees"),
    "add_commit": ("post", "/git/commits"),
    "add_ref": ("post", "/git/refs"),
}


class Submodule(str):
    """The commit of a submodule."""


@dataclass
class Exchange:
    route: str  # a key of ROUTES, "query", "mutation", or "log_mutation" for the log branch
    query: dict
    request: object
    status: int = 0
    reply: object = None


@dataclass
class Fault:
    route: str
    status: int
    times: int
    after: bool  # the request takes effect first
    headers: dict
    message: str


@dataclass
class Pull:
    head: str
    commits: list  # oldest first
    replaced: list  # the heads that force pushes replaced
    merged_commits: tuple = ()  # the commits that its merge added to main


class FakeGitHub:
    def __init__(self, directory, prefix=""):
        self.directory, self.prefix, self.graph = directory, prefix, Graph(self)
        directory.mkdir()
        self.run_git("init", "--bare", "--template=", "-b", "main")
        self.run_git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.login, self.merged, self._logs, self._merges = BOT, [], {}, {}
        self.read_only = self.protected = False
        self.fetch_count, self.blobs = 0, {}
        self.comments, self.posted, self.force_pushed = [], [], []
        self.exchanges, self.faults, self.protocol_errors, self.hooks = [], [], [], {}
        self._server = HTTPServer(
            ("127.0.0.1", 0), type("Handler", (Handler,), {"fake_github": self})
        )
        self.server_url = f"http://127.0.0.1:{self._server.server_port}"
        self.url = self.server_url + prefix
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def run_git(self, *arguments, **options):
        return run_git(self.directory, *arguments, **options)

    def get_tip(self, branch="topic"):
        path = self.directory / "refs/heads" / branch
        return path.read_text().strip() if path.exists() else ""

    def move_branch(self, branch, commit):
        """Point `branch` at `commit`, or delete it if `commit` is None."""
        path = self.directory / "refs/heads" / branch
        if commit:
            path.write_text(f"{commit}\n")
        else:
            path.unlink(missing_ok=True)

    def list_history(self, commit, path=None):
        """Return `commit` and its ancestors, newest first; pathspec those that changed `path`."""
        if (commit, path) not in self._logs:
            pathspec = ["--", path] if path else []
            output = self.run_git("rev-list", "--ignore-missing", "--date-order", commit, *pathspec)
            self._logs[commit, path] = output.split()
        return self._logs[commit, path]

    def get_pull(self):
        head, base = self.get_tip(), self.list_history(self.get_tip("main"))
        commits = (
            [commit for commit in reversed(self.list_history(head)) if commit not in base]
            if head
            else []
        )
        return Pull(head, commits, list(self.force_pushed))

    def create_test_merge(self, head=None, base=None):
        """Return the merge commit of `head` into `base`, or None if they conflict."""
        head, base = head or self.get_tip(), base or self.get_tip("main")
        if (head, base) not in self._merges:
            try:
                tree = self.run_git("merge-tree", "--write-tree", base, head)
                merge = self.run_git("commit-tree", tree, "-p", base, "-p", head, "-m", "merge")
            except LookupError:
                merge = None
            self._merges[head, base] = merge
        return self._merges[head, base]

    def create_squash_commit(self):
        """Return the test merge as a single new commit on main."""
        tree, message = f"{self.create_test_merge()}^{{tree}}", f"squash {self.get_tip()}"
        return self.run_git("commit-tree", tree, "-p", self.get_tip("main"), "-m", message)

    def force_push(self, commit):
        self.force_pushed.append(self.get_tip())
        self.move_branch("topic", commit)

    def merge(self, commit=None):
        """Merge the pull request, delete `topic`, and return the previous tip of main."""
        before, pull = self.get_tip("main"), self.get_pull()
        commit = commit or self.create_squash_commit()
        pull.merged_commits = set(self.list_history(commit)) - set(self.list_history(before))
        self.merged.append(pull)
        self.move_branch("main", commit)
        self.move_branch("topic", None)
        self.comments, self.force_pushed = [], []
        return before

    def read_file(self, path, branch="topic"):
        line, _, data = self.run_git(
            "cat-file", "--batch", data=f"{branch}:{path}".encode()
        ).partition("\n")
        return None if line.endswith(" missing") else data.encode("latin-1")

    def commit(self, files, branch="topic", message="change"):
        """Commit `files`: text, bytes, a Path to link to, a `Submodule`, or None to delete."""

        def encode_data(content):
            content = content if isinstance(content, bytes) else str(content).encode()
            return b"data %d\n%s\n" % (len(content), content)

        parent = self.get_tip(branch) or self.get_tip("main")
        stream = [f"commit refs/heads/{branch}\ncommitter t <t@example.invalid> now\n".encode()]
        stream += [encode_data(message), f"from {parent}\n".encode() if parent else b""]
        for path, content in files.items():
            mode = 120000 if isinstance(content, Path) else 644
            added = f"M {mode} inline {path}\n".encode() + encode_data(content)
            if isinstance(content, Submodule):
                added = f"M 160000 {content} {path}\n".encode()
            stream.append(f"D {path}\n".encode() if content is None else added)
        self.run_git("fast-import", "--quiet", "--date-format=now", data=b"".join(stream))
        return self.get_tip(branch)

    def get_statuses(self, commit=None):
        commit = commit or self.get_tip()
        return {status["context"]: status for status in self.posted if status["sha"] == commit}

    def get_state(self, commit=None, context="acf-gate"):
        return self.get_statuses(commit).get(context, {}).get("state")

    def count_requests(self, route):
        return sum(exchange.route == route for exchange in self.exchanges)

    def inject_fault(self, route, status, times=1, after=False, message="Server Error", **headers):
        headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        self.faults.append(Fault(route, status, times, after, headers, message))

    def handle_request(self, method, target, request):
        """Return the HTTP status, body and headers for a request."""
        url = urlsplit(target)
        route, argument = self._match_route(method, url.path, request)
        self.exchanges.append(exchange := Exchange(route, dict(parse_qsl(url.query)), request))
        self.hooks.pop(route, lambda: None)()
        fault = next((fault for fault in self.faults if fault.route == route and fault.times), None)
        headers = {}
        if not fault or fault.after:
            exchange.status, exchange.reply = self._dispatch_request(exchange, method, argument)
        if fault:
            fault.times -= 1
            exchange.status, exchange.reply = fault.status, {"message": fault.message}
            headers = fault.headers
        elif isinstance(exchange.reply, list):
            size, page = int(exchange.query.get("per_page", 30)), int(exchange.query.get("page", 1))
            if len(exchange.reply) > page * size:
                link = f"{self.server_url}{url.path}?per_page={size}&page={page + 1}"
                headers = {"Link": f'<{link}>; rel="next"'}
            exchange.reply = exchange.reply[(page - 1) * size : page * size]
        return exchange.status, exchange.reply, headers

    def _match_route(self, method, path, request):
        if path == self.prefix.removesuffix("/v3") + "/graphql":
            branch = request["variables"].get("input", {}).get("branch", {}).get("branchName")
            operation = request["query"].split()[0].partition("(")[0]
            return "log_mutation" if branch == LOG_BRANCH else operation, None
        for route, (verb, template) in ROUTES.items():
            pattern = f"{self.prefix}/repos/{NAME}" + re.sub(r"\{\w+}", "([^/]+)", template)
            if verb == method and (match := re.fullmatch(pattern, path)):
                return route, next(iter(match.groups()), None)
        self.protocol_errors.append(f"{method} {path}")
        return "missing", None

    def _dispatch_request(self, exchange, method, argument):
        if exchange.route in ("query", "mutation", "log_mutation"):
            return 200, self.graph.execute_query(exchange.request)
        if method != "get" and self.read_only:
            return 403, {"message": "Resource not accessible by integration"}
        try:
            return getattr(self, exchange.route)(argument, exchange.request)
        except LookupError, AttributeError:
            return 404, {"message": "Not Found"}

    def _build_links(self, *names):
        return dict.fromkeys(names, self.url)

    def _build_user(self, login):
        link_names = (
            "avatar html followers following gists starred subscriptions organizations repos"
        )
        links = [
            f"{link_name}_url" for link_name in [*link_names.split(), "events", "received_events"]
        ]
        fields = {"id": 1, "node_id": "U", "gravatar_id": None, "type": "User", "site_admin": False}
        return {"login": login, **fields, **self._build_links("url", *links)}

    def serve_upload_pack(self, method, target, headers, body):
        """Serve a fetch over HTTP with git's HTTP backend. Return the content type and body."""
        url = urlsplit(target)
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": method,
            "PATH_INFO": url.path.removeprefix(f"/{NAME}"),
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
        }
        reply = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
        head, _, data = reply.partition(b"\r\n\r\n")
        self.fetch_count += 1
        return re.search("Content-Type: (.*)", head.decode())[1].strip(), data

    def add_status(self, sha, request, login=None):
        if len(request["description"]) > 140:
            return 422, {"message": "description is too long (maximum is 140 characters)"}
        timestamp = datetime.fromisoformat(TIME) + timedelta(seconds=len(self.posted))
        defaults = {"sha": sha, "creator": login or self.login, "createdAt": f"{timestamp:%FT%TZ}"}
        self.posted.append(request | defaults)
        fields = {"id": len(self.posted), "node_id": "S", "created_at": TIME, "updated_at": TIME}
        return 201, request | fields | {
            "creator": self._build_user(self.login)
        } | self._build_links("url", "avatar_url")

    def add_blob(self, _, request):
        sha = self.run_git("hash-object", "--stdin", data=request["content"].encode())
        self.blobs[sha] = request["content"]
        return 201, {"sha": sha, "url": self.url}

    def add_tree(self, _, request):
        entries = []
        for entry in request["tree"]:
            sha = self.run_git("hash-object", "-w", "--stdin", data=entry["content"].encode())
            entries.append({key: entry[key] for key in ("path", "mode", "type")} | {"sha": sha})
        listing = "".join("{mode} {type} {sha}\t{path}\n".format(**key) for key in entries)
        sha = self.run_git("mktree", data=listing.encode())
        return 201, {"sha": sha, "url": self.url, "truncated": False, "tree": entries}

    def add_commit(self, _, request):
        parents = [word for parent in request["parents"] for word in ("-p", parent)]
        sha = self.run_git("commit-tree", request["tree"], *parents, "-m", request["message"])
        person = {"date": TIME, "name": self.login, "email": "bot@example.invalid"}
        unsigned = dict.fromkeys(("signature", "payload", "verified_at"))
        return 201, self._build_links("url", "html_url") | {
            "sha": sha,
            "node_id": "C",
            "author": person,
            "committer": person,
            "message": request["message"],
            "tree": {"sha": request["tree"], "url": self.url},
            "parents": [
                {"sha": parent} | self._build_links("url", "html_url")
                for parent in request["parents"]
            ],
            "verification": {"verified": False, "reason": "unsigned", **unsigned},
        }

    def add_ref(self, _, request):
        branch = request["ref"].removeprefix("refs/heads/")
        if self.get_tip(branch):
            return 422, {"message": "Reference already exists", "documentation_url": self.url}
        self.move_branch(branch, request["sha"])
        target = {"type": "commit", "sha": request["sha"], "url": self.url}
        return 201, {"ref": request["ref"], "node_id": "R", "url": self.url, "object": target}

    def list_comments(self, *_):
        return 200, self.comments

    def add_comment(self, _, request, login=None):
        if len(request["body"]) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}
        number = len(self.comments)
        self.comments.append(
            {"id": number, "node_id": "IC", "created_at": TIME, "updated_at": TIME, **request}
            | {"user": self._build_user(login or self.login), "author_association": "NONE"}
            | {"url": f"{self.url}/repos/{NAME}/issues/comments/{number}"}
            | self._build_links("html_url", "issue_url")
        )
        return 201, self.comments[-1]

    def edit_comment(self, number, request):
        if len(request["body"]) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}
        self.comments[int(number)].update(request)
        return 200, self.comments[int(number)]


class Handler(BaseHTTPRequestHandler):
    def serve_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith(f"/{NAME}/"):
            return self.serve_git(body)
        status, reply, headers = 401, {"message": "Bad credentials"}, {}
        if self.headers.get("Authorization") == f"token {TOKEN}":
            request = json.loads(body) if body else None
            status, reply, headers = self.fake_github.handle_request(
                self.command.lower(), self.path, request
            )
        if status:  # 0 drops the connection
            headers = {"Content-Type": "application/json", **headers}
            self.send_reply(status, headers, json.dumps(reply).encode())
        return None

    def serve_git(self, body):
        """Serve a private repository, which requires exactly one Authorization header."""
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if self.headers.get_all("Authorization") != [f"basic {login}"]:
            return self.send_reply(403, {}, b"")
        content_type, data = self.fake_github.serve_upload_pack(
            self.command, self.path, self.headers, body
        )
        return self.send_reply(200, {"Content-Type": content_type}, data)

    def send_reply(self, status, headers, data):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = serve_request

    def log_message(self, *_):
        pass
