"""From a table of named columns to a model's matrix: schemas, formulas and their terms.

A local fit and a site's holder both encode their rows here. Start with `_schema.py`.
"""

from radojax._tables._encoding import CellRule, SchemaError, folded, read_columns
from radojax._tables._formula import parse_formula
from radojax._tables._schema import Schema
from radojax._tables._terms import MOST_COLUMNS, Levels, Terms, Variable, decoded, variable
