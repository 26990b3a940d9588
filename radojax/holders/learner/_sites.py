"""The learner's view of the holders: one operation, the total of their replies."""

import functools
import os
import secrets
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from radojax._tables import Levels, Schema, Terms
from radojax._utils import frames
from radojax.holders.learner._columns import Columns
from radojax.holders.learner._connection import Connection, HolderError
from radojax.holders.learner._pooled import Pooled, added
from radojax.holders.learner._scheduling import replies_of
from radojax.holders.learner._unmasking import unmasked
from radojax.holders.protocol import (
    PRIVATE,
    HolderLike,
    Message,
    reply_fields,
    stamped,
    term_fields,
)
from radojax.rados import align_columns, read_names


class Sites:
    """Holders, stand-ins for them, published files or releases, with their columns aligned.

    Args:
        names: the order of the columns, if a model has set it.
        columns: those of the table to use: names, or positions if the holders have none.
        terms: a formula's, in place of `columns`.

    Attributes:
        names: the common feature names, once the holders have been met; None if none has any.
        schema: theirs, for the columns in use; None if they have none.
        releases: the private releases, if that is what the holders are.
        release_version: that of their format.
        class_weights: a factor on the rows of each class, or None.
        num_exchanges: how many times the holders have been asked.
    """

    def __init__(
        self,
        holders: Iterable[HolderLike],
        names: Sequence[str] | None = None,
        columns: Iterable[str | int] | None = None,
        terms: Terms | None = None,
    ) -> None:
        if terms is not None and columns is not None:
            raise ValueError("Give columns or a formula, not both.")
        if isinstance(holders, str | os.PathLike | Mapping) or not np.iterable(holders):
            raise TypeError(f"holders must be a list, got {type(holders).__name__}. Pass [holder].")
        self._sites = [Connection(number, holder) for number, holder in enumerate(holders)]
        if not self._sites:
            raise ValueError("holders is empty; pass at least one.")
        seen: dict[Hashable, str] = {}
        for site in self._sites:
            if (first := seen.setdefault(site.identity, site.owner)) != site.owner:
                raise HolderError(f"{site.owner} is {first} again, so its rows would count twice.")
        self.names = None if names is None else read_names(names, len(names))
        self.columns, self.terms = _read_columns(columns), terms
        self.schema: Schema | None = None
        self.releases: list[Message] = []
        self.class_weights: np.ndarray | None = None
        self.num_exchanges, self.release_version, self._is_masked = 0, 0, False
        self._salts: list[str] | None = None

    def __len__(self) -> int:
        return len(self._sites)

    @property
    def num_bytes(self) -> int:
        """The size of all the arrays that went either way."""
        return sum(site.num_bytes for site in self._sites)

    @property
    def width(self) -> int:
        """The number of columns in use."""
        return len(self._sites[0].columns.positions)

    @property
    def num_classes(self) -> int:
        return int(self._sites[0].public["shape"][1])

    @property
    def are_live(self) -> bool:
        """Whether every holder can answer further requests."""
        return all(site.is_live for site in self._sites)

    @property
    def use_every_column(self) -> bool:
        """Whether no holder sums over columns that the learner then leaves out."""
        return all(site.columns.width == self.width for site in self._sites)

    @property
    def levels(self) -> Levels:
        """The levels of each categorical column."""
        return self.schema.categories if self.schema else {}

    @property
    def bounds(self) -> np.ndarray:
        """(2, d): each column's public range, which may be infinite."""
        if self.terms is not None:
            return self.terms.bounds(self.schema.bounds if self.schema else {}, self.levels)
        if self.schema is None:
            return np.outer([-np.inf, np.inf], np.ones(self.width))
        return self.schema.bounds_of(self.names or ())

    @property
    def honest_sites(self) -> int:
        """Among how many sites the noise may be shared: the fewest that any of them trusts."""
        counts = self.announced("honest_sites")
        return max(min(map(int, counts)), 1) if self._is_masked and len(counts) == len(self) else 1

    def announced(self, name: str) -> list[np.ndarray]:
        """A public field, from each holder that gave it."""
        return [site.public[name].item() for site in self._sites if name in site.public]

    def classes(self, summary: Pooled | None) -> np.ndarray:
        """The labels as the holders write them; −1 and 1 if they differ or do not say."""
        if self.schema is not None:
            return np.array(self.schema.classes)
        if summary is None or any(self.announced("signed")):
            return np.array([-1, 1])
        return np.array([0, 1], bool if all(self.announced("boolean")) else int)

    def greet(self, kind: str, fields: Mapping[str, ArrayLike | None]) -> Message:
        """Opens the conversation, and aligns the columns. Returns the greeting's `total`."""
        request = self._request(kind, fields)
        replies = self._ask(request)
        self._align()
        if any("sigma" in reply for reply in replies):
            self._keep_releases(replies)
            return {}
        self._is_masked = "roster" in replies[0]
        self._require_one_roster(replies)
        if self._is_masked:
            in_order = sorted(replies, key=lambda reply: str(reply["site"]))
            self._salts = [str(reply["salt"]) for reply in in_order]
            return self.total(kind, fields) if reply_fields(request) else {}
        return self._added(request, replies)

    def total(
        self,
        kind: str,
        fields: Mapping[str, ArrayLike | None],
        keys: np.ndarray | None = None,
    ) -> Message:
        """The sums of all the holders' replies. `keys` has one for each, for their samplers."""
        request = self._request(kind, fields)
        replies = self._ask(request, keys)
        self._require_one_roster(replies)
        return self._added(request, replies)

    def _request(self, kind: str, fields: Mapping[str, ArrayLike | None]) -> Message:
        common = {"kind": kind, "nonce": secrets.token_hex(16), "salts": self._salts}
        rows = {"columns": self.columns, "class_weights": self.class_weights}
        terms = term_fields(self.terms) if self.terms else {}
        return stamped({**common, **rows, **terms, **fields})

    def _ask(self, request: Message, keys: np.ndarray | None = None) -> list[Message]:
        def ask(number: int) -> Message:
            own = {} if keys is None else {"key": keys[number]}
            return self._sites[number].ask(request | own)

        self.num_exchanges += 1
        return replies_of(ask, [site.local_shape for site in self._sites])

    def _added(self, request: Message, replies: list[Message]) -> Message:
        first, wanted = self._sites[0], reply_fields(request)
        if not self._is_masked:
            parts = (
                site.columns.gathered(reply, wanted, site.num_scores(request))
                for site, reply in zip(self._sites, replies, strict=True)
            )
            return functools.reduce(functools.partial(added, fields=wanted), parts)
        if (total := unmasked(replies, wanted, first.lengths(request))) is None:
            raise HolderError(
                "The masks did not cancel, so some holder answered another request, has other "
                "columns, sent a damaged reply, or has a sum too large for secure sums. For the "
                "last, rescale the features."
            )
        return first.columns.gathered(total, wanted, first.num_scores(request))

    def _align(self) -> None:
        first = self._sites[0]
        for site in self._sites[1:]:
            if first.schema is not None and site.schema is not None:
                if difference := first.schema.difference(site.schema):
                    raise HolderError(
                        f"The schema of {site.owner} differs from that of {first.owner}: "
                        f"{difference}."
                    )
            elif first.schema is not site.schema:
                has, lacks = (first, site) if site.schema is None else (site, first)
                raise HolderError(f"{has.owner} has a schema, but {lacks.owner} has none.")
        self.schema = first.schema
        wanted = self.columns
        if self.schema is not None and wanted is not None:
            self.schema = self.schema.select(wanted)
            wanted = self.schema.names
        if self.terms is not None:
            wanted = self.terms.names(self.levels)
            if self.schema is not None and self.terms.columns:
                self.schema = self.schema.select(self.terms.columns)
        owners = ["the model", *(site.owner for site in self._sites)]
        offered = [self._offered(site, wanted) for site in self._sites]
        preferred = first.public.get("table_order", wanted)
        own = self.names or (None if preferred is None else tuple(map(str, preferred)))
        if own is not None and self.names is None:
            owners[0] = first.owner
        try:
            names, (_, *orders) = align_columns([own, *(names for names, _ in offered)], owners)
        except ValueError as error:
            raise HolderError(str(error)) from None
        self.names = names
        for site, (_, positions), order in zip(self._sites, offered, orders, strict=True):
            site.columns = Columns(positions[order], int(site.public["shape"][0]))
            if len(positions) != self.width:
                raise HolderError(
                    f"{site.owner} has {len(positions)} columns, but {first.owner} has "
                    f"{self.width}."
                )

    def _offered(
        self, site: Connection, wanted: tuple[str, ...] | None
    ) -> tuple[frames.Names, np.ndarray]:
        """The names of a site's columns that are in use, and where they are in its sums."""
        names, width = site.names, int(site.public["shape"][0])
        if wanted is None:
            return names, np.arange(width)
        names = names or frames.numbered(width)
        if offending := [name for name in wanted if name not in names]:
            raise HolderError(f"{site.owner} has no columns {offending}.")
        return tuple(wanted), np.array([names.index(name) for name in wanted])

    def _require_one_roster(self, replies: list[Message]) -> None:
        first = self._sites[0]
        for site, reply in zip(self._sites, replies, strict=True):
            if ("roster" in reply) != self._is_masked:
                raise HolderError(f"Of {first.owner} and {site.owner}, only one masks its replies.")
            if self._is_masked and not np.array_equal(reply["roster"], replies[0]["roster"]):
                raise HolderError(f"The roster of {site.owner} differs from that of {first.owner}.")
        if self._is_masked:
            present = [str(reply["site"]) for reply in replies]
            roster = replies[0]["roster"].tolist()
            if sorted(present) != roster:
                missing = [f"{key[:12]}…" for key in roster if key not in present]
                raise HolderError(
                    f"Every site on the roster must answer, once. Missing are the keys {missing}."
                )

    def _keep_releases(self, replies: list[Message]) -> None:
        private = [
            site for site, reply in zip(self._sites, replies, strict=True) if "sigma" in reply
        ]
        if len(private) < len(self):
            raise HolderError(
                f"{private[0].owner} is a private release, whose rows were weighted, but some "
                "others are not, so their sums do not add. Publish every site's with the same kind "
                "of budget."
            )
        first, self.release_version = private[0], private[0].release_version
        for site, reply in zip(private, replies, strict=True):
            self.releases.append(release := site.columns.gathered(reply, PRIVATE))
            if site.release_version != first.release_version:
                raise HolderError(
                    f"{site.owner} is a private release of version {site.release_version}, and "
                    f"{first.owner} of version {first.release_version}. Their sums mean different "
                    "things, and do not add."
                )
            if not all(
                np.array_equal(release[k], self.releases[0][k]) for k in ("center", "scale")
            ):
                raise HolderError(
                    f"{site.owner} was released with another center or scale than {first.owner}, "
                    "so their sums do not add. Every site must use the same public ones."
                )


def _read_columns(columns: Iterable[str | int] | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = () if isinstance(columns, str) or not np.iterable(columns) else tuple(map(str, columns))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"columns must be a list of different column names, got {columns!r}.")
    return names


def pooled(totals: Message) -> Pooled:
    """The summary of all the rows, from the totals of a greeting."""
    try:
        return Pooled.of(totals)
    except ValueError as error:
        raise HolderError(f"The total of the holders' messages is malformed: {error}") from None
