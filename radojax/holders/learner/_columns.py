"""Moving messages between the learner's order of the columns and a site's."""

from typing import NamedTuple

import numpy as np

from radojax.holders.protocol import Fields, Message


class Columns(NamedTuple):
    """Where the learner's columns are among the `width` of one site."""

    positions: np.ndarray
    width: int

    def gathered(self, message: Message, fields: Fields, num_scores: int = 1) -> Message:
        """A site's message in the learner's columns."""
        return self._moved(message, fields, num_scores, to_site=False)

    def scattered(self, message: Message, fields: Fields, num_scores: int = 1) -> Message:
        """The learner's message in the site's columns, with zeros for any that it does not use."""
        return self._moved(message, fields, num_scores, to_site=True)

    def _moved(self, message: Message, fields: Fields, num_scores: int, to_site: bool) -> Message:
        result, d = dict(message), len(self.positions)
        if d == self.width and (self.positions == np.arange(d)).all():
            return result
        for written, axes in fields.items():
            name = written.rstrip("?")
            for axis, letter in enumerate(axes if name in result else ""):
                if letter not in "dw":
                    continue
                values = np.moveaxis(result[name], axis, 0)
                count = num_scores if letter == "w" else 1
                extra = len(values) // count - (d if to_site else self.width)
                places = np.append(self.positions, self.width + np.arange(extra))
                index = (count * places[:, None] + np.arange(count)).ravel()
                if to_site:
                    moved = np.zeros(
                        (count * (self.width + extra), *values.shape[1:]), values.dtype
                    )
                    moved[index] = values
                result[name] = np.moveaxis(moved if to_site else values[index], 0, axis)
        return result
