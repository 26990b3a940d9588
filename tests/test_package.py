"""The package as a whole: its layers, its imports, and the built wheel."""

import ast
import graphlib
import inspect
import os
import pickle
import zipfile

import pytest

import radojax as rj
from tests.helpers import ROOT, run_python

LAYERS = [
    ["_backend", "_io"],
    ["_utils"],
    ["_data", "_tables"],
    ["pairs", "regularizers"],
    ["rados"],
    ["losses"],
    ["_problems", "training"],
    ["objectives"],
    ["solvers"],
    ["boosting"],
    ["verify", "margins"],
    ["privacy", "secure"],
    ["holders"],
    ["site"],
    [
        "__init__",
        "__main__",
        "estimators",
        "plot",
        "datasets",
        "flower",
        "_demo",
        "_drawing",
        "_stored",
        "_inference",
    ],
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(path.relative_to(ROOT) for path in (ROOT / "radojax").rglob("*.py"))


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", SOURCES, ids=str)
def test_imports_point_down_the_layers(path):
    home = path.parts[1].removesuffix(".py")
    at_top = home in LAYERS[-1]
    for package, *rest in imports(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        assert package not in ("cvxpy", "glum", "skglm", "sortedl1", "jaxopt", "statsmodels")
        assert not (package == "jax" and "_src" in rest)
        assert at_top or package not in ("sklearn", "matplotlib")
        if package == "radojax" and rest and rest[0] != home:
            assert at_top or LAYER[rest[0]] < LAYER[home]
            assert not any(part.startswith("_") for part in rest[1:]), "a private module"


def test_no_module_imports_itself_through_others():
    paths = {".".join(p.with_suffix("").parts).removesuffix(".__init__"): p for p in SOURCES}

    def needs(path):
        for parts in imports(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
            yield ".".join(parts if ".".join(parts) in paths else parts[:-1])

    order = graphlib.TopologicalSorter({name: set(needs(path)) for name, path in paths.items()})
    assert set(order.static_order()) >= set(paths)  # A circle raises, and names its modules.


def test_importing_loads_no_heavy_library_and_changes_no_setting():
    code = """
import sys, jax
before = dict(jax.config.values)
from radojax import *
from jax._src import xla_bridge
heavy = {"sklearn", "matplotlib", "pandas", "opendp", "cryptography", "flwr"}
print(bool(heavy & set(sys.modules)), xla_bridge.backends_are_initialized())
print([name for name in before if before[name] != jax.config.values[name]])
"""
    assert run_python("-c", code).split() == ["False", "False", "[]"]


def test_the_demo_runs_from_the_built_wheel(tmp_path):
    run_python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,), (source,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    run_python("-m", "twine", "check", "--strict", wheel, source)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    assert (tmp_path / "site/radojax/py.typed").exists()
    (metadata,) = tmp_path.glob("site/*.dist-info/METADATA")
    assert "Apache-2.0" in (about := metadata.read_text("utf-8")) and "](docs" not in about
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in run_python("-c", "import radojax; print(radojax.__file__)", **options)
    assert "--seed" in run_python("-m", "radojax", "--help", **options)
    lines = run_python("-m", "radojax", "--seed", "3", **options).splitlines()
    assert sum(line.endswith("equal") for line in lines) == 4
    errors = {line[:34].strip(): float(line[34:43]) for line in lines if "%" in line}
    assert len(errors) == 10 and max(errors.values()) < 20
    assert errors["tilted rados, ridge"] == errors["logistic regression on examples"]


@pytest.mark.parametrize(("side", "other"), [("site", "learner"), ("learner", "site")])
def test_the_two_sides_import_nothing_of_each_other(side, other):
    for folder in (side, "protocol"):
        for path in (ROOT / "radojax/holders" / folder).glob("*.py"):
            for parts in imports(ast.parse(path.read_text(encoding="utf-8"))):
                assert parts[:2] != ["radojax", "holders"] or parts[2] in (side, "protocol"), other


def test_a_local_fit_loads_no_module_of_the_studies():
    code = """
import sys, pandas, radojax as rj
frame = pandas.DataFrame({"x": [1.0, 2.0, 3.0, 4.0], "y": [0, 1, 0, 1]})
schema = rj.Schema(numbers=["x"], classes=[0, 1])
rj.estimators.RadoClassifier().fit(frame, "y", schema=schema, formula="log(x)").summary()
rj.fit_examples(frame[["x"]], frame["y"], rj.LOG_EXP), rj.tilted_accept, rj.verify, rj.margins
studies = ("holders", "privacy", "secure", "site", "flower")
print([name for name in sys.modules if name.startswith(tuple(f"radojax.{s}" for s in studies))])
"""
    assert run_python("-c", code).strip() == "[]"


MODULES = [rj, rj.verify, rj.margins, rj.estimators, rj.privacy, rj.secure, rj.site]
CLASSES = [
    value
    for module in MODULES
    for value in map(module.__getattr__ if module is rj else vars(module).get, module.__all__)
    if isinstance(value, type)
]


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_a_public_class_pickles_and_shows_its_source_with_an_example(cls):
    assert pickle.loads(pickle.dumps(cls)) is cls
    assert f"class {cls.__name__}" in inspect.getsource(cls) and ">>>" in inspect.getsource(cls)
