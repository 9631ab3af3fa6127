"""Issues the ACFs in STAND_IN_CANDIDATES in order. A failed candidate is replaced."""

import csv
import json
import multiprocessing
import os
import pickle
from pathlib import Path

from compileiq import backends
from compileiq.types import WorkerTypes

multiprocessing.set_start_method("forkserver", force=True)


class Search:
    def __init__(
        self,
        *,
        objective_function,
        search_space,
        search_config,
        worker_type=WorkerTypes.DEFAULT,
        dump_results=None,
        disable_progress_bar=False,
        exit_on_failure=True,
    ):
        assert callable(objective_function)
        self._score = pickle.loads(pickle.dumps(objective_function))  # as for a worker
        self._config, self._path, self._worker_type = search_config, dump_results, worker_type
        self._exit_on_failure = exit_on_failure
        self._acfs = os.environ["STAND_IN_CANDIDATES"].split()
        self._issued_count, self._accepted_count, self._pending_ids = 0, 0, []
        print("CompileIQ prints to stdout")

    @property
    def current_generation(self):
        return self._accepted_count // self._config.pool_size

    @property
    def pending_candidates(self):
        return tuple(backends.BackendCandidate(key, self._acfs[key]) for key in self._pending_ids)

    def ask(self):
        if self.current_generation >= self._config.generations:
            raise backends.BackendCapabilityError("the engine has completed the configured search")
        if self._pending_ids:
            raise backends.BackendCapabilityError("a batch is pending")
        count = self._config.pool_size - self._accepted_count % self._config.pool_size
        self._pending_ids = list(range(len(self._acfs))[self._issued_count :][:count])
        if not self._pending_ids:
            raise backends.SearchSpaceExhaustedError("no candidate is left")
        self._issued_count += len(self._pending_ids)
        return list(self.pending_candidates)

    def tell(self, scores):
        if not scores:
            raise ValueError("there is no score")
        for score in scores:
            self._pending_ids.remove(score.param_id)
            self._accepted_count += not score.failed
        if self._exit_on_failure and not self._accepted_count:
            raise RuntimeError("the whole first generation failed")

    def save_checkpoint(self, path):
        state = [vars(self._config), self._issued_count, self._accepted_count, self._pending_ids]
        Path(f"{path}.tmp").write_text(json.dumps(state))
        Path(f"{path}.tmp").replace(path)

    def restore_checkpoint(self, path):
        config, *state = json.loads(Path(path).read_text())
        if self._issued_count or config != vars(self._config):
            raise backends.CheckpointValidationError("the checkpoint is for another search")
        self._issued_count, self._accepted_count, self._pending_ids = state

    def start(self, num_workers=1):
        assert self._worker_type != WorkerTypes.MANUAL
        rows = [("{}", 0, self._call_objective(acf), json.dumps(acf)) for acf in self._acfs]
        with Path(self._path).open("w", newline="") as file:
            csv.writer(file).writerows([("metadata", "generation", "score_1", "params"), *rows])

    def _call_objective(self, params):
        try:
            return self._score(params)
        except Exception as error:
            print(error)
            return "*"
