"""One fit on imbalanced data holds both an accurate classifier and an even-handed one."""

from sklearn.datasets import make_classification
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split

from hblemo_sampler.svm import BilevelSVC

X, y = make_classification(2000, 6, weights=[0.85], class_sep=0.7, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, train_size=400, stratify=y, random_state=0)

model = BilevelSVC(kernel="gaussian", random_state=0).fit(X, y)
print(f"{len(model.front_)} classifiers on the front, from {len(model.study_.trials)} trials")

for scoring in "accuracy", "balanced_accuracy":
    classifier = model.select(scoring)
    accuracy = classifier.score(X_test, y_test)
    balanced = balanced_accuracy_score(y_test, classifier.predict(X_test))
    print(f"by {scoring}: {classifier}")
    print(f"  on test rows: accuracy {accuracy:.1%}, balanced accuracy {balanced:.1%}")
