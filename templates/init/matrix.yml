# Many targets on many GPU runners. Only the last job can write, and it runs no code of yours.
name: acf-gate
on:
  pull_request:
  merge_group:
  push:
    branches: [main, master] # your default branch
permissions:
  contents: read
  pull-requests: read
  statuses: read
jobs:
  plan:
    # Skips forks. A fork can delete this line, so also require approval for outside contributors.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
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
    needs: plan
    if: needs.plan.outputs.due == 'true'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: [self-hosted, linux] # add your GPU runners' label
    steps:
      - uses: actions/checkout@v7
        with: { fetch-depth: 2, persist-credentials: false }
      - uses: OWNER/acf-gate@main
        with: { command: measure, target: "${{ matrix.target }}" }
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: acf-gate-${{ matrix.target }}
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
