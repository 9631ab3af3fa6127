"""The kernel of random histories. `src/TARGET.json` lists the conditions that give wrong results.

Each check that passes records exactly what it ran, which the test compares with statuses.
"""

import json
import os
import random
import sys

step, env = globals().get("SCRIPTED") or (sys.argv[1], os.environ)
tuning = {"name": "", "speedup": 1}
if env["ACF_FILE"]:
    with open(env["ACF_FILE"]) as file:  # noqa: PTH123
        tuning = json.load(file)
knobs = json.loads(env["ACF_GATE_PARAMS"])
with open(f"src/{env['ACF_GATE_TARGET']}.json") as file:  # noqa: PTH123
    source = json.load(file)

if step == "check":
    trials, gpu = int(env["ACF_GATE_TRIALS"]), env["HISTORY_GPU"]
    for fault in source["faults"]:
        if fault[0] == tuning["name"] and fault[1] in (None, gpu, trials):
            sys.exit("wrong")
    with open(env["KERNEL_CALLS"], "a") as file:  # noqa: PTH123
        fields = [env["ACF_GATE_TARGET"], tuning["name"], knobs, source, trials, gpu]
        file.write(json.dumps(fields) + "\n")
else:
    level = random.gauss(1, 0.0005) / tuning["speedup"]
    print(
        json.dumps({"unit": "ms", "samples": [level * (1 + index / 1e4) for index in range(101)]})
    )
