"""Sphinx extension that builds the top-level _toc.yml and notebooks/ as part of book/."""

import re
from html import escape
from pathlib import Path
from typing import Any

import nbformat
from plotly.offline import get_plotlyjs
from sphinx.application import Sphinx
from sphinx.config import Config

TERM = re.compile(r"\[([^][]+)\]\(\.\./book/glossary\.md#([\w-]+)\)")


def for_the_web(chapter: Path) -> str:
    """Return a notebook without its code that only displays, and with its figures described."""
    notebook = nbformat.read(chapter, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code" and cell.source.startswith(("show.say(", "show.table(")):
            cell.metadata.setdefault("tags", []).append("remove-input")
        for output in cell.get("outputs", []):
            # MyST-NB ignores the alt text in an output's metadata.
            if image := output.get("metadata", {}).get("image/png"):
                source = "data:image/png;base64," + output.data.pop("image/png")
                output.data["text/html"] = (
                    f'<img class="plot" alt="{escape(image["alt"])}" src="{source}">'
                )
    return nbformat.writes(notebook)


def gather(app: Sphinx, config: Config) -> None:
    """Use the real table of contents, and copy in the chapters that changed."""
    root, copies = Path(app.srcdir).parent, Path(app.srcdir) / "notebooks"
    config.external_toc_path = (root / "_toc.yml").as_posix()
    copies.mkdir(exist_ok=True)
    for chapter in (root / "notebooks").glob("*.ipynb"):
        copy, text = copies / chapter.name, for_the_web(chapter)
        if not copy.exists() or copy.read_text("utf-8") != text:
            copy.write_text(text, "utf-8")


def relink(app: Sphinx, docname: str, source: list[str]) -> None:
    """Let links be written as paths in the repository, so that they work outside the book too."""
    text = TERM.sub(lambda link: f"{{term}}`{link[1]} <{link[2].replace('_', ' ')}>`", source[0])
    source[0] = text.replace("](../book/", "](../").replace("](../notebooks/", "](notebooks/")


def add_sliders(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """Copy in the installed Plotly's script, which is large, only for a page with sliders."""
    if 'class="ope-sliders"' in context.get("body", ""):
        plotly = Path(app.outdir) / "_static" / "plotly.min.js"
        plotly.parent.mkdir(exist_ok=True)
        plotly.write_text(get_plotlyjs(), "utf-8")
        app.add_js_file(plotly.name, loading_method="defer")


def drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """Leave out Thebe, which is unused, and whose script is added twice and then fails."""
    context["script_files"] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename} {script.attributes}".lower()
    ]


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", gather, priority=100)  # before the contents are read
    app.connect("source-read", relink)
    app.connect("html-page-context", add_sliders)
    app.connect("html-page-context", drop_thebe, priority=900)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
