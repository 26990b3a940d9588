"""With no command, verifies the loss equivalences and trains from rados on a small table."""

import argparse
import sys
from collections.abc import Sequence

from radojax import _demo, secure, site


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(prog="python -m radojax", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="seeds the demo's split and rados")
    commands = parser.add_subparsers(dest="command")
    serve = commands.add_parser("site", help="answer a study's requests, on a Unix socket")
    serve.add_argument("file", help="the site's settings, in TOML")
    serve.add_argument("--check", action="store_true", help="read everything, report, and stop")
    key = commands.add_parser("key", help="make a key for secure sums, and print its public part")
    key.add_argument("file", help="a new file, which only its owner will be able to read")
    given = parser.parse_args(arguments)
    if given.command is None:
        if not 0 <= given.seed < 2**32:
            parser.error(f"--seed must be from 0 to {2**32 - 1}, got {given.seed}")
        return 0 if _demo.run(given.seed) else 1
    try:
        if given.command == "key":
            (made := secure.SiteKey.generate()).save(given.file)
            print(made.public)
        else:
            site.run(given.file, check_only=given.check)
    except (ImportError, OSError, ValueError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
