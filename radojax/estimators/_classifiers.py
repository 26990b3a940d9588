"""Where pickles of earlier versions look for the classifiers."""

from radojax.estimators._boost import RadoBoostClassifier as RadoBoostClassifier
from radojax.estimators._margin import LqMarginClassifier as LqMarginClassifier
from radojax.estimators._rado import RadoClassifier as RadoClassifier
