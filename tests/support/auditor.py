"""Recompute a pass from `evidence.json` by the documented method, with the standard library."""

import math
from collections import Counter
from itertools import accumulate, combinations_with_replacement
from statistics import fmean, median, stdev


def compute_process_mean(process, cases):
    """Return the geometric mean, over cases that are not held out, of each case's mean."""
    ends = list(accumulate(process["counts"]))
    means = [fmean(process["samples"][a:b]) for a, b in zip([0, *ends], ends, strict=False)]
    return math.exp(
        fmean(math.log(m) for m, case in zip(means, cases, strict=True) if not case["held_out"])
    )


def compute_signed_rank_index(pairs, error_rate):
    sum_counts = Counter({0: 1})
    for rank in range(1, pairs + 1):
        sum_counts += Counter({total + rank: count for total, count in sum_counts.items()})
    tails = accumulate(sum_counts[total] / 2**pairs for total in sorted(sum_counts))
    return sum(tail <= error_rate * (1 + 1e-9) for tail in tails) - 1


def compute_student_p(t, degrees_of_freedom, steps=20_000):
    """Return the two-tailed p-value, by substituting x = sqrt(degrees_of_freedom) * cot(a)."""
    scale = math.exp(
        math.lgamma((degrees_of_freedom + 1) / 2) - math.lgamma(degrees_of_freedom / 2)
    ) / math.sqrt(math.pi)
    width = math.atan(math.sqrt(degrees_of_freedom) / abs(t)) / steps
    return (
        2
        * scale
        * width
        * sum(math.sin((index + 0.5) * width) ** (degrees_of_freedom - 1) for index in range(steps))
    )


def recompute_verdict(evidence):
    kept = evidence["verdict"]["outcomes"][0]
    rounds = [
        {
            process["arm"]: compute_process_mean(process, evidence["cases"])
            for process in round_record["launches"]
        }
        for round_record in evidence["rounds"]
        if round_record["stage"] == "confirm"
    ]
    pairs = [(means["baseline"], means[kept["arm"]]) for means in rounds if kept["arm"] in means]
    before, after = zip(*pairs, strict=True)
    gains = [math.log(a / b) for a, b in pairs[: kept["interval"]["pairs"]]]
    walsh = sorted((a + b) / 2 for a, b in combinations_with_replacement(gains, 2))
    index = compute_signed_rank_index(len(gains), kept["interval"]["error_rate"])
    a, b, n = stdev(before) ** 2, stdev(after) ** 2, len(pairs)
    difference = fmean(before) - fmean(after)
    return {
        "gain": math.expm1(median(walsh)),
        "low": math.expm1(walsh[index]),
        "high": math.expm1(walsh[-1 - index]),
        "baseline_mean": fmean(before),
        "mean": fmean(after),
        "cohens_d": difference / math.sqrt((a + b) / 2),
        "p_value": compute_student_p(
            difference / math.sqrt((a + b) / n), (n - 1) * (a + b) ** 2 / (a * a + b * b)
        ),
    }
