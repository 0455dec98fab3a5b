"""Time, peak memory and quality of every case."""

from .cases import CASES


class EveryCall:
    params = (list(CASES),)
    param_names = ("case",)
    timeout = 600

    def setup(self, case):
        self.race = CASES[case]()._replace(peers={})
        self.result = self.race.ours()

    def time_call(self, _):
        self.race.ours()

    def peakmem_call(self, _):
        self.race.ours()

    def track_quality(self, _):
        return float(self.race.quality(self.result))
