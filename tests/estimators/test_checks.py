from sklearn.utils.estimator_checks import parametrize_with_checks

from radojax.estimators import LqMarginClassifier, RadoBoostClassifier, RadoClassifier


@parametrize_with_checks([RadoClassifier(), RadoBoostClassifier(), LqMarginClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
