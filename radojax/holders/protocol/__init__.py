"""What a site and a learner share: the messages, and the files that hold one.

Start with `_messages.py`, whose table lists every kind of request with the fields of its reply.
"""

from radojax.holders.protocol._files import (
    PRIVATE,
    PRIVATE_FILE,
    SUMMARY_FILE,
    read_summary,
    summary_release,
)
from radojax.holders.protocol._messages import (
    ENVELOPE,
    KINDS,
    MEMBER,
    MULTINOMIAL,
    PUBLIC,
    SIDES,
    TENTHS,
    VERSION,
    Answering,
    Fields,
    HolderLike,
    Message,
    Reply,
    Request,
    checked,
    num_limbs,
    reply_fields,
    require_version,
    stamped,
    width_of,
)
from radojax.holders.protocol._term_fields import TERM_FIELDS, term_fields
from radojax.holders.protocol._totals import raw_sums
