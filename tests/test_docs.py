"""The manual's code and the notebooks run, and the manual covers every public name."""

import importlib
import inspect
import re
import runpy

import nbclient
import nbformat
import pytest

from tests.helpers import ROOT, run_python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def text(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in text(p)], ids=lambda p: p.name)
def test_code_runs_and_prints_what_its_comments_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", text(page), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "name",
    [
        "",
        ".verify",
        ".margins",
        ".datasets",
        ".estimators",
        ".plot",
        ".privacy",
        ".secure",
        ".site",
        ".flower",
    ],
)
def test_every_public_name_has_an_example_and_its_module_a_page(name):
    module = importlib.import_module(f"radojax{name}")
    assert not name or name[1:] in runpy.run_path(ROOT / "docs/conf.py")["MODULES"]
    for public in module.__all__:
        value = getattr(module, public)
        # The pairs are instances, which would only repeat their class's docstring.
        if inspect.isclass(value) or inspect.isfunction(value):
            assert ">>> " in value.__doc__, public


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_still_give_what_they_show(path):
    def shown(notebook):
        """The number of figures, the words that are printed, and the numbers among them."""
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert all(output.get("name") != "stderr" for output in outputs)
        figures = [output for output in outputs if "image/png" in output.get("data", {})]
        texts = (o.get("text") or o.data["text/plain"] + "\n" for o in outputs if o not in figures)
        parts = re.split(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)", "".join(texts))
        return len(figures), " ".join(parts[::2]).split(), parts[1::2]

    notebook = nbformat.read(path, 4)
    figures, words, numbers = shown(notebook)
    now = shown(nbclient.NotebookClient(notebook, timeout=600).execute())
    assert now[:2] == (figures, words) and figures > 0
    for new, old in zip(now[2], numbers, strict=True):
        # Another machine rounds otherwise, which can move a last digit or a count of steps.
        last_digit = 1e-3 if "e" in old else 10.0 ** -len(old.partition(".")[2])
        assert float(new) == pytest.approx(float(old), rel=0.05, abs=1.5 * last_digit)


def test_the_paper_table_falls_back_on_bundled_data():
    output = run_python(ROOT / "benchmarks/paper_table.py", "--table", "paper")
    errors = re.search(r"\| breast cancer \| (.*) \|", output)[1].split(" | ")
    assert "bundled" in output and len(errors) == 7 and max(map(float, errors)) < 10


def test_the_benchmark_for_accelerators_runs_and_is_right_at_small_sizes():
    rows = run_python(ROOT / "benchmarks/gpu.py", "--small").splitlines()[4:]
    assert len(rows) == 16 and max(float(row.split("|")[-2]) for row in rows) < 1e-3
