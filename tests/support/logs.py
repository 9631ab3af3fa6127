"""Published files and log rows, and `acf-gate status` on them."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

from validator.storage.log import open_log

ACF, NOW, GPU = b"an acf", datetime.now(UTC), "NVIDIA H100"
SHA, LOG = hashlib.sha256(ACF).hexdigest(), "tuning/validation-log.csv"


def format_days_ago(days):
    return f"{NOW - timedelta(days=days):%FT%TZ}"


def create_published_files(directory="tuning", days=100, **overrides):
    gains = {"gain": 0.05, "gain_low": 0.04, "gain_high": 0.06}
    defaults = {
        "sha256": SHA,
        "knobs": {},
        "gpu": GPU,
        "ptxas_release": "99.0",
        "measured": format_days_ago(days),
    }
    provenance = json.dumps(defaults | gains | overrides).encode()
    return {f"{directory}/best.acf": ACF, f"{directory}/best.provenance.json": provenance}


def create_recheck_row(days, gain=0.05, reason="", spread=0.01, **cells):
    row = {
        "timestamp_utc": format_days_ago(days),
        "sha256": SHA,
        "role": "shipped",
        "target": "tuning",
    }
    row |= {"gpu_driver": f"{GPU}, 580.1", "ptxas_release": "99.0"}
    if gain is not None:
        row |= {"gain": gain, "gain_low": gain - spread, "gain_high": gain + spread}
    return row | {"decision": f"REJECTED:{reason}" if reason else "KEPT"} | cells


def create_error_row(days, **cells):
    return create_recheck_row(days, None, decision="ERROR", error="It broke.", **cells)


def create_outdated_row(days, cause="kernel-changed", **cells):
    return create_recheck_row(days, None, decision=f"OUTDATED:{cause}", **cells)


def create_log(*rows):
    return open_log(None, "log").render_with_rows(rows)


def run_status(project, *arguments, status=0):
    result = project.run_command("status", "--json", *arguments)
    assert result.status == status, result.stderr
    return json.loads(result.stdout)


def get_concerns(target):
    return [concern["kind"] for concern in target["concerns"]]
