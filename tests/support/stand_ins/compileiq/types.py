from enum import Enum


class WorkerTypes(Enum):
    DEFAULT = "native"
    MANUAL = "manual"


class SearchConfiguration:
    def __init__(self, *, generations, pool_size, problem_type):
        assert generations > 0 and pool_size >= 6 and problem_type in ("min", "max")
        self.generations, self.pool_size, self.problem_type = generations, pool_size, problem_type
