"""What a site and a learner share: the messages, the schema, and the sums and their masks."""

from radojax.holders.protocol._encoding import CellRule, SchemaError, read_columns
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
from radojax.holders.protocol._schema import Schema
from radojax.holders.protocol._terms import (
    MOST_COLUMNS,
    TERM_FIELDS,
    Levels,
    Terms,
    Variable,
    decoded,
    variable,
)
from radojax.holders.protocol._totals import raw_sums
