"""Writes the files of a pass, for the loader."""

import hashlib
import json

from tests.support.project import REPOSITORY

LOADER, STORED = REPOSITORY / "templates/acf_loader.py", REPOSITORY / "tests/stored/1"
PROVENANCE = "best.provenance.json"


def write_artifacts(directory, content, **changes):
    """Write version 1 files for matmul on an H100 with ptxas 13.3, with `changes` applied."""
    provenance = json.loads((STORED / PROVENANCE).read_bytes())
    provenance |= {"target": "matmul", "gpu": "H100", "ptxas_release": "13.3", "knobs": {}}
    provenance["sha256"] = hashlib.sha256(content).hexdigest() if content else ""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / PROVENANCE).write_text(json.dumps(provenance | changes))
    if content:
        (directory / "best.acf").write_bytes(content)
