"""A site's side: all that touches its rows. It imports nothing of the learner's.

Start with `_holder.py`. A request then passes the policy's rules (`_responder.py`, `_rules.py`) or
is charged to the ledger, is summed (`_exact_sums.py`, `_private_sums.py`), and may be masked.
"""

from radojax.holders.site._holder import Holder
from radojax.holders.site._ledger import BudgetError, Ledger
from radojax.holders.site._masks import Masks
from radojax.holders.site._policy import Policy
from radojax.holders.site._private_sums import PrivateRows
from radojax.holders.site._rows import Rows
