"""The PROGRESA study: the demo's model on real children, from the folder named by DPSJAX_DATA."""

import json
import os
import tomllib
from pathlib import Path

import pandas as pd

import dpsjax
from dpsjax.studies.demo.files import template

STUDY = template("fit.toml")


def demo_model():
    return dpsjax.SchoolingModel(treatment="treated", **tomllib.loads(STUDY)["schooling"])


def folder():
    return Path(os.environ.get("DPSJAX_DATA", "data")).resolve() / "progresa"


def children():
    return pd.read_csv(folder() / "children.csv")


def write_study(directory, estimation=""):
    text = (
        STUDY.replace('"simulated-mexico.csv"', json.dumps(str(folder() / "children.csv")))
        .replace("simulated = true", "simulated = false")
        .replace(
            "pass_rates = 0.85", f"pass_rates = {json.dumps(str(folder() / 'pass_rates.csv'))}"
        )
    )
    path = Path(directory) / "progresa.toml"
    path.write_text(f"{text}\n[estimation]\n{estimation}\n", encoding="utf-8")
    return path


def problem(directory, data=None):
    return dpsjax.load_problem(write_study(directory), data)
