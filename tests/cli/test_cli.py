"""The command: its numbers, statuses and messages."""

import functools
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from example_files import example_log, write_examples

import ope
from ope.cli import main

ROWS = example_log()
IPS = (ROWS.new_p / ROWS.propensity * ROWS.reward).mean()
SHOP = "shop.csv --action item --propensity p"


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path)


def run(command):
    return CliRunner().invoke(main, shlex.split(command))


def data(command, status=0):
    result = run(f"{command} --json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "arguments",
    [
        "log.csv --candidate new_p",
        "log.parquet --probability NEW_P",
        "log.csv --candidate 'p_*'",
        "log.csv --candidate new_p --context 'new_*'",
        "log.csv --join scores.csv --on request_id --candidate v2_p",
        f"{SHOP} --reward click --candidate new_p",
    ],
)
def test_every_form_of_a_candidate_gives_the_same_value(arguments):
    first = data(f"evaluate {arguments} --estimator ips")[0]
    assert (first["estimator"], first["value"]) == ("ips", pytest.approx(IPS, rel=1e-12))


def test_json_is_the_library_s_table_at_full_precision():
    flags = "--estimator ips,snips --estimator clipped_ips:2 --interval bootstrap --resamples 50"
    printed = data(f"evaluate log.csv --candidate new_p --candidate new_action {flags} --seed 3")
    table = ope.evaluate(
        ope.read_log("log.csv"),
        ["new_p", "new_action"],
        estimators=["ips", "snips", "clipped_ips:2"],
        interval="bootstrap",
        resamples=50,
        seed=3,
    )
    assert printed == table.replace(np.nan, None).to_dict("records")
    assert data("evaluate log.csv --candidate new_p --interval none")[0]["ci_low"] is None


def test_the_status_is_the_verdict():
    yes = data("certify log.csv --candidate new_p --delta 0.01")
    assert (
        yes["lower_bound"] == ope.certify(ope.read_log("log.csv"), "new_p", delta=0.01).lower_bound
    )
    assert yes["lift"] == pytest.approx(IPS - ROWS.reward.mean(), abs=0.005)
    no = data("certify log.csv --candidate uniform --baseline 'p_*' --budget 0.02 --looks 0", 1)
    assert (no["decision"], no["looks"], no["alpha"]) == ("reject", None, 0)
    wait = data("certify log.csv --candidate uniform --budget 0.001", 1)
    assert wait["decision"] == "wait" and 0.001 < wait["alpha"] == wait["traffic"] < 0.5
    unusable = data(f"certify {SHOP} --reward revenue --candidate new_p", 1)
    assert unusable["decision"] == "unusable" and "--reward-range LOW HIGH" in unusable["next_step"]


def test_offers_events_scores_and_guardrails_give_the_library_s_decision():
    offers = ROWS.melt(list(ROWS.columns[:9]), var_name="item", value_name="score")
    offers["item"] = offers["item"].str.removeprefix("p_")
    offers["p"] = offers["item"].map({"banner": 0.5, "coupon": 0.3, "video": 0.2})
    offers["shown"] = offers["item"] == offers["action"]
    offers.drop(columns=["action", "propensity", "reward"]).to_parquet("offers.parquet")
    ROWS.loc[ROWS.reward == 1, ["request_id", "timestamp", "reward", "basket"]].rename(
        columns={"basket": "revenue"}
    ).to_csv("orders.csv", index=False)
    names = {"request": "request_id", "chosen": "shown", "action": "item", "propensity": "p"}
    names |= {"events": "orders.csv", "window": "1h"}
    log = ope.read_log("offers.parquet", **names)
    policies = [ope.Greedy("score", epsilon=0.2), ope.Softmax("score", temperature=0.3)]
    limits = [ope.Guardrail("revenue", fall=0.05, range=(0, 500))]
    wanted = ope.certify(log, dict(zip("ab", policies, strict=True)), guardrails=limits, margin=0.1)

    read = "offers.parquet " + " ".join(f"--{name} {value}" for name, value in names.items())
    scores = "--greedy score --epsilon 0.2 --softmax score --temperature 0.3"
    found = data(f"certify {read} {scores} --guardrail revenue:fall=5%:range=0,500 --margin 0.1")
    for printed, result in zip(found["candidates"], wanted.candidates, strict=True):
        bounds = [each["bound"] for each in (printed["goal"], *printed["guardrails"])]
        assert bounds == [each.bound for each in result.outcomes]
    (left_out,) = log.notes
    assert left_out in found["notes"]
    for command in ("certify", "evaluate"):
        assert run(f"{command} {read} {scores}").stdout.count(left_out) == 1


def test_an_a_b_test_needs_no_column_of_propensities():
    arm = np.where(np.arange(1000) % 10, "old", "new")
    rows = pd.DataFrame({"action": arm, "reward": np.arange(1000) % 4 == 0, "to": "new"})
    rows.to_csv("test.csv", index=False)
    found = data("evaluate test.csv --propensity old=0.9,new=0.1 --candidate to --estimator ips")
    assert found[0]["value"] == pytest.approx(rows.reward[arm == "new"].mean())


def test_an_a_b_test_s_arms_are_policies_and_shares_may_be_percentages():
    pd.DataFrame({"action": ["old", "new"] * 200, "reward": [0, 1, 1, 1] * 100}).to_csv("test.csv")
    command = "certify test.csv --propensity 0.5 --candidate new --baseline old"
    found = data(f"{command} --margin 1% --budget 2%")
    assert found["goal"]["lift"] == pytest.approx(0.5)
    assert found == data(f"{command} --margin 0.01 --budget 0.02")


def test_importing_the_package_is_enough_to_reach_its_names():
    code = "import ope; ope.propensities.estimate_propensities; print(ope.__version__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).count(".") == 2


def test_a_crash_is_not_a_verdict(monkeypatch):
    monkeypatch.setattr("ope.settings.analysis.question_of", None)
    result = run("certify log.csv --candidate new_p --json")
    assert (result.exit_code, result.stdout) == (3, "")
    assert "not a verdict" in result.stderr


def test_without_a_candidate_the_paper_s_pipeline_runs():
    table = pd.DataFrame(data("evaluate --campaign women")).set_index(["policy", "estimator"])
    assert table.loc[("greedy", "ips"), "value"] == pytest.approx(46 / 3000)
    assert len(table) == 5 * 4
    own = data("certify log.csv --context device --context basket")
    assert (own["tried"], own["rows"]) == (4, 1800)


def test_a_column_of_zeros_and_ones_can_be_either():
    action = np.arange(400) % 2
    rows = pd.DataFrame({"action": action, "reward": action, "propensity": 0.5})
    rows.assign(new=np.arange(400) // 2 % 2).to_csv("two.csv", index=False)
    assert (
        "--chooses COLUMN or --probability COLUMN" in run("evaluate two.csv --candidate new").stderr
    )
    rows.assign(new=1 - action).to_csv("two.csv", index=False)
    assert data("evaluate two.csv --chooses new")[0]["mean_weight"] == 0
    assert data("evaluate two.csv --probability new")[0]["mean_weight"] == 1


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("evaluate nowhere.csv --candidate new_p", "nowhere.csv"),
        ("evaluate shop.csv --candidate new_p", "with --action."),
        ("evaluate log.csv --candidate newp", "'new_p'"),
        ("evaluate log.csv --candidate 'q_*'", "'banner'"),
        ("evaluate log.csv --candidate new_p --estimator ipz", "'snips'"),
        ("evaluate log.csv --candidate new_p --epsilon 0.2", "--epsilon shapes"),
        ("evaluate log.csv --context device,basket", "repeat --context"),
        ("across log.csv --candidate uniform --domain device --target tv", "log a few rows"),
        ("evaluate log.csv --campaign men", "either"),
        ("certify log.csv --reward a --reward b", "--guardrail COLUMN:fall=0.01"),
        ("certify log.csv --delta 0.1 --candidate new_p --delta=0.2", "--delta takes one value"),
        ("certify log.csv --adaptive --no-adaptive", "--adaptive takes one value"),
        ("evaluate log.csv --softmax basket", "needs --temperature X"),
        ("evaluate log.csv --candidate new_p --logger softmax:p_*", "needs its own :temperature=X"),
        ("certify log.csv --candidate new_p --cap 1,500", "could be one number or several"),
        ("certify log.csv --candidate new_p --guardrail basket:fall=x", "Can't read the fall"),
        ("across log.csv --candidate uniform --domain device", "--target"),
        ("evaluate log.csv --data-dir .", "needs --campaign"),
        ("evaluate --campaign men --data-dir .", "--data-dir must be"),
        ("evaluate --campaign kids", "'women'"),
        ("evaluate --campaign men --logger ts", "'bts'"),
        ("certify log.csv --candidate new_p --delta 5", "--delta must be"),
        ("certify log.csv --detla 0.1", "--tried"),
        ("certify log.csv --candidate new_p --guardrail basket", "isn't a guardrail"),
        ("certify log.csv --candidate new_p --reward-model bosted", "'boosted'"),
        ("evaluate log.csv --candidate new_p --out log.csv", "is an input"),
        ("evaluate 'lo*.csv' --candidate new_p --out ./log.csv", "is an input"),
        ("evaluate 'lo*.csv' --candidate new_p --out lost.csv", "would become part of the log"),
        ("report . --candidate new_p", "would become part of the log"),
        ("evaluate log.csv --candidate new_p --action ''", "No column ''"),
        ("evaluate log.csv --candidate new_p --logger bts", "'bts'"),
        ("report log.csv --candidate new_p --out log.csv", "is an input"),
        ("report log.csv --candidate new_p --out page.pdf", "--out must name a .html"),
    ],
)
def test_bad_input_gives_one_message_and_changes_nothing(command, said):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(f"{command} --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr
    assert result.stderr.count("Error:") == 1 and "Traceback" not in result.stderr
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_columns_per_action_may_be_spelled_as_words():
    names = {"p_banner": "P Banner", "p_coupon": "p_COUPON"}
    ROWS.rename(columns=names).to_csv("words.csv", index=False, sep=";", decimal=",")
    assert data("evaluate words.csv --candidate 'p_*' --estimator ips")[0][
        "value"
    ] == pytest.approx(IPS)


def test_columns_per_action_must_sum_to_one():
    ROWS.assign(p_video=ROWS.p_video.mask(ROWS.index == 10, 0.5)).to_csv("bad.csv", index=False)
    assert "12 of bad.csv" in run("evaluate bad.csv --candidate 'p_*'").stderr


def test_an_exported_formula_stays_text():
    ROWS.rename(columns={"new_p": "=1+1"}).to_csv("odd.csv", index=False)
    assert run("evaluate odd.csv --candidate =1+1 --estimator ips --out table.csv").exit_code == 0
    table = pd.read_csv("table.csv")
    assert (table.policy[0], table.value[0]) == ("'=1+1", pytest.approx(IPS))


def test_across_matches_the_library():
    log = ope.read_log("log.csv", domain="device", context="basket")
    wanted = ope.evaluate_across(log, "new_action", target="tablet", cluster=["phone"])
    flags = "--domain device --context basket --target tablet --cluster phone"
    assert data(f"across log.csv --candidate new_action {flags}")["value"] == wanted.value


def test_across_takes_one_word_for_every_logger():
    flags = "--candidate new_action --domain device --target tablet --cluster all --loggers"
    assert "'phone' are estimated" in run(f"across log.csv {flags} estimate").stdout
    assert "of 'phone' are estimated" in run(f"across log.csv {flags} phone=estimate").stdout


def test_a_log_may_be_several_files():
    ROWS[:1000].to_csv("a.csv", index=False)
    ROWS[1000:].to_csv("b.csv", index=False)
    assert data("evaluate a.csv b.csv --candidate new_p --estimator ips")[0][
        "value"
    ] == pytest.approx(IPS)
    assert "is an input" in run("evaluate a.csv b.csv --candidate new_p --out b.csv").stderr


def test_a_run_without_a_candidate_says_what_it_did():
    said = run("certify log.csv --context device").stdout
    assert "earliest 4,200 rows" in said and "--interactions lets" in said
    ROWS.drop(columns="timestamp").sort_values("reward").to_csv("sorted.csv", index=False)
    said = run("evaluate sorted.csv").stdout
    assert "4,200 random rows" in said and "named in --context" in said


def test_a_cluster_gives_the_same_value():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(1, processes=False, dashboard_address=None) as cluster:
        found = data(
            "evaluate log.csv --candidate 'p_*' --estimator ips "
            f"--scheduler {cluster.scheduler_address}"
        )
        assert cluster.scheduler.n_tasks > 0
    assert found[0]["value"] == pytest.approx(IPS, rel=1e-12)


def test_help_needs_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "ope", "report", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--candidate" in result.stdout and "click" in imported
    assert not imported & {"numpy", "pandas", "polars", "scipy", "sklearn", "papermill"}


def test_certify_needs_no_library_of_tables_or_pages():
    command = [sys.executable, "-X", "importtime", "-m", "ope", "certify", "log.csv"]
    result = subprocess.run([*command, "--candidate", "new_p"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.startswith("Certified") and "polars" in imported
    assert not imported & {"pandas", "scipy", "sklearn", "jinja2", "ope.report"}


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_dash_is_standard_input(name):
    command = shlex.split("evaluate - --candidate new_p --estimator ips --json")
    result = CliRunner().invoke(main, command, input=Path(name).read_bytes())
    assert json.loads(result.stdout)[0]["value"] == pytest.approx(IPS)


def test_a_pattern_stays_one_on_windows(monkeypatch, capsys):
    Path("p_notes.txt").touch()
    monkeypatch.setattr("click.core.os", SimpleNamespace(name="nt", environ={}))
    monkeypatch.setattr("sys.argv", shlex.split("ope evaluate log.csv --candidate p_* --json"))
    assert main(standalone_mode=False) == 0
    assert json.loads(capsys.readouterr().out)[0]["policy"] == "p_*"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows can't catch it")
@pytest.mark.parametrize(("command", "folders"), [("certify", 1), ("report", 2)])
def test_sigterm_leaves_no_copy_of_the_log(command, folders):
    scratch = Path("scratch").resolve()
    scratch.mkdir()
    words = [sys.executable, "-m", "ope", command, "-", "--candidate", "new_p"]
    with Path("log.csv").open("rb") as log:
        child = subprocess.Popen(words, stdin=log, env=os.environ | {"TMPDIR": str(scratch)})
    while child.poll() is None and not (
        list(scratch.glob("*/stdin")) and len(list(scratch.glob("ope-*"))) == folders
    ):
        time.sleep(0.01)
    child.terminate()
    assert child.wait() == 130
    assert not list(scratch.iterdir())


# The command, in which the estimates are one call into compiled code that lasts for minutes.
STUCK = """
import hashlib, pathlib, signal, ope, ope.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
def evaluate(*args, **options):
    pathlib.Path("started").touch()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**30)
ope.evaluate = evaluate
ope.cli.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows can't send them")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_long_computation_stops_at_once(stop):
    words = [sys.executable, "-c", STUCK, "evaluate", "log.csv", "--candidate", "new_p"]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as child:
        while child.poll() is None and not Path("started").exists():
            time.sleep(0.01)
        time.sleep(0.1)
        child.send_signal(stop)
        try:
            assert (child.wait(timeout=5), child.stderr.read()) == (130, b"")
        finally:
            child.kill()


def test_an_interruption_spares_a_notebook_that_called_the_command(monkeypatch):
    def interrupted(*args, **options):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ope, "evaluate", interrupted)
    monkeypatch.setattr("os._exit", pytest.fail)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run("evaluate log.csv --candidate new_p").exit_code == 130
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_gives_one_message():
    words = [sys.executable, "-m", "ope", "certify", "log.csv", "--candidate", "new_p"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 3
    assert done.stderr.startswith("Error: Can't write to standard output (No space")
    assert done.stderr.count("\n") == 1


def test_no_room_for_standard_input_gives_one_message():
    pytest.importorskip("resource")
    small = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9, 9)); import ope.cli as c; c.main()"
    )
    words = [sys.executable, "-B", "-c", small, "certify", "-", "--candidate", "new_p"]
    done = subprocess.run(words, input=Path("log.csv").read_text(), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (3, "", 1)
    assert "Can't copy standard input" in done.stderr and "Set TMPDIR" in done.stderr


@pytest.mark.parametrize(
    ("second", "status"),
    [("candidate: new_action", 0), ("candidate: banner", 1), ("candidate: nobody", 2)],
)
def test_the_gate_passes_only_if_every_run_ships(second, status):
    first = "{candidate: new_p, segment: device, estimator: ips}"  # the last two are for the pages
    Path("runs.yml").write_text(
        f"defaults: {{log: log.csv}}\nreports:\n a: {first}\n b: {{{second}}}"
    )
    a, b = data("certify --parameters runs.yml --delta 0.1", status)
    assert a == {"name": "a"} | data("certify log.csv --candidate new_p --delta 0.1")
    assert (b.get("decision") == "ship", "error" in b) == (status == 0, status == 2)
    assert run("certify --parameters runs.yml").stdout.startswith("a: Certified")


def test_a_baseline_may_be_a_policy_on_scores():
    log = ope.read_log("log.csv")
    wanted = ope.certify(
        log, ope.Softmax("p_*", temperature=0.1), baseline=ope.Softmax("p_*", temperature=3)
    )
    new, old = "--softmax 'p_*' --temperature 0.1", "--baseline 'softmax:p_*:temperature=3'"
    assert data(f"certify log.csv {new} {old}")["lower_bound"] == wanted.lower_bound


RELEASED = {
    "0.1": """
        defaults:
          delta: 0.05
        reports:
          women: {campaign: women, logger: random, looks: 0}
          revenue:
            log: shop.csv
            action: item
            propensity: p
            reward: revenue
            reward-range: [0, 200]
            candidate: [new_p, new_action]
        """,
    "0.2": """
        defaults: {delta: 0.05, user: request_id, guardrail: ["click:fall=1%"]}
        reports:
          women: {campaign: women, logger: random, looks: 0, user: '', guardrail: []}
          revenue:
            log: shop.csv
            action: item
            propensity: {banner: 0.5, coupon: 0.3, video: 0.2}
            reward: revenue
            cap: 200
            budget: 2%
            candidate: new_p
            softmax: p_*
            temperature: 0.1
            guardrails: [{column: click, fall: 0.01, range: [0, 1]}]
        """,
}


@pytest.mark.parametrize("version", RELEASED)
def test_a_parameter_file_of_an_earlier_release_opens_unchanged(version):
    Path("runs.yml").write_text(RELEASED[version])
    women, revenue = data("certify --parameters runs.yml", 1)
    assert (women["certified"], women["rows"]) == (False, 3000)
    assert (revenue["certified"], revenue["tried"]) == (True, 2)
    assert len(revenue["guardrails"]) == (version == "0.2")


def test_every_column_is_named_before_the_log_is_read(monkeypatch):
    asked, read_log = [], ope.read_log

    @functools.wraps(read_log)
    def noting(*args, **options):
        asked.extend(options["columns"])
        return read_log(*args, **options)

    monkeypatch.setattr(ope, "read_log", noting)
    policies = "--candidate new_p --baseline 'softmax:p_*:temperature=1'"
    data(f"certify {SHOP} --reward click {policies} --guardrail revenue:fall=50%:cap=200")
    assert sorted(asked) == ["new_p", "p_*", "revenue"]


def test_a_ranked_table_gives_the_library_s_certificate():
    names = {"request": "request_id", "rank": "slot", "action": "item", "reward": "click"}
    read = "carousel.parquet " + " ".join(f"--{name} {value}" for name, value in names.items())
    read += " --logger softmax:old_score:temperature=1"
    names["logger"] = ope.Softmax("old_score", temperature=1)
    blend = ope.Softmax({"old_score": 0.5, "new_score": 0.5}, temperature=0.8)
    wanted = ope.certify(ope.read_log("carousel.parquet", **names), blend)
    found = data(f"certify {read} --softmax old_score=0.5,new_score=0.5 --temperature 0.8")
    assert found["lower_bound"] == pytest.approx(wanted.lower_bound)

    names |= {"click_model": "position", "examination": [1, 0.5, 0.333]}
    wanted = ope.certify(ope.read_log("carousel.parquet", **names), ope.Greedy("new_score"))
    model = "--click-model position --examination 1 0.5 0.333"
    found = data(f"certify {read} {model} --greedy new_score")
    assert found["lower_bound"] == pytest.approx(wanted.lower_bound)


def test_a_table_of_totals_counts_as_its_rows():
    totals = {"action": [*"aabb"], "reward": [0, 1, 0, 1], "n": [4700, 300, 4500, 500]}
    pd.DataFrame(totals).to_csv("totals.csv", index=False)
    found = data("certify totals.csv --count n --propensity 0.5 --candidate b --baseline a")
    assert (found["rows"], found["lift"]) == (10_000, pytest.approx(0.04, abs=1e-3))


def test_the_randomised_unit_may_be_several_columns_and_a_cap_may_have_two_ends():
    rng, block = np.random.default_rng(0), np.arange(6000) // 10
    arm = rng.integers(2, size=600)[block]
    rows = {"city": block % 20, "hour": block // 20, "action": np.array(["a", "b"])[arm]}
    rows = pd.DataFrame(rows).assign(reward=rng.normal(1 + 2 * arm, 5).round(2))
    rows.to_csv("rides.csv", index=False)
    log = ope.read_log("rides.csv", propensity=0.5, user=["city", "hour"])
    wanted = ope.certify(log, "b", baseline="a", cap=(-5, 10), per="user")
    flags = "--user city --user hour --cap -5 10 --per user --candidate b --baseline a"
    found = data(f"certify rides.csv --propensity 0.5 {flags}")
    assert (found["per"], found["reward_range"][0] < 0) == ("user", True)
    assert found["lower_bound"] == pytest.approx(wanted.lower_bound)
