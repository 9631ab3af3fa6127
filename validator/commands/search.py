"""`acf-gate search`: score candidates for one target, and write the results CSV."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from validator.commands.output import print_error
from validator.evaluation.targets import select_single_target
from validator.model.status import FAILED, PASSED
from validator.reports.numbers import format_setting, format_time
from validator.reports.terminal import display_progress
from validator.search.result import SearchResult, format_failures
from validator.search.target_search import SearchOptions, search_target
from validator.settings.fields import Target
from validator.settings.load import Options
from validator.system import process

STOP_SENTENCES = {
    "budget": "`budget` ran out. Run the same command to continue.",
    "converged": "The search stopped early: more candidates are unlikely to improve the result.",
    "failures": "The search stopped, since all of its latest candidates failed.",
}


def run_search(
    root: Path, options: Options, arguments: Namespace, start: process.CommandRunner
) -> int:
    """Search the target that `options` or `arguments` name, and print a summary."""
    names = [*options.targets, *filter(None, [arguments.name])]
    target = select_single_target(root, replace(options, targets=names, before_search=True))
    sizes = {name: getattr(arguments, name) for name in ("generations", "pool_size")}
    search_options = SearchOptions(
        sources=arguments.source_paths,
        uses_engine=not arguments.source_paths,
        space=arguments.space,
        output=arguments.output,
        **{name: size for name, size in sizes.items() if size is not None},
    )
    with display_progress() as progress_callback:
        result = search_target(root, target, search_options, progress_callback, start)
    print("\n".join(_describe_result(result, target)))
    if result.best_gain is None and (failure := result.last_failure):
        print_error(f"The last failure was {failure.reason}: {failure.message}", failure.output)
    return PASSED if result.written_paths else FAILED


def _describe_result(result: SearchResult, target: Target) -> Iterator[str]:
    yield f"{target.name}: tried {result.candidate_count} in {format_time(result.seconds)}."
    if result.resumed_count:
        yield f"{result.resumed_count} were scored by an earlier invocation."
    if result.duplicate_count:
        yield f"{result.duplicate_count} had known machine code, and were not run."
    if result.failure_counts:
        yield f"Failures: {format_failures(result.failure_counts)}."
    if result.stop_reason in STOP_SENTENCES:
        yield STOP_SENTENCES[result.stop_reason]
    if result.best_gain is not None:
        relation = "above" if result.has_gain else "not above"
        threshold = format_setting(target.settings.threshold)
        yield f"Best gain: {result.best_gain:+.2%}, {relation} the threshold of {threshold}."
    if not result.written_paths:
        yield "No results were written, and any earlier CSV is unchanged."
        return
    yield f"Wrote {' and '.join(map(str, result.written_paths))}."
    if result.has_gain:
        yield "That gain is an estimate. Confirm it with `acf-gate run`, or in a pull request."
