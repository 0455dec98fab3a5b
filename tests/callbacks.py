class AtSweep:
    """A scikit-learn callback that acts at the end of one iteration, counted from 1."""

    def __init__(self, number, action):
        self.number, self.action = number, action

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        return context.parent is not None and context.task_id + 1 == self.number and self.action()
