"""The fake GitHub with the requests of retune. Retune's branch is an alias of `topic`."""

import base64
import json
import shutil
from pathlib import Path

from graphql import GraphQLError, execute_sync, extend_schema, parse

from tests.support.fake_github import NAME, NUMBER, FakeGitHub
from tests.support.fake_graphql import SMALL_SCHEMA, Graph, create_error, parse_query

BRANCH = "acf-gate-retune/main"
DISPATCH_ROUTE = ("post", "/actions/workflows/{workflow_id}/dispatches")
SCHEMA = extend_schema(SMALL_SCHEMA, parse(Path(__file__).with_name("retune.graphql").read_text()))


def resolve_alias(branch):
    return "topic" if branch == BRANCH else branch


class RetuneGraph(Graph):
    def __init__(self, fake_github):
        super().__init__(fake_github)
        self.schema, self.api_commits = SCHEMA, set()

    def execute_query(self, request):
        query = request["query"]
        if not any(name in query for name in ("pullRequests(", "updateRefs", "PullRequestInput")):
            return super().execute_query(request)
        root = {
            "viewer": {"login": self.fake_github.login},
            "repository": {"id": "R", "ref": self.resolve_ref, "pullRequests": self.list_pulls},
            "updateRefs": self.update_refs,
            "createPullRequest": self.create_pull,
            "updatePullRequest": self.update_pull,
        }
        document, schema_errors = parse_query(self.schema, query)
        result = execute_sync(self.schema, document, root, variable_values=request["variables"])
        errors = [{"message": error.message, **error.extensions} for error in result.errors or ()]
        self.fake_github.protocol_errors += schema_errors
        self.fake_github.protocol_errors += [error for error in errors if "type" not in error]
        return {"data": result.data} | ({"errors": errors} if errors else {})

    def resolve_ref(self, info, qualifiedName):
        return super().resolve_ref(info, qualifiedName.replace(BRANCH, "topic"))

    def build_commit(self, oid):
        def show_field(placeholder):
            return self.fake_github.run_git("show", "-s", f"--format={placeholder}", oid)

        email = "noreply@github.com" if oid in self.api_commits else "developer@example.invalid"
        return super().build_commit(oid) | {
            "message": lambda _: show_field("%B"),
            "tree": lambda _: {"oid": show_field("%T")},
            "committer": {"email": email},
        }

    def build_pull_node(self, pull, state):
        def get_merge():
            if state != "OPEN" or self.fake_github.pending_merge_count:
                return None
            return self.fake_github.create_test_merge()

        def resolve_merge(_):
            merge = get_merge()
            self.fake_github.pending_merge_count = max(self.fake_github.pending_merge_count - 1, 0)
            return merge and self.build_commit(merge)

        def resolve_mergeable(_):
            if state != "OPEN" or self.fake_github.pending_merge_count:
                return "UNKNOWN"
            return "MERGEABLE" if get_merge() else "CONFLICTING"

        return super().build_pull_node(pull, state) | {
            "id": "PR",
            "number": NUMBER,
            "headRefName": BRANCH,
            "isCrossRepository": False,
            "mergeable": resolve_mergeable,
            "potentialMergeCommit": resolve_merge,
        }

    def list_pulls(self, _, headRefName, last):
        fields = self.fake_github.retune_pull
        if not (fields and headRefName == BRANCH):
            return {"nodes": []}
        pull = fields.get("frozen") or self.fake_github.get_pull()
        return {"nodes": [self.build_pull_node(pull, fields["state"])]}

    def create_commit(self, info, input):
        input["branch"]["branchName"] = resolve_alias(input["branch"]["branchName"])
        reply = super().create_commit(info, input)
        self.api_commits.add(reply["commit"]["oid"])
        return reply

    def require_write_access(self):
        if self.fake_github.read_only:
            raise create_error("FORBIDDEN", "Resource not accessible by integration")

    def update_refs(self, _, input):
        self.require_write_access()
        fake_github, (update,) = self.fake_github, input["refUpdates"]
        before, after = (
            update[key].strip("0") and update[key] for key in ("beforeOid", "afterOid")
        )
        assert update["name"] == f"refs/heads/{BRANCH}"
        if fake_github.get_tip() != before:
            raise create_error("UNPROCESSABLE", "The ref is not at beforeOid")
        if not after:
            fake_github.close_pull()
        if before and after:
            fake_github.force_push(after)
        else:
            fake_github.move_branch("topic", after)
        return {}

    def create_pull(self, _, input):
        self.require_write_access()
        fake_github = self.fake_github
        if not fake_github.may_open_pulls:
            message = "GitHub Actions is not permitted to create or approve pull requests"
            raise create_error("FORBIDDEN", message)
        if fake_github.has_open_pull or not fake_github.get_tip():
            raise GraphQLError("A pull request already exists, or its branch does not")
        fake_github.retune_pull = input | {"state": "OPEN"}
        fake_github.opened_count += 1
        return {"pullRequest": self.resolve_pull()}

    def update_pull(self, _, input):
        self.require_write_access()
        self.fake_github.retune_pull |= input
        return {}


class RetuneGitHub(FakeGitHub):
    def __init__(self, directory):
        super().__init__(directory)
        self.graph, self.retune_pull, self.dispatches = RetuneGraph(self), None, []
        self.may_open_pulls, self.opened_count, self.pending_merge_count = True, 0, 0

    @property
    def has_open_pull(self):
        return bool(self.retune_pull) and self.retune_pull["state"] == "OPEN"

    def close_pull(self, state="CLOSED"):
        if self.has_open_pull:
            self.retune_pull |= {"state": state, "frozen": self.get_pull()}

    def merge(self, commit=None):
        self.close_pull("MERGED")
        return super().merge(commit)

    def _match_route(self, method, path, request):
        prefix = f"/repos/{NAME}/actions/workflows/"
        if method == "post" and path.startswith(prefix) and path.endswith("/dispatches"):
            return "add_dispatch", path.split("/")[-2]
        return super()._match_route(method, path, request)

    def add_dispatch(self, file_name, request):
        if self.read_file(f".github/workflows/{file_name}", "main") is None:
            return 404, {"message": "Not Found"}
        self.dispatches.append(request)
        return 204, None

    def add_blob(self, argument, request):
        if request["encoding"] != "base64":
            return super().add_blob(argument, request)
        data = base64.b64decode(request["content"])
        return 201, {
            "sha": self.run_git("hash-object", "-w", "--stdin", data=data),
            "url": self.url,
        }

    def add_tree(self, argument, request):
        if "base_tree" not in request:
            return super().add_tree(argument, request)
        existing = self.run_git("ls-tree", "-r", "--name-only", request["base_tree"]).splitlines()
        if any(not entry["sha"] and entry["path"] not in existing for entry in request["tree"]):
            return 422, {"message": "GitRPC::BadObjectState"}
        lines = (
            f"{entry['mode']} {entry['sha']}\t{entry['path']}\n"
            if entry["sha"]
            else f"0 {'0' * 40}\t{entry['path']}\n"
            for entry in request["tree"]
        )
        self.run_git("read-tree", request["base_tree"])
        self.run_git("update-index", "--index-info", data="".join(lines).encode())
        return 201, {
            "sha": self.run_git("write-tree"),
            "url": self.url,
            "truncated": False,
            "tree": [],
        }


class RetuneWorkflow:
    """Runs the jobs of the retune workflow, and the gate's workflow that it dispatches."""

    def __init__(self, runner):
        self.runner, self.fake_github = runner, runner.fake_github

    def create_job(self, command, event="schedule", **inputs):
        job = self.runner.create_job(event, command=command, **inputs)
        job.variables["GITHUB_REF"] = "refs/heads/main"
        return job

    def run_shards(self, **plan_inputs):
        """Run the jobs that cannot write, and return the unstarted job that publishes."""
        self.fake_github.read_only = True
        self.plan = self.create_job("retune-plan", **plan_inputs).run()
        assert self.plan.status == 0, self.plan.log
        publish, self.shards = self.create_job("retune-publish"), []
        for shard in json.loads(self.plan.outputs["matrix"]).get("include", ()):
            inputs = {key: shard[key] for key in ("target", "deadline")}
            self.shards.append(job := self.create_job("retune-search", **inputs).run())
            shutil.copytree(
                job.workspace / ".acf-gate", publish.workspace / ".acf-gate", dirs_exist_ok=True
            )
        self.fake_github.read_only = False
        return publish

    def run_workflow(self, expected_status=0, **plan_inputs):
        job = self.run_shards(**plan_inputs).run()
        assert job.status == expected_status, job.log
        return job

    def create_dispatched_job(self, inputs):
        job = self.runner.create_job("workflow_dispatch", sha=self.fake_github.get_tip())
        Path(job.variables["GITHUB_EVENT_PATH"]).write_text(json.dumps({"inputs": inputs}))
        return job

    def run_dispatched_gate(self):
        (dispatch,), self.fake_github.dispatches = self.fake_github.dispatches, []
        assert dispatch["ref"] == BRANCH
        return self.create_dispatched_job(dispatch["inputs"]).run()

    def read_record(self, directory="tuning", branch="topic"):
        return json.loads(self.fake_github.read_file(f"{directory}/retune.json", branch))

    def list_changes(self):
        """Return git's status letter for each file that the pull request changes."""
        lines = self.fake_github.run_git("diff", "--name-status", "--no-renames", "main...topic")
        return {path: letter for letter, path in map(str.split, lines.splitlines())}
