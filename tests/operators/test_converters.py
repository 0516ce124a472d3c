"""Fitted models, as the converters of scikit-learn, LightGBM and XGBoost write them."""

import numpy as np
import pytest

from .values import strings

skl2onnx = pytest.importorskip("skl2onnx")

import onnxmltools  # noqa: E402
from lightgbm import LGBMClassifier, LGBMRegressor  # noqa: E402
from onnxmltools.convert.common import data_types as booster_types  # noqa: E402
from skl2onnx.common import data_types  # noqa: E402
from sklearn import (  # noqa: E402
    cluster,
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)
from xgboost import XGBClassifier, XGBRegressor  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
X, UNSEEN = RNG.standard_normal((2, 150, 5)).astype(np.float32)
SCORE = X[:, 0] + X[:, 1] * X[:, 2]
TARGETS = {
    "real": SCORE,
    "binary": np.int64(SCORE > 0),
    "classes": np.digitize(SCORE, [-1, 0, 1]),
    "names": np.array(["low", "middle", "high"])[np.digitize(SCORE, [-0.5, 0.5])],
}
FEW = {"n_estimators": 5, "random_state": 0}
MODELS = [
    *(
        (model, target)
        for target in ("binary", "names")
        for model in [
            linear_model.LogisticRegression(),
            svm.LinearSVC(),
            svm.SVC(),
            svm.SVC(kernel="poly", probability=True, random_state=0),
            ensemble.RandomForestClassifier(**FEW),
            ensemble.GradientBoostingClassifier(**FEW),
        ]
    ),
    (tree.DecisionTreeClassifier(random_state=0), "classes"),
    (ensemble.AdaBoostClassifier(**FEW), "classes"),
    (naive_bayes.GaussianNB(), "classes"),
    (neighbors.KNeighborsClassifier(), "binary"),
    (neural_network.MLPClassifier((4,), max_iter=5, random_state=0), "names"),
    (svm.NuSVC(kernel="sigmoid", nu=0.3), "classes"),
    (linear_model.Ridge(), "real"),
    (svm.SVR(), "real"),
    (svm.OneClassSVM(), "real"),
    (ensemble.ExtraTreesRegressor(**FEW), "real"),
    (ensemble.IsolationForest(n_estimators=2, random_state=0), "real"),
    (cluster.KMeans(3, n_init=1, random_state=0), "real"),
    (preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), "real"),
    (
        pipeline.make_pipeline(
            impute.SimpleImputer(),
            preprocessing.StandardScaler(),
            preprocessing.PolynomialFeatures(),
            decomposition.PCA(3),
            preprocessing.Normalizer(),
            preprocessing.Binarizer(),
        ),
        "real",
    ),
]
OPSETS = {"": 18, "ai.onnx.ml": 3}


def name_of(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(("estimator", "target"), MODELS, ids=name_of)
def test_scikit_learn(session, estimator, target):
    model = session(skl2onnx.to_onnx(estimator.fit(X, TARGETS[target]), X, target_opset=OPSETS))
    for rows in (UNSEEN, UNSEEN[:1]):
        model.check(X=rows)


@pytest.mark.parametrize("target", ["real", "binary", "classes"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosters_with_missing_values(session, library, target):
    kinds = {"lightgbm": (LGBMClassifier, LGBMRegressor), "xgboost": (XGBClassifier, XGBRegressor)}
    seen, unseen = (np.where(np.abs(x - 0.5) < 0.2, np.float32("nan"), x) for x in (X, UNSEEN))
    booster = kinds[library][target == "real"](n_jobs=1, verbosity=0, **FEW)
    booster.fit(seen, TARGETS[target])
    convert = getattr(onnxmltools, f"convert_{library}")
    types = [("X", booster_types.FloatTensorType([None, 5]))]
    predicted = session(convert(booster, initial_types=types, target_opset=15)).check(X=unseen)[0]
    np.testing.assert_allclose(predicted.ravel(), booster.predict(unseen), atol=1e-5)


def test_columns_of_strings_and_numbers(session):
    colours = strings(["red", "green", "blue"])[TARGETS["classes"] % 3, None]
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [0]),
        (preprocessing.OrdinalEncoder(), [1]),
        (preprocessing.MinMaxScaler(), [2]),
    )
    fitted = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(**FEW))
    fitted.fit(np.hstack([colours, colours[::-1], X[:, :1]]), TARGETS["names"])
    types = [(name, data_types.StringTensorType([None, 1])) for name in "ab"]
    types.append(("c", data_types.FloatTensorType([None, 1])))
    model = session(skl2onnx.convert_sklearn(fitted, initial_types=types, target_opset=OPSETS))
    model.check(a=colours, b=colours[::-1], c=UNSEEN[:, :1])
    model.check(a=strings([["unseen"]]), b=colours[:1], c=UNSEEN[:1, :1])


def test_text(session):
    texts = ["A good film, a very good one", "Bad plot and bad acting", "good acting", "Not good"]
    vectorizer = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2))
    fitted = pipeline.make_pipeline(vectorizer, linear_model.LogisticRegression())
    fitted.fit(texts, ["up", "down", "up", "down"])
    types = [("X", data_types.StringTensorType([None, 1]))]
    options = {id(vectorizer): {"locale": "C.UTF-8"}}
    proto = skl2onnx.convert_sklearn(fitted, "", types, target_opset=OPSETS, options=options)
    model = session(proto)
    for batch in (texts, ["VERY good plot"], ["bad", "unheard of"]):
        assert model.check(X=strings(batch)[:, None])[0].tolist() == fitted.predict(batch).tolist()
