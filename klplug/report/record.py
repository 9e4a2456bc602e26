"""The record of a report: the effective inputs of a run, in full, so that it can be repeated."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from klplug.components.base import Component, Configurable
from klplug.components.description import CURVE_KEYS, Describer
from klplug.components.fingerprint import compute_digest
from klplug.live.tables import list_tables
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market
from klplug.market.return_series import ReturnSeries
from klplug.simulation.baseline import MetricOptions
from klplug.simulation.result import Simulation
from klplug.stats.criterion import Criterion
from klplug.strategies.base import Strategy
from klplug.sweeps.grid import Plan
from klplug.utils.formatting import format_label
from klplug.utils.specs import format_value


def format_full_spec(strategy: Strategy) -> str:
    """Return the text of `strategy` with every parameter, including those that have their defaults."""
    assignments = []
    for key, value in strategy.resolve_components().get_parameters().items():
        if isinstance(value, Component):
            assignments.append(f"{key}={value.name}")
            assignments += [f"{key}.{name}={format_value(number)}" for name, number in value.get_parameters().items()]
        else:
            assignments.append(f"{key}={_format_parameter(value)}")
    return f"{strategy.name}:{','.join(assignments)}" if assignments else strategy.name


def _format_parameter(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{';'.join(map(_format_parameter, value))}]"
    return format_full_spec(value) if isinstance(value, Strategy) else format_label(value)


def build_market_record(markets: list[Market]) -> dict[str, str]:
    """Return the description and the digest of each market, by label."""
    record: dict[str, str] = {}
    for number, market in enumerate(markets, 1):
        label = "Data" if len(markets) == 1 else f"Data {number}"
        record |= {label: market.describe(), f"{label}, SHA-256": market.digest}
    return record


def build_result_record(result: Simulation, label: str) -> dict[str, str]:
    """Return the effective strategy and terms of `result`, and the definitions of its plugins."""
    strategy, terms = result.effective_strategy, result.config.to_keywords()
    if isinstance(terms["fee"], list):
        terms["fee"] = dict(zip(result.market.assets, terms["fee"], strict=True))
    definitions = _build_definitions([strategy, result.config.costs])
    record = {label: format_full_spec(strategy), f"{label}, terms": _format_keywords(terms)}
    # The strategy of `walk_forward` is in a package that this one cannot import.
    if isinstance(plan := getattr(strategy, "plan", None), Plan):
        record |= {f"{label}, {key}": value for key, value in _build_candidate_record(plan).items()}
        record[f"{label}, selected"] = "; ".join(map(format_full_spec, strategy.members))  # type: ignore[attr-defined]
        record[f"{label}, whole market"] = " ".join(build_market_record(list(plan.markets.values())).values())
        return record | _build_plan_definitions(plan) | definitions
    return record | definitions


def build_sweep_record(plan: Plan, criterion: Criterion) -> dict[str, str]:
    """Return every axis of `plan`, and the definitions of its plugins."""
    record = {key.capitalize(): value for key, value in _build_candidate_record(plan).items()}
    record["Terms"] = _format_keywords({name: list(map(_to_builtin, axis)) for name, axis in plan.terms.items()})
    record["Ranked by"] = criterion.label
    if criterion.function:
        record["Ranked by"] += f", a function with the digest {compute_digest(criterion.function)}"
    return record | _build_plan_definitions(plan) | _build_definitions([plan.terms["costs"]])


def build_metric_record(options: MetricOptions) -> dict[str, str]:
    """Return the benchmark, the risk-free rate and the periods per year."""
    periods_per_year, benchmark, rate = options
    if isinstance(benchmark, ReturnSeries):
        benchmark_text = f"the returns of {benchmark.label}, with the SHA-256 {benchmark.digest}"
    else:
        benchmark_text = "none" if benchmark is None else format_full_spec(benchmark.resolve_defaults())
    if isinstance(rate, DatedTable):
        rate_text = f"{rate.path or 'a dated series'}, with the SHA-256 {rate.digest}"
    else:
        rate_text = "that of the cash asset, or 0 without one" if rate is None else f"{100 * rate:.10g}% a year"
    return {
        "Benchmark": benchmark_text,
        "Risk-free rate": rate_text,
        "Periods per year": f"{periods_per_year:.10g}" if periods_per_year else "from the dates",
    } | _build_definitions([benchmark])


def _to_builtin(value: Any) -> Any:
    return dict(value.items()) if hasattr(value, "items") else value


def _format_keywords(keywords: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())


def _build_candidate_record(plan: Plan) -> dict[str, str]:
    axes = (f"{name}={','.join(map(format_label, values))}" for name, values in plan.grid.items())
    return {
        "candidates": "; ".join(dict.fromkeys(plan.get_strategy_labels())),
        "grid": "; ".join(axes) or "none",
    }


def _build_plan_definitions(plan: Plan) -> dict[str, str]:
    templates = plan.get_templates(0)
    values = [value for template in templates for value in template.parameters.values()]
    values += [value for axis in plan.grid.values() for value in axis]
    return _build_definitions([*values, *plan.iter_named_components()])


def _build_definitions(values: Iterable[Any]) -> dict[str, str]:
    """Return the digest of each table file in `values`, and the formula or code digest of whatever is not built in."""
    definitions: dict[str, dict[str, None]] = {}
    describer = Describer()
    values = list(values)
    for table in list_tables(values):
        if table.path:
            definitions.setdefault(f"Table {table.path}, SHA-256", {})[table.digest] = None
    for value in _iter_configurables(values):
        if formula := getattr(value, "formula", None):
            options = [
                (key, setting)
                for key, setting in describer.describe_configurable(value).items()
                if key in CURVE_KEYS[1:]
            ]
            text = ", ".join([formula, *(f"{key}={setting!r}" for key, setting in options)])
        elif code_digest := describer.get_code_digest(value):
            text = f"plugin code with the digest {code_digest}"
        else:
            continue
        definitions.setdefault(f"{value.kind.capitalize()} {value.name}", {})[text] = None
    return {label: "; ".join(texts) for label, texts in definitions.items()}


def _iter_configurables(values: Iterable[Any]) -> Iterator[Configurable]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from _iter_configurables(value)
        elif isinstance(value, Configurable):
            yield value
            yield from _iter_configurables(value.resolve_components().get_parameters().values())
