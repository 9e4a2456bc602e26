"""The keywords `fee` and `costs`: their validation, their binding to an account, and the costs of one trade."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from klplug.components.cost_model import CostModel
from klplug.engine.account_costs import AccountCosts
from klplug.engine.config import TradingConfig
from klplug.engine.cost_kernels import ROUNDING_TOLERANCE
from klplug.errors import ParameterError, PluginError
from klplug.kernels.costs import COST, CostContext
from klplug.kernels.protocols import CostKernel
from klplug.market.asset_values import AssetValues
from klplug.market.cost_inputs import AlignedInput, align_input, convert_input, is_dated, parse_rates
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market
from klplug.utils.typing import FloatArray
from klplug.utils.validation import FeeRate, PositiveFloat, validate_parameter

FEE_COLUMN = "fee"
_FEE_LABEL = "`fee`"
_DATED_FEES: WeakKeyDictionary[Market, tuple[DatedTable, AlignedInput]] = WeakKeyDictionary()
"""The latest dated fee that was aligned with each market."""


def convert_fee(fee: Any) -> Any:
    """Parse the text in `fee`, and convert a dated one to a `DatedTable`. This needs no market."""
    fee = parse_rates(fee)
    return convert_input(_FEE_LABEL, fee, FeeRate) if is_dated(fee) else fee


def resolve_fee(fee: Any, market: Market) -> float | FloatArray | DatedTable:
    """Return one fee for all assets, an array in the order of `market.assets`, or a table by date."""
    if type(fee) is float and 0 <= fee < 1:
        return fee
    if isinstance(fee := convert_fee(fee), DatedTable):
        align_fees(fee, market)
        return fee
    if isinstance(fee, pd.Series):  # its labels are names, even if they are 0, 1, 2 and so on
        fee = parse_rates(fee.to_dict())
    if isinstance(fee, dict | AssetValues):
        return align_input(_FEE_LABEL, convert_input(_FEE_LABEL, fee, FeeRate), FeeRate, market).values[0]  # type: ignore[no-any-return]
    if not (isinstance(fee, list | tuple) or getattr(fee, "ndim", 0) > 0):
        return float(validate_parameter("fee", fee, FeeRate))
    if len(fee) != len(market.assets):
        raise ParameterError(f"`fee` must have one value for each of the {len(market.assets)} assets, got {len(fee)}")
    return np.array(validate_parameter("each fee", fee, list[FeeRate]))


def align_fees(fee: float | FloatArray | DatedTable, market: Market) -> AlignedInput:
    """Return a resolved fee as one row, or as a row for each period and for the next. Cash has no fee."""
    if not isinstance(fee, DatedTable):
        aligned = AlignedInput(np.full((1, len(market.assets)), fee))
    elif (cached := _DATED_FEES.get(market)) and cached[0] is fee:
        return cached[1]
    else:
        aligned = align_input(_FEE_LABEL, fee, FeeRate, market)
    if market.cash is not None:
        aligned.values[:, market.cash_index] = 0.0
    if isinstance(fee, DatedTable):
        _DATED_FEES[market] = fee, aligned
    return aligned


def convert_costs(costs: Any) -> tuple[CostModel, ...]:
    """Return the models that the keyword `costs` stands for: None, a model or its text, or a list of those."""
    specs = () if costs is None else costs if isinstance(costs, list | tuple) else (costs,)
    if not all(isinstance(spec, CostModel | str) for spec in specs):
        raise ParameterError(f"`costs` must be a list of cost models or of their names, got {costs!r:.80}")
    models = tuple(map(CostModel.named, specs))
    names = list_cost_names(models)
    if repeated_names := [name for name in names if names.count(name) > 1]:
        raise ParameterError(
            f"`costs` would charge two costs named {repeated_names[0]}; to compare them in a sweep, put each in a list "
            "of its own"
        )
    return models


def list_cost_names(models: Sequence[CostModel]) -> list[str]:
    """Return the columns of `Result.costs`."""
    return [FEE_COLUMN, *(model.name for model in models)]


def check_costs(models: Sequence[CostModel], capital: float | None, market: Market) -> None:
    """Raise an error unless each of `models` has its capital, and its inputs on `market`."""
    for model in models:
        if model.needs_capital and capital is None:
            raise ParameterError(f"the cost model {model.name} needs `capital`, the initial wealth in currency")
        model.align_inputs(market)


def bind_costs(config: TradingConfig, market: Market, *, is_required: bool = False) -> AccountCosts | None:
    """Return the costs of a new account on `market`, or None if it has only a constant fee and not `is_required`."""
    if not (config.costs or is_required or isinstance(config.fee, DatedTable)):
        return None
    fees, warnings = align_fees(config.fee, market)
    warnings += tuple(warning for model in config.costs for warning in model.align_inputs(market).warnings)
    models = {model.name: model.bind_market(market) for model in config.costs}
    return AccountCosts(fees, models, config.capital, market.cash_index, market.periods, warnings)


def compute_trade_costs(
    trades: Any, market: Market, fee: Any = 0.0, *, costs: Any = (), wealth: float
) -> "pd.Series[float]":
    """Compute the costs of a trade at the last close of a market, as the next period of a backtest would pay them.

    Parameters
    ----------
    trades
        The value to buy of each asset in currency, which is negative for a sale: a sequence in the order of
        `market.assets`, or a mapping or Series by name, in which an omitted asset is not traded. Cash trades free.
    market
        The market up to the time of the trade. It supplies the dates and any trailing estimates.
    fee
        The fee, as in `backtest`.
    costs
        The cost models, as in `backtest`. Holding costs are not included.
    wealth
        The account's value before the trade, in currency.

    Returns
    -------
    pandas.Series
        The cost in currency of the fee and of each model, labeled like the columns of `Result.costs`.

    Raises
    ------
    ParameterError
        If an argument is invalid, or an input has no value for an asset.
    PluginError
        If a model's kernel does not compile, or its cost is negative or not finite.
    """
    wealth, models = validate_parameter("wealth", wealth, PositiveFloat), convert_costs(costs)
    if isinstance(trades, dict) and not trades:
        trades = np.zeros(len(market.assets))
    fractions = AssetValues.convert("trades", trades, (1,)).align("trades", market.assets, 0.0) / wealth
    if not np.isfinite(fractions).all():
        raise ParameterError("trades must be finite")
    if market.cash is not None:
        fractions[market.cash_index] = 0.0
    charges = [align_fees(resolve_fee(fee, market), market).values[-1] @ np.abs(fractions)]
    for model in models:
        inputs, period_years, _ = model.align_inputs(market)
        context = CostContext(wealth, period_years[-1], inputs[-1], np.array(model.get_parameter_values()))
        charges.append(evaluate_cost(model.trading_cost, fractions, context) if model.trading_cost else 0.0)
        if not -ROUNDING_TOLERANCE <= charges[-1] < np.inf:
            raise PluginError(f"the cost model {model.name} returned the trading cost {charges[-1]}")
    return pd.Series(np.multiply(charges, wealth), list_cost_names(models), name="cost")


def evaluate_cost(function: CostKernel, fractions: FloatArray, context: CostContext) -> float:
    """Run a cost kernel from Python. The arrays of `context` become read-only."""
    context.inputs.flags.writeable = context.parameters.flags.writeable = False
    return float(COST.get_callable(function)(fractions, context))
