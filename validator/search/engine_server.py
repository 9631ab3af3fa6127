"""Serves CompileIQ's ask and tell over stdin and stdout, one JSON object on each line.

It is a script for the interpreter that has CompileIQ, so it imports nothing from this package.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any


class EngineServer:
    """Its public methods are the requests."""

    def resolve_space(self, stage: str, releases: list[str], path: str) -> str:
        """Select the space at `path`, or that of the first of `releases` that has one."""
        from compileiq.search_spaces import compilers

        if path:
            self._space = compilers.LocalSearchSpaceBin(path).retrieve()
            return ""
        provider = compilers.NvccSearchSpace if stage == "nvcc" else compilers.PtxasSearchSpace
        for release in releases[:-1]:
            with suppress(LookupError):
                self._space = provider(version=release).retrieve()
                return release
        self._space = provider(version=releases[-1]).retrieve()
        return releases[-1]

    def start_search(self, generations: int, pool_size: int, checkpoint_path: str) -> None:
        """Start a minimizing search, from `checkpoint_path` if that has a compatible one."""
        from compileiq.ciq import Search
        from compileiq.types import SearchConfiguration, WorkerTypes

        def create_search() -> Any:
            return Search(
                objective_function=float,  # required, and never called
                search_space=self._space,
                search_config=SearchConfiguration(
                    generations=generations, pool_size=pool_size, problem_type="min"
                ),
                worker_type=WorkerTypes.MANUAL,
                disable_progress_bar=True,
                exit_on_failure=False,
            )

        self._search, self._checkpoint_path = create_search(), checkpoint_path
        self._generation_count = generations
        if checkpoint_path and Path(checkpoint_path).exists():
            try:
                self._search.restore_checkpoint(checkpoint_path)
            except Exception:  # it is for another space, size or release of CompileIQ
                self._search = create_search()

    def ask(self) -> tuple[int, list[list[Any]]]:
        """Return the generation, and each candidate's ID and params: none at the end."""
        from compileiq.backends import BackendCapabilityError

        search = self._search
        candidates = search.pending_candidates
        try:
            if not candidates and search.current_generation < self._generation_count:
                candidates = search.ask()
                self._save_checkpoint()
        except (BackendCapabilityError, ValueError) as error:
            is_exhausted = type(error).__name__ == "SearchSpaceExhaustedError"
            if not (
                is_exhausted or str(error).startswith("Unable to") or "completed" in str(error)
            ):
                raise
        pairs = [[candidate.param_id, candidate.params] for candidate in candidates]
        return search.current_generation, pairs

    def tell(self, scores: list[list[Any]]) -> None:
        """Submit pairs of a candidate's ID and its score."""
        from compileiq.utils.validation import Score

        self._search.tell(
            [Score(param_id=param_id, score=score, num_objectives=1) for param_id, score in scores]
        )
        self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        if self._checkpoint_path:
            with suppress(RuntimeError, ValueError):  # a resumed search then has a new population
                self._search.save_checkpoint(self._checkpoint_path)


def serve_requests() -> None:
    """Answer requests until stdin is closed."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # CompileIQ prints to stdout
    server = EngineServer()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = {"result": getattr(server, method)(**arguments)}
        except Exception as error:
            is_missing = isinstance(error, ImportError)
            reply = {"error": f"{type(error).__name__}: {error}", "is_missing": is_missing}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    del sys.path[0]  # this package's modules must not hide others
    serve_requests()
