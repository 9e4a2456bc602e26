"""The options that build the keyword `costs`."""

from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from klplug.cli.data_source import locate_source
from klplug.cli.options import InputOptions
from klplug.errors import ParameterError
from klplug.utils.specs import parse_spec, parse_value

if TYPE_CHECKING:
    from klplug.components.cost_model import CostModel


@dataclass(frozen=True)
class CostOptions:
    """The cost models, and the source of their input `volume`."""

    costs: Annotated[
        list[str] | None,
        Option("--costs", help="A cost model, such as impact:coefficient=0.5 or borrow:annual_rate=5%. Repeatable."),
    ] = None
    volume: Annotated[
        str | None,
        Option(help="For --costs impact: a file of volumes, or one period's traded value in currency. [default: DATA]"),
    ] = None
    volume_unit: Annotated[str | None, Option(help="What a file's volumes count: shares or currency.")] = None
    volume_column: Annotated[str | None, Option(help="The column with the volumes. [default: volume]")] = None
    price_column: Annotated[str | None, Option(help="The column that multiplies shares. [default: close]")] = None

    def build_models(self, data_source: str, input_options: InputOptions) -> list[CostModel]:
        """Return the models for a command that runs on one market."""
        models, *other_values = self.build_axis([data_source], input_options)
        if other_values:
            raise ParameterError("a parameter of --costs takes a list of values only in klplug sweep")
        return models

    def build_axis(self, data_sources: list[str], input_options: InputOptions) -> list[list[CostModel]]:
        """Return the models for each combination of the parameters that are lists, such as coefficient=[0.5;1]."""
        axes = list(map(_build_variants, self.costs or ()))
        if any(_lacks_volume(variants[0]) for variants in axes):
            volume = self._load_volume(data_sources, input_options)
            axes = [
                [model.with_parameters(volume=volume) if _lacks_volume(model) else model for model in variants]
                for variants in axes
            ]
        elif unused_names := [name for name, value in asdict(self).items() if value is not None and name != "costs"]:
            raise ParameterError(f"`{unused_names[0]}` applies to a cost model that lacks a volume; add --costs impact")
        return list(map(list, product(*axes)))

    def _load_volume(self, data_sources: list[str], input_options: InputOptions) -> Any:
        from klplug.market.volume import READER_OPTION_NAMES, read_volume

        if isinstance(volume := self.volume and parse_value(self.volume), int | float | tuple):
            if self.volume_unit not in (None, "currency"):
                raise ParameterError(f"--volume {self.volume} is a traded value, so --volume-unit must be currency")
            return volume
        if self.volume_unit is None:
            raise ParameterError(
                f"--costs reads volumes from {self.volume or data_sources[0]}, so it needs --volume-unit shares or "
                "--volume-unit currency; or pass a traded value, such as --volume 1e8"
            )
        if len(data_sources) > 1 and (self.volume is None or self.volume_unit == "shares"):
            raise ParameterError("several markets need one --volume for all: a number, or a file in currency")
        price_path = locate_source(data_sources[0])
        volume_path = self.volume or price_path
        reader_options = {key: value for key, value in asdict(input_options).items() if key in READER_OPTION_NAMES}
        return read_volume(
            volume_path,
            self.volume_unit,  # type: ignore[arg-type]
            prices=price_path,
            volume_column=self.volume_column
            or ("volume" if Path(volume_path).resolve() == price_path.resolve() else None),
            price_column=self.price_column,
            **reader_options,
        )


def _build_variants(spec: str) -> list[CostModel]:
    from klplug.components.cost_model import CostModel

    name, values = parse_spec(spec)
    model = CostModel.named(name)
    axes = [
        value if key in model.parameters and isinstance(value, tuple) and value else [value]
        for key, value in values.items()
    ]
    return [model.with_parameters(**dict(zip(values, point, strict=True))) for point in product(*axes)]


def _lacks_volume(model: CostModel) -> bool:
    return model.inputs.get("volume", 0) is None
