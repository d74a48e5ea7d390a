"""Runs a peer in R, if `Rscript` is on the path."""

import shutil
import subprocess
import tempfile
from pathlib import Path


def run_r(code, **tables):
    """Each table is a data frame of that name. The result is the numbers that the code prints."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            table.to_csv(Path(folder) / f"{name}.csv", index=False)
        script = "".join(f'{name} <- read.csv("{name}.csv")\n' for name in tables) + code
        (Path(folder) / "peer.R").write_text(script)
        done = subprocess.run(["Rscript", "peer.R"], cwd=folder, stdout=subprocess.PIPE, check=True)
    return [float(word) for word in done.stdout.split()]
