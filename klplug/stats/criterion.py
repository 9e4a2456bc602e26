"""The value of `by`: the metric or the user's function that ranks configurations."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

from klplug.errors import ParameterError, describe_failure, make_unknown_name_error
from klplug.stats.metrics import METRICS, RELATIVE_METRICS, Performance

type ScoreFunction = Callable[[Performance], float]

SCORE_COLUMN = "score"


class Criterion(NamedTuple):
    """A validated `by`."""

    name: str
    """The name of a metric, or `SCORE_COLUMN` for a function."""
    label: str
    """The name that the user gave, or that of the function."""
    function: ScoreFunction | None = None

    @classmethod
    def convert(cls, by: Any, aliases: Mapping[str, str], *, has_benchmark: bool) -> Self:
        """Validate `by`. `aliases` maps further valid names to the names of metrics or columns."""
        if callable(by):
            return cls(SCORE_COLUMN, str(getattr(by, "__name__", type(by).__name__)), by)
        aliases = {"wealth": "final_log_wealth", **aliases}
        if not isinstance(by, str) or by not in (*aliases, *METRICS):
            raise make_unknown_name_error("`by`", by, [*aliases, *METRICS])
        if (name := aliases.get(by, by)) in RELATIVE_METRICS and not has_benchmark:
            raise ParameterError(f'by="{by}" requires a `benchmark`')
        return cls(name, by)

    @property
    def sign(self) -> int:
        """The factor that makes a higher score better: -1 for a metric that is minimized, otherwise 1."""
        return -1 if self.name in METRICS and METRICS[self.name].is_lower_better else 1

    def compute_score(self, performance: Performance) -> float:
        """Return the value of the metric or of the function. Raise `ParameterError` if the function fails."""
        if self.function is None:
            return METRICS[self.name].compute(performance)
        try:
            score = self.function(performance)
        except Exception as error:
            raise ParameterError(f"the function `by` failed: {describe_failure(error)}") from error
        if not isinstance(score, Real):
            raise ParameterError(f"the function `by` must return a number, got {type(score).__name__}")
        return float(score)
