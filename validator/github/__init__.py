"""Everything that depends on GitHub. No other package calls its API.

A job goes through these modules in order:

- Inputs: `event`, `dispatch`, `job`, and `checkout` with its `tree`s.
- Recorded verdicts: `snapshot` is parsed by `status_history`, and searched by `recorded_passes`.
- The due work: `planner`, `target_planner` and `comparison` return a `plan`, which `matrix` shards.
- Results: `target_status` and `job_status` derive the statuses. `publication`, `comment` and
  `log_branch` write to GitHub.

Only `client` and `pull_requests` send requests.
"""
