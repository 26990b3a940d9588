"""A site's TOML file."""

import dataclasses
import os
import pathlib
import tomllib
from collections.abc import Sequence
from types import UnionType
from typing import Self

from radojax._io import MAX_MESSAGE_BYTES
from radojax._tables import Levels, Schema
from radojax._utils import Label, checks
from radojax.holders import Policy
from radojax.secure import Group, SiteKey

# What the file may hold, for the keys that are not text.
_TYPES: dict[str, type | UnionType] = {
    "schema": str | dict,
    "policy": dict,
    "roster": list,
    "gaps": list,
    "allow_two": bool,
    "trust_learner": bool,
    "max_message_bytes": int,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The file's keys, which the manual explains. Paths start from its folder."""

    folder: pathlib.Path
    table: str
    label: str
    schema: Schema
    weights: str | None = None
    socket: str = "site.sock"
    socket_group: str | None = None
    ledger: str = "ledger.jsonl"
    policy: Policy
    key: str | None = None
    roster: Sequence[str] = ()
    allow_two: bool = False
    trust_learner: bool = False
    max_message_bytes: int = MAX_MESSAGE_BYTES
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    gaps: Sequence[Label] = ("", "NA")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """A key that is unknown is an error, since a misspelt rule would otherwise be no rule."""
        path = pathlib.Path(path)
        try:
            given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            _require_known(given, cls, "key")
            for name, value in given.items():
                if not isinstance(value, _TYPES.get(name, str)):
                    raise ValueError(f"{name} cannot be {value!r}.")
            if missing := [name for name in ("table", "label", "schema") if name not in given]:
                raise ValueError(f"it must set {', '.join(missing)}.")
            if ("key" in given) != ("roster" in given):
                raise ValueError("secure sums need both key and roster.")
            checks.count("max_message_bytes", given.get("max_message_bytes", MAX_MESSAGE_BYTES))
            for name in ("separator", "decimal"):
                if name in given and len(given[name]) != 1:
                    raise ValueError(f"{name} must be one character.")
            schema, policy = given.pop("schema"), given.pop("policy", {})
            if isinstance(schema, dict):
                _require_known(schema, Schema, "key of the schema")
            _require_known(policy, Policy, "rule of the policy")
            schema = (
                Schema(**schema) if isinstance(schema, dict) else Schema.load(path.parent / schema)
            )
            return cls(folder=path.parent, schema=schema, policy=Policy(**policy), **given)
        except (TypeError, ValueError) as error:
            raise ValueError(f"In {path}: {error}") from None

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns that are read."""
        return [*self.schema.columns, self.label, *filter(None, [self.weights])]

    @property
    def levels(self) -> Levels:
        """The values of the categorical columns and of the label. Other columns hold numbers."""
        values = {name: list(self.schema.values_of(name)) for name in self.schema.categories}
        return {**values, self.label: self.schema.classes}

    def group(self) -> Group | None:
        """The site's place in secure sums, if it has a key."""
        if self.key is None:
            return None
        return Group(SiteKey.load(self.folder / self.key), self.roster, allow_two=self.allow_two)


def _require_known(given: dict[str, object], kind: type, noun: str) -> None:
    known = [field.name for field in dataclasses.fields(kind) if field.name != "folder"]
    if offending := [name for name in given if name not in known]:
        raise ValueError(f"{offending[0]!r} is no {noun}. These are: {', '.join(known)}.")
