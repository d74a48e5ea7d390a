import json
from pathlib import Path

import pandas as pd
from sklearn.utils.estimator_checks import check_estimator

FOLDER = Path(__file__).parent / "peers"


def table(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def output(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def failed_checks(estimator):
    found = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(found) > 40
    return {each["check_name"] for each in found if each["status"] == "failed"}
