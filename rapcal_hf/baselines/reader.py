"""A backbone as the methods see it. The benchmark's subclass puts a cache behind the same calls."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from rapcal_hf.backends import architecture
from rapcal_hf.backends.local import Engine
from rapcal_hf.data import Table
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.readings import Readings
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.training.examples import Examples


def read_layers(depth: int) -> list[int]:
    """The layers whose states are kept, so that heads on any of them share one pass of the backbone."""
    return sorted({max(1, round(depth * share)) for share in (1 / 2, 2 / 3, 5 / 6, 1)})


class Reader:
    """Gives the readings of rows that have a `prediction`."""

    def __init__(self, load: Callable[[], CalibratedCausalLM]) -> None:
        self._load = load
        # Fitted heads by their rows and settings: several methods start from the same source head.
        self.fitted: dict[str, Any] = {}

    @cached_property
    def model(self) -> CalibratedCausalLM:
        return self._load()

    @property
    def backbone_config(self) -> Any:
        return self.model.backbone.config

    @property
    def layers(self) -> list[int]:
        return read_layers(self.backbone_config.get_text_config(decoder=True).num_hidden_layers)

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model.backbone, self.model.tokenizer, self.model.prompt, self.layers)

    def prompted(self, prompt: PromptConfig) -> Engine:
        """The backbone under another prompt, with its packing trial done so that hooks do not see it."""
        engine = Engine(self.model.backbone, self.model.tokenizer, prompt)
        _ = engine.packs
        return engine

    def readings(self, rows: Table) -> Readings:
        return self.engine.read(rows, [row["prediction"] for row in rows])

    def per_row(self, rows: Table, compute: Callable[[Table], list[Any]], *about: Any) -> list[Any]:
        """`compute`'s JSON value for each row. `about` names all else that the values depend on."""
        return compute(rows)

    def new_head(self, kind: str) -> CalibrationHead:
        width_at = partial(architecture.state_width, self.backbone_config)
        return CalibrationHead(HeadConfig.for_backbone(kind, self.layers[-1], width_at))

    def examples(self, head: CalibrationHead, rows: Table) -> Examples:
        readings = self.readings(rows)
        from_text = head.text_statistics(rows, [row["prediction"] for row in rows])
        return Examples(rows, head.features(readings, from_text, self.layers).numpy(), np.asarray(readings.lengths))
