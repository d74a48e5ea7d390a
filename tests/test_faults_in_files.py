"""Files that were once misread in silence, or refused for nothing."""

import datetime
import decimal
import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from evaluation import Expression, InputError, ReadingWarning, declare, read_table
from evaluation.reading import text
from reduced_form import balance_table, double_selection
from tests.commands import invoke, results

FILES = Path(__file__).parent / "files"
CLEAN = pd.read_csv(FILES / "clean.csv")
CSV = (FILES / "clean.csv").read_text()
ROLES = {"outcome": "y", "treatment": "treated"}
SAME = [
    "clean.csv",
    "first_column_holds_its_name.csv",
    "total_without_label.csv",
    "total_then_average.csv",
    "region_na.csv",
    "region_na.dta",
    "no_yes_labels.dta",
    "long_ids.parquet",
    "decimals.parquet",
    "block_codes.csv",
    "dates.dta",
    "windows_1252.csv",
    "latin1_in_a_label.dta",
    "people.rds",
    "people.rda",
    "people.sas7bdat",
]
REFUSED = {"stray_quote.csv": "quote opens in row 21", "dont_know.dta": "missing = { y = [-99] }"}

pytestmark = pytest.mark.filterwarnings("ignore::evaluation.ReadingWarning")


def written(folder, content, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def count(frame, where):
    return Expression(where).on_table(frame).sum()


def effect(path, out, *options):
    return invoke(
        "effect", path, "--outcome", "y", "--treatment", "treated", "--out", out, *options
    )


def study(path, folder, keys="", columns='id = "id"', command="study", more=()):
    file = written(
        folder,
        f"[columns]\noutcome = 'y'\ntreatment = 'treated'\n{columns}\n"
        f"[target]\npath = '{path.as_posix()}'\n{keys}\n"
        "[methods.all]\nkind = 'expert'\ntreat = 'id > 0'\n[evaluation]\ndraws = 100\n",
        "study.toml",
    )
    return invoke(command, file, "--out", folder / command, *more)


def test_every_file_is_tried():
    assert {x.name for x in FILES.iterdir()} == {*SAME, *REFUSED, "README.md", "from_r.R"}


@pytest.mark.parametrize("name", SAME)
def test_each_file_gives_the_clean_files_result(tmp_path, name):
    truth = CLEAN.y[CLEAN.treated == 1].mean() - CLEAN.y[CLEAN.treated == 0].mean()
    assert truth == pytest.approx(1.1233, abs=5e-5)
    frame = read_table(FILES / name, names=["id", "treated", "y"])
    pd.testing.assert_frame_equal(
        frame[["id", "treated", "y"]].reset_index(drop=True),
        CLEAN[["id", "treated", "y"]],
        check_dtype=False,
    )
    assert effect(FILES / name, tmp_path / "effect").returncode == 0
    assert results(tmp_path / "effect")["estimate"] == pytest.approx(truth)
    assert study(FILES / name, tmp_path).returncode == 0
    assert results(tmp_path / "study")["methods"]["all"]["welfare"] == pytest.approx(truth)


@pytest.mark.parametrize(("name", "message"), REFUSED.items())
def test_or_a_refusal_that_names_the_remedy(tmp_path, name, message):
    with pytest.raises(InputError) as refusal:
        read_table(FILES / name, names=["y"])
    assert message in str(refusal.value)
    for done in effect(FILES / name, tmp_path / "effect"), study(FILES / name, tmp_path):
        assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("ending", "rows"),
    [
        ("Total general,,100,103.01\n", "row 202"),
        ("Gesamt,2100,100,103.01\nMittelwert,10.5,0.5,0.515\n", "rows 202, 203"),
        ("20100,2100,100,103.01\n", "row 202"),
        (",,0.5,0.52\n", "row 202"),
        (",,100,103.01\nn,,200,200\n", "rows 202, 203"),
    ],
)
def test_totals_are_left_out_and_counted(tmp_path, ending, rows):
    with pytest.warns(ReadingWarning, match=f"left out as a total or an average: {rows}\\."):
        frame = read_table(written(tmp_path, CSV + ending))
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), CLEAN)


def test_subtotals_go_too(tmp_path):
    parts = [
        rows.to_csv(index=False, header=False) + f",{village} Total,{rows.treated.sum()},0\n"
        for village, rows in CLEAN.groupby("village")
    ]
    with pytest.warns(ReadingWarning, match="20 rows are left out as a total"):
        frame = read_table(written(tmp_path, "id,village,treated,y\n" + "".join(parts)))
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), CLEAN)


def test_a_last_row_that_may_be_data_is_refused_until_settled(tmp_path):
    path = written(tmp_path, "firm,staff\nShell,5\nBP,7\nEni,2\nTotal,9\n")
    with pytest.raises(InputError, match="last_row = 4 or last_row = 5"):
        read_table(path)
    assert [len(read_table(path, last_row=row)) for row in (4, 5)] == [3, 4]
    ratings = "rating,y\naverage,1\ngood,\naverage,4\npoor,2\naverage,3\n"
    assert len(read_table(written(tmp_path, ratings))) == 5


def test_every_row_left_out_is_counted_in_the_output(tmp_path):
    header, *lines = CSV.splitlines(keepends=True)
    lines[50:50] = [header, "\n", ",,,\n"]
    path = written(tmp_path, "A survey\n" + header + "".join(lines) + "Source: the ministry\n")
    done = effect(path, tmp_path / "out", "--where", "id > 10")
    assert study(path, tmp_path, 'where = "id > 10"').returncode == 0
    for said in (
        done.stdout,
        (tmp_path / "out" / "report.html").read_text(encoding="utf-8").replace("&#34;", '"'),
        " ".join(results(tmp_path / "out")["reading"]),
        " ".join(results(tmp_path / "study")["reading"]),
    ):
        assert "1 row is left out as standing above the header: row 1." in said
        assert "2 rows are left out as blank: rows 54, 55." in said
        assert "1 row is left out as repeating the header: row 53." in said
        assert "1 row is left out as a note under the table: row 206." in said
        assert "leaves out 10 of 200 rows" in said


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("closing", ['"Hilltop" school', 'ok"', "ok"])
def test_a_stray_quote_never_swallows_rows(tmp_path, separator, closing):
    notes = ["ok"] * 200
    notes[19], notes[20] = '"moved away', closing
    lines = [separator.join(map(str, row)) for row in CLEAN.assign(note=notes).to_numpy()]
    content = "\n".join([separator.join([*CLEAN, "note"]), *lines])
    with pytest.raises(InputError, match="quote opens in row 21"):
        read_table(written(tmp_path, content))


def test_cells_of_several_lines_are_fine(tmp_path):
    frame = CLEAN.assign(address='12 Main St, Apt 3,\nthe "old" mill, Springfield, IL')
    frame.to_csv(tmp_path / "t.csv", index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv").reset_index(drop=True), frame)


def test_na_is_text_among_text_and_a_gap_among_numbers(tmp_path):
    frame = read_table(FILES / "region_na.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    for path in FILES / "region_na.csv", FILES / "region_na.dta", tmp_path / "t.parquet":
        assert count(read_table(path), "region != 'EU'") == 140
    assert read_table(FILES / "region_na.csv", missing=["NA"]).region.count() == 140
    found = read_table(written(tmp_path, "a,b,c\n1,NA,007\n2,yes,NA\nNA,no,008\n"))
    assert found.isna().sum().tolist() == [1, 1, 1]


def test_a_code_for_no_answer_is_never_averaged_in(tmp_path):
    frame = read_table(FILES / "dont_know.dta")
    for use in (
        lambda: double_selection(frame, **ROLES),
        lambda: double_selection(frame, outcome="id", treatment="treated", controls="y"),
        lambda: count(frame, "y / 2"),
        lambda: count(frame, "y < 1"),
    ):
        with pytest.raises(InputError, match=r"holds -99 \(Don't know\)"):
            use()
    for missing in [-99], {"y": [-99]}, {"y": ["don't know"]}:
        found = double_selection(read_table(FILES / "dont_know.dta", missing=missing), **ROLES)
        assert found.estimate == pytest.approx(1.1124, abs=5e-5)
    for options in ("--missing", "-99"), ("--missing", "y=-99,-98"), ("--where", "y > -50"):
        assert effect(FILES / "dont_know.dta", tmp_path / "out", *options).returncode == 0
        assert results(tmp_path / "out")["estimate"] == pytest.approx(1.1124, abs=5e-5)
    assert study(FILES / "dont_know.dta", tmp_path, "missing = [-99]").returncode == 0
    assert results(tmp_path / "study")["methods"]["all"]["welfare"] == pytest.approx(
        1.1124, abs=5e-5
    )


@pytest.mark.parametrize(
    ("others", "codes", "refused"),
    [
        (CLEAN.y, [-99], True),
        (CLEAN.y, [9999], True),
        (CLEAN.y, [98, 99], True),
        (CLEAN.id * 500, [-99], True),
        (CLEAN.id % 100, [999], True),
        (CLEAN.id % 2, [9], True),
        (CLEAN.id % 5 + 1, [-9, -8, -7], True),
        (CLEAN.id % 5 + 1, [-1], True),
        (CLEAN.id % 5 + 1, [66], True),
        (CLEAN.id * 500, [-2, -1], True),
        (CLEAN.y + 60, [999.9], True),
        (CLEAN.id % 2, [-1], False),
        (CLEAN.id % 19 - 9, [-9], False),
        (CLEAN.id % 90, [99], False),
        (CLEAN.id - 150, [-99], False),
        (CLEAN.id % 3, [9], False),
        (CLEAN.y, [1234], False),
    ],
)
def test_bare_codes_far_from_the_other_values(tmp_path, others, codes, refused):
    frame = CLEAN.assign(y=[*codes, *others[len(codes) :]], unused=[-99, *CLEAN.y[1:]])
    frame.to_csv(tmp_path / "t.csv", index=False)
    for table in frame, read_table(tmp_path / "t.csv"):
        if refused:
            with pytest.raises(InputError, match=f"holds {', '.join(map(str, codes))}, which"):
                double_selection(table, **ROLES)
            table = declare(table, missing={"y": []})
        assert double_selection(table, **ROLES).rows == 200


@pytest.mark.parametrize("first", [202401010000000000, 2**63 + 5])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_whole_numbers_keep_every_digit(tmp_path, first, name):
    villages = [None, *(first + int(x) for x in CLEAN.village[1:])]
    table = pa.table({**CLEAN, "village": pa.array(villages, pa.uint64())})
    pq.write_table(table, tmp_path / "t.parquet")
    CLEAN.assign(village=pd.Series(villages, dtype=object)).to_csv(tmp_path / "t.csv", index=False)
    frame = read_table(tmp_path / name)
    assert frame.village.nunique() == 20
    assert count(frame, f"village == {first + 3}") == count(frame, f"village > {first + 19}") == 10
    assert count(frame, f"village % 2 == {first % 2}") == 100
    assert Expression("village + 1").on_table(frame).iloc[-1] == first + 21
    assert double_selection(frame[1:], **ROLES, cluster="village").clusters == 20
    halves = frame[1:].assign(treated=CLEAN.id[1:].to_numpy() % 2)
    found, truth = (
        double_selection(halves.assign(village=x), **ROLES, strata="village")
        for x in (halves.village, CLEAN.village[1:].to_numpy())
    )
    assert found.std_error == pytest.approx(truth.std_error)


def test_one_columns_text_never_decides_how_another_is_read(tmp_path):
    frame = read_table(FILES / "decimals.parquet")
    assert set(frame.weight) == {1.25, 2.125} and set(frame.crops) == {"1,2", "3"}
    content = 'y,weight,crops\n0.5,1.250,"1,2"\n1.5,2.125,3\n'
    assert read_table(written(tmp_path, content)).weight.tolist() == [1.25, 2.125]
    with pytest.raises(InputError, match=r"1\.250 may have a decimal mark"):
        read_table(written(tmp_path, "weight\tcrops\n1.250\t1,2\n2.125\t3\n"))


def test_codes_that_differ_in_a_last_zero_stay_apart():
    assert read_table(FILES / "block_codes.csv").block.nunique() == 10


def test_dates_are_numbers_and_can_be_compared(tmp_path):
    born = pd.Series(pd.date_range("2001-01-01", periods=200)).mask(CLEAN.id == 200)
    frame = CLEAN.assign(born=born)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.assign(born=born.dt.date).to_parquet(tmp_path / "days.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    pyreadstat.write_sav(frame, str(tmp_path / "t.sav"))
    for at, form in enumerate(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d%b%Y", "%d.%m.%Y %H:%M"]):
        frame.to_csv(tmp_path / f"{at}.csv", index=False, date_format=form)
    in_days = double_selection(frame.assign(born=CLEAN.id)[:199], **ROLES, always="born")
    for path in [*tmp_path.iterdir(), *FILES.glob("people.*"), FILES / "dates.dta"]:
        found = read_table(path, names=CLEAN.columns)
        assert found.born.count() == (199 if path.parent == tmp_path else 200)
        assert count(found, "born < '2001-02-01' and year(born) == 2001") == 31
        adjusted = double_selection(found[:199], **ROLES, always="born")
        assert adjusted.selected == ["born"]
        assert adjusted.estimate == pytest.approx(in_days.estimate)


def test_dates_that_go_two_ways_need_their_form(tmp_path):
    path = written(tmp_path, "y,day\n1,01/02/2024\n2,03/02/2024\n3,02/04/2024\n")
    with pytest.raises(InputError, match=r"dates = \{ day ="):
        count(read_table(path), "day < '2024-03-01'")
    forms = "%d/%m/%Y", "%m/%d/%Y"
    assert [count(read_table(path, dates={"day": x}), "month(day) == 2") for x in forms] == [2, 1]


@pytest.mark.parametrize("word", ["✓", "não é", "Fès", "€ 5 “so”"])
def test_encodings(tmp_path, word):
    frame = CLEAN.assign(answer=["ok"] * 199 + [word])
    for encoding in ["utf-8", "utf-8-sig", "utf-16", *["cp1252"] * (word != "✓")]:
        frame.to_csv(tmp_path / "t.csv", index=False, encoding=encoding)
        assert read_table(tmp_path / "t.csv").answer.iloc[-1] == word
    frame.to_stata(tmp_path / "t.dta", version=118)
    assert read_table(tmp_path / "t.dta").answer.iloc[-1] == word
    assert set(read_table(FILES / "windows_1252.csv").answer) == {"é", "não é"}


def test_other_encodings_can_be_given(tmp_path):
    path = written(tmp_path, "y,город\n1,Омск\n".encode("cp1251"))
    with pytest.warns(ReadingWarning, match="give `encoding`"):
        read_table(path)
    assert read_table(path, encoding="cp1251")["город"].item() == "Омск"


def test_a_decimal_mark_that_is_given_is_obeyed(tmp_path):
    path = written(tmp_path, 'a,b\n1.250,"1,250"\n2.500,"3,125"\n')
    assert read_table(path, decimal=",").to_dict("list") == {"a": [1250, 2500], "b": [1.25, 3.125]}
    with pytest.raises(InputError, match=r'1\.13 is no number under decimal = ","'):
        read_table(FILES / "clean.csv", decimal=",")


def test_two_sheets_of_data_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        CLEAN.to_excel(book, sheet_name="endline", index=False)
        CLEAN.assign(male=1, age=9).to_excel(book, sheet_name="pilot", index=False)
    done = study(tmp_path / "t.xlsx", tmp_path)
    assert done.returncode == 2 and "(endline, pilot). Name one, with `sheet`" in done.stderr


def test_only_used_columns_can_refuse_a_file(tmp_path):
    long = CLEAN.assign(note=["x" * 140_000, *"a" * 199], size=["1,234"] * 200, a=1, b=2)
    long.rename(columns={"b": "a"}).to_csv(tmp_path / "t.tsv", index=False, sep="\t")
    CLEAN.assign(visits=[[1, 2]] * 200, more=[{"a": 1}] * 200).to_parquet(tmp_path / "t.parquet")
    coded = CLEAN.assign(born=[99999999.0, *range(15000, 15199)])
    pyreadstat.write_dta(coded, str(tmp_path / "t.dta"), variable_format={"born": "%td"})
    for name in "t.tsv", "t.parquet", "t.dta":
        assert effect(tmp_path / name, tmp_path / "out").returncode == 0
        assert study(tmp_path / name, tmp_path).returncode == 0
    done = effect(tmp_path / "t.dta", tmp_path / "out", "--always", "born")
    assert done.returncode == 2 and "centuries from now in row 1" in done.stderr
    assert read_table(tmp_path / "t.dta", missing=[99999999]).born.count() == 199


def test_a_double_is_unchanged_and_a_single_is_shortened(tmp_path):
    frame = pd.DataFrame({"wide": [1234567.25, 0.5], "single": np.float32([0.1, 2.7])})
    frame.to_stata(tmp_path / "t.dta", write_index=False)
    found = read_table(tmp_path / "t.dta").to_dict("list")
    assert found == {"wide": [1234567.25, 0.5], "single": [0.1, 2.7]}


def test_parquets_own_types(tmp_path):
    table = {
        "card": pa.array([decimal.Decimal(10**17 + 1), None], pa.decimal128(20, 0)),
        "day": [datetime.date(2001, 1, 2), None],
        "flag": [True, None],
        "code": ["1.10", "007"],
    }
    pq.write_table(pa.table(table), tmp_path / "t.parquet")
    found = read_table(tmp_path / "t.parquet")
    assert found.iloc[0].tolist() == [10**17 + 1, pd.Timestamp("2001-01-02"), 1, "1.10"]
    assert found.iloc[1].isna().tolist() == [True, True, True, False]


def test_rs_own_types():
    with pytest.raises(InputError, match=r"Several objects hold tables \(people, villages\)"):
        read_table(FILES / "people.rda")
    assert len(read_table(FILES / "people.rda", sheet="villages")) == 20
    found = read_table(FILES / "people.rds")
    gaps = found.isna().sum()[lambda x: x > 0].to_dict()
    assert gaps == dict.fromkeys(["km", "siblings", "poor", "seen", "card", "note"], 1) | {
        "band": 50
    }
    assert set(found.region) == set(read_table(FILES / "people.sas7bdat").region) == {"NA", "Fès"}
    for where, rows in {
        "sex == 'Female'": 100,
        "band >= 'mid'": 100,
        "poor": 150,
        "card == 202401010000000007": 1,
        "seen < '2020-03-02'": 199,
    }.items():
        assert count(found, where) == rows
    terms = balance_table(found, **ROLES, controls="race").control
    assert terms.tolist() == ["race=0", "race=1", "race=2"]


def test_a_report_leaves_out_groups_of_one_or_two(tmp_path):
    CLEAN.assign(job=["Bishop", *["farmer"] * 199]).to_csv(tmp_path / "t.csv", index=False)
    assert study(tmp_path / "t.csv", tmp_path, "[report]\nby = ['job']").returncode == 0
    table = (tmp_path / "study" / "tables" / "all_treated.csv").read_text()
    assert "farmer" in table and "Bishop" not in table


def test_a_study_with_no_id_numbers_its_rows(tmp_path):
    done = study(FILES / "clean.csv", tmp_path, 'where = "id > 3"', columns="")
    assert done.returncode == 0 and "numbered from 1" in done.stdout
    picks = pd.read_csv(tmp_path / "study" / "rules" / "all.csv")
    assert picks.row_number.tolist() == list(range(4, 201))


def test_numbered_rows_that_a_method_saw_must_stay_in_place(tmp_path):
    path, rules = tmp_path / "t.csv", ("--rules", tmp_path / "recommend")
    CLEAN.to_csv(path, index=False)
    assert study(path, tmp_path, "holdout = 0.5", "", "recommend").returncode == 0
    CLEAN.assign(later=1).to_csv(path, index=False)
    assert study(path, tmp_path, "holdout = 0.5", "", "evaluate", rules).returncode == 0
    CLEAN[::-1].to_csv(path, index=False)
    done = study(path, tmp_path, "holdout = 0.5", "", "evaluate", rules)
    assert done.returncode == 2 and "rows have changed" in done.stderr


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("log(x)", [0, np.log(4), np.nan]),
        ("exp(0 * x) + abs(-x) + sqrt(x)", [3, 7, np.nan]),
        ("min(x, z, 3) + max(x, 2)", [3, 4, np.nan]),
        ("round(x / 2) + round(-z / 2)", [-2, 2, np.nan]),
        ("x in (1, 2)", [1, 0, np.nan]),
        ("s not in ['a', 'c']", [0, np.nan, 1]),
        ("missing(x)", [0, 0, 1]),
        ("missing(x) or x > 2", [0, 1, 1]),
        ("not missing(s) and s == 'b'", [0, 0, 1]),
        ("0 if missing(x) else x", [1, 4, 0]),
        ("x > 2 or z > 2", [1, 1, np.nan]),
        ("1 < z <= 5", [1, 0, 0]),
    ],
)
def test_functions_in_expressions(given, expected):
    frame = pd.DataFrame({"x": [1, 4, np.nan], "z": [5, 0, 9], "s": ["a", None, "b"]})
    np.testing.assert_allclose(Expression(given).on_table(frame), expected)


def test_functions_have_gradients():
    import jax

    term = Expression("log(x) + max(x, 1) + (x if x in (2, 3) else 0)")
    assert jax.grad(lambda x: term({"x": x}))(2.0) == pytest.approx(2.5)


@pytest.mark.parametrize("given", ["open('f')", "x.real", "log(x, 2)", "max(x)", "(lambda: 1)()"])
def test_no_other_calls(given):
    with pytest.raises(InputError):
        Expression(given)


def test_too_much_text_is_refused_without_holding_it(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="GiB of text"):
        read_table(written(tmp_path, gzip.compress(CSV.encode()), "t.csv.gz"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize(("line", "message"), [(2**12, "4 GiB of text"), (4, "20,000,000 rows")])
def test_the_stated_refusal_under_a_cap_of_4_gb(tmp_path, line, message):
    block = gzip.compress((b"1," + b"2" * (line - 3) + b"\n") * (2**24 // line))
    path = written(tmp_path, gzip.compress(b"treated,y\n") + block * 300, "t.csv.gz")
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)\n"
        f"from evaluation import read_table; read_table({str(path)!r})"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert message in done.stderr.splitlines()[-1]


def test_rows_of_statistics_and_named_subtotals(tmp_path):
    named = CLEAN.assign(id="p" + CLEAN.id.astype(str)).drop(columns="village")
    head, north, south = "id,treated,y\n", named[:120], named[120:]
    body = [x.to_csv(index=False, header=False) for x in (north, south)]
    totals = [
        f"Total {x},{y.treated.sum()},{y.y.sum():.2f}\n" for x, y in (("N", north), ("S", south))
    ]
    for content in (
        head + "".join(body) + "Mean,0.5,0.515\nSD,0.501,0.7\nN,200,200\n",
        head + body[0] + totals[0] + body[1] + totals[1] + "Grand total,100,103.01\n",
        CSV + "Mean,10.5,0.5,0.515\nStd. Dev.,5.8,0.501,0.7\nN,200,200,200\n",
    ):
        assert read_table(written(tmp_path, content)).y.tolist() == CLEAN.y.tolist()


def test_further_header_rows_are_skipped_on_request(tmp_path):
    path = written(tmp_path, 'id,y\nWho are you?,How much?\n"{a}","{b}"\n1,2\n3,4\n5,6\n')
    with pytest.raises(InputError, match="first_row = 4"):
        read_table(path)
    assert read_table(path, first_row=4).y.tolist() == [2, 4, 6]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_tables_as_r_writes_them(tmp_path, separator):
    rows = ['"y"|"place"', '"1"|1.5|"NA"', '"2"|2|NA', '"3"|NA|"the \\"old\\" mill"']
    found = read_table(written(tmp_path, "\n".join([*rows, ""]).replace("|", separator)))
    assert found.place.fillna("gap").tolist() == ["NA", "gap", 'the "old" mill']
    assert found.y.fillna(0).tolist() == [1.5, 2, 0]


def test_rounded_ids_and_lists_are_not_numbers(tmp_path):
    path = written(tmp_path, 'home,y,crops\n1.2345E+15,0.5,"1,2"\n1.2345E+15,1.5,"2,3"\n')
    assert read_table(path).crops.tolist() == ["1,2", "2,3"]
    with pytest.raises(InputError, match="rounded away"):
        read_table(path, ids=["home"])
    with pytest.raises(InputError, match="may be a list"):
        read_table(path, names=["crops"])
    assert read_table(path, numbers=["crops"]).crops.tolist() == [1.2, 2.3]


def test_dates_from_survey_tools(tmp_path):
    content = 'sent,seen,born\n"Feb 1, 2024 1:15:00 PM",2024-02-01T00:15:32+03:00,25/02/65\n'
    found = read_table(written(tmp_path, content), dates={"born": "%d/%m/%y"})
    expected = ["2024-02-01 13:15", "2024-02-01 00:15:32", "1965-02-25"]
    assert found.iloc[0].tolist() == list(map(pd.Timestamp, expected))
    with pytest.raises(InputError, match=r"year\(born\)"):
        count(found, "born > 1995")
    with pytest.raises(InputError, match="dates as text"):
        count(pd.DataFrame({"day": ["Thursday 1 Feb"]}), "day < '2024-03-01'")


def test_real_values_and_rows_raise_no_false_alarm(tmp_path):
    generator = np.random.default_rng(0)
    columns = {f"profit{n}": generator.normal(50, 22, 300).round() for n in range(100)}
    columns["price"] = generator.choice([4.99, 9.99, 19.99, 99.99], 300)
    assert not declare(pd.DataFrame(columns)).attrs["doubts"]
    for content, rows in (
        ("name,y\nAna Diaz,1\nLuis de Leon,2\nEva Sol,4\nJuan Paz,\n", 4),
        ("maize,beans\nmaize,\n,beans\nmaize,beans\n", 3),
    ):
        assert len(read_table(written(tmp_path, content))) == rows
    pd.DataFrame({"id": [1, 2, 4], "crops": ["1,2", "1,3", "2,3"]}).to_excel(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").crops.tolist() == ["1,2", "1,3", "2,3"]
