"""Makes a test cluster's node behave as a machine of its own: it cannot open the files of the other nodes.

With HALTS_IN set, a trial halts there right after its first checkpoint, and writes its folder to that file.
"""

import os
import runpy
import sys
import threading
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "startup" / "sitecustomize.py"))
OWN = os.environ["HOME"].removesuffix("home")
ALL = f"{Path(OWN).parent}/"
replace = os.replace


def hide_other_nodes(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.chdir", "sqlite3.connect"):
        path = str(arguments[0])
        if path.startswith(ALL) and not f"{path}/".startswith(OWN):
            raise FileNotFoundError(2, "That is on another node", path)


def replace_and_halt(source, target):
    replace(source, target)
    if Path(target).name == "checkpoint.safetensors":
        Path(os.environ["HALTS_IN"]).write_text(str(Path(target).parent))
        threading.Event().wait()


sys.addaudithook(hide_other_nodes)
if "HALTS_IN" in os.environ:
    os.replace = replace_and_halt
