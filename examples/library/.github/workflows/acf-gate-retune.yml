# Searches again for targets that are outdated, faded, on a new compiler or never tuned, and keeps
# one pull request current with the results. The jobs that can write run no code of yours.
name: acf-gate retune
on:
  schedule:
    - cron: "43 1 * * *"
  workflow_dispatch:
permissions:
  contents: read
  pull-requests: read
  statuses: read
concurrency:
  group: ${{ github.workflow }}
jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      due: ${{ steps.plan.outputs.due }}
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: OWNER/acf-gate/native@main
        id: plan
        with:
          command: retune-plan
          budget: 6h # elapsed time for all targets, on all runners in parallel
  search:
    name: search ${{ matrix.target }}
    needs: plan
    if: needs.plan.outputs.due == 'true'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    # `runs-on` in acf-gate.toml, or else these labels.
    runs-on: ${{ matrix.runs-on || fromJSON('["self-hosted", "linux"]') }}
    timeout-minutes: 1440 # the token's lifetime
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      # The action cannot include CompileIQ. It uses the installation of `python` on PATH, or of
      # the interpreter in ACF_GATE_SEARCH_PYTHON. Add any step that selects or installs it here.
      - uses: OWNER/acf-gate/native@main
        with:
          command: retune-search
          target: ${{ matrix.target }}
          deadline: ${{ matrix.deadline }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: ${{ matrix.artifact }}
          path: .acf-gate
          include-hidden-files: true
          if-no-files-found: ignore
          overwrite: true
  publish:
    needs: [plan, search]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      actions: write # to dispatch the gate: this token's pull requests do not start it
      contents: write
      pull-requests: write
      statuses: read
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v8
        with: { pattern: acf-gate-*, path: .acf-gate, merge-multiple: true }
      # With an App's token in `github-token`, the pull request starts your other workflows too.
      - uses: OWNER/acf-gate/native@main
        with: { command: retune-publish }
