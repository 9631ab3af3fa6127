"""A random search over C compiler flags. It writes the results CSV that `acf-gate run` reads."""

import csv
import json
import random
import sys
from pathlib import Path

from validator import objective

# One from each row. Those that reorder sums are the fastest, and give wrong results.
FLAGS = [
    ["", "-O1", "-O3", "-O3", "-Os"],
    ["", "-march=native"],
    ["", "-funroll-loops", "-fno-unroll-loops"],
    ["", "-ftree-vectorize", "-fno-tree-vectorize"],
    ["", "-falign-functions=64"],
    ["", "-ffp-contract=off", "-ffp-contract=fast"],
    ["", "", "", "", "-fno-math-errno", "-ffast-math", "-funsafe-math-optimizations"],
]

if __name__ == "__main__":
    candidate_count = int(sys.argv[1]) if sys.argv[1:] else 100
    score, generator = objective("kahan"), random.Random(0)
    files = [
        " ".join(filter(None, map(generator.choice, FLAGS))) + "\n" for _ in range(candidate_count)
    ]
    candidates = [{}, *(text.encode().hex() for text in files)]  # the baseline first
    rows = [(score(params), json.dumps(params)) for params in candidates]
    Path(score.candidates).parent.mkdir(exist_ok=True)
    with Path(score.candidates).open("w", newline="") as file:
        csv.writer(file).writerows([("score_1", "params"), *rows])
    scores = [value for value, _ in rows[1:] if value != "*"]
    print(f"{candidate_count - len(scores)} of {candidate_count} failed.", end=" ")
    print(f"The best claims {rows[0][0] / min(scores) - 1:+.1%}. Now run `acf-gate run`.")
