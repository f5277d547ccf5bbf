"""Everything about a head except its weights: the content of `calibration_config.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from rapcal_hf.errors import HeadError
from rapcal_hf.heads.features import TEXT_STATISTICS, TOKEN_STATISTICS
from rapcal_hf.heads.readings import POOLINGS
from rapcal_hf.heads.without_backbone import STATISTICS
from rapcal_hf.tasks.prompt_config import PromptConfig

FORMAT_VERSION = 1
HEAD_KINDS = ("linear", "mlp")
# Few on purpose: further statistics fitted the source better and travelled worse. The first is the starting point.
_BACKBONE_STATISTICS = ("joint_logit", "strongest_rival", "first_entropy", "mean_entropy", "stop_log_prob")
_TEXT_STATISTICS = ("novel_likelihood", "log_characters", "has_digit")


@dataclass
class HeadConfig:
    """What a head reads, and what it was trained with.

    A feature vector is `statistics`, then `text_statistics`, then one state of `state_width` for each of
    `poolings`.

    Attributes:
        kind: `linear` adds a regularised linear term to the first statistic; `mlp` is the paper's head.
        reads: `backbone`, or the column that a head without one reads: `token_probs` or `raw_confidence`.
        layer: The states are those after this many decoder layers; None if the head reads no state.
        shift, temperature: The confidence is sigmoid((logit + shift) / temperature), as in Eq. 3.7.
        backbone: The backbone's name, revision, sizes and a sample of its weights.
        has_adapter: Whether PEFT's adapter files belong to this head.
        training: How it was trained and what was measured; empty for an untrained head.
    """

    kind: str = "linear"
    reads: str = "backbone"
    statistics: Sequence[str] = ("joint_logit",)
    text_statistics: Sequence[str] = ()
    layer: int | None = None
    poolings: Sequence[str] = ()
    state_width: int = 0
    hidden_width: int = 256
    shift: float = 0.0
    temperature: float = 1.0
    backbone: dict[str, Any] | None = None
    prompt: PromptConfig | None = None
    grader: str | None = None
    has_adapter: bool = False
    training: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def for_backbone(cls, kind: str, depth: int, width_at: Any, **settings: Any) -> "HeadConfig":
        """The features of a new head on a backbone of `depth` layers, whose states are `width_at(layer)` wide."""
        layer = depth if kind == "mlp" else max(1, round(depth * 2 / 3))
        return cls(
            kind=kind,
            statistics=_BACKBONE_STATISTICS,
            text_statistics=_TEXT_STATISTICS,
            layer=layer,
            poolings=("answer_mean",),
            state_width=width_at(layer),
            **settings,
        )

    @classmethod
    def without_backbone(cls, reads: str, **settings: Any) -> "HeadConfig":
        """The features of a new head on the column `token_probs` or `raw_confidence`."""
        statistics = STATISTICS if reads == "token_probs" else ("joint_logit",)
        return cls(reads=reads, statistics=statistics, **settings)

    @property
    def atc_threshold(self) -> float | None:
        """The confidence above which this head's training rows were as many as their right answers."""
        return self.training.get("atc_threshold")

    @property
    def layers(self) -> list[int]:
        return [] if self.layer is None else [self.layer]

    @property
    def n_statistics(self) -> int:
        return len(self.statistics) + len(self.text_statistics)

    @property
    def n_features(self) -> int:
        return self.n_statistics + len(self.poolings) * self.state_width

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    @classmethod
    def from_dict(cls, stored: Any, source: str) -> "HeadConfig":
        """Rebuild a config that was read from `source`, refusing one that this release cannot honour."""
        version = stored.get("format_version") if isinstance(stored, Mapping) else None
        if not isinstance(version, int):
            raise HeadError(f"{source} has no whole-number format_version, so it is not a head's config.")
        if version > FORMAT_VERSION:
            raise HeadError(
                f"{source} has format_version {version}, but this rapcal_hf reads up to {FORMAT_VERSION}. "
                "Upgrade rapcal_hf."
            )
        names = [entry.name for entry in fields(cls)]
        if missing := [name for name in names if name not in stored]:
            raise HeadError(f"{source} lacks {', '.join(missing)}. Copy or download the head again.")
        values: dict[str, Any] = {name: tuple(v) if isinstance(v := stored[name], list) else v for name in names}
        try:
            config = cls(**{**values, "prompt": values["prompt"] and PromptConfig(**values["prompt"])})
            known = {*TOKEN_STATISTICS, *TEXT_STATISTICS, *POOLINGS, *HEAD_KINDS}
            unknown = {*config.statistics, *config.text_statistics, *config.poolings, config.kind} - known
        except (TypeError, ValueError) as error:
            raise HeadError(f"{source} is damaged: {error}") from error
        if unknown:
            raise HeadError(f"{source} uses {sorted(unknown)}, which this release lacks. Upgrade rapcal_hf.")
        return config
