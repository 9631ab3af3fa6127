"""Check the replay: `acf-gate run` must agree when real processes print the same noise trace."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import noise
from benchmarks.cells import make_single_winner_gains
from benchmarks.replay import ReplayOptions, TraceReplay
from tests.support.project import Project, make_acf
from validator.model.arms import Candidate

# Like an autotuner, it reuses a cached configuration, and otherwise chooses one.
REPLAY_SCRIPT = """
cache = env['HELION_CACHE_DIR'] + '/config'
if not os.path.exists(cache):
    open(cache, 'w').write(str(json.load(open('configs.json'))[process_index]))
factor, row = float(open(cache).read()), json.load(open('trace.json'))[process_index]
lines[0]['samples'] = [factor * time / script.get('speedup', 1) for time in row]
"""


def matches_replay(trace: np.ndarray, gain: float, config_count: int, seed: int) -> bool:
    """Return whether real processes give the replay's decisions and process count."""
    acfs = {
        make_acf(str(index), 1 + value): value
        for index, value in enumerate(make_single_winner_gains(gain))
    }
    gains = {Candidate.create(data, None, "").arm.id: value for data, value in acfs.items()}
    replay = TraceReplay(trace, gains, ReplayOptions(config_count=config_count), seed)
    replayed = replay.compute_verdict()
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory))
        rows = np.roll(trace, -replay.start_rows[0], axis=0)[: replay.process_count]
        project.write({"trace.json": json.dumps(rows.tolist())})
        project.write({"configs.json": json.dumps(replay.config_factors)})
        project.write_script(benchmark=REPLAY_SCRIPT)
        project.write_results(*acfs)
        project.run("--seed", str(replay.seed), "--soak", "60")
        outcomes = (project.evidence["verdict"] or {}).get("outcomes", [])
        live = (
            {outcome["arm"]: outcome["reason"] for outcome in outcomes},
            len(project.read_calls()),
        )
    reasons = {outcome.arm: outcome.reason for outcome in replayed.outcomes}
    return live == (reasons, replay.process_count)


def main() -> None:
    """Print how many real runs match their replay."""
    trace = noise.generate_rough(np.random.default_rng(1))
    scenarios = [(0.0, 0), (0.03, 0), (0.05, 0), (0.0, 3), (0.1, 3)]
    matches = [
        matches_replay(trace, *scenario, seed) for scenario in scenarios for seed in range(4)
    ]
    print(f"\n## Live\n\n{sum(matches)} of {len(matches)} runs matched their replay.")


if __name__ == "__main__":
    main()
