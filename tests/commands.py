import json
import subprocess
import sys


def run(*arguments):
    command = [sys.executable, "-m", "dpsjax", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def results(folder):
    return json.loads((folder / "results.json").read_text(encoding="utf-8"))
