"""Decompose scikit-learn's handwritten digits, then classify them from the loadings."""

from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_decentral import CPDecomposition

digits = load_digits()
train, test, y_train, y_test = train_test_split(digits.images, digits.target, random_state=0)

cp = CPDecomposition(n_components=16, tol=1e-5, random_state=0)
model = make_pipeline(cp, QuadraticDiscriminantAnalysis()).fit(train, y_train)

print(f"Fitted 16 components to a tensor of shape {train.shape} in {cp.n_iter_} sweeps.")
print(f"They explain {cp.score(test):.1%} of the held-out images.")
print(f"Held-out accuracy from their loadings: {model.score(test, y_test):.1%}")
