"""What a site and a learner share: the messages, the schema, and the sums and their masks."""

from radojax.holders.protocol._encoding import SchemaError
from radojax.holders.protocol._masks import Masks, masked_length, num_limbs, unmasked
from radojax.holders.protocol._messages import (
    ENVELOPE,
    EXCHANGES,
    GREETINGS,
    MASKED,
    MULTINOMIAL,
    PRIVATE,
    PRIVATE_FILE,
    PUBLIC,
    SUMMARY_FILE,
    VERSION,
    VERSION_1_REPLIES,
    Fields,
    Message,
    check_known,
    checked,
    reply_fields,
    stamped,
    version_of,
)
from radojax.holders.protocol._schema import Schema
from radojax.holders.protocol._totals import as_sums
