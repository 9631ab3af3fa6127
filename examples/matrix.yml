# Each due target or variant on a runner of its own. The jobs that can write run no code of yours.
name: acf-gate
on:
  pull_request:
  merge_group:
  push:
    branches: [main, master] # your default branch
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
    inputs:
      pull-request:
        description: Number of this branch's pull request, to validate it. Retune sets this.
permissions:
  contents: read
  pull-requests: read
  statuses: read
# A newer push cancels a pull request's run, which could no longer commit.
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || inputs.pull-request || github.run_id }}
  cancel-in-progress: true
jobs:
  plan:
    # Skips forks. A fork can delete this line, so also require approval for outside contributors.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: read
      statuses: write # for `pending`, which stands while a shard waits for its runner
    outputs:
      due: ${{ steps.plan.outputs.due }}
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
        with: { fetch-depth: 2, persist-credentials: false }
      - uses: OWNER/acf-gate/native@main
        id: plan
        with: { command: plan }
  measure:
    name: measure ${{ matrix.target }}
    needs: plan
    if: needs.plan.outputs.due == 'true'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    # `runs-on` in acf-gate.toml, or else these labels. If no such runner is online, GitHub keeps
    # the shard queued for 24 hours, and `publish` waits for it.
    runs-on: ${{ matrix.runs-on || fromJSON('["self-hosted", "linux"]') }}
    timeout-minutes: 1440 # the token's lifetime; `budget` limits each target
    steps:
      - uses: actions/checkout@v7
        with: { fetch-depth: 2, persist-credentials: false }
      - uses: OWNER/acf-gate/native@main
        with: { command: measure, target: "${{ matrix.target }}" }
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: ${{ matrix.artifact }}
          path: .acf-gate
          include-hidden-files: true
          overwrite: true
  publish:
    needs: [plan, measure]
    if: ${{ !cancelled() && needs.plan.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
      statuses: write
    steps:
      - uses: actions/checkout@v7
        with: { fetch-depth: 2, persist-credentials: false }
      - uses: actions/download-artifact@v8
        with: { pattern: acf-gate-*, path: .acf-gate, merge-multiple: true }
      - uses: OWNER/acf-gate/native@main
        with: { command: publish }
