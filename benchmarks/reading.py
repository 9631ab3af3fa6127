"""Measure the CPU time to read the output of one benchmark process with 2,000 cases."""

import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from validator.readers.reader import BenchmarkOutput, OutputReader
from validator.settings.load import parse_settings

CASE_COUNT, PROCESS_COUNT = 2000, 21


def generate_json_lines(sample_count: int) -> str:
    """Return output in the gate's own format."""
    return "".join(
        json.dumps({"case": f"n={index}", "unit": "ms", "samples": generate_times(sample_count)})
        + "\n"
        for index in range(CASE_COUNT)
    )


def generate_printed_scores() -> str:
    """Return a line for each case, for `score-regex`."""
    return "".join(
        f"n={index}: {value:.4f} ms\n" for index, value in enumerate(generate_times(CASE_COUNT))
    )


def generate_triton_csv() -> str:
    """Return the table of Triton's `perf_report`."""
    return "N,Ours (ms)\n" + "".join(
        f"{index},{value:.6f}\n" for index, value in enumerate(generate_times(CASE_COUNT))
    )


def generate_google_benchmark() -> str:
    """Return the fields of Google Benchmark's JSON that the gate reads."""
    runs = [
        {"name": f"k/{index}", "run_name": f"k/{index}", "real_time": value, "time_unit": "ms"}
        for index, value in enumerate(generate_times(CASE_COUNT))
    ]
    return json.dumps({"context": {}, "benchmarks": runs}, indent=2)


def generate_times(count: int) -> list[float]:
    """Return `count` modelled times."""
    return [random.uniform(1, 2) for _ in range(count)]


FORMATS = {
    "JSON lines, 1 sample a case": (lambda: (generate_json_lines(1), ""), {}),
    "JSON lines, 10 samples a case": (lambda: (generate_json_lines(10), ""), {}),
    "`score-regex`": (
        lambda: (generate_printed_scores(), ""),
        {"score-regex": r"^(?P<case>n=\d+): (?P<value>\S+)"},
    ),
    "Triton's CSV": (lambda: ("", generate_triton_csv()), {}),
    "Google Benchmark's JSON": (lambda: ("", generate_google_benchmark()), {}),
}


def main() -> None:
    """Print the median CPU time to read one output, for each format."""
    print("\n## Reading one process's output\n\n| 2,000 cases as | Took |\n|---|--:|")
    required = dict.fromkeys(("candidates", "benchmark", "check"), "unused")
    for name, (generate_output, settings) in FORMATS.items():
        with tempfile.TemporaryDirectory() as scratch:
            directory, cases, seconds = Path(scratch), None, []
            reader = OutputReader(parse_settings(required | settings), directory)
            for _ in range(PROCESS_COUNT):
                stdout, file = generate_output()
                output = BenchmarkOutput(stdout, directory / "result", directory, time.time())
                if file:
                    output.result_path.write_text(file)
                start_time = time.process_time()
                cases, _ = reader.read_output(output, cases)
                seconds.append(time.process_time() - start_time)
        print(f"| {name} | {1000 * median(seconds):.1f} ms |")


if __name__ == "__main__":
    main()
