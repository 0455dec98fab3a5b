import sklearn
from sklearn.callback import FitCallback, ScoringMonitor


def monitor_scores(scoring):
    """Return a monitor and a function for its log. scikit-learn 1.10 renamed their parts."""
    is_old = sklearn.__version__.startswith("1.9.")
    parameter, attribute = ("scoring", "data") if is_old else ("scoring_train", "train_scores")
    monitor = ScoringMonitor(**{parameter: scoring})
    return monitor, lambda: getattr(monitor.get_logs(), attribute)


class AtSweep(FitCallback):
    """A scikit-learn callback that acts at the end of one iteration, counted from 1."""

    def __init__(self, number, action):
        self.number, self.action = number, action

    def setup(self, estimator, context):
        self.n_seen = 0

    def teardown(self, estimator, context):
        pass

    on_fit_task_begin = teardown

    def on_fit_task_end(self, estimator, context):
        if context.parent is None:
            return False
        self.n_seen += 1
        return context.task_id + 1 == self.number and self.action()
