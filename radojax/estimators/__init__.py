"""scikit-learn classifiers, for a local table or across sites.

Start with `_base.py`, which handles classes, weights, scaling and predictions for all three. Each
classifier then supplies `_fit_table`.
"""

from radojax._inference import Summary
from radojax.estimators._boost import RadoBoostClassifier
from radojax.estimators._margin import LqMarginClassifier
from radojax.estimators._rado import RadoClassifier

__all__ = ["LqMarginClassifier", "RadoBoostClassifier", "RadoClassifier", "Summary"]
