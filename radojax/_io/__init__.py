"""Reading and writing archives and messages. What is read may be hostile."""

from radojax._io._archive import Archive
from radojax._io._arrays import Field
from radojax._io._exchange import decode_reply, exchange
from radojax._io._wire import MAX_MESSAGE_BYTES, decode, encode, receive, send
