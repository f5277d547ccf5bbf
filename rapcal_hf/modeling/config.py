"""The config that transformers wants every model to have."""

from transformers import AutoConfig, PreTrainedConfig


class CalibratedConfig(PreTrainedConfig):
    """The wrapper's own config. It is empty: each head has a `HeadConfig`, and the backbone keeps its own."""

    model_type = "rapcal"


AutoConfig.register(CalibratedConfig.model_type, CalibratedConfig, exist_ok=True)
