"""Files as people save them give the clean file's rows, or a message that names the cause."""

import pandas as pd
import polars as pl
import pytest

import ope
from ope.data.values import time

CLEAN = """\
time,action,reward,propensity,price
2024-03-13 09:00:00,café,1,0.25,1234.5
2024-03-02 10:30:00,007,0,0.125,7.25
2024-04-01 08:00:00,NA,1,0.5,80
"""
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = {
    "action": ["café", "007", "NA"],
    "reward": [1, 0, 1],
    "propensity": [0.25, 0.125, 0.5],
    "price": [1234.5, 7.25, 80],
    "time": list(pd.to_datetime([line[:19] for line in CLEAN.splitlines()[1:]], utc=True)),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ope.read_log(tmp_path / name, **options)

    return read


def rows(log):
    return log.to_pandas().rename(columns=str.lower)[list(ROWS)].to_dict("list")


def swap(*pairs, content=CLEAN):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in content
        content = content.replace(old, new)
    return content


def dates(*spellings):
    return swap(
        *(x for t, s in zip(ROWS["time"], spellings, strict=True) for x in (str(t)[:19], s))
    )


SAME = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": swap(",", "\t", "\n", "\r\n").encode("utf-16"),
    "CRLF": swap("\n", "\r\n"),
    "CR": swap("\n", "\r"),
    "doubled line ends": swap("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "decomposed accent": swap("é", "e\u0301"),
    "decimal commas": GERMAN,
    "thousands points": swap("1234,5", "1.234,5", content=GERMAN),
    "thousands spaces": swap("1234,5", "1\xa0234,5", content=GERMAN),
    "thousands commas": swap("1234.5", '"1,234.50"'),
    "quoted decimal commas": swap("0.25", '"0,25"', "0.125", '"0,125"', "0.5,", '"0,5",'),
    "currency": swap("1234.5", "$1234.5", "7.25", "$7.25", "80", "$80"),
    "percentages": swap("0.25", "25%", "0.125", "12.5 %", "0.5,", "50%,"),
    "title": "Spring test: action, all shops\nExported,Monday\n\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "blank rows": swap("\n2024-04", "\n\n,,,,\n  \n2024-04") + "\n\n",
    "spaces": swap(",", " , "),
    "space before a quotation mark": swap(",café", ', "café"'),
    "header case": swap("time,action,reward", "Time,ACTION, Reward "),
    "TRUE and FALSE": swap(",1,", ",TRUE,", ",0,", ",False,"),
    "t and f": swap(",1,", ",t,", ",0,", ",f,"),
    "trailing separators": swap("\n", ",\n", "price,", "price"),
    "stray quotation mark": swap("\n", ',5" nail\n'),
    "line break in a cell": swap("\n", ',"a\nb"\n'),
    "comma in a name": swap("\n", ";1\n", "price;1", "price;Cost, EUR", content=GERMAN),
    "day first": dates("13/03/2024 09:00", "02/03/2024 10:30", "01/04/2024 08:00"),
    "month first": dates("3/13/24 9:00 AM", "3/2/24 10:30 AM", "4/1/24 8:00 AM"),
    "dots": dates("13.03.2024 09:00", "02.03.2024 10:30", "01.04.2024 08:00"),
    "other dates": dates("13 Mar 2024 09:00", "2024/03/02 10:30", "2024-04-01T10:00+02:00"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_rows(name, read):
    assert rows(read(SAME[name], context="price")) == ROWS


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1252", "café"), ("cp1251", "шапка"), ("cp932", "コート")],
)
def test_windows_encodings(encoding, word, read):
    log = read(swap("café", word).encode(encoding))
    assert rows(log) == ROWS | {"action": [word, "007", "NA"]}


def test_an_encoding_may_be_given(read):
    assert "şapka" in read(swap("café", "şapka").encode("cp1254"), encoding="cp1254").actions
    with pytest.raises(ope.InputError, match="needs encoding="):
        read(CLEAN.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize("words", [["thé à emporter", "bière 3 €", "gâteau"], ["niño"], ["Müller"]])
def test_a_western_export_is_read_rightly_or_its_encoding_is_asked_for(words, read):
    lines = [f"{word};1;0.5\n" for word in words * 60]
    content = "".join(["action;reward;propensity\n", *lines]).encode("cp1252")
    try:
        log = read(content)
    except ope.InputError as error:
        log = read(content, encoding=error.message.parts[1].value)
    assert log.actions == sorted(words)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"a 27\" screen, matte"', 'a 27" screen, matte'),
        (r'"27\""', '27"'),
        (r'"say \"hi\" to C:\\"', 'say "hi" to C:\\'),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"{""a"": ""\""x\"", y""}"', r'{"a": "\"x\", y"}'),
    ],
)
def test_a_quotation_mark_is_doubled_or_follows_a_backslash(written, meant, read):
    log = read("action,reward,propensity\n" + f"{written},1,0.5\n" * 4)
    assert log.to_pandas().action.tolist() == [meant] * 4


@pytest.mark.parametrize("mark", ["\t", ","])
@pytest.mark.parametrize("row", [10, 2500])
def test_stray_quotation_marks_swallow_no_rows_but_a_cell_may_have_lines(mark, row, read):
    def searches(first, second):
        queries = {row: first, row + 100: second}
        lines = [f"a,{queries.get(k, 'hat')},1,1" for k in range(2, 3002)]
        return "\n".join(["action,query,reward,propensity", *lines]).replace(",", mark)

    for second in ('tv 55"', '"blue hat'):
        with pytest.raises(ope.InputError, match=f"row {row} of .* would swallow"):
            read(searches('"red shoes', second))
    assert len(read(searches('tv 55"', 'tv 65"'))) == 3000
    assert len(read(searches('"red\nshoes"', '"blue,\nhat"'))) == 3000


REFUSED = {
    "row 3 of .* 6 cells": swap("0.125", "0,125"),
    "row 3 of .* 4 cells": swap("007,", ""),
    "row 4 of .*quotation": swap("NA", '"NA'),
    "'action' is empty in row 5": CLEAN + "Total,,2,,\n",
    "'reward' holds '#DIV/0!' in row 6": "Title\n\n"
    + swap("\n2024-03-02", "\n\n2024-03-02", ",0,", ",#DIV/0!,"),
    "'1.234', which needs decimal=": swap("1234,5", "1.234", content=GERMAN),
    "'about 80' in row 4 .*categories=": swap("80", "about 80"),
    "time_format=": dates("12/03/2024 09:00", "02/03/2024 10:30", "01/04/2024 08:00"),
    "more than one way": dates("13/03/2024 09:00", "03/14/2024 10:30", "01/04/2024 08:00"),
    "column 'time'.*spelling": dates("05012024", "13012024", "01022024"),
    "'2024-02-30' in row 3": dates("2024-02-01", "2024-02-30", "2024-03-01"),
    r"No column 'reward'.*'reward \(column 3\)'": swap("price", "reward"),
    "no rows": CLEAN.splitlines()[0],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_unclear_is_refused(message, read):
    with pytest.raises(ope.InputError, match=message):
        read(REFUSED[message], context=None if "column 3" in message else "price")


def test_json_by_columns_is_explained(read):
    with pytest.raises(ope.InputError, match='orient="records"'):
        read(pd.DataFrame(ROWS).drop(columns="time").to_json(), "log.json")


def test_options_settle_what_is_unclear(read):
    assert rows(read(SAME["BOM"], encoding="utf-8")) == ROWS
    assert read(swap("1234,5", "1.234", content=GERMAN), decimal=",").to_pandas().price[0] == 1234
    log = read(REFUSED["time_format="], time_format="%d/%m/%Y %H:%M")
    assert rows(log)["time"][1:] == ROWS["time"][1:]
    log = read(swap("80", "about 80"), context="price", categories="price")
    assert rows(log)["price"] == ["1234.5", "7.25", "about 80"]


@pytest.mark.parametrize("unit", ["", " €"])
def test_whole_amounts_with_points_between_thousands_are_not_taken_for_fractions(unit, read):
    amounts = [f"{amount}{unit}" for amount in ("950", "1.472", "0", "2.100")]
    text = "action;reward;paid\n" + "".join(f"{k % 2};{k % 2};{x}\n" for k, x in enumerate(amounts))
    with pytest.raises(ope.InputError, match=r"1\.472.*needs decimal="):
        read(text, propensity=0.5, reward="paid")
    assert read(text, propensity=0.5, reward="paid", decimal=",").mean_reward == 4522 / 4
    paid = [ope.Guardrail("paid", fall=0.1, cap=5000)]
    with pytest.raises(ope.InputError, match="decimal="):
        ope.certify(read(text, propensity=0.5), ope.Fixed({1: 1}), guardrails=paid)
    log = read(text, propensity=0.5, decimal=",")
    found = ope.certify(log, ope.Fixed({1: 1}), guardrails=paid)
    assert found.guardrails[0].baseline_value == pytest.approx(4522 / 4)


def test_three_decimals_beside_a_bare_zero_are_fractions(read):
    log = read("action,reward\na,0\nb,13.673\na,1\nb,1.125\n", propensity=0.5)
    assert log.mean_reward == pytest.approx(15.798 / 4)


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_no_option_misreads_files_whose_decimal_marks_differ(decimal, tmp_path):
    (tmp_path / "1.csv").write_text("action,reward\na,0.25\nb,12.345\n")
    (tmp_path / "2.csv").write_text("action;reward\na;7,5\nb;0,5\n")
    with pytest.raises(ope.InputError, match="Column 'reward' holds"):
        ope.read_log(tmp_path, propensity=0.5, decimal=decimal)


def test_a_late_date_settles_the_earlier_ones(read, monkeypatch):
    monkeypatch.setattr("ope.read.table.SAMPLE_ROWS", 1)
    header, *lines = swap("\n", ',"a\nb"|', content=SAME["day first"]).split("|")[:-1]
    log = read("\n".join([header, *reversed(lines)]))
    assert rows(log)["time"] == ROWS["time"][::-1]


def test_ids_that_look_like_numbers_stay_apart(read):
    ids = ["1.1", "1.10", "1e5", "100000", "9007199254740993", "9007199254740992"]
    lines = [f"{action},1,0.5,1.10" for action in ids]
    log = read("\n".join(["action,reward,propensity,choice", *lines]))
    assert log.to_pandas().action.tolist() == ids
    assert ope.evaluate(log, "choice", estimators="ips").value[0] == pytest.approx(2 / 6)
    assert log.to_pandas().choice.tolist() == ["1.10"] * 6


def test_a_workbook_with_a_title_and_other_sheets(tmp_path):
    table = pd.DataFrame(ROWS).assign(time=lambda t: t.time.dt.tz_localize(None))
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Notes": ["see the log"]}).to_excel(book, sheet_name="notes")
        table.to_excel(book, sheet_name="March", startrow=3, startcol=1, index=False)
    log = ope.read_log(tmp_path / "log.xlsx")
    assert rows(log) == ROWS
    assert log.schema.row_name(0).startswith("row 5 of")
    with pd.ExcelWriter(tmp_path / "log.xlsx", mode="a") as book:
        table[:1].to_excel(book, sheet_name="April")
    with pytest.raises(ope.InputError, match="'March', 'April'"):
        ope.read_log(tmp_path / "log.xlsx")
    assert len(ope.read_log(tmp_path / "log.xlsx", sheet="April")) == 1


@pytest.mark.parametrize("gap", ["", "\n"])
def test_json_lines_may_nest_and_vary(gap, read):
    lines = [
        '{"action": 7, "reward": true, "propensity": 0.5, "who": {"age": 30}, "extra": [1]}',
        gap + '{"action": "b", "reward": 0.5, "propensity": "0.25", "who": {"os": "x"}}',
        '{"action": 7.0, "reward": 0, "propensity": 1, "who": {"age": 2.5}, "extra": {"a": 1}}',
    ]
    for used in (lines, lines[:2]):
        log = read("\n".join(used), "log.jsonl", context="who.*")
        assert log.labels == ("7", "b")
        assert log.context == ("who.age", "who.os")
        assert log.to_pandas().reward.tolist() == [1, 0.5, 0][: len(used)]
        assert log.schema.row_name(1).startswith(f"line {2 + len(gap)} of")
    with pytest.raises(ope.InputError, match=f"line {4 + len(gap)} of"):
        read("\n".join([*lines, '{"action": ']), "log.jsonl")


def test_no_spelling_of_the_first_time_changes_how_the_others_are_read():
    fractions = ["", ".5", ".120", ".000120", ".123456000"]
    zones = ["", "Z", "+00:00", " UTC", "+02:00", "-00:30"]
    cells = [f"2026-03-01{t}09:05:07{f}{z}" for t in " T" for f in fractions for z in zones]
    expected = [pd.to_datetime(cell, utc=True) for cell in cells]
    for first in cells:
        frame = pl.DataFrame({"t": [first, *cells, first.replace("-03-01", "-02-30")]})
        found = frame.select(time(frame["t"], frame.lazy(), None, "the log"))["t"]
        assert found[1:].to_list() == [*expected, None]
