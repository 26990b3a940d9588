"""The process that a site starts and owns: `python -m radojax site site.toml`.

It holds the rows, the policy, the key and the ledger, and listens on a Unix socket alone. Whatever
brings the network only relays messages to it.
"""

from radojax.site._server import run
from radojax.site._wire import MAX_MESSAGE_BYTES
from radojax.site._wire import Client
from radojax.site._wire import decode_reply
from radojax.site._wire import encode
from radojax.site._wire import exchange

__all__ = ["Client", "run"]
