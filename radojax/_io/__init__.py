"""Reading and writing archives and messages. What is read may be hostile.

Start with `_arrays.py`, which reads an .npz archive safely. `_archive.py` adds a format's name and
version for files, `_wire.py` frames messages, and `_exchange.py` sends one to a site.
"""

from radojax._io._archive import Archive
from radojax._io._arrays import Field
from radojax._io._exchange import decode_reply, exchange
from radojax._io._wire import MAX_MESSAGE_BYTES, decode, encode, receive, send
