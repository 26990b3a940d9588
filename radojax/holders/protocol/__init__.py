"""What a site and a learner share: the messages, and the files that hold one."""

from radojax.holders.protocol._files import PRIVATE, PRIVATE_FILE, SUMMARY_FILE
from radojax.holders.protocol._messages import (
    ENVELOPE,
    KINDS,
    MEMBER,
    MULTINOMIAL,
    PUBLIC,
    TENTHS,
    VERSION,
    Fields,
    Message,
    Request,
    checked,
    num_limbs,
    reply_fields,
    stamped,
    version_of,
    width_of,
)
from radojax.holders.protocol._older import (
    VERSION_1_REPLIES,
    from_version_1,
    require_answerable,
    supports,
    to_version_1,
)
from radojax.holders.protocol._term_fields import TERM_FIELDS, term_fields
from radojax.holders.protocol._totals import raw_sums
