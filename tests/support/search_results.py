"""Reads a search's results CSV."""

import csv
import json

import pytest


def read_scores(project, path="tuning/results.csv"):
    """Return each row's score by the name in its ACF, in the file's order."""
    with (project.root / path).open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["metadata", "generation", "score_1", "params"]

    def get_name(params):
        params = params[-1] if isinstance(params, list) else params
        return json.loads(bytes.fromhex(params))["name"] if params else "baseline"

    return {
        get_name(json.loads(row["params"])): (
            row["score_1"] if row["score_1"] in ("*", "") else float(row["score_1"])
        )
        for row in rows
    }


def approximate_scores(scores):
    return {
        name: score if isinstance(score, str) else pytest.approx(score, rel=0.03)
        for name, score in scores.items()
    }
