import csv
import io
import os
import random
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest

from steploop.tools.errors import InputError
from steploop.tools.experiments import load_spec, make_runner, parse_results, read_results
from steploop.tools.tables import format_csv
from support.runners import run_trial

PARAMETERS = {
    "base": ["None", "KOAc", "2,6-lutidine"],
    "temperature": {"low": -50, "high": 2000, "unit": "°C"},
    "feed_ratio": {"low": 0, "high": 1},
}
SPEC = load_spec({"parameters": PARAMETERS, "metrics": {"yield": "maximize"}})
HEADER = "base,temperature,feed_ratio,yield\n"


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "results.csv").write_bytes(text.encode(encoding))
        return tmp_path / "results.csv"

    return save


def saved_by_someone(rng, trials):
    """The trials as CSV text, with a random mix of habits."""
    delimiter, mark = rng.choice(",;\t"), rng.choice(".,")
    columns = {
        "base": rng.choice(["base", "Base ", "BASE"]),
        "temperature": rng.choice(["Temperature (°C)", "temperature [degC]", "temperature/°C"]),
        "feed_ratio": rng.choice(["feed_ratio", "Feed Ratio", "feedRatio (-)"]),
        "yield": rng.choice(["yield", "Yield (%)", "Yield %", "yield, %"]),
    }
    order = [*columns, *rng.choice([[], ["remark"], ["remark", ""]])]
    rng.shuffle(order)
    percent = rng.choice(["", "%", " %"])
    rows = rng.choice([[], [["Run of 3 May, yield; first try"], []], [["by", "the night shift"]]])
    rows.append([columns.get(name, name) for name in order])
    if rng.random() < 0.3:
        rows.append([{"temperature": "°C", "yield": "%"}.get(name, "") for name in order])
    for params, result in trials:
        cells = {name: str(value).replace(".", mark) for name, value in params.items()}
        cells |= {"yield": str(result).replace(".", mark) + percent, "remark": 'a "b";\nc, d'}
        rows += [[cells.get(name, "") for name in order], *rng.choice([[], [[]], [[""] * 4]])]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    ending = rng.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(rows)
    return text.getvalue()


def test_every_mix_of_habits_gives_the_same_trials(save):
    rng = random.Random(3)
    for _ in range(300):
        trials = [
            (
                {
                    "base": rng.choice(PARAMETERS["base"]),
                    "temperature": round(rng.uniform(-50, 2000), 1),
                    "feed_ratio": round(rng.random(), 3),
                },
                round(rng.uniform(0, 100), rng.randrange(4)),
            )
            for _ in range(rng.randint(1, 6))
        ]
        text = saved_by_someone(rng, trials)
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "gbk", "cp1252"])
        rows = read_results(save(text, encoding), SPEC).rows
        assert [(row.params, row.metrics["yield"]) for row in rows] == trials, text


def test_a_damaged_file_gives_rows_or_an_input_error(save):
    rng = random.Random(4)
    text = "trial," + HEADER + '1,None,20.5,0.5,84\n,"KOAc",1250,0.25,failed\n3,KOAc,-5,1,\n'
    pieces = [*"\",;\t\n%'.-e9 ²", "", "1e999", "9" * 500, "nan", "０", "\x00"]
    endings = Counter()
    for _ in range(1000):
        damaged = text
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(damaged))
            damaged = damaged[:at] + rng.choice(pieces) + damaged[at + rng.randrange(3) :]
        try:
            rows = read_results(save(damaged), SPEC).rows
        except InputError as error:
            assert "results.csv" in str(error)
            endings["refused"] += 1
        else:
            assert all((row.status == "result") == bool(row.metrics) for row in rows)
            endings["read"] += 1
    assert min(endings["read"], endings["refused"]) > 100


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (['"1,234.5"', '"2,000"'], [1234.5, 2000]),
        (['"1.234,5"', "2.000"], [1234.5, 2000]),
        (['"1,5"', '"2,125"'], [1.5, 2.125]),
        (["1.5", '"2,000"'], [1.5, 2000]),
        (["1 234", "1'234.5", "−3", "１２", "1.5E+02", ".5"], [1234, 1234.5, -3, 12, 150, 0.5]),
    ],
)
def test_neighbours_settle_how_a_number_is_read(save, cells, numbers):
    text = HEADER + "".join(f"None,20 °C,1,{cell}\n" for cell in cells)
    assert [row.metrics["yield"] for row in read_results(save(text), SPEC).rows] == numbers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + 'None,20,1,"1,234"', "row 2, column 'yield'.*1234 or 1.234"),
        (HEADER + "None,20,1,84,5", "row 2, column 5.*more cells"),
        (HEADER + "None,20,1,84%\nNone,20,1,0.8", "row 3, column 'yield'.*0.8% or 80%"),
        (HEADER + "None,20,25%,84", "row 2, column 'feed_ratio'.*Write 0.25"),
        (HEADER + "None,20,1,5\n\nNone,20,1,<5", "row 4, column 'yield'.*not a number"),
        (HEADER + "None,hot,low,high\nKOAc,20,1,5", "row 2, column 'yield'"),
        (HEADER.replace("ratio", "ratio %") + "None,20,25,84", "row 2.*Write 0.25"),
        (HEADER + "None,300 K,1,5", "row 2, column 'temperature': '300 K' is in K"),
        (HEADER + "None,20 °C,1,5\nNone,300 K,1,5", "row 3, column 'temperature'"),
        (HEADER + "None,10²,1,5", "row 2, column 'temperature'"),
        (HEADER + "None,,1,5", "row 2, column 'temperature'.*empty"),
        (HEADER + 'None,20,1,5\n"KOAc,20,1,5\nNone,20,1,5', "row 3.*is closed"),
        ("trial," + HEADER + "A1,None,20,1,5", "row 2, column 'trial'"),
        (HEADER.replace("ture", "ture (K)"), "in K, and the spec says °C"),
        (HEADER.replace("yield", "yeild"), "no column is named 'yield'.*'yeild'"),
        (HEADER.replace("yield", "Yield (%),Yield / g"), "columns 4 .* and 5 .* both"),
        (HEADER + "None,20,1,35\nNone,20,1,52a", "row 3, column 'yield': '52a'"),
        (HEADER.replace("yield", "yield_min,yield_max"), "no column is named 'yield'"),
        (HEADER + "None,20,1,spilled", "'spilled' is not a number.*write failed, retry"),
        (HEADER + "None,20,1,¹52", "row 2, column 'yield'"),
        (HEADER + "None,20,1,5①", "row 2, column 'yield'"),
        ("\n\n", "is empty"),
    ],
)
def test_an_unclear_file_is_refused_with_its_row_and_column(save, text, message):
    with pytest.raises(InputError, match=rf"results\.csv.*{message}"):
        read_results(save(text), SPEC)


def test_a_point_that_only_fits_the_bounds_as_thousands_is_refused(save):
    spec = load_spec(
        {"parameters": {"rpm": {"low": 500, "high": 3000}}, "metrics": {"yield": "maximize"}}
    )
    with pytest.raises(InputError, match=r"row 2, column 'rpm'.*1250 or 1\.250"):
        read_results(save("rpm;yield\n1.250;80\n"), spec)
    assert read_results(save("rpm;yield\n1.250;80.5\n"), spec).rows[0].params == {"rpm": 1.25}


@pytest.mark.parametrize(
    "text",
    [
        '"temperature\n(°C)",base,feed_ratio,"Yield\n[%]"\n20,KOAc,1,5',
        "temperature ºC,base*,Feed ratio (-):,% yield\n20 ºC,KOAc,1,5",
        "# temperature,base,feed_ratio,yield\n20,KOAc,1,5\n# by Jo, at night",
        'temperature , base , feed_ratio , yield\n"20" , "KOAc" , 1 , "5" ',
        "temperature,base,feed_ratio,yield\nDay 1,,,\n20,KOAc,1,$5.00\n9,KOAc,1,—",
        "temperature,base,feed_ratio,yield\n20,KOAc,1,5 €\nMean,,,5\nSD,,,0\n\nRun by Jo",
    ],
)
def test_decorations_around_a_row(save, text):
    [row] = [row for row in read_results(save(text), SPEC).rows if row.status != "pending"]
    assert row.params == {"base": "KOAc", "temperature": 20, "feed_ratio": 1}
    assert row.metrics == {"yield": 5}


@pytest.mark.parametrize("level", ["酶", "水"])
def test_a_level_that_a_guessed_encoding_garbles_is_refused(save, level):
    spec = load_spec({"parameters": {"catalyst": [level, "Pd"]}, "metrics": {"yield": "maximize"}})
    path = save(f"catalyst,yield\n{level},5\n", "gbk")
    with pytest.raises(InputError, match=r"row 2, column 'catalyst'.*was read as .*--encoding"):
        read_results(path, spec)
    assert read_results(path, spec, "gbk").rows[0].params == {"catalyst": level}


def test_a_new_level_in_utf8_is_kept(save):
    spec = load_spec({"parameters": {"溶剂": ["水", "乙醇"]}, "metrics": {"yield": "maximize"}})
    assert read_results(save("溶剂,yield\n甲醇,5\n"), spec).rows[0].params == {"溶剂": "甲醇"}


def test_statuses_and_observations(save):
    text = """trial,yield,status,colour,lot
        1,84,done,red,007
        2,,,,
        3,PENDING,,,
        4,failed: the vial cracked,,,
        5,12,withdrawn,,
        6,NaN,,,
        7,13,pending,,2.5
        8,14,Pruned,,
        9,0,running,,
        10,retry: dropped it,,,
    """
    rows = read_results(save(text), SPEC).rows
    assert [(row.trial, row.status, row.observations) for row in rows] == [
        (1, "result", {"colour": "red", "lot": "007"}),
        (2, "pending", {}),
        (3, "pending", {}),
        (4, "failed", {}),
        (5, "withdrawn", {}),
        (6, "failed", {}),
        (7, "result", {"lot": 2.5}),
        (8, "stopped", {}),
        (9, "pending", {}),
        (10, "retry", {}),
    ]
    assert rows[3].error == "failed: the vial cracked"


def test_rows_left_out_and_strange_levels_are_noted(save):
    text = HEADER + "TYPE,DATA,DATA,DATA\nkoac.,9000,1,5\nCsF,20,1,6\nTotal,9020,2,11\n"
    results = read_results(save(text), SPEC)
    assert [row.params["base"] for row in results.rows] == ["KOAc", "CsF"]
    notes = " ".join(results.notes)
    assert "row 2 was read" in notes and "row 5 was left out" in notes and "'CsF'" in notes


@pytest.mark.parametrize(
    ("cells", "status", "metrics"),
    [
        ("2,,", "result", {"a": 2}),
        ("0,n/a,", "result", {"a": 0}),
        ("2,nan,", "result", {"a": 2}),
        (",3,done", "result", {"b": 3}),
        (",3,", "pending", {"b": 3}),
        ("2,pending,", "pending", {"a": 2}),
        (",,done", "pending", {}),
        ("nan,3,done", "failed", {}),
    ],
)
def test_a_row_is_finished_once_it_has_the_main_metric_or_says_so(save, cells, status, metrics):
    spec = load_spec({"parameters": {"x": [1]}, "metrics": {"a": "maximize", "b": "minimize"}})
    (row,) = read_results(save(f"x,a,b,status\n1,{cells}\n"), spec).rows
    assert (row.status, row.metrics) == (status, metrics)


def test_dicts_follow_the_same_rules():
    params = {"base": "None", "temperature": 1.125, "feed_ratio": 1}
    given = [
        params | {"yield": 5, "note": "=1"},
        {"trial": 2, "params": params, "metrics": {"yield": float("nan")}},
        {"trial": 3, "status": "withdrawn"},
    ]
    rows = parse_results(given, SPEC).rows
    assert [row.status for row in rows] == ["result", "failed", "withdrawn"]
    assert (rows[0].params, rows[0].observations) == (params, {"note": "=1"})
    with pytest.raises(InputError, match="row 1, column 'yield'"):
        parse_results([{"trial": 1, "yield": "high"}], SPEC)


def test_text_that_we_write_stays_text_and_reads_back(save):
    rng = random.Random(5)
    pieces = [*"=+-@'\",;\t\n .#", "1", "0", "e5", "a", "温", "None", "total", "SUM(A1)"]
    for _ in range(300):
        level = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        level += "" if level.strip("' \t\n") else "a"  # a blank cell is no level
        parameters = {"=name": [level, "other"], "x": {"low": -9, "high": 9}}
        spec = load_spec({"parameters": parameters, "metrics": {"y": "maximize"}})
        trials = [{"=name": name, "x": round(rng.uniform(-9, 9), 3)} for name in ("other", level)]
        text = format_csv([*parameters, "y"], [trial | {"y": 1} for trial in trials])
        first_cells = [row[0] for row in csv.reader(io.StringIO(text))]
        assert not any(cell.lstrip(" ").startswith(tuple("=+-@\t")) for cell in first_cells)
        assert [row.params for row in read_results(save(text), spec).rows] == trials, text


def test_labels_that_a_spreadsheet_would_rewrite_are_protected():
    row = dict(zip("abcdef", ["007", "1-2", "12", -1.5, None, True], strict=True))
    assert format_csv(list(row), [row]) == "a,b,c,d,e,f\n'007,'1-2,12,-1.5,None,true\n"


def test_a_file_over_the_row_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr("steploop.tools.tables.reader.MAX_ROWS", 2)
    with pytest.raises(InputError, match="over 2 rows"):
        read_results(save(HEADER + "None,1,1,1\n" * 3), SPEC)


def table_spec(path, **more):
    return load_spec({"metrics": {"y": "maximize"}, "experiment": {"table": str(path)}, **more})


TABLE = (
    "Screen 4\n;id;base;conc;Y (%)\n0;a;None;0,1;10\n1;b;None;0,1;20\n2;c;KOAc;2;7\n3;d;CsF;2;\n"
)


def test_a_table_gives_its_parameters_and_averages_replicates(save):
    spec = table_spec(save(TABLE), ignore=["id"])
    assert spec.parameters == {"base": ["None", "KOAc"], "conc": [0.1, 2]}
    assert spec.space.size == 2 and not spec.space.contains({"base": "None", "conc": 2})
    assert run_trial(make_runner(spec), {"base": "None", "conc": 0.1}).metrics == {"y": 15}


def test_a_status_column_of_a_table_picks_its_rows_unless_it_is_a_parameter(save):
    assert table_spec(save("x,status,y\n1,done,1\n2,running,0\n")).parameters == {"x": [1]}
    assert table_spec(save("status,y\nwet,1\ndry,0\n")).parameters == {"status": ["wet", "dry"]}


def test_a_last_row_named_mean_is_a_level_among_words_only(save):
    assert table_spec(save("pool,y\nmax,1\nmean,2\n")).parameters == {"pool": ["max", "mean"]}
    assert table_spec(save("x,y\n1,1\n3,3\nmean,2\n")).parameters == {"x": [1, 3]}
    assert table_spec(save("x,y\n1,1\n3,3\nmax,9\n")).parameters == {"x": ["1", "3", "max"]}


def test_numbers_with_one_unit_are_numbers_and_labels_are_not(save):
    spec = table_spec(save("t,amine,dose,y\n10 min,1c,1 g,1\n5 min,2c,5 mg,2\n"))
    assert spec.parameters == {"t": [5, 10], "amine": ["1c", "2c"], "dose": ["1 g", "5 mg"]}


def test_levels_differ_by_case_but_not_by_how_a_letter_is_encoded(save):
    spec = table_spec(save("m,y\nCo,1\nCO,2\nNi,3\nＮｉ,5\né,1\ne\u0301,1\n"))
    assert spec.parameters == {"m": ["Co", "CO", "Ni", "é"]}
    assert run_trial(make_runner(spec), {"m": "Ni"}).metrics == {"y": 4}


def test_parameters_narrow_a_table_and_other_columns_are_observed(save):
    spec = table_spec(save(TABLE), parameters={"conc": {"low": 1, "high": 5}}, ignore=["id"])
    assert spec.space.size == 1
    assert run_trial(make_runner(spec), {"conc": 2.0}).observations == {"base": "KOAc"}


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("x,y\n1,1\n2,1\nn/a,1\n", {}, "row 4, column 'x'.*among numbers"),
        ("x,note,y\n1,,1\n", {}, "row 2, column 'note'.*ignore"),
        ("x,y\n1,\n", {}, "no row has a result"),
        ("x,note,y\n1,a,1\n", {"ignore": ["notes"]}, "Did you mean 'note'"),
    ],
)
def test_a_wrong_table(save, text, more, message):
    with pytest.raises(InputError, match=message):
        table_spec(save(text), **more)


WIDE = {"low": 0, "high": 1000}


@pytest.mark.skipif("STEPLOOP_TEST_DATA" not in os.environ, reason="needs the published data")
@pytest.mark.parametrize(
    ("name", "parameters", "metrics", "statuses"),
    [
        ("perovskite_bom", {"CsPbI": WIDE}, ["instability_index"], {"result": 139}),
        ("reizman_suzuki_two_header_rows", {"t_res": WIDE}, ["ton", "yld"], {"result": 96}),
        ("edboplus_pending", {"νCNssy": WIDE}, ["yield", "ee"], {"result": 3, "pending": 1725}),
        (
            "edboplus_suzuki_none_level",
            {"base": ["None", "KOAc"]},
            ["objective_conversion", "objective_selectivity"],
            {"result": 352},
        ),
    ],
)
def test_files_as_published(name, parameters, metrics, statuses):
    spec = load_spec({"parameters": parameters, "metrics": dict.fromkeys(metrics, "maximize")})
    path = Path(os.environ["STEPLOOP_TEST_DATA"], "as-published", f"{name}.csv")
    assert Counter(row.status for row in read_results(path, spec).rows) == statuses


@pytest.mark.parametrize(
    ("more_headings", "first", "second", "words"),
    [
        ("", "400", "1.2 g", "row 3, column 'yield': '1.2 g' is not a number, because of"),
        (",unit", "400,mg", "1.2,g", "row 3, column 'yield': it is in g, and row 2 is in mg"),
        (",by,Yield units", "400,Li,mg", "1.2,Li,g", "it is in g, and row 2 is in mg"),
        (",Unnamed: 4", "40,42", "50,51", "its heading seems to span column 5"),
    ],
)
def test_numbers_that_may_not_be_comparable_are_refused(save, more_headings, first, second, words):
    text = f"{HEADER.strip()}{more_headings}\nKOAc,60,0.5,{first}\nKOAc,70,0.5,{second}\n"
    with pytest.raises(InputError) as refusal:
        read_results(save(text), SPEC)
    assert words in str(refusal.value)


@pytest.mark.parametrize("cells", [("success", "TRUE", "False"), ("Failed", "no", "yes")])
def test_a_flag_can_say_that_a_row_failed(save, cells):
    text = HEADER.strip() + ",{}\nKOAc,60,0.5,40,{}\nKOAc,70,0.5,0,{}\n".format(*cells)
    assert [row.status for row in read_results(save(text), SPEC).rows] == ["result", "failed"]


@pytest.mark.parametrize("heading", ["exit_status", "Outcome", "experiment state"])
def test_a_crash_counts_under_other_headings_too(save, heading):
    def statuses(first, second):
        text = f"{HEADER.strip()},{heading}\nKOAc,60,0.5,40,{first}\nKOAc,70,0.5,0,{second}\n"
        return [row.status for row in read_results(save(text), SPEC).rows]

    assert statuses("ok", "crashed") == ["result", "failed"]
    assert statuses("ok", "cloudy") == ["result", "result"]


@pytest.mark.parametrize(
    ("heading", "fine", "disowned", "status"),
    [
        ("success", "1", "0", "failed"),
        ("Converged", "TRUE", "FALSE", "failed"),
        ("exit_code", "0", "137", "failed"),
        ("timeout", "no", "yes", "failed"),
        ("error", "0.2", "[Errno 12] out of memory", "failed"),
        ("exclude", "", "yes", "withdrawn"),
        ("Outlier", "0", "x", "withdrawn"),
        ("include", "Y", "N", "withdrawn"),
        ("Exclude?", "no", "yes", "withdrawn"),
        ("skip", "", "x", "withdrawn"),
        ("omit", "0", "1", "withdrawn"),
        ("Use", "yes", "no", "withdrawn"),
        ("is_outlier", "False", "True", "withdrawn"),
        ("Valid (y/n)", "y", "n", "failed"),
    ],
)
def test_a_row_that_another_column_disowns_is_no_result(save, heading, fine, disowned, status):
    path = save(f"x,y,{heading}\n1,40,{fine}\n2,99,{disowned}\n")
    data = {"parameters": {"x": [1, 2]}, "metrics": {"y": "maximize"}}
    results = read_results(path, load_spec(data))
    assert [row.status for row in results.rows] == ["result", status]
    assert f"row 3: a row with `{heading}: {disowned}` is {status}" in results.notes[0]
    assert table_spec(path).parameters == {"x": [1]}
    ignoring = read_results(path, load_spec(data | {"ignore": [heading]}))
    assert [row.status for row in ignoring.rows] == ["result", "result"]


def test_a_rate_or_a_limit_is_no_flag_and_an_unclear_exclusion_is_refused(save):
    spec = table_spec(save("timeout,success,y\n1,0,1\n30,0.8,2\n"))
    assert spec.parameters == {"timeout": [1, 30], "success": [0, 0.8]}
    with pytest.raises(InputError, match="row 3, column 'exclude': 'nein' is unclear"):
        table_spec(save("x,y,exclude\n1,1,\n2,2,nein\n"))


@pytest.mark.parametrize("levels", [[True, False], ["on", "off"], [True, False, "auto"]])
def test_any_spelling_of_a_switch_is_one_of_its_levels(save, levels):
    spec = load_spec({"parameters": {"stir": levels}, "metrics": {"y": "maximize"}})
    text = "stir,y\n" + "".join(f"{cell},1\n" for cell in ["1", "0", "Yes", "n", "TRUE", "0.0"])
    assert [row.params["stir"] for row in read_results(save(text), spec).rows] == levels[:2] * 3
    if len(levels) == 2:
        with pytest.raises(InputError, match="row 2, column 'stir': 'WAHR' is not one of"):
            read_results(save("stir,y\nWAHR,1\n"), spec)


@pytest.mark.parametrize(
    "beside", ["(SD)", "(predicted)", "[SD, %]", "(SD, mg/L)", "(24 h)", "(day2)", "/ NMR", "(n)"]
)
def test_what_is_no_unit_beside_a_name_makes_another_quantity(save, beside):
    metrics = {"yield": {"goal": "maximize", "unit": "%"}}
    spec = load_spec({"parameters": {"x": [1]}, "metrics": metrics})
    [row] = read_results(save(f"x;Yield {beside};Yield (%)\n1;2;50\n"), spec).rows
    assert row.metrics == {"yield": 50}
    with pytest.raises(InputError, match="no column is named 'yield'") as refusal:
        read_results(save(f"x;Yield {beside}\n1;2\n"), spec)
    assert "Did you mean" not in str(refusal.value)


@pytest.mark.parametrize(
    "unit", ["U/mg", "t/ha", "1/s", "CFU/mL", "g/100 g", "mol m-2 s-1", "-", "bushels"]
)
def test_a_unit_is_one_that_we_know_or_built_on_one_or_the_specs(save, unit):
    metric = {"goal": "maximize", "unit": "bushels" if unit == "bushels" else ""}
    spec = load_spec({"parameters": {"x": [1]}, "metrics": {"yield": metric}})
    assert read_results(save(f"x,Yield ({unit})\n1,2\n"), spec).rows[0].metrics == {"yield": 2}


VIALS = "vial,x,y\nV1,2,35\nV2,6,52\nV3,16,78\n"
NAMES = "by,x,y\nAnn,2,35\nBo,6,52\nCy,16,78\n"
XY = load_spec({"parameters": {"x": {"low": 0, "high": 30}}, "metrics": {"y": "maximize"}})


@pytest.mark.parametrize(
    ("text", "results"),
    [
        (VIALS + "Mean (n=3),8,55\nBest,16,78", [35, 52, 78]),
        (VIALS.replace("V1", "Average,8,55\nV1"), [35, 52, 78]),
        (VIALS + "blank,6,35", [35, 52, 78, 35]),
        (VIALS + "XPhos,2,55\nXPhos,6,9", [35, 52, 78, 55, 9]),
        (VIALS + "Average,8,55\nSD,7.2,21.7\nMax,16,78", [35, 52, 78]),
        (VIALS + "Mean,8,55\nV4,1,9\nMean,1,9", [35, 52, 78, 9]),
        (NAMES + "Average,8,55\nSD,7.2,21.7", [35, 52, 78]),
        (VIALS + "Control,8,12", [35, 52, 78, 12]),
        (NAMES + "Max,9,60", [35, 52, 78, 60]),
        ("by,x,y\nA,1,10\nB,2,20\nC,3,30", [10, 20, 30]),
    ],
)
def test_summaries_are_left_out_and_experiments_are_not(save, text, results):
    assert [row.metrics["y"] for row in read_results(save(text), XY).rows] == results


@pytest.mark.parametrize(
    "text",
    [
        VIALS + "Écart-type,7.2,21.7",
        ",x,y,note\n0,2,35,\n1,6,52,\n2,4,43.5,mean",
        NAMES + "Mittelwert,8,55",
        VIALS + ",8,55",
        VIALS + "Moyenne 1-3,8,55",
        VIALS + "Mittel,8,55\n" + "V4,1,9\n" * 20,
    ],
)
def test_a_summary_in_another_language_is_told_by_its_numbers(save, text):
    with pytest.raises(InputError, match=r"row [45], column .* seems to sum up"):
        read_results(save(text), XY)


@pytest.mark.parametrize("piece", [",", "," * 999 + '"\n"'], ids=["one line", "many lines"])
def test_a_huge_row_is_refused_before_it_is_built(save, piece):
    path = save("x,y\n1,2\n" + piece * (8_000_000 // len(piece)))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="row 3: it is over 1,000,000 characters"):
            read_results(path, XY)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


def test_each_column_of_statuses_counts(save):
    text = "x,y,status,job_state\n1,5,done,COMPLETED\n2,0,done,FAILED\n"
    assert [row.status for row in read_results(save(text), XY).rows] == ["result", "failed"]


def test_averages_between_groups_of_levels_are_left_out(save):
    group = "KOAc,20,1,10\nKOAc,40,1,30\nAverage,30,1,20\n"
    rows = read_results(save(HEADER + group * 5), SPEC).rows
    assert [row.metrics["yield"] for row in rows] == [10, 30] * 5


def test_a_column_that_holds_no_flags_excludes_nothing(save):
    rows = read_results(save("x,y,use,drop\n1,1,paint,0.5\n2,2,glue,1\n"), XY).rows
    assert [row.status for row in rows] == ["result", "result"]


def test_under_a_heading_stands_a_unit_or_a_type_or_the_column_is_another_quantity(save):
    for below in ("%", "(mg/L)", "float64", "-", "Y"):
        rows = read_results(save(f"x,y\nint,{below}\n1,5\n2,6\n"), XY).rows
        assert [row.metrics["y"] for row in rows] == [5, 6]
    for below in ("SD", "(predicted)"):
        with pytest.raises(InputError, match=r"column 'y'.*another quantity"):
            read_results(save(f"x,y\n,{below}\n1,5\n2,6\n"), XY)
