"""What `dynamics` returns, and the second paper's statistics. What is undefined is None."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from structlens_fast.layers.depth import prediction_depth
from structlens_fast.storage.results_folder import unpack_json
from structlens_fast.studies.results import Records
from structlens_fast.studies.statistics import RESAMPLES, correlation, scipy_stats
from structlens_fast.trees.inputs import Floats


@dataclass(frozen=True, eq=False)
class Trace:
    """One question. It is `kept` if the model's top token over the whole vocabulary is a label."""

    set: str
    question: str
    answer: int
    kept: bool
    probabilities: Floats = field(repr=False)  # [layers, labels]
    borders: list[int]

    @property
    def choice(self) -> int:
        return int(self.probabilities[-1].argmax())

    @property
    def correct(self) -> bool:
        return self.choice == self.answer

    @cached_property
    def depth(self) -> int:
        return int(prediction_depth(self.probabilities))


@dataclass(frozen=True, eq=False)
class QuestionSet:
    """One set's statistics, over the questions that were kept."""

    name: str
    asked: int
    kept: list[Trace] = field(repr=False)

    def depths(self, correct: bool) -> list[int]:
        return [trace.depth for trace in self.kept if trace.correct == correct]

    def trajectories(self, correct: bool) -> tuple[Floats, Floats] | None:
        """Figure 1: per layer, the mean probability of the final label, and of the others."""
        traces = [trace for trace in self.kept if trace.correct == correct]
        if not traces:
            return None
        top = np.array([trace.probabilities[:, trace.choice] for trace in traces])
        others = np.array([[trace.probabilities.shape[1] - 1] for trace in traces])
        return top.mean(axis=0), ((1 - top) / others).mean(axis=0)

    @property
    def accuracy(self) -> float | None:
        return len(self.depths(True)) / len(self.kept) if self.kept else None

    @property
    def kappa(self) -> float | None:
        if self.accuracy is None:
            return None
        chance = float(np.mean([1 / trace.probabilities.shape[1] for trace in self.kept]))
        return (self.accuracy - chance) / (1 - chance)

    @property
    def depth_difference(self) -> float | None:
        """The mean depth of incorrect minus correct answers."""
        wrong, right = self.depths(False), self.depths(True)
        return float(np.mean(wrong) - np.mean(right)) if wrong and right else None

    @property
    def depth_correlation(self) -> tuple[float | None, float | None, float | None]:
        """Table 1: Pearson's r of incorrectness with depth, its standard error, and p."""
        r, p = correlation([not t.correct for t in self.kept], [t.depth for t in self.kept])
        return r, None if r is None else ((1 - r * r) / (len(self.kept) - 2)) ** 0.5, p

    @property
    def remark(self) -> str:
        """Why some of the statistics are undefined, if they are."""
        if not self.kept:
            return "no valid answers: the model's top token was never a label"
        if self.accuracy in (0, 1):
            return (
                f"only {'correct' if self.accuracy else 'incorrect'} answers, so nothing to compare"
            )
        undefined = self.depth_correlation[0] is None
        return (
            "too few answers, or all at one depth, so there is no correlation" if undefined else ""
        )


@dataclass(frozen=True)
class BorderTest:
    """How often the prediction depth is a border of the question's own islands.

    Two permutation tests, one-sided. `chance` and `p_chance` permute each question's layers, and so
    ask whether borders are special. `shuffled` and `p_shuffled` permute the depths among questions,
    and so ask whether a question's own borders matter beyond where borders usually lie.
    """

    questions: int
    share: float
    chance: float
    p_chance: float
    shuffled: float
    p_shuffled: float


class Dynamics(Records):
    """Per-question trajectories, and their statistics by question set."""

    kind = "dynamics"
    required_settings = ("model", "lens", "sets", "seed")

    @cached_property
    def traces(self) -> list[Trace]:
        return [
            Trace(
                self.settings["sets"][int(record["set"])],
                unpack_json(record["question"]),
                int(record["answer"]),
                bool(record["kept"]),
                record["probabilities"],
                record["borders"].tolist(),
            )
            for record in self.records
        ]

    @cached_property
    def sets(self) -> list[QuestionSet]:
        groups = {name: [t for t in self.traces if t.set == name] for name in self.settings["sets"]}
        return [
            QuestionSet(name, len(ts), [t for t in ts if t.kept]) for name, ts in groups.items()
        ]

    def kappa_fit(self) -> tuple[float, float, float] | None:
        """Figure 3: the slope, intercept and p-value of depth difference against kappa."""
        points = [
            (s.kappa, s.depth_difference) for s in self.sets if s.depth_difference is not None
        ]
        if len(points) < 3 or not np.ptp(np.array(points), axis=0).all():
            return None
        line = scipy_stats().linregress(*zip(*points, strict=True))
        return float(line.slope), float(line.intercept), float(line.pvalue)

    def border_test(self) -> BorderTest | None:
        """Over kept questions whose leading label changes; layer 0 cannot be a border."""
        traces = [trace for trace in self.traces if trace.kept and trace.borders and trace.depth]
        if not traces:
            return None
        n, layers = len(traces), len(traces[0].probabilities)
        is_border = np.array([np.isin(np.arange(layers), trace.borders) for trace in traces])
        depths, rng = (
            np.array([t.depth for t in traces]),
            np.random.default_rng(self.settings["seed"]),
        )

        def share(at: np.ndarray) -> float:
            return float(is_border[np.arange(n), at].mean())

        def p_value(null: list[float]) -> float:
            return float(1 + np.sum(np.array(null) >= share(depths))) / (1 + RESAMPLES)

        anywhere = [share(rng.integers(1, layers, n)) for _ in range(RESAMPLES)]
        swapped = [share(rng.permutation(depths)) for _ in range(RESAMPLES)]
        chance, usual = float(is_border[:, 1:].mean()), float(is_border.mean(axis=0)[depths].mean())
        return BorderTest(n, share(depths), chance, p_value(anywhere), usual, p_value(swapped))

    def check(self) -> None:
        shapes = {(trace.probabilities.ndim, len(trace.probabilities)) for trace in self.traces}
        if len(shapes) > 1 or shapes.pop()[0] != 2:
            raise ValueError("its arrays differ in size")
