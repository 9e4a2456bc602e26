"""Loading a saved learner."""

from typing import Any

from klplug import strategies
from klplug.live import serialization, state_file
from klplug.live.learner import Learner, restore_learner
from klplug.live.terms import convert_terms, decode_terms
from klplug.strategies.base import Strategy
from klplug.utils.files import PathLike


def load_learner(
    path: PathLike,
    strategy: Strategy | str | None = None,
    *,
    allow_code_change: bool = False,
    limits: Any = None,
    costs: Any = None,
) -> Learner:
    """Load a saved learner.

    Parameters
    ----------
    path
        A file that `Learner.save` or `klplug next` wrote.
    strategy
        The saved strategy. Pass it if it uses components that are not registered, or a frame that has new rows.
    allow_code_change
        Whether to load the learner even if the code of a plugin has changed since it was saved.
    limits, costs
        The saved feasible set and cost models. Pass them if they are not registered.

    Returns
    -------
    Learner
        The learner, as it was when it was saved.

    Raises
    ------
    StateError
        If the file is damaged, has a newer format, needs a missing plugin, or holds a different strategy.
    """
    header, arrays = state_file.read_state(path)
    has_strategy = strategy is not None
    terms = convert_terms({name: value for name, value in (("limits", limits), ("costs", costs)) if value is not None})
    with state_file.wrap_state_errors(path):
        saved_description = header["strategy"]
        strategy = strategies.strategy(serialization.rebuild_value(saved_description) if strategy is None else strategy)
        strategy = _adopt_saved_defaults(strategy, saved_description)
        serialization.check_same_value("the strategy", saved_description, strategy, allow_code_change=allow_code_change)
        terms = decode_terms(header.get("terms", {}), terms, allow_code_change=allow_code_change)
        return restore_learner(strategy, terms, header, arrays, has_current_tables=has_strategy)


def _adopt_saved_defaults(strategy: Strategy, saved: Any) -> Strategy:
    """Fill the parameters that `strategy` leaves unset with the values that they had in the `saved` description."""
    if not isinstance(saved, dict) or saved["name"] != strategy.name:
        return strategy
    parameters, saved_parameters = strategy.get_parameters(), saved["parameters"]
    changes = {}
    if strategy.uses_account_fee and saved_parameters.get("fee") not in (None, parameters["fee"]):
        changes["fee"] = saved_parameters["fee"]
    # Release 0.1.0 saved its default of `caution`, which was 10.
    if strategy.name == "tco" and parameters.get("caution") is None and saved_parameters.get("caution") == 10:
        changes["caution"] = 10.0
    members, saved_members = parameters.get("members"), saved_parameters.get("members")
    if isinstance(members, tuple) and isinstance(saved_members, list) and len(members) == len(saved_members):
        changes["members"] = tuple(map(_adopt_saved_defaults, members, saved_members, strict=True))
    return strategy.with_parameters(**changes) if changes else strategy
