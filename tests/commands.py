import json
import subprocess
import sys

from typer.testing import CliRunner

from dpsjax.cli import app


def run(*arguments):
    command = [sys.executable, "-m", "dpsjax", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def invoke(*arguments):
    """The same in this process, which spares the imports."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def results(folder):
    return json.loads((folder / "results.json").read_text(encoding="utf-8"))
