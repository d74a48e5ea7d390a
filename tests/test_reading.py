import gzip
import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from evaluation import Expression, InputError, read_table
from evaluation.reading import options
from reduced_form import double_selection

pytestmark = pytest.mark.filterwarnings("ignore::evaluation.ReadingWarning")

CLEAN = pd.DataFrame(
    {
        "child": ["007", "010", "1.10", "1.1"],
        "in_school": [1, 0, 1, 1],
        "km": [0.1, 4.473, np.nan, 1250.5],
        "region": ["Fès, nord", "None", "a;b", "Fès, nord"],
    }
)
CSV, SEMICOLONS = CLEAN.to_csv(index=False), CLEAN.to_csv(index=False, sep=";", decimal=",")


def read(path):
    frame = read_table(path, names=CLEAN.columns, ids=["child"])
    return frame.reset_index(drop=True)


def written(folder, content, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        SEMICOLONS,
        SEMICOLONS.replace("1250,5", "1.250,5"),
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.encode("cp1252"),
        CSV.encode("utf-8-sig"),
        CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", "\n,,,\n\n"),
        CSV.replace("\n", ",\n"),
        "Survey of schools,,,\nRound 2\n\n" + CSV + "\nSource: the ministry\n",
        CSV + "Total,3,1255,\n",
        CSV.replace("child,in_school,km", " Child ,In School,KM"),
        CSV.replace(",1,", ", Yes ,").replace(",0,", ",no,"),
        CSV.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"),
        CSV.replace("1250.5", '"1,250.5"'),
        CSV.replace("è", "e\u0300"),
        *(CSV.replace(",,", f",{gap},") for gap in (".", "NA", ".b", " ")),
    ],
    ids=lambda content: "",
)
def test_text_as_people_save_it(tmp_path, content):
    pd.testing.assert_frame_equal(read(written(tmp_path, content)), CLEAN, check_dtype=False)


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"variable": ["km"], "meaning": ["far"]}).to_excel(book, sheet_name="notes")
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (
            "t.dta",
            lambda path: CLEAN.astype({"km": "f4"}).to_stata(path, write_index=False, version=118),
        ),
        ("t.sav", lambda path: pyreadstat.write_sav(CLEAN, str(path))),
        (
            "t.parquet",
            lambda path: CLEAN.astype({"region": "category"}).set_index("child").to_parquet(path),
        ),
        (
            "t.XLSX",
            lambda path: (
                workbook(path.with_suffix(".xlsx")) or path.with_suffix(".xlsx").rename(path)
            ),
        ),
        ("t.tsv.gz", lambda path: CLEAN.to_csv(path, index=False, sep="\t")),
        ("t.csv.zip", lambda path: CLEAN.to_csv(path, index=False)),
    ],
)
def test_formats(tmp_path, name, write):
    write(tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name), CLEAN, check_dtype=False)


def test_several_sheets_need_a_name_unless_the_columns_tell(tmp_path):
    workbook(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"Several sheets hold tables \(notes, data\)"):
        read_table(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", sheet="data").index.tolist() == [4, 5, 6, 7]


def test_statas_labels_and_missing_codes(tmp_path):
    frame = pd.DataFrame({"arm": [1, 2, 2, 1, 1], "y": [0.0, 3.0, 5.0, 2.0, "a"]})
    labels = {"variable_value_labels": {"arm": {1: "control", 2: "cash"}}}
    pyreadstat.write_dta(frame, str(tmp_path / "t.dta"), missing_user_values={"y": ["a"]}, **labels)
    found = read_table(tmp_path / "t.dta")
    assert found["y"].isna().tolist() == [False] * 4 + [True]
    for text in ("arm == 2", "arm == 'cash'", "'control' < arm"):
        assert Expression(text).on_table(found[:4]).tolist() == [0, 1, 1, 0]
    assert double_selection(
        found, outcome="y", treatment="arm", control_arm="control"
    ).estimate == pytest.approx(3)
    with pytest.raises(InputError, match="Did you mean 'cash'"):
        Expression("arm == 'Cash'").on_table(found)


def test_leading_zeros_stay_and_still_count_as_numbers(tmp_path):
    found = read_table(written(tmp_path, "id,month,poor\n001,01,yes\n002,11,no\n"))
    assert found["id"].tolist() == ["001", "002"]
    assert Expression("month < 6 and id == '001' and poor == 'yes'").on_table(found).tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tb\n1,234\t2\n", "1,234 may have a decimal mark"),
        ("a;b\n1.234;2\n", "1.234 may have a decimal mark"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Row 3 has 2 values"),
        ("a,b\n1,2\n4,5,6\n", "Row 3 has more values"),
        ("a,b\nkm,years\n1,2\n3,4\n", "Row 2 holds units"),
        ("1,2\n3,4\n", "numbers where the columns' names"),
        ("a,b,a\n1,2,3\n", "two columns named 'a'"),
        ("", "empty"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0), "not text"),
    ],
)
def test_doubt_names_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(written(tmp_path, content))


def test_the_decimal_mark_can_be_given(tmp_path):
    path = written(tmp_path, "a\tb\n1,234\t2\n")
    assert [read_table(path, decimal=mark)["a"].item() for mark in ".,"] == [1234, 1.234]


@pytest.mark.parametrize("name", ["t.dta", "t.sav", "t.xlsx", "t.parquet", "t.csv.bz2"])
def test_a_damaged_file_is_an_input_error(tmp_path, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read_table(written(tmp_path, "not that format", name))


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "MOST_ROWS", 3)
    with pytest.raises(InputError, match="The limits are 3 rows"):
        read_table(written(tmp_path, CSV))


def test_numbers_with_their_unit_are_not_taken_for_categories():
    frame = pd.read_csv(io.StringIO("y,t,km\n1,0,1.5 km\n2,1,2 km\n0,0,7 km\n3,1,8 km\n"))
    with pytest.raises(InputError, match=r"'km' holds '1\.5 km'"):
        double_selection(frame, outcome="y", treatment="t", controls="km")


def test_ordered_words_keep_their_order(tmp_path):
    band = pd.Categorical(["low", "high", None, "mid"], ["low", "mid", "high"], ordered=True)
    took = pd.Categorical(["no", "yes"] * 2, ordered=True)
    pd.DataFrame({"band": band, "took": took}).to_parquet(tmp_path / "table.parquet")
    found = read_table(tmp_path / "table.parquet")
    assert found.band.array.equals(band) and found.took.tolist() == [0, 1, 0, 1]
