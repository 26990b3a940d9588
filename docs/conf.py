"""Sphinx's settings. The source is the repository's root, so the same links work in both."""

import importlib
import inspect
import pathlib
import re
import shutil

import radojax

project, author, release = "radojax", "the radojax authors", radojax.__version__
copyright = f"2026, {author}"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc, include_patterns = "README", ["README.md", "CHANGELOG.md", "docs/**", "notebooks/*.ipynb"]
exclude_patterns = ["docs/conf.py"]
html_theme, html_title, html_static_path = "sphinx_book_theme", "radojax", ["_static"]
html_css_files = ["manual.css"]
html_theme_options = {"use_download_button": False, "navbar_persistent": []}  # One search box.
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
nb_execution_mode = "off"  # The tests run the notebooks, and compare their outputs.
default_role, autodoc_typehints, autodoc_member_order = "code", "none", "bysource"
napoleon_use_ivar, add_module_names, autosummary_generate = True, False, False
python_use_unqualified_type_names = True
mathjax4_config = {"output": {"displayOverflow": "linebreak"}}

ROOT = pathlib.Path(__file__).parents[1]
MODULES = "verify margins estimators privacy secure site flower datasets plot".split()  # noqa: SIM905

# The names at the top level, by task. Each task takes those of some modules.
TOPICS = {
    "Drawing and keeping rados": ["rados"],
    "Losses and objectives": ["losses", "training", "pairs", "objectives"],
    "Choosing a regularizer": ["regularizers"],
    "Fitting and boosting": ["solvers", "boosting", "_backend"],
    "Fitting across sites": ["holders", "_tables"],
}
HOMES = {name: home for home, names in radojax._NAMES.items() for name in names}

# Methods that only the package calls.
INTERNAL = re.compile(r"(terms|slopes|curvatures)_at|note_refusal|check_\w+|explain")


def file_of(page):
    return page.lower().replace(" ", "-")


CONTENTS = {
    "Start here": ["docs/start/introduction", "CHANGELOG"],
    "Guides": [
        f"docs/guides/{p}" for p in ("rados", "training", "verifying", "estimators", "scaling")
    ],
    "Studies": [f"docs/guides/{p}" for p in ("studies", "privacy", "deployment", "security")],
    "Notebooks": sorted(f"notebooks/{path.stem}" for path in ROOT.glob("notebooks/*.ipynb")),
    "Interface": [
        "docs/reference/inputs",
        *(f"docs/api/{file_of(p)}" for p in (*TOPICS, *MODULES)),
    ],
    "Reference": [
        f"docs/reference/{page}"
        for page in ("numerics", "mathematics", "formats", "gpu", "benchmarks", "contributing")
    ],
    "Appendix": ["docs/appendix/papers", "docs/appendix/experiments"],
}


def entry(module, name):
    """The directive for one public name."""
    value = getattr(module, name)
    if inspect.isclass(value):
        inherited = "" if issubclass(value, int | Exception) else BASES
        return f".. autoclass:: {module.__name__}.{name}\n   :members:\n{inherited}"
    if inspect.isfunction(value):
        return f".. autofunction:: {module.__name__}.{name}\n"
    home = "radojax.pairs._four" if module is radojax else module.__name__
    return f".. autodata:: {home}.{name}\n   :no-value:\n"


BASES = "   :inherited-members: tuple, BaseEstimator, ClassifierMixin, Regularizer, Solution\n"


def write_reference(app):
    """A page for each topic and module, with every name in its `__all__`."""
    (folder := ROOT / "docs/api").mkdir(exist_ok=True)
    pages = {topic: (radojax, []) for topic in TOPICS}
    for name in radojax.__all__:
        if not inspect.ismodule(getattr(radojax, name)):
            home = HOMES[name]
            pages[next(t for t in TOPICS if home in TOPICS[t])][1].append(name)
    for short in MODULES:
        module = importlib.import_module(f"radojax.{short}")
        pages[short] = (module, module.__all__)
    for page, (module, names) in pages.items():
        title = page if page in TOPICS else module.__name__
        lines = [title, "=" * len(title), ""]
        lines += [] if page in TOPICS else [f".. automodule:: {module.__name__}\n"]
        # What to call comes first, and then the classes that it takes and returns.
        names = sorted(names, key=lambda name: not inspect.isfunction(getattr(module, name)))
        summarised = (name for name in names if callable(getattr(module, name)))
        lines += [f".. currentmodule:: {module.__name__}\n"]
        lines += [".. autosummary::", "   :signatures: none", ""]
        lines += [*(f"   {name}" for name in summarised), ""]
        lines += [entry(module, name) for name in names]
        (folder / f"{file_of(page)}.rst").write_text("\n".join(lines), encoding="utf-8")


def add_contents(app, page, source):
    """The sidebar, which would be raw markup in the README itself."""
    for caption, pages in CONTENTS.items() if page == root_doc else ():
        source[0] += "\n".join(
            ["\n```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
        )


def drop_own_markup(app, what, name, value, options, lines):
    """Bars in a formula's docstring are absolute values, not substitutions."""
    lines[:] = [
        line if ">>>" in line or "`" in line else line.replace("|", r"\|") for line in lines
    ]


def use_public_names(app, what, name, value, options, lines):
    """An attribute's type comes with the private module that defines it."""
    for number, line in enumerate(lines):
        if line.lstrip().startswith(":vartype"):
            line = line.replace("jax.jaxlib._jax.", "jax.")
            lines[number] = re.sub(r"radojax[\w.]*\._\w+\.", "", line)


def skip_internals(app, what, name, value, skip, options):
    """Leaves out the package's own methods, and those that scikit-learn adds to route metadata."""
    is_internal = what == "class" and INTERNAL.fullmatch(name) is not None
    is_internal |= str(getattr(value, "__doc__", "")).startswith("Alias for field")
    return skip or is_internal or name == "get_metadata_routing" or name.endswith("_request")


def add_index(app, error):
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", drop_own_markup)
    app.connect("autodoc-process-docstring", use_public_names, priority=900)
    app.connect("autodoc-skip-member", skip_internals)
    app.connect("build-finished", add_index)
