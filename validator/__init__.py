"""acf-gate: re-measure the winners of a compiler-tuning search, and publish only real gains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from validator.decision.speedup import validate_speedup
    from validator.errors import GateError
    from validator.search.objective import objective

__all__ = ["GateError", "__version__", "objective", "validate_speedup"]
__version__ = "0.3.1"

# Loaded on first use, so that importing the package does not import numpy.
_MODULE_BY_NAME = {
    "GateError": "errors",
    "objective": "search.objective",
    "validate_speedup": "decision.speedup",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(name)
    return getattr(import_module(f"validator.{_MODULE_BY_NAME[name]}"), name)
