"""Random typed tables, written in every format that Python can write, come back as they went."""

import re
import warnings

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

from evaluation import InputError, read_table

WORDS = ["NA", "None", "null", "urban", "a,b", "a;b", 'the "old" mill', "Fès", "✓", "two\nlines"]
WORDS += ["Average", "yes", "12", "1,5", "=1+1", "tab\there"]


def random_table(generator, exact_integers):
    rows = int(generator.choice([3, 12, 60, 400]))
    whole = generator.integers(-(10**17), 10**17, rows)
    columns = {
        "count": generator.poisson(2, rows),
        "flag": generator.integers(0, 2, rows),
        "real": generator.normal(size=rows) * 10.0 ** generator.integers(-8, 9, rows),
        "money": generator.integers(1, 10**8, rows) / 100,
        "quarters": generator.integers(10**6, 10**7, rows) + 0.25,
        "card": pd.array(whole, "Int64") if exact_integers else whole // 1000,
        "urban": ["rural", *generator.choice(WORDS, rows - 1)],
        "code": [f"0{x}" for x in generator.integers(0, 999, rows)],
        "day": pd.Timestamp("1950-01-01")
        + pd.to_timedelta(generator.integers(0, 30000, rows), "D"),
        "time": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(generator.integers(1, 10**8, rows), "s"),
    }
    names = generator.choice(list(columns), generator.integers(1, len(columns)), replace=False)
    frame = pd.DataFrame({name: columns[name] for name in names})
    frame = frame.mask((generator.random(frame.shape) < 0.15) & (frame.index > 0)[:, None])
    frame.insert(generator.integers(len(names) + 1), "id", generator.permutation(rows) + 10)
    return frame


def for_readstat(frame):
    return frame.apply(lambda x: x.fillna("").astype(object) if x.dtype == "str" else x)


def write_rds(frame, path):
    rdata.write_rds(path, frame.astype(dict.fromkeys(frame.select_dtypes("str"), "string[python]")))


WRITERS = {
    "t.csv": lambda x, path: x.to_csv(path, index=False),
    "semicolons.csv": lambda x, path: x.to_csv(path, index=False, sep=";", decimal=","),
    "t.tsv.gz": lambda x, path: x.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "t.csv.xz": lambda x, path: x.to_csv(path, index=False, quoting=1, lineterminator="\r\n"),
    "t.parquet": lambda x, path: x.to_parquet(path),
    "t.rds": write_rds,
    "t.xlsx": lambda x, path: x.to_excel(path, index=False),
    "t.dta": lambda x, path: for_readstat(x).to_stata(path, write_index=False, version=118),
    "t.sav": lambda x, path: pyreadstat.write_sav(for_readstat(x), str(path)),
    "t.xpt": lambda x, path: pyreadstat.write_xport(for_readstat(x), str(path)),
}


@pytest.mark.filterwarnings("ignore:.*holds NA")
@pytest.mark.parametrize("name", WRITERS)
def test_the_same_values_come_back(tmp_path, name):
    for seed in range(25):
        exact = "sv" in name or "parquet" in name  # the other formats hold doubles
        frame = random_table(np.random.default_rng(seed), exact)
        if name == "t.xlsx":  # it keeps 15 digits, and openpyxl takes "=" for a formula
            frame = frame.replace("=1+1", "x")
        if name == "t.rds":  # the writer has no dates; tests/files has R's own
            frame = frame.select_dtypes(exclude="datetime")
            frame = frame.astype(dict.fromkeys(frame.columns.intersection(["card"]), float))
        WRITERS[name](frame, tmp_path / name)
        found = read_table(tmp_path / name).reset_index(drop=True)
        assert list(found) == list(frame)
        for column, values in frame.items():
            assert found[column].isna().tolist() == values.isna().tolist(), (seed, column)
            went, came = values.dropna().tolist(), found[column].dropna().tolist()
            rounded = name == "t.xlsx" and column == "real"
            assert came == (pytest.approx(went, rel=1e-14) if rounded else went), (seed, column)


def test_no_damage_gives_fewer_rows_in_silence(tmp_path):
    outcomes = set()
    for seed in range(200):
        generator = np.random.default_rng(seed)
        frame = random_table(generator, True).replace("two\nlines", "one line")
        lines = frame.to_csv(index=False).splitlines()
        for _ in range(generator.integers(1, 4)):
            at = generator.integers(1, len(lines))
            cells = lines[at].split(",")
            cell = generator.integers(len(cells))
            cells[cell] = generator.choice(['"' + cells[cell], cells[cell] + '"', "Total", ""])
            lines[at] = generator.choice([",".join(cells)] * 3 + ["", lines[0], "see the notes"])
        (tmp_path / "t.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                rows = len(read_table(tmp_path / "t.csv"))
            except InputError as refusal:
                assert re.search(r"[Rr]ow \d+|column '", str(refusal)), (seed, refusal)
                outcomes.add("refused")
                continue
        counts = re.findall(r"(\d+) rows? (?:is|are) left", " ".join(str(x.message) for x in said))
        assert rows + sum(map(int, counts)) == len(frame), seed
        outcomes.add("counted" if counts else "whole")
    assert outcomes == {"refused", "counted", "whole"}
