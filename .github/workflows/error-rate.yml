# The bound on false passes, with enough replays to detect a small excess.
name: error-rate
on:
  workflow_dispatch:
  schedule:
    - cron: "41 2 * * 6"
permissions:
  contents: read
jobs:
  replays:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make test ARGS=tests/decision/test_error_rate.py
        env:
          ACF_GATE_TEST_REPLAYS: "3000"
