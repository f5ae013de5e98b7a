"""What `pip install .` gives: every file of the package, and every library that it imports."""

import ast
import re
import sys
import zipfile
from importlib.metadata import PathDistribution, packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
SOURCES = [p for p in (ROOT / "ope").rglob("*") if p.is_file() and "__pycache__" not in p.parts]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    built = WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path_factory.mktemp("wheel")), versions=["standard"]
    )
    with zipfile.ZipFile(next(built)) as archive:
        yield archive


def distribution(wheel):
    return PathDistribution(next(p for p in zipfile.Path(wheel).iterdir() if "dist-info" in p.name))


def test_the_wheel_holds_the_package_its_templates_and_the_command(wheel):
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(ROOT).as_posix() for path in SOURCES}
    assert {"ope/report/template.py", "ope/report/html/report.html"} <= packed
    assert distribution(wheel).entry_points["ope"].value == "ope.cli:main"


def test_every_import_is_a_dependency_without_extras(wheel):
    def plain(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    required = {plain(line) for line in distribution(wheel).requires if "extra ==" not in line}
    required |= {"ipython", "jupyter-client", "jupyter-core", "nbformat"}  # come with papermill
    required |= {"dask", "distributed"}  # only for a cluster, which asks for its extra
    trees = [ast.parse(path.read_bytes()) for path in SOURCES if path.suffix == ".py"]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
    outside = {name.partition(".")[0] for name in modules} - {"ope", *sys.stdlib_module_names}
    homes = packages_distributions()
    assert {m for m in outside if not required & {*map(plain, homes.get(m, [m]))}} == set()
