"""Starting a site: what it finds out before it listens, which is all that `--check` does."""

import contextlib
import os
import pathlib
import signal
import stat
import sys
import threading
import warnings

from radojax.holders import Holder
from radojax.site._server import listening, serve
from radojax.site._settings import Settings
from radojax.site._table import load_holder

_UNDECIDED = """\
{path} must say whether this site trusts the learner. Add one of these.

To give exact answers, put this above any [table]. A learner who probes them can recover every row,
whatever the policy, so do it only for a learner whom you would trust with the rows:

    trust_learner = true

To give only differentially private answers, which hold against anyone, put this under [policy]:

    epsilon = 1.0
    delta = 1e-6"""


def run(path: str | os.PathLike[str], *, check_only: bool = False) -> None:
    """Serves the site that a TOML file describes, until it is interrupted or terminated.

    With `check_only`, it reads the settings and the table, reports on them, and stops.

    Example:
        >>> rj.site.run("site.toml")  # doctest: +SKIP
    """
    settings, holder = _start_up(path, check_only)
    if check_only:
        print("{:,} rows, {:,} dropped.".format(*holder.num_rows))
        return
    with listening(settings) as listener, contextlib.suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        used, dropped = holder.num_rows
        address = listener.getsockname()
        print(f"{used:,} rows, {dropped:,} dropped. Listening on {address}", flush=True)
        serve(listener, holder, settings.max_message_bytes)


def _start_up(path: str | os.PathLike[str], check_only: bool) -> tuple[Settings, Holder]:
    """Reads the settings, the table and the ledger. Warnings go to standard error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        settings = Settings.read(path)
        if settings.policy.epsilon is None and not settings.trust_learner:
            raise ValueError(_UNDECIDED.format(path=path))
        ledger = settings.folder / settings.ledger
        _check_socket(settings)
        if not os.access(ledger if ledger.exists() else ledger.parent, os.W_OK):
            raise ValueError(f"The ledger {ledger} cannot be written. Check its folder.")
        holder = load_holder(settings, with_ledger=ledger.exists() or not check_only, tell=print)
        _check_policy(holder, check_only)
        for file, bits, verb in (
            (settings.folder / settings.table, stat.S_IRGRP | stat.S_IROTH, "read"),
            (pathlib.Path(path), stat.S_IWGRP | stat.S_IWOTH, "write"),
            (ledger, stat.S_IWGRP | stat.S_IWOTH, "write"),
        ):
            if file.exists() and file.stat().st_mode & bits:
                warnings.warn(f"Others can {verb} {file}. Run: chmod 600 {file}", stacklevel=2)
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
    return settings, holder


def _check_socket(settings: Settings) -> None:
    import grp

    folder = (settings.folder / settings.socket).parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"The socket's folder {folder} is missing or cannot be written. Make it.")
    if (mode := folder.stat().st_mode) & stat.S_IWOTH and not mode & stat.S_ISVTX:
        raise ValueError(
            f"Anyone could replace a socket in {folder}. Set socket to another folder."
        )
    if settings.socket_group is not None:
        try:
            grp.getgrnam(settings.socket_group)
        except KeyError:
            raise ValueError(
                f"socket_group: there is no group {settings.socket_group!r}."
            ) from None


def _check_policy(holder: Holder, check_only: bool) -> None:
    for what, describing in (("an exact fit", False), ("a description", True)):
        try:
            holder.check_own_rules(describing=describing)
        except ValueError as error:
            # This is said to the owner, who may know which level it is.
            cause = " ".join([str(error), *getattr(error, "__notes__", [])])
            message = f"This site would refuse {what} of all its columns: {cause}"
            if check_only and "min_examples" in message:  # No choice of columns gets round that.
                raise ValueError(message) from None
            warnings.warn(message, stacklevel=2)
