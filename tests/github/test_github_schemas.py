"""Our requests and the fake's replies, validated against GitHub's published schemas."""

import json

import pytest
from graphql import build_schema
from openapi_schema_validator import OAS30Validator

from tests.support.action_scenarios import BEST, LOSER, WINNER
from tests.support.fake_github import ROUTES
from tests.support.project import REPOSITORY, make_acf

SCHEMAS = REPOSITORY / ".tools/github"


@pytest.mark.skipif(not (SCHEMAS / "schema.graphql").exists(), reason="`make test` needs npm")
def test_every_request_and_response_matches_the_schema(runner, fake_github, monkeypatch):
    # The `fake_github` fixture fails on any GraphQL exchange that this schema rejects.
    fake_github.graph.schema = build_schema(
        (SCHEMAS / "schema.graphql").read_text(), assume_valid=True
    )
    fake_github.commit({BEST: make_acf("old"), "tuning/best.user_space.json": '{"a": 1}'}, "main")
    fake_github.force_pushed.append(fake_github.commit(LOSER))
    assert runner.run().status == 1
    fake_github.commit(WINNER | {BEST: make_acf("edited")})
    fake_github.inject_fault("mutation", 502, after=True)
    assert runner.run().status == 0
    assert runner.run("push", before=fake_github.merge()).status == 0
    monkeypatch.setattr("validator.github.status_writer.MAX_INDIVIDUAL_STATUSES", 0)
    main = fake_github.commit({"kernel.json": "{ }"}, "main")
    assert runner.run("schedule").status == 0
    assert runner.run("push", before=main).outputs["due"] == "false"
    assert {exchange.route for exchange in fake_github.exchanges} == {
        *ROUTES,
        "query",
        "mutation",
        "log_mutation",
    }

    spec = json.loads((SCHEMAS / "api.github.com.json").read_text())

    def validate_body(value, part):
        schema = part["content"]["application/json"]["schema"]
        OAS30Validator(schema | {"components": spec["components"]}).validate(value)

    for exchange in (exchange for exchange in fake_github.exchanges if exchange.route in ROUTES):
        method, path = ROUTES[exchange.route]
        operation = spec["paths"]["/repos/{owner}/{repo}" + path][method]
        shared = spec["components"]["parameters"]
        parameters = [
            shared[parameter["$ref"].rpartition("/")[2]] if "$ref" in parameter else parameter
            for parameter in operation["parameters"]
        ]
        assert exchange.query.keys() <= {parameter["name"] for parameter in parameters}
        if exchange.request:
            validate_body(exchange.request, operation["requestBody"])
        validate_body(exchange.reply, operation["responses"][str(exchange.status)])
