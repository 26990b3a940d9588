"""scikit-learn classifiers, for rows at hand or with holders."""

from radojax._inference import Summary
from radojax.estimators._boost import RadoBoostClassifier
from radojax.estimators._margin import LqMarginClassifier
from radojax.estimators._rado import RadoClassifier

__all__ = ["LqMarginClassifier", "RadoBoostClassifier", "RadoClassifier", "Summary"]
