"""The GraphQL API of the fake GitHub."""

import base64
from functools import cache
from pathlib import Path

from graphql import GraphQLError, build_schema, execute_sync, parse, validate

SMALL_SCHEMA = build_schema(Path(__file__).with_name("github.graphql").read_text())


def create_error(type_name, message):
    return GraphQLError(message, extensions={"type": type_name})


@cache
def parse_query(schema, query):
    """Return the parsed `query` and its validation errors against `schema`."""
    document = parse(query)
    return document, validate(schema, document)


class Graph:
    def __init__(self, fake_github):
        self.fake_github, self.schema = fake_github, SMALL_SCHEMA

    def execute_query(self, request):
        repository = {
            "object": self.resolve_object,
            "pullRequest": self.resolve_pull,
            "ref": self.resolve_ref,
        }
        repository["defaultBranchRef"] = lambda _: self.resolve_ref(_, "refs/heads/main")
        root = {
            "viewer": {"login": self.fake_github.login},
            "repository": repository,
            "createCommitOnBranch": self.create_commit,
        }
        document, schema_errors = parse_query(self.schema, request["query"])
        self.fake_github.protocol_errors += schema_errors
        result = execute_sync(self.schema, document, root, variable_values=request.get("variables"))
        errors = [{"message": error.message, **error.extensions} for error in result.errors or ()]
        self.fake_github.protocol_errors += [error for error in errors if "type" not in error]
        return {"data": result.data} | ({"errors": errors} if errors else {})

    def resolve_object(self, _=None, oid=None, expression=None):
        if text := self.fake_github.blobs.get(expression):
            return {"__typename": "Blob", "oid": expression, "text": text}
        if oid:
            return self.build_commit(oid) if self.fake_github.list_history(oid) else None
        output = self.fake_github.run_git("cat-file", "--batch-check", data=expression.encode())
        if output.endswith(" missing"):
            return None
        oid, type_name, _ = output.split()
        return (
            self.build_commit(oid)
            if type_name == "commit"
            else {"__typename": type_name.title(), "oid": oid}
        )

    def build_commits(self, oids):
        return {"nodes": [self.build_commit(oid) for oid in oids]}

    def build_commit(self, oid):
        fake_github = self.fake_github
        contexts = [
            status | {"state": status["state"].upper(), "creator": build_actor(status["creator"])}
            for status in self.fake_github.get_statuses(oid).values()
        ]
        return {
            "__typename": "Commit",
            "oid": oid,
            "status": {"contexts": contexts} if contexts else None,
            "parents": lambda _, first: self.build_commits(
                fake_github.run_git("rev-parse", f"{oid}^@").split()
            ),
            "history": lambda _, first, path=None: self.build_commits(
                fake_github.list_history(oid, path)[:first]
            ),
            "associatedPullRequests": lambda _, first, **__: {
                "nodes": self.find_pulls(oid)[:first]
            },
        }

    def find_pulls(self, oid):
        """Return the pull request that merged `oid` into main, or the open one that contains it."""
        merged = [
            self.build_pull_node(pull, "MERGED")
            for pull in self.fake_github.merged
            if oid in pull.merged_commits
        ]
        return merged or (
            [self.resolve_pull()] if oid in self.fake_github.get_pull().commits else []
        )

    def resolve_pull(self, _=None, number=None):
        return self.build_pull_node(self.fake_github.get_pull(), "OPEN")

    def build_pull_node(self, pull, state):
        def list_commits(_, last):
            return {"nodes": [{"commit": self.build_commit(oid)} for oid in pull.commits[-last:]]}

        def list_force_pushes(*_, **__):
            type_name = {"__typename": "HeadRefForcePushedEvent"}
            return {
                "nodes": [
                    type_name | {"beforeCommit": self.build_commit(oid)} for oid in pull.replaced
                ]
            }

        return {
            "state": state,
            "headRefOid": pull.head,
            "commits": list_commits,
            "timelineItems": list_force_pushes,
        }

    def resolve_ref(self, _, qualifiedName):
        target = self.resolve_object(expression=qualifiedName)
        return target and {"target": target}

    def create_commit(self, _, input):
        fake_github, expected, changes = (
            self.fake_github,
            input["expectedHeadOid"],
            input["fileChanges"],
        )
        branch = input["branch"]["branchName"]
        if fake_github.read_only:
            raise create_error("FORBIDDEN", "Resource not accessible by integration")
        if fake_github.protected:
            raise create_error(
                "BRANCH_PROTECTION_RULE_VIOLATION", "protected branch 'topic' check failed"
            )
        if fake_github.get_tip(branch) != expected:
            raise create_error(
                "STALE_DATA", f'Expected branch to point to "{expected}" but it did not.'
            )
        files = {
            change["path"]: base64.b64decode(change["contents"]) for change in changes["additions"]
        }
        for change in changes["deletions"]:
            if fake_github.read_file(change["path"], branch) is None:
                raise create_error(
                    "NOT_FOUND", f"{change['path']} was requested for deletion, but is absent"
                )
            files[change["path"]] = None
        message = "{headline}\n\n{body}".format(**input["message"])
        return {"commit": self.build_commit(fake_github.commit(files, branch, message))}


def build_actor(login):
    type_name = "Bot" if login.endswith("[bot]") else "User"
    return {"__typename": type_name, "login": login.removesuffix("[bot]")}
