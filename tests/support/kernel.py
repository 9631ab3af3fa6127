"""A scripted kernel whose true speed is known. Its stand-in ACFs and `kernel.json` are JSON.

`speedup`, `cases`, `noise` and `unit` shape the modelled times that it prints. `build`, `benchmark`
and `check` are Python to run in that step; it may change `script` and `lines`, or exit.
"""

import json
import os
import random
import sys
import time  # noqa: F401  for the scripts

step, env = globals().get("SCRIPTED") or (sys.argv[1], os.environ)
with open("kernel.json") as file:
    script = json.load(file)
acf_file = "" if script.get("unwired", {}).get(step) else env["ACF_FILE"]
if script.get("like_triton"):  # it sees the ACF only in the compiler's own variable
    acf_file = acf_file and env["PTXAS_OPTIONS"].partition("--apply-controls=")[2]
if program := script.get("runs"):  # it is as fast as the ACF that ptxas noted in these files
    import glob
    import re
    import string

    pattern = os.path.join(env.get("PWD", ""), string.Template(program).substitute(env))
    cubins = [open(path, "rb").read() for path in glob.glob(pattern)] or sys.exit("no program")  # noqa: SIM115
    acf_file = b"".join(re.findall(rb"-apply-controls ([^ ]+)", b" ".join(cubins))[:1]).decode()
if acf_file:
    try:
        with open(acf_file) as file:
            script |= json.load(file)
    except ValueError:
        sys.exit("ptxas fatal : Invalid compiler controls file")
knobs = {} if script.get("no_knobs", {}).get(step) else json.loads(env["ACF_GATE_PARAMS"])

with open(env["KERNEL_CALLS"], "a+") as file:
    file.seek(0)
    earlier = file.read()
    call = {"step": step, "name": script.get("name"), "dir": env["ACF_GATE_DIR"], "knobs": knobs}
    file.write(json.dumps(call) + "\n")
process_index = earlier.count('{"step": "benchmark"')
own = earlier.count(json.dumps({"step": step, "name": call["name"]})[:-1] + ",")

generator = random.Random(process_index)
level = 1 + generator.gauss(0, script.get("noise", 0.002))
level /= script.get("speedup", 1) * knobs.get("speedup", 1)
lines = [
    {
        "case": case,
        "unit": script.get("unit", "ms"),
        "samples": [
            level / speedup * (1 + generator.gauss(0, script.get("jitter", 0.003)))
            for _ in range(script.get("samples", int(env["ACF_GATE_TRIALS"])))
        ],
    }
    for case, speedup in script.get("cases", {"only": 1}).items()
]
exec(script.get(step, ""))
for line in lines if step == "benchmark" else ():
    print(line if isinstance(line, str) else json.dumps(line))
