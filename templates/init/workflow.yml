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
  contents: write
  pull-requests: write
  statuses: write
# A newer push cancels a pull request's run, which could no longer commit.
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || inputs.pull-request || github.run_id }}
  cancel-in-progress: true
jobs:
  gate:
    # Skips forks. A fork can delete this line, so also require approval for outside contributors.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux] # add your GPU runner's label
    timeout-minutes: 1440 # the token's lifetime; `budget` limits each target
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # a pull request's merge, with its base and its head
          persist-credentials: false
      # Commands run in the runner's environment. Add any step that selects yours here.
      - uses: OWNER/acf-gate/native@main
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: acf-gate
          path: .acf-gate
          include-hidden-files: true
          if-no-files-found: ignore
