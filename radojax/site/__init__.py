"""The process that a site starts and owns: `python -m radojax site site.toml`.

It holds the rows, the policy, the key and the ledger, and listens on a Unix socket alone. Whatever
brings the network only relays messages to it.
"""

from radojax.site._client import Client
from radojax.site._start import run

__all__ = ["Client", "run"]
