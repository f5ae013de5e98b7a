"""Turn a chapter into the notebook that readers download.

It runs in an empty folder with only the package installed, and reads well without MyST.
"""

import re
from base64 import b64encode
from pathlib import Path
from pprint import pformat

import nbformat
from nbformat import NotebookNode, v4
from pybtex.database import Entry, parse_file

RESULTS = "../benchmarks/results"
UNPACKED = "ope-book-files"
IMPORT = re.compile(r"^\s*(?:from|import) (_[a-z]\w*)", re.MULTILINE)
DROPDOWN = re.compile(r"^:::\{dropdown\} (.+)\n((?s:.*?))\n:::$", re.MULTILINE)
CITATION = re.compile(r"\{cite:(p|t|authors)\}`([^`]+)`")
IMAGE = re.compile(r"(?<=\]\()\.\./book/_static/[\w-]+\.svg")

SETUP = """\
# Unpacks this chapter's helpers and stored results into {folder}/.
import pathlib
import sys

packed = {files}
unpacked = pathlib.Path("{folder}").resolve()
for packed_name, packed_text in packed.items():
    packed_file = unpacked / packed_name
    packed_file.parent.mkdir(parents=True, exist_ok=True)
    if not packed_file.exists() or packed_file.read_text("utf-8") != packed_text:
        packed_file.write_text(packed_text, "utf-8")
sys.path.insert(0, str(unpacked))"""

NOTE = (
    "*To rerun this chapter, change the settings below and run all cells. It needs the package "
    "from the book's `ope-book.zip` (the `ope` on PyPI is someone else's). Links to other pages "
    "work from the `chapters` folder of that zip.*"
)


def standalone(chapter: Path) -> str:
    """Return the download of a chapter in notebooks/, as the text of an .ipynb file."""
    notebook = nbformat.read(chapter, as_version=4)
    works = parse_file(chapter.parent.parent / "book" / "references.bib").entries
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    cited = {
        key
        for cell in prose
        for citation in CITATION.finditer(cell.source)
        for key in keys_of(citation)
    }
    files = needed_files("\n".join(cell.source for cell in code), chapter.parent)

    for cell in prose:
        cell.source = CITATION.sub(lambda citation: cite(citation, works), cell.source)
        cell.source = DROPDOWN.sub(
            r"<details><summary>\1</summary>\n\n\2\n\n</details>", cell.source
        )
        cell.source = IMAGE.sub(lambda path: embed(chapter.parent / path[0]), cell.source)
    for cell in code:
        cell.source = relocate(cell.source)
        if only_displays(cell) or {"hide-input", "remove-input"} & {*cell.metadata.get("tags", [])}:
            cell.metadata.jupyter = {"source_hidden": True}

    top = [v4.new_markdown_cell(NOTE, id="note")]
    if files:
        source = SETUP.format(folder=UNPACKED, files=pformat(files, width=110))
        folded = {"jupyter": {"source_hidden": True}}
        top.append(v4.new_code_cell(source, id="setup", metadata=folded))
    start = notebook.cells.index(code[0])
    notebook.cells[start:start] = top
    if cited:
        entries = "\n".join(sorted(reference(works[key]) for key in cited))
        notebook.cells.append(v4.new_markdown_cell(f"## References\n\n{entries}", id="references"))
    return nbformat.writes(notebook)


def only_displays(cell: NotebookNode) -> bool:
    return cell.source.startswith(("show.say(", "show.table(", "show.source("))


def needed_files(code: str, folder: Path) -> dict[str, str]:
    """The text of every helper that some code imports, and of the data that any of it reads."""
    paths: dict[str, Path] = {}
    sources = [code]
    for source in sources:  # which grows as helpers are found
        for module in IMPORT.findall(source):
            for path in folder.glob(f"{module}.*"):  # the module, and its own data
                if path.name not in paths:
                    paths[path.name] = path
                    sources.append(path.read_text("utf-8"))
        if 'with_name("published")' in source:
            paths |= {f"published/{p.name}": p for p in (folder / "published").glob("*.csv")}
        if RESULTS in source:
            paths |= {f"results/{p.name}": p for p in (folder / RESULTS).glob("*.csv")}
    return {name: relocate(path.read_text("utf-8")) for name, path in paths.items()}


def relocate(code: str) -> str:
    return code.replace(RESULTS, f"{UNPACKED}/results")


def embed(image: Path) -> str:
    return f"data:image/svg+xml;base64,{b64encode(image.read_bytes()).decode()}"


def keys_of(citation: re.Match[str]) -> list[str]:
    return [key.strip() for key in citation[2].split(",")]


def cite(citation: re.Match[str], works: dict[str, Entry]) -> str:
    """Spell out a citation as the book does."""
    role = citation[1]
    form = {"p": "{}, {}", "t": "{} ({})", "authors": "{}"}[role]
    entries = [works[key] for key in keys_of(citation)]
    text = "; ".join(form.format(authors(entry), entry.fields["year"]) for entry in entries)
    return f"({text})" if role == "p" else text


def authors(entry: Entry) -> str:
    names = [" ".join(person.last_names) for person in entry.persons["author"]]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} et al."


def reference(entry: Entry) -> str:
    fields = {name: re.sub("[{}]", "", text) for name, text in entry.fields.items()}
    places = [fields.get(name) for name in ("title", "journal", "booktitle", "publisher", "url")]
    return f"- {authors(entry)} ({fields['year']}). {'. '.join(filter(None, places))}"
