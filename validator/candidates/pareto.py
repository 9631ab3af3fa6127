"""Compute and subsample the Pareto front of a search's scores. Lower is better."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

Costs = NDArray[np.float64]


def compute_front(costs: Costs) -> Costs:
    """Return the distinct non-dominated points of `costs`, sorted."""
    points: Costs = np.unique(costs, axis=0)
    # In sorted order, only an earlier point can dominate, and the first objective needs no check.
    filter_dominated = _filter_by_staircase if points.shape[1] <= 3 else _filter_by_comparison
    return points[filter_dominated(points[:, 1:])]


def _filter_by_staircase(other_costs: Costs) -> list[int]:
    """Return the non-dominated indices for one or two objectives, by sweeping a staircase."""
    kept_indices: list[int] = []
    xs: list[float] = []
    ys: list[float] = []
    for index, (x, y) in enumerate(other_costs[:, [0, -1]].tolist()):
        left = bisect_right(xs, x)
        if left and ys[left - 1] <= y:
            continue
        end = left
        while end < len(ys) and ys[end] >= y:
            end += 1
        xs[left:end], ys[left:end] = [x], [y]
        kept_indices.append(index)
    return kept_indices


def _filter_by_comparison(other_costs: Costs) -> list[int]:
    """Return the non-dominated indices, by comparing each point with those already kept."""
    kept_indices: list[int] = []
    columns = np.empty(other_costs.shape[::-1])
    for index, point in enumerate(other_costs):
        if not (columns[:, : len(kept_indices)] <= point[:, None]).all(axis=0).any():
            columns[:, len(kept_indices)] = point
            kept_indices.append(index)
    return kept_indices


def select_spread_points(points: Costs, count: int) -> Costs:
    """Return `count` points: the best of each objective, then by farthest-point sampling."""
    scaled = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300)
    extremes = [int(extreme) for extreme in points.argmin(axis=0)]
    distance = np.full(len(points), np.inf)
    selected: list[int] = []
    while len(selected) < min(count, len(points)):
        selected.append(
            next((index for index in extremes if index not in selected), int(distance.argmax()))
        )
        distance = np.minimum(distance, np.linalg.norm(scaled - scaled[selected[-1]], axis=1))
        distance[selected[-1]] = -1
    return points[selected]
