"""GraphQL query documents."""

from collections.abc import Collection

SNAPSHOT = """
query(
  $owner: String!, $name: String!, $head: GitObjectID!, $number: Int!, $isPullRequest: Boolean!,
  $base: GitObjectID!, $historyDepth: Int!, $withHistory: Boolean!
) {
  viewer { login }
  repository(owner: $owner, name: $name) {
    head: object(oid: $head) { ... on Commit {
      ...Statuses
      associatedPullRequests(first: 5) @skip(if: $isPullRequest) {
        nodes { state headRefOid ...History }
      }
    } }
    pullRequest(number: $number) @include(if: $isPullRequest) { headRefOid ...History }
    base: object(oid: $base) @include(if: $withHistory) { ... on Commit {
      history(first: $historyDepth) { nodes {
        ...Statuses
        associatedPullRequests(first: 1) { nodes {
          commits(last: 1) { nodes { commit { ...Statuses } } }
        } }
      } }
    } }
  }
}
fragment Statuses on Commit {
  oid status { contexts { context state description createdAt creator { login __typename } } }
}
fragment History on PullRequest {
  commits(last: 100) { nodes { commit { ...Statuses } } }
  timelineItems(last: 50, itemTypes: [HEAD_REF_FORCE_PUSHED_EVENT]) { nodes {
    ... on HeadRefForcePushedEvent { beforeCommit { history(first: 10) { nodes { ...Statuses } } } }
  } }
}"""
FILE_HISTORY = """
query($owner: String!, $name: String!, $commit: GitObjectID!, $path: String!, $count: Int!) {
  repository(owner: $owner, name: $name) { object(oid: $commit) { ... on Commit {
    history(first: $count, path: $path) { nodes { oid } }
  } } }
}"""
BRANCHES = """
query($owner: String!, $name: String!, $branch: String!) {
  repository(owner: $owner, name: $name) {
    ref(qualifiedName: $branch) { target { ... on Commit {
      oid parents(first: 2) { nodes { oid } }
    } } }
    defaultBranchRef { target { ... on Commit { history(first: 100) { nodes { oid } } } } }
  }
}"""


def build_object_query(names: Collection[str], selection: str) -> str:
    """Return a query for git objects, in which each of `names` is a variable and its field."""
    variables = "".join(f", ${name}: String!" for name in names)
    fields = " ".join(f"{name}: object(expression: ${name}) {{ {selection} }}" for name in names)
    return (
        f"query($owner: String!, $name: String!{variables}) "
        f"{{ repository(owner: $owner, name: $name) {{ {fields} }} }}"
    )
