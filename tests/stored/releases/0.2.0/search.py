"""Searches for an ACF with CompileIQ, and writes the results CSV that the gate reads.

Run it at the repository root, on the GPU and with the compiler that the gate will use. It needs
`pip install compileiq`, and acf-gate in the same environment.
"""

import argparse
from pathlib import Path

from compileiq.ciq import Search
from compileiq.search_spaces.compilers import LocalSearchSpaceBin, NvccSearchSpace, PtxasSearchSpace
from compileiq.types import SearchConfiguration

from validator import objective

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", help="needed if acf-gate.toml has several")
    parser.add_argument("--generations", type=int, default=10)
    parser.add_argument("--pool-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=1, help="they take turns on the GPUs")
    parser.add_argument("--space", help="a search-space file, in place of the published one")
    given = parser.parse_args()

    score = objective(given.target)  # raises now if the baseline or the wiring is broken
    published = {"ptxas": PtxasSearchSpace, "nvcc": NvccSearchSpace}[score.stage]
    space = (
        LocalSearchSpaceBin(given.space)
        if given.space
        else published(version=score.compiler_release)
    )
    Path(score.candidates).parent.mkdir(parents=True, exist_ok=True)
    Search(
        objective_function=score,
        search_space=space,
        search_config=SearchConfiguration(
            generations=given.generations, pool_size=given.pool_size, problem_type=score.direction
        ),
        dump_results=score.candidates,
    ).start(num_workers=given.workers)
    print(f"Commit {score.candidates}, and open a pull request.")
