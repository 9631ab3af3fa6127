# Made by `make generate`, from validator/settings/fields.py.
name: acf-gate (native)
description: Re-measure the winners of a GPU compiler-tuning search, and commit only real gains, with no container
inputs:
  github-token:
    description: "Token that comments, commits and posts statuses"
    default: ${{ github.token }}
  command:
    description: "run (the default); or plan, measure or publish, for a job matrix; or retune; or retune-plan, retune-search or retune-publish, for a job matrix"
  config:
    description: "Settings file (default: acf-gate.toml)"
  target:
    description: "Only these targets, separated by commas (default: all)"
  name:
    description: "Makes the status acf-gate/NAME, for independent jobs on one pull request"
  deadline:
    description: "For retune-search: the `deadline` of its shard"
  candidates:
    description: "Results CSV, .acf file, directory of them, or booster-pack zip. In a target table, the default is tuning/NAME/results.csv (required)"
  benchmark:
    description: "Command that times the kernel (required)"
  check:
    description: "Command that exits 0 when results are right; or `outputs` to compare the arrays saved in ACF_GATE_OUTPUTS with the baseline's; or `benchmark` if it fails by itself when wrong (required)"
  setup:
    description: "Command run once, first, to install what the others need (none)"
  build:
    description: "Command that compiles the kernel ahead of time, in each arm's own copy of the tree (none)"
  sources:
    description: "Globs whose change makes a published ACF due for a re-check (all but documentation)"
  direction:
    description: "`min` or `max` for the CSV's scores (one for all, or one per objective), and for a benchmark value with no unit (min)"
  threshold:
    description: "Gain that the interval's lower end must exceed (1%)"
  budget:
    description: "Time allowed for each target, after setup (60 min)"
  timeout:
    description: "Time allowed for each command (10 min)"
  score-regex:
    description: "Where a score is in the output: group 1, or named groups `value`, `case` and `unit` (`mean: X`)"
  result-unit:
    description: "Unit of values that do not state one (none)"
  result-file:
    description: "Repository path of a harness's result file, if it cannot be detected (none)"
  result-columns:
    description: "Columns of a table to compare (those with a unit)"
  cases:
    description: "Names or globs of the cases to compare; a leading `!` leaves one out (all)"
  holdout:
    description: "Names or globs of cases that take no part in selection, and must not regress (none)"
  trials-per-launch:
    description: "Trials per benchmark process, if it reports a single score (1)"
  gpu:
    description: "Names or globs of the GPUs that may run it, and that production may load it on (the GPU that it passed on)"
  runs-on:
    description: "Labels of the runner that measures it, in a job matrix (the workflow's)"
  ptxas:
    description: "The ptxas that applies the ACFs. An nvcc beside it builds every arm (an installed one that accepts them)"
  kernels:
    description: "Globs of the entry names of the kernels that an ACF may be bound to (all that are timed and checked)"
  stage:
    description: "Compiler stage that the ACFs are for: ptxas or nvcc (ptxas)"
  lock-clocks:
    description: "Lock the GPU's clocks for the run and reset them after; needs root (false)"
  top:
    description: "Distinct rows of a results CSV to re-measure. `auto` takes 5, and up to 60 if the search's ranking was mostly noise (auto)"
  limits:
    description: "Bounds such as `score_2 <= 96`; rows outside them are not measured (none)"
  tie:
    description: "Within this of the best, the published ACF wins, then `tie-break` (0.5%)"
  tie-break:
    description: "Score column that decides a tie, such as score_2 (none)"
  max-regression:
    description: "Slowdown allowed on any one case (2%)"
  fail-on-regression:
    description: "Confirmed slowdown of a pull request against its base that fails the check (none)"
  ideal:
    description: "Lower bound of the gain above which a winner is labelled ideal (3%)"
  soak:
    description: "Benchmark processes, and `check` commands, that a winner must pass in total (60)"
  warmup:
    description: "Warm-up trials before timing; 50 or more (50)"
  trials:
    description: "Trials on each side of the final comparison; 100 or more (100)"
  rtol:
    description: "Relative difference allowed by check = outputs (by each array's type)"
  atol:
    description: "Absolute difference allowed by check = outputs (by its type and values)"
  preload:
    description: "Modules that a Python command finds already imported; `auto` picks known ones, and `none` starts every process without a fork server (auto)"
  build-jobs:
    description: "Builds that may run at once (one per core)"
  seed:
    description: "Fixes the order of benchmark processes (random, recorded)"
  output-dir:
    description: "Directory of the published files (beside `candidates`)"
  report-dir:
    description: "Directory of evidence and reports; never committed (.acf-gate)"
  manifest:
    description: "Copied to the log (none)"
  framework:
    description: "Copied to the log (detected)"
  input-shape:
    description: "Copied to the log (none)"
  notes:
    description: "Copied to the log (none)"
outputs:
  verdict:
    description: "pass, fail or error"
    value: ${{ steps.gate.outputs.verdict }}
  gain:
    description: "The winner's gain (0.04 is 4% faster), if one target was measured"
    value: ${{ steps.gate.outputs.gain }}
  gain-low:
    description: "The lower end of its interval"
    value: ${{ steps.gate.outputs.gain-low }}
  gain-high:
    description: "The upper end of its interval"
    value: ${{ steps.gate.outputs.gain-high }}
  commit:
    description: "The commit that the gate made, if any"
    value: ${{ steps.gate.outputs.commit }}
  report-dir:
    description: "The directory with evidence and reports"
    value: ${{ steps.gate.outputs.report-dir }}
  results:
    description: "A JSON list with each measured target's verdict, hash, gain and interval, and its comparison with the base"
    value: ${{ steps.gate.outputs.results }}
  outdated:
    description: "The measured targets whose ACF no longer applies, separated by commas"
    value: ${{ steps.gate.outputs.outdated }}
  slower:
    description: "The measured targets that are slower than the base, separated by commas"
    value: ${{ steps.gate.outputs.slower }}
  pull-request:
    description: "The number of retune's open pull request, if any"
    value: ${{ steps.gate.outputs.pull-request }}
  due:
    description: "true if any target needs measuring"
    value: ${{ steps.gate.outputs.due }}
  matrix:
    description: "Those targets, as JSON for strategy.matrix: each shard has `target`, `artifact` and perhaps `runs-on`"
    value: ${{ steps.gate.outputs.matrix }}
runs:
  using: composite
  steps:
    - id: find
      shell: bash
      run: echo "path=$(bash "$GITHUB_ACTION_PATH/find-python.sh" 2>/dev/null)" >>"$GITHUB_OUTPUT"
    - id: install
      if: steps.find.outputs.path == ''
      uses: actions/setup-python@v7
      with:
        python-version: "3.14"
        update-environment: false # commands keep the job's own Python
    - id: gate
      shell: bash
      env:
        ACF_GATE_INPUTS: ${{ toJSON(inputs) }}
        ACF_GATE_PYTHON: ${{ steps.find.outputs.path || steps.install.outputs.python-path }}
        ACF_GATE_TOKEN: ${{ inputs.github-token }}
      # With exec, the runner's signals reach the gate itself.
      run: exec bash "$GITHUB_ACTION_PATH/start.sh"
