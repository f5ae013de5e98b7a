"""The parameter file: many reports, each with the options of `ope report`."""

from pathlib import Path
from typing import Any

import click
import yaml

from ope.errors import InputError, check_choice
from ope.settings import guardrails
from ope.settings.files import PATHS
from ope.settings.options import BY_NAME, PLURALS, given
from ope.settings.spelling import pairs_as_text

OPTIONS = BY_NAME | {"log": click.Option(["--log"], multiple=True)}


class _Loader(yaml.BaseLoader):
    """Keeps `007` and `no` as text, and refuses a name that would replace an earlier one."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats {key.value!r}.")
        return super().construct_mapping(node, deep)


def read_runs(path: Path, overrides: dict[str, Any]) -> dict[str, dict[str, Any] | InputError]:
    """Each report's settings by name, or what is wrong with them."""
    try:
        with path.open("rb") as stream:
            top = _section(yaml.load(stream, _Loader), str(path))
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Can't read {path}: {' '.join(str(error).split())}") from error
    for name in top:
        check_choice(f"section of {path}", name, ["defaults", "reports"])
    if not (isinstance(top.get("reports"), dict) and top["reports"]):
        raise InputError(f"{path} needs `reports:`, then lines such as `men: {{campaign: men}}`.")
    defaults = _settings(top.get("defaults"), "defaults", path.parent)
    runs: dict[str, dict[str, Any] | InputError] = {}
    for name, entry in top["reports"].items():
        try:
            runs[name] = given(defaults | _settings(entry, name, path.parent)) | overrides
        except InputError as error:
            runs[name] = error
    return runs


def _section(entry: Any, what: str) -> dict[str, Any]:
    if not isinstance(entry := entry or {}, dict):
        raise InputError(f"{what} must hold `name: value` pairs.")
    section = {name.strip("- ").lower().replace("-", "_"): value for name, value in entry.items()}
    if len(section) < len(entry):
        raise InputError(f"{what} gives one name in two spellings.")
    return section


def _settings(entry: Any, what: str, folder: Path) -> dict[str, Any]:
    """Values checked as the command would check them. Paths start from the file's folder."""
    settings, context = {}, click.Context(click.Command("report"))
    for name, value in _section(entry, what).items():
        name = PLURALS.get(name, name)
        check_choice("parameter", name, sorted(OPTIONS))
        option, values = OPTIONS[name], value if isinstance(value, list) else [value]
        if name == "guardrail":
            values = [guardrails.as_text(each) for each in values]
        if name == "propensity" and isinstance(value, dict):
            values = [pairs_as_text(value)]
        many = option.multiple or option.nargs > 1
        if not all(isinstance(text, str) for text in values) or not (many or len(values) == 1):
            raise InputError(f"{name} takes {'a list of values' if many else 'one value'}.")
        try:
            settings[name] = option.type_cast_value(context, values if many else values[0])
        except click.BadParameter as error:
            raise InputError(f"{name}: {error.message}") from error
        if name in PATHS:
            found = tuple(str(folder / Path(text).expanduser()) for text in values)
            settings[name] = found if many else found[0]
    return settings
