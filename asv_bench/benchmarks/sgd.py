"""Time, memory and quality of the linear classifier."""

from sklearn_decentral import DPSGDClassifier

from . import linear_problems


class Classifier:
    params = (["dense", "sparse", "wide"], [1, 2])
    param_names = ("problem", "n_threads")
    timeout = 300

    def setup(self, problem, n_threads):
        self.X, self.y, self.alpha = getattr(linear_problems, problem)()
        settings = {"n_threads": n_threads, "random_state": 0}
        self.model = DPSGDClassifier(alpha=self.alpha, **settings).fit(self.X, self.y)

    def time_fit(self, *_):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, *_):
        self.model.fit(self.X, self.y)

    def time_predict(self, *_):
        self.model.predict(self.X)

    def track_epochs(self, *_):
        return self.model.n_iter_

    def track_objective(self, *_):
        return linear_problems.objective(self.model, self.X, self.y, self.alpha)
