"""Units, statuses, workbooks and exports: a table gives the true values, or is refused."""

import csv
import random
import sys
from collections import Counter
from datetime import date
from statistics import fmean, stdev

import pytest

from steploop.tools.errors import InputError
from steploop.tools.experiments import load_spec, parse_results, read_results
from steploop.tools.tables.units import conversion_factor, same_unit
from steploop.tools.tables.workbook import format_workbook

FLOW = {"low": 0.1, "high": 2, "unit": "mL/min"}
SPEC = load_spec({"parameters": {"flow": FLOW}, "metrics": {"mass": "maximize"}})


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, spec=SPEC):
    with open("r.csv", "w", encoding="utf-8") as file:
        file.write(text)
    return read_results("r.csv", spec)


def masses(results):
    return [row.metrics["mass"] for row in results.rows if row.status == "result"]


def test_spellings_of_units():
    same = ["mL/min=ml min-1", "mL/min=mL·min⁻¹", "g/L=mg/mL", "mM=mmol/L", "µL=ul", "ºC=deg C"]
    same += ["mL/min=cm³/min", "cc=mL", "M=mol dm-3"]
    different = ["mL/min=µL/min", "mL/min=mL/h", "mM=mm", "M=m", "mol%=wt%", "MB=MiB", "K=°C"]
    different += ["Mg/ha=mg/ha"]
    assert all(same_unit(*pair.split("=")) for pair in same)
    assert not any(same_unit(*pair.split("=")) for pair in different)
    assert (conversion_factor("h", "min"), conversion_factor("°F", "°C")) == (60, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Flow (µL/min),mass\n250,1", "header row, column 'Flow.*Convert the column to mL/min"),
        ("flow (sccm),mass\n1,1", "it is in sccm"),
        ("flow,mass\nmL/h,g\n1,1", "it is in mL/h"),
        ("flow,mass\n1 mL/min,1\n250 µL/min,1", "row 3, column 'flow'.*Convert it to mL/min"),
        ("flow,mass\n1,400 mg\n2,1.2 g", "row 3, column 'mass'.*is in g.*Convert it to mg"),
        ("flow,mass (mg)\n1,40%", "row 2, column 'mass.*is in %"),
        ("flow,mass\n1,$4\n2,€4", "row 3, column 'mass'.*is in €"),
        ("flow,mass\n1,5k\n2,12k", "row 2, column 'mass'.*'k'.*in full"),
        ("flow,mass\n1,5M\n2,12M", "row 2, column 'mass'.*'M'"),
        ("flow,mass\n1 mL/min,5k\n2,12", "row 2, column 'mass'"),
        ("flow,mass\n1,<5", "row 2, column 'mass'.*half the detection limit"),
        ("flow,mass\n1,n.d.", "row 2, column 'mass'.*half the detection limit"),
        ("flow,mass,Status\n1,5,suspect", "row 2, column 'Status'.*not a status.*ignore"),
        ("flow,mass,state\n1,5,done\n2,0,held", "row 3, column 'state'.*or withdrawn.$"),
        ("flow,mass,,\n,a,b,mean\n1,4,2,3", "column 'mass'.*span column 3"),
        ("flow,mass,\n1,4,2", "column 'mass'.*span column 3"),
        ('flow,mass,note\n1,4,a\n1,5,"\n2,6,"', "row 3, column 3.*ditto"),
        ('note,flow,mass\na,1,4\n",1,5\n",2,6', "row 3, column 1.*ditto"),
        ('a,b,flow,mass\nx,y,1,4\n",",1,5', "row 3, column 1.*ditto"),
        ("flow,mass\n1,4\n〃,5", "row 3, column 'flow'.*ditto"),
    ],
)
def test_what_is_not_understood_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_error_after_a_value_is_set_aside():
    text = "flow;mass (mg)\n1;4,2 ± 0,3 mg\n1;5 mg +/- 1 mg\n1;6±1\n1;7 (± 1)"
    assert masses(read(text)) == [4.2, 5, 6, 7]


def test_only_finished_rows_are_results():
    states = ["COMPLETE", "PRUNED", "running", "PENDING", "crashed", "timed out", "In progress", ""]
    results = read("flow,mass,State\n" + "".join(f"1,{i},{s}\n" for i, s in enumerate(states)))
    assert masses(results) == [0, 7] and "running is skipped" in results.notes[0]
    assert read("flow,mass,state\n1,2,solid").rows[0].observations == {"state": "solid"}


def test_a_value_far_outside_the_bounds_is_noted():
    assert not read("flow,mass\n3,1").notes
    assert "row 3: flow 120 is far outside" in read("flow,mass\n1,1\n120,1").notes[0]


def test_under_any_decoration_the_true_value_or_a_refusal():
    """Masses are in mg. A decoration may change what is written, but never what it stands for."""
    spec = load_spec(
        {"parameters": {"flow": FLOW}, "metrics": {"mass": {"goal": "maximize", "unit": "mg"}}}
    )
    rng, endings = random.Random(7), Counter()
    harmless = ["{}", "{}", "{} mg", "{}mg", "{} ± 0.5", "{:.6e}", " {} ", "{:,}"]
    rescaled = ["{}k", "{} g", "{}K", "{} thousand", "{}×10³", "{} g ± 1 g"]
    for _ in range(600):
        truth = [rng.randrange(10, 30_000) / 10 for _ in range(rng.randint(1, 4))]
        heading, scale = rng.choice([("mass", 1), ("Mass (mg)", 1)] * 4 + [("mass / g", 1e-3)])
        mark = rng.choice(".,")
        rows = [["flow", heading, "status"]]
        for value in truth:
            cell = rng.choice(harmless).format(value * scale)
            if rng.random() < 0.1:
                cell = rng.choice(rescaled).format(value / 1000)
            cell = cell if mark == "." else cell.translate(str.maketrans(".,", ",."))
            rows.append([1, cell, rng.choice(["done", "OK", ""])])
            if rng.random() < 0.3:
                rows.append([1, 0, rng.choice(["running", "PRUNED", "crashed", "odd", "queued"])])
        with open("r.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=rng.choice(",;\t")).writerows(rows)
        try:
            assert masses(read_results("r.csv", spec)) == truth, rows
            endings["read"] += 1
        except InputError as error:
            assert "row" in str(error) and "column" in str(error)
            endings["refused"] += 1
    assert min(endings["read"], endings["refused"]) > 100


# The parameters, their levels, the metric, other quantities, summary rows and an encoding.
LANGUAGES = [
    ("solvent heat stirred", "water ethanol", "Yield", "SD forecast", "Average SD", "cp1252"),
    ("Lösung Wärme gerührt", "Wasser Öl", "Ausbeute", "Stabw Soll", "Mittelwert Stabw", "cp1252"),
    ("milieu durée agité", "eau éther", "Rendement", "écart prévu", "Moyenne Écart", "cp1252"),
    ("溶剂 温度 搅拌", "水 乙醇", "产率", "标准差 预测", "均值 标准差", "gbk"),
    ("溶媒 温度 撹拌", "水 エタノール", "収率", "偏差 予測", "平均 標準偏差", "cp932"),
    ("среда нагрев мешалка", "вода спирт", "Выход", "СКО прогноз", "Среднее СКО", "cp1251"),
]


def decorated_table(rng, language):
    """A spec, the rows of a table with a random mix of habits, and the results that it holds."""
    names, levels, [metric], others, summaries, _ = map(str.split, language)
    domains = [levels, {"low": 0, "high": 200}, [True, False]]
    spec = {"parameters": dict(zip(names, domains, strict=True)), "metrics": {metric: "maximize"}}
    heading = rng.choice(["{}", "{} (%)", "{} / %", "{} [U/mg]", "{}*", "{} (" + others[0] + ")"])
    holds_the_metric = others[0] not in heading
    rows = [["#", *names, heading.format(metric), f"{metric} ({others[1]})", "exclude"]]
    yes, no = rng.choice([("1", "0"), ("TRUE", "FALSE"), ("yes", "no"), ("ja", "nein")])
    truth, numbers = [], []
    for number in range(rng.randint(2, 7)):
        level, heat, stirred = rng.choice(levels), rng.randrange(200), rng.random() < 0.5
        value, excluded = rng.randrange(10, 999) / 10, rng.random() < 0.1
        cell = rng.choice(["{}"] * 30 + ["{} ± 0.4", "{}b", "{}²", "{}*", "~{}"]).format(value)
        flag = yes if stirred else no
        rows.append([f"V{number}", level, heat, flag, cell, value + 1, "x" * excluded])
        numbers.append((heat, value))
        if not excluded:
            truth.append(([level, heat, stirred], value))
    for label, statistic in list(zip(summaries, (fmean, stdev), strict=True))[
        : rng.choice([0, 0, 1, 2])
    ]:
        heat, value = (round(statistic(column), 2) for column in zip(*numbers, strict=True))
        rows.append([label, levels[0], heat, yes, value, "", ""])
    return load_spec(spec), rows, truth if holds_the_metric else None


def test_in_any_language_and_decoration_the_true_values_or_a_refusal():
    rng, endings = random.Random(19), Counter()
    for _ in range(600):
        language = rng.choice(LANGUAGES)
        spec, rows, truth = decorated_table(rng, language)
        delimiter, mark = rng.choice([",.", ";,", "\t.", "\t,"])
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", language[-1]])
        with open("r.csv", "w", encoding=encoding, errors="replace", newline="") as file:
            cells = [[str(cell).replace(".", mark) for cell in row] for row in rows]
            csv.writer(file, delimiter=delimiter).writerows(cells)
        try:
            found = [row for row in read_results("r.csv", spec).rows if row.status == "result"]
        except InputError as error:
            assert "column" in str(error)
            endings[language, "refused"] += 1
        else:
            assert [([*row.params.values()], *row.metrics.values()) for row in found] == truth, rows
            endings[language, "read"] += 1
    assert len(endings) == 2 * len(LANGUAGES) and min(endings.values()) > 10


MODELS = {
    "parameters": {
        "family": ["svm", "knn"],
        "C": {"low": 0.01, "high": 100, "when": "family == 'svm'"},
    },
    "metrics": {"accuracy": "maximize"},
}


def test_an_optuna_export_imports_as_it_is():
    optuna = pytest.importorskip("optuna")
    pytest.importorskip("pandas")

    def objective(trial):
        if trial.number == 0:
            raise ValueError("before any parameter is drawn")
        if trial.suggest_categorical("family", ["svm", "knn"]) == "svm":
            trial.suggest_float("C", 0.01, 100)
        trial.report(0.1, step=0)
        if trial.number == 1:
            raise optuna.TrialPruned
        return trial.number / 10

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, n_trials=8, catch=[ValueError])
    study.ask()
    frame, spec = study.trials_dataframe(), load_spec(MODELS)
    for results in (read(frame.to_csv(), spec), parse_results(frame, spec)):
        statuses = [row.status for row in results.rows]
        assert statuses == ["pending", "stopped", *["result"] * 6, "pending"]
        found = [(row.params, row.metrics["accuracy"]) for row in results.rows[2:8]]
        assert found == [(trial.params, trial.value) for trial in study.trials[2:8]]
        assert not any(row.observations for row in results.rows)


def test_a_search_of_scikit_learn_imports_as_it_is():
    pandas = pytest.importorskip("pandas")
    selection = pytest.importorskip("sklearn.model_selection")
    from sklearn.pipeline import Pipeline
    from sklearn.tree import DecisionTreeClassifier

    grid = {"max_depth": [1, 3], "class_weight": [None, "balanced"]}
    search = selection.GridSearchCV(
        Pipeline([("tree", DecisionTreeClassifier(random_state=0))]),
        {f"tree__{name}": levels for name, levels in grid.items()},
        cv=2,
    ).fit([[n % 7] for n in range(30)], [n % 7 % 3 for n in range(30)])
    frame = pandas.DataFrame(search.cv_results_)
    parameters = grid | {"class_weight": ["None", "balanced"]}
    spec = load_spec({"parameters": parameters, "metrics": {"mean_test_score": "maximize"}})
    expected = [
        ({"max_depth": p["tree__max_depth"], "class_weight": str(p["tree__class_weight"])}, score)
        for p, score in zip(frame["params"], frame["mean_test_score"], strict=True)
    ]
    for results in (read(frame.to_csv(), spec), parse_results(frame, spec)):
        assert [(row.params, row.metrics["mean_test_score"]) for row in results.rows] == expected


@pytest.mark.parametrize(
    ("text", "statuses"),
    [
        (  # Ray Tune, where the trial also reports its decayed rate
            ",loss,lr,done,training_iteration,trial_id,config/lr,config/loss,logdir\n"
            "0,0.5,0.001,False,9,a1_00000,0.1,mse,a1_00000\n1,,,,,a1_00001,0.2,mse,a1_00001",
            ["result", "pending"],
        ),
        (
            "trial_id,status,config/model/lr,loss\na,TERMINATED,0.1,0.5\nb,ERROR,0.2,0\nc,PAUSED,1,0",
            ["result", "failed", "pending"],
        ),
        (  # Ax
            "trial_index,arm_name,trial_status,generation_node,loss,lr\n0,0_0,COMPLETED,Sobol,0.5,0.1\n"
            "1,1_0,EARLY_STOPPED,MBM,0.9,0.2\n2,2_0,CANDIDATE,MBM,,0.3\n3,3_0,ABANDONED,MBM,,0.4",
            ["result", "stopped", "pending", "withdrawn"],
        ),
        (  # autoresearch
            "commit\tloss\tlr\tstatus\tdescription\n12e4567\t0.5\t0.1\tkeep\tbaseline\n"
            "b0b0b0b\t0.6\t0.2\tdiscard\tfaster, wider\nc0ffee0\t0.000000\t1\tcrash\ttoo wide",
            ["result", "result", "failed"],
        ),
        ("lr,loss,status\n0.1,0.5,keep\n0.2,0.1,discard", ["result", "withdrawn"]),  # at a bench
    ],
)
def test_the_exports_of_other_tools_import_as_they_are(text, statuses):
    spec = load_spec({"parameters": {"lr": {"low": 0, "high": 1}}, "metrics": {"loss": "minimize"}})
    rows = read(text, spec).rows
    assert [row.status for row in rows] == statuses
    assert (rows[0].params, rows[0].metrics) == ({"lr": 0.1}, {"loss": 0.5})
    assert not any(row.numbering for row in rows)


def test_several_values_of_an_export_go_to_the_metrics_in_order():
    spec = load_spec({"parameters": {"x": [1]}, "metrics": {"a": "maximize", "b": "minimize"}})
    results = read("number,values_0,values_1,params_x,state\n0,5,6,1,COMPLETE", spec)
    assert results.rows[0].metrics == {"a": 5, "b": 6} and "read as 'b'" in results.notes[1]


def test_a_conditional_parameter_is_empty_only_where_it_does_not_apply():
    results = read("family,C,accuracy\nknn,,1\nknn,-,1\nknn,5,1\nsvm,2,1", load_spec(MODELS))
    expected = [{"family": "knn"}] * 3 + [{"family": "svm", "C": 2}]
    assert [row.params for row in results.rows] == expected and "row 4" in results.notes[0]
    with pytest.raises(InputError, match="row 2, column 'C': it is empty"):
        read("family,C,accuracy\nsvm,,1", load_spec(MODELS))


@pytest.fixture
def openpyxl():
    return pytest.importorskip("openpyxl")


def test_a_workbook_is_read_as_it_shows(openpyxl):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on this screen"])
    sheet = book.create_sheet("Runs")
    for row in (
        ["Screen 4"],
        [],
        ["flow", "mass", "day"],
        [1.125, 0.85, date(2025, 1, 2)],
        [2, 0.07],
    ):
        sheet.append(row)
    sheet["B4"].number_format = sheet["B5"].number_format = "0%"
    book.save("r.xlsx")
    results = read_results("r.xlsx", SPEC)
    assert masses(results) == [85, 7] and "'Runs' was read" in results.notes[0]
    first = results.rows[0]
    assert (first.number, first.params) == (4, {"flow": 1.125})
    assert first.observations == {"day": "2025-01-02"}


@pytest.mark.parametrize(
    ("cells", "number_format", "message"),
    [
        ([1, "=1+1"], "General", "formula with no saved value"),
        ([1, date(2025, 1, 2)], "yyyy-mm-dd", "not a number"),
        ([1, "#DIV/0!"], "General", "not a number"),
        ([1, 12.5], "[<1]0%;0.0", "in the format"),
        ([1, "1,234"], "@", "1234 or 1.234"),
        ([250, 1], '0 "µL/min"', "is in μL/min"),
    ],
)
def test_an_unclear_cell_of_a_workbook_is_refused(openpyxl, cells, number_format, message):
    book = openpyxl.Workbook()
    book.active.append(["flow", "mass"])
    book.active.append(cells)
    book.active["A2" if cells[0] == 250 else "B2"].number_format = number_format
    book.save("r.xlsx")
    with pytest.raises(InputError, match=f"r.xlsx, row 2, column.*{message}"):
        read_results("r.xlsx", SPEC)


def test_a_merge_downwards_holds_for_each_row_and_padding_does_not_scale(openpyxl):
    book = openpyxl.Workbook()
    for row in (["mass", "flow"], [12.5, 1], [7], [], [9, 2]):
        book.active.append(row)
    book.active.merge_cells("B2:B4")
    book.active["A2"].number_format = "#,##0.0_%"
    book.active["A3"].number_format = "0*%"
    book.save("r.xlsx")
    results = read_results("r.xlsx", SPEC)
    assert [row.params["flow"] for row in results.rows] == [1, 1, 2]
    assert masses(results) == [12.5, 7, 9]


def test_a_number_that_is_struck_out_is_refused(openpyxl):
    book = openpyxl.Workbook()
    for row in (["flow", "mass"], [1, 5], [2, 99]):
        book.active.append(row)
    book.active["B3"].font = openpyxl.styles.Font(strike=True)
    book.save("r.xlsx")
    with pytest.raises(InputError, match=r"row 3, column 'mass'.*struck out.*Delete the row"):
        read_results("r.xlsx", SPEC)


def test_raised_digits_are_not_joined_to_a_number(openpyxl):
    from openpyxl.cell.rich_text import CellRichText, TextBlock
    from openpyxl.cell.text import InlineFont

    book = openpyxl.Workbook()
    raised = InlineFont(vertAlign="superscript")
    book.active.append([CellRichText("flow (mL min", TextBlock(raised, "-1"), ")"), "mass"])
    book.active.append([1, CellRichText("1", TextBlock(InlineFont(b=True), "05"))])
    book.save("r.xlsx")
    assert masses(read_results("r.xlsx", SPEC)) == [105]
    book.active.append([1, CellRichText("10", TextBlock(raised, "5"))])
    book.save("r.xlsx")
    with pytest.raises(InputError, match="row 3, column 'mass': '10⁵' is not a number"):
        read_results("r.xlsx", SPEC)


def test_text_in_a_workbook_stays_text_and_reads_back(openpyxl):
    levels = ["=1+1", "007", "1-2", "@x", "#N/A", "1.250", True]
    spec = load_spec({"parameters": {"=x": levels}, "metrics": {"y": "maximize"}})
    with open("b.xlsx", "wb") as file:
        file.write(format_workbook(["=x", "y"], [{"=x": level, "y": 1} for level in levels]))
    column = openpyxl.load_workbook("b.xlsx").active["A"]
    assert [cell.data_type for cell in column] == [*"sssssss", "b"]
    assert [row.params["=x"] for row in read_results("b.xlsx", spec).rows] == levels


def test_a_damaged_workbook_and_a_missing_package(openpyxl, monkeypatch):
    with open("b.xlsx", "wb") as file:
        file.write(format_workbook(["a"], [])[:900])
    with pytest.raises(InputError, match="not a workbook"):
        read_results("b.xlsx", SPEC)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="pip install openpyxl"):
        read_results("b.xlsx", SPEC)


@pytest.mark.parametrize("text", ["débit,mass\n1,2\n", "flow,mass\n1,2±0.1\n"])
def test_a_refusal_names_the_encoding_that_was_assumed(tmp_path, text):
    (tmp_path / "r.csv").write_bytes(text.encode("cp850"))
    with pytest.raises(InputError, match=r"was read as .* --encoding"):
        read_results("r.csv", SPEC)
