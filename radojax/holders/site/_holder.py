"""A site's side of the conversation."""

import os
from collections.abc import Hashable, Mapping

import numpy as np

from radojax._backend import JAX, Attributes
from radojax._data import is_sparse
from radojax._tables import Schema
from radojax._utils import Data, checks, choose_backend
from radojax.holders.protocol import (
    PRIVATE_FILE,
    SUMMARY_FILE,
    Message,
    Reply,
    Request,
    raw_sums,
    reply_fields,
    stamped,
    summary_release,
)
from radojax.holders.site._exact_sums import Sampling
from radojax.holders.site._ledger import Ledger
from radojax.holders.site._masks import Masks
from radojax.holders.site._policy import Policy
from radojax.holders.site._private_sums import as_floats, private_release
from radojax.holders.site._reading import read_rows, warn_of_values_out_of_bounds
from radojax.holders.site._responder import Responder
from radojax.holders.site._rows import Rows
from radojax.holders.site._rules import (
    require_allowed_terms,
    require_count,
    require_enough_rows,
    require_exact_answers,
)
from radojax.privacy import Budget, Spent, concentrated_budget, public_scaling
from radojax.secure import Group


class _Default(int):
    """A number that the caller did not give."""


_MIN_EXAMPLES, _DEFAULT_POLICY = _Default(10), Policy()


def _trusted_sites(policy: Policy | None, group: Group | None) -> int:
    """The number of sites that share the noise, checked against the size of the group.

    A share of the noise is safe only under masks, and each site can subtract its own share.
    """
    count = policy.honest_sites if policy else 1
    if count > 1 and (group is None or count >= len(group.roster)):
        raise ValueError(f"honest_sites = {count} needs secure=Group(...) of more sites than that.")
    return count


class Holder:
    """One site's rows. It answers a learner's requests with sums over them.

    Requests and replies are dicts of NumPy arrays, so any transport can carry them. Exact answers
    have no formal privacy guarantee, and a hostile learner can choose requests that single out an
    example. float32 rows are computed in float32 and all others in float64, whatever JAX's setting.

    Args:
        X: (m, d) features, dense or sparse. A frame's column names go with the replies. With a
            schema, the site's frame as it is.
        y: (m,) labels: ±1, 0/1 or booleans. One class alone is fine. With a schema, its classes, or
            the name of the column that holds them.
        sample_weight: (m,); a weight of k is k copies of the row. With a schema, it may be the
            name of a column.
        min_examples: with fewer rows than this, it gives no exact answer. A policy's own rule
            replaces the default; of two that are given, the stricter holds.
        name: what the learner's errors call it, beside its number.
        schema: the study's columns, levels and classes.
        policy: the site's own rules; by default `Policy()`. With None there are none, and
            ordinary calls can disclose rows.
        secure: masks every answer, so that the learner can read only the total of the group's.
        ledger: a file in which to record every request and the privacy spent, before each reply.
        backend: as in `fit_examples`. Sampled rados are drawn on JAX.

    Example:
        >>> holder = rj.Holder(np.arange(12.0)[:, None], np.arange(12) % 2)
        >>> print(holder.release()["mean"])
        [5.5]
    """

    def __init__(
        self,
        X: Data,
        y: Data,
        *,
        sample_weight: Data | None = None,
        min_examples: int = _MIN_EXAMPLES,
        name: str | None = None,
        schema: Schema | None = None,
        policy: Policy | None = _DEFAULT_POLICY,
        secure: Group | None = None,
        ledger: str | os.PathLike[str] | None = None,
        backend: str = "auto",
    ) -> None:
        for role, value, kind in (("policy", policy, Policy), ("secure", secure, Group)):
            if not (value is None or isinstance(value, kind)):
                raise TypeError(f"{role} must be a {kind.__name__}, got {type(value).__name__}.")
        if policy is not None and min_examples is _MIN_EXAMPLES:
            min_examples = min(min_examples, policy.min_examples)
        self.min_examples, self.name = checks.count("min_examples", min_examples), name
        self.backend = "jax" if choose_backend(backend, X, y, sample_weight) is JAX else backend
        self._rows = read_rows(X, y, sample_weight, schema)
        if policy is None or policy.epsilon is None:
            warn_of_values_out_of_bounds(self._rows)
        self._policy, self._masks = policy, None if secure is None else Masks(secure)
        self._honest_sites = _trusted_sites(policy, secure)
        self._ledger = Ledger(policy.cap if policy else None, ledger)
        self._responders: dict[Hashable, Responder] = {}

    @property
    def schema(self) -> Schema | None:
        """The schema that its rows were encoded by."""
        return self._rows.schema

    @property
    def num_rows(self) -> tuple[int, int]:
        """How many rows it holds, and how many the schema dropped."""
        return len(self._rows.labels), self._rows.num_dropped

    @property
    def local_shape(self) -> tuple[int, int] | None:
        """The rows' shape if NumPy sums them, for a learner in this process to plan threads."""
        return None if self.backend == "jax" else self._rows.X.shape

    @property
    def spent(self) -> Spent:
        """The (ε, δ) that its private answers have used up; at the cap's δ, under a policy."""
        return self._ledger.spent(self._policy.cap.delta if self._policy else None)

    @spent.setter
    def spent(self, value: Spent) -> None:
        self._ledger.releases = Spent(*value)

    def __getstate__(self) -> Attributes:
        return {**vars(self), "_responders": {}}

    def answer(self, request: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The reply to one request. The manual lists the kinds of request and their fields."""
        try:
            return self._answer(Request(request, self._rows.num_classes))
        except ValueError as error:
            self.note_refusal(str(error))
            if isinstance(error, checks.RoomError):
                raise ValueError(error.without_size) from None
            raise

    def check_own_rules(self, *, describing: bool = False) -> None:
        """Raises any refusal that an exact fit or a description of every column would get."""
        if self._policy is None or self._policy.epsilon is None:
            request = self._own_summary_request()
            if describing:
                ones = np.ones(self._rows.X.shape[1])
                fields = {
                    "kind": "characteristics",
                    "nonce": "own",
                    "center": ones,
                    "factors": ones,
                }
                request = Request(stamped(fields), self._rows.num_classes)
            Responder(self._rows, self.backend, self._policy).admit(request, self.min_examples)

    def _own_summary_request(self) -> Request:
        return Request(stamped({"kind": "summary", "nonce": "own"}), self._rows.num_classes)

    def note_refusal(self, reason: str) -> None:
        """Records in the ledger a request that got no answer, such as one that was unreadable."""
        self._ledger.note(refused=reason[:200])

    def _answer(self, request: Request) -> Message:
        self._ledger.note(kind=request.name)
        if request.kind.is_private:
            self._require_private()
            if not 1 <= request.get("honest_sites", 1) <= self._honest_sites:
                raise ValueError(
                    "its policy's rule honest_sites refuses so small a share of noise."
                )
            self._ledger.require_room(float(request["rho"]))
        elif self._policy is not None:
            require_exact_answers(self._policy)
        # Checked first, so that no other error describes a tiny table.
        if not request.kind.is_private:
            self._require_enough_rows()
        responder, masks = self._responder(request), self._masks
        key = request.pop("key", None)  # Each site gets its own, so the masks must not bind it.
        hides_rows = bool(masks or self._policy)
        rows = responder.rows
        reply: Reply = {"nonce": request.get("nonce")}
        if request.num_features not in (None, rows.X.shape[1]):
            raise ValueError(f"the message is malformed: there are {rows.X.shape[1]} columns.")
        if request.kind.greets:
            reply |= self._public(rows)
            if not request.kind.is_private:  # One row can change it, so no private answer has it.
                reply["signed"] = rows.coding[0] < 0
        if masks is not None:
            if request.kind.greets and "salts" not in request:
                return stamped(reply | masks.introduction())
            masks.claim(request)
        if not request.kind.is_private:
            sums = responder.exact(request, self.min_examples, Sampling(key, hides_rows))
        else:
            sums = responder.private(request, self._ledger) if request.kind.reply else {}
            sums = as_floats(sums) if masks is None else sums
        sums = raw_sums(sums) if "mean" in sums else sums
        sums = {name: np.asarray(sums[name]) for name in reply_fields(request)}
        if masks is not None:
            sums = masks.applied(request, sums, repr((rows.names, rows.X.shape[1])))
        return stamped(reply | sums)

    def _require_enough_rows(self) -> None:
        if self._policy is not None:
            require_enough_rows(self._policy, self._rows.row_weights())
        require_count(self._rows.row_weights(), self.min_examples)

    def _responder(self, request: Request) -> Responder:
        columns = tuple(request["columns"].tolist()) if "columns" in request else None
        terms, is_private = request.terms, request.kind.is_private
        if (responder := self._responders.get(key := (columns, terms, is_private))) is None:
            if terms is not None and self._policy is not None:
                require_allowed_terms(self._policy, terms)
            rows = self._rows if terms is None else self._rows.with_terms(terms, is_private)
            # Masked sums are added as they come, so every site must put them in one order.
            rows = rows.with_columns(None if terms else columns, self._masks is not None)
            self._responders = {key: (responder := Responder(rows, self.backend, self._policy))}
        return responder

    def _public(self, rows: Rows) -> Reply:
        """What a greeting says that depends on no row."""
        return {
            "shape": (rows.X.shape[1], rows.num_classes),
            "feature_names": rows.names,
            "table_order": rows.table_order,
            "schema": rows.schema and rows.schema.to_text(),
            "precision": rows.X.dtype.name,
            "sparse": is_sparse(rows.X),
            "honest_sites": self._honest_sites,
            "weighted": rows.weights is not None,
            "boolean": rows.coding.dtype == bool,
            "smallest_cell": self._policy.min_cell if self._policy else 1,
        }

    def _require_private(self) -> None:
        if self._rows.weights is not None:
            raise ValueError(
                "A private answer takes no sample_weight, since a weight would multiply what one "
                "example can change. Make a Holder without it."
            )
        self._require_two_classes()

    def _require_two_classes(self) -> None:
        if self._rows.num_classes > 2:
            raise ValueError("One message, and any private answer, is for two classes only.")

    def release(self, *, privacy: Budget | None = None) -> dict[str, np.ndarray]:
        """The one message that the square loss needs, which `fit_holders` takes as a holder.

        It is the site's own act, so it is never masked. The policy applies.

        Args:
            privacy: makes it differentially private, and adds to `spent`. It needs the `privacy`
                extra, takes no sample weights, and ignores the rules on rows, since a refusal would
                depend on the rows.
        """
        rows = self._rows
        if privacy is None:
            self._require_two_classes()
            self._ledger.note(kind="release")
            if self._policy is not None:
                require_exact_answers(self._policy)
            request = self._own_summary_request()
            sums = Responder(rows, self.backend, self._policy).exact(request, self.min_examples)
            return summary_release(self._public(rows) | sums)
        self._require_private()
        scaling, d = public_scaling(privacy, rows.names, rows.bounds()), rows.X.shape[1]
        checks.require_room(f"A release of {d:,} features", (d + 1, d + 1), np.int64, "Use fewer.")
        rho = concentrated_budget(privacy.epsilon, privacy.delta)
        self._ledger.charge(rho, privacy.delta, privacy.epsilon)
        noisy = private_release(rows.X, rows.signs(), rows.bounds(), privacy, *scaling)
        about = {"feature_names": rows.names, "schema": rows.schema and rows.schema.to_text()}
        return stamped(noisy | about, PRIVATE_FILE.version)

    def publish(self, path: str | os.PathLike[str], *, privacy: Budget | None = None) -> None:
        """Writes `release` to exactly `path`, atomically, in float64 and with no pickle."""
        file = SUMMARY_FILE if privacy is None else PRIVATE_FILE
        file.save(path, lambda: self.release(privacy=privacy))
