"""One fit on imbalanced data holds both an accurate classifier and an even-handed one."""

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split

from hblemo_sampler.svm import BilevelSVC

rng = np.random.default_rng(0)
y = rng.choice(["healthy", "ill"], 3000, p=[0.85, 0.15])
X = rng.normal(size=(3000, 3)) + 0.8 * (y == "ill")[:, None]
X, X_test, y, y_test = train_test_split(X, y, train_size=400, stratify=y, random_state=0)

model = BilevelSVC(kernel="gaussian", random_state=0).fit(X, y)
print(f"{len(model.front_)} classifiers on the front, from {len(model.study_.trials)} trials")

for scoring in "accuracy", "balanced_accuracy":
    classifier = model.select(scoring)
    accuracy = classifier.score(X_test, y_test)
    balanced = balanced_accuracy_score(y_test, classifier.predict(X_test))
    print(f"by {scoring}: {classifier}")
    print(f"  on test rows: accuracy {accuracy:.1%}, balanced accuracy {balanced:.1%}")
