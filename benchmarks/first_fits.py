"""Each fit in the README and the guide to rados, as a reader meets it in a new process."""

import contextlib
import functools
import io
import os
import re
import tempfile

import harness
import jax

import radojax as rj
from radojax._backend import is_tracing
from radojax.estimators import RadoClassifier

PAGES = ("README.md", "docs/guides/rados.md")


def times_of(page):
    """The name and the seconds of each fit that the page calls outside `jit`."""
    found, running = [], []

    def timed(function):
        @functools.wraps(function)
        def call(*arguments, **options):
            if running or is_tracing():
                return function(*arguments, **options)
            jax.block_until_ready(arguments)
            running.append(function)
            seconds, result = harness.once(lambda: function(*arguments, **options))
            found.append((running.pop().__qualname__, seconds))
            return result

        return call

    for owner in (rj, RadoClassifier):
        for name in filter(lambda name: name.split("_")[0] == "fit", dir(owner)):
            setattr(owner, name, timed(getattr(owner, name)))
    code = re.findall(r"```python\n(.*?)```", (harness.ROOT / page).read_text("utf-8"), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        os.chdir(folder)
        exec("\n".join(code), {})
    return found


if __name__ == "__main__":
    print(harness.isolated(harness.machine), end="\n\n")
    rows = [
        [page, name, harness.duration(seconds)]
        for page in PAGES
        for name, seconds in harness.isolated(times_of, page)
    ]
    harness.print_table(["page", "fit", "time"], rows)
