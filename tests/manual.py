"""Runs a page's samples in the current folder, as a reader would."""

import re
import shlex
from pathlib import Path

from tests.commands import invoke

ROOT = Path(__file__).parent.parent


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def run_samples(page, kinds=("python", "toml", "sh"), after="", **given):
    """A TOML sample that starts with a file's name is saved. Of the shell, only `dpsjax` is run."""
    namespace, text = dict(given), text_of(page)
    for kind, sample in re.findall(r"```(\w+)\n(.*?)```", text[text.index(after) :], re.S):
        if kind == "python" and kind in kinds:
            exec(sample, namespace)
        elif kind == "toml" and (name := re.match(r"# (\S+\.toml)", sample)):
            Path(name[1]).write_text(sample, encoding="utf-8")
        elif kind == "sh" and kind in kinds:
            for line in re.findall(r"^dpsjax (.*)", sample.replace("\\\n", ""), re.M):
                done = invoke(*shlex.split(line, comments=True))
                assert done.returncode == 0, (line, done.stderr)
    return namespace
