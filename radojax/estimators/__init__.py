"""scikit-learn classifiers: thin layers over the functions of radojax."""

from radojax.estimators._classifiers import LqMarginClassifier, RadoBoostClassifier, RadoClassifier

__all__ = ["LqMarginClassifier", "RadoBoostClassifier", "RadoClassifier"]
