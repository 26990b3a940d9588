"""A site's own rules on what it answers."""

import dataclasses
from typing import cast

from radojax._backend import assign
from radojax._utils import checks
from radojax.privacy import Spent

# Private answers skip the rules on rows, since a refusal would itself depend on the rows. A huge ε
# would then bypass those rules, so a policy that sets no cap gets this one.
_DEFAULT_CAP = Spent(10.0, 1e-6)


class PolicyError(ValueError):
    """A refusal. It names the rule and the column, and quotes no count or value.

    What only the site's owner may know, such as which level is small, is in the error's notes.
    """

    def __init__(self, rule: str, reason: str = "") -> None:
        super().__init__(f"its policy's rule {rule} refuses this: {reason}." if reason else rule)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    """Rules that no request can change. They stop accidents, and carry no formal guarantee.

    Rows of unequal weight count as (Σ w)²/Σ w² rows, so no weight can single a few of them out.

    Args:
        min_examples: the fewest rows that an exact answer may sum over.
        min_cell: the fewest rows in a class, in a level, on either side of a two-valued column, or
            of one class in a bin of scores, in a cell of a product or among a column's non-zero
            values. None at all is fine. Above 1, it also refuses columns that single out a row.
        max_parameter_share: the most parameters that a model may have for each row.
        epsilon: with `delta`, a cap on all the private answers together. Exact ones are refused.
        delta: see `epsilon`.
        honest_sites: how many sites of its group, itself included, it trusts to add their shares
            of the noise and keep them secret. Above 1 it needs `epsilon`, and a larger group.
        allow_terms: whether a formula may ask for more than a sum of the table's own columns.

    Example:
        >>> holder = rj.Holder(np.arange(20.0)[:, None], np.arange(20) < 2)
        >>> holder.release()
        Traceback (most recent call last):
        radojax...PolicyError: its policy's rule min_cell refuses this: ...
    """

    min_examples: int = 10
    min_cell: int = 3
    max_parameter_share: float = 0.33
    epsilon: float | None = None
    delta: float | None = None
    honest_sites: int = 1
    allow_terms: bool = True

    def __post_init__(self) -> None:
        names = ("min_examples", "min_cell", "honest_sites")
        counts = {name: checks.count(name, getattr(self, name)) for name in names}
        share = checks.scalar(
            "max_parameter_share", self.max_parameter_share, "positive", lambda s: s > 0
        )
        assign(self, **counts, max_parameter_share=share)
        checks.flag("allow_terms", self.allow_terms)
        if (self.epsilon is None) != (self.delta is None):
            raise ValueError("A cap on privacy loss needs both epsilon and delta.")
        if self.honest_sites > 1 and self.epsilon is None:
            raise ValueError("honest_sites above 1 needs a cap: give epsilon and delta.")
        if self.epsilon is not None:
            epsilon = checks.positive("epsilon", self.epsilon)
            assign(self, epsilon=epsilon, delta=checks.fraction("delta", cast(float, self.delta)))

    @property
    def cap(self) -> Spent:
        """What all the private answers together may disclose."""
        return _DEFAULT_CAP if self.epsilon is None else Spent(self.epsilon, self.delta)  # type: ignore[arg-type]
