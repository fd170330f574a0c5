"""transformers' own code for a workload's model, in the shape of pytorch_models.Decoder."""

import importlib
from typing import Any

from torch import Tensor, nn

from workloads import Model


class TransformersDecoder(nn.Module):
    def __init__(self, model: Model, length: int, loops_over_experts: bool) -> None:
        super().__init__()
        library: Any = importlib.import_module("transformers")  # which the other workloads do without
        config = library.AutoConfig.for_model(**model.config(length), use_cache=False)
        options = {"experts_implementation": "eager"} if loops_over_experts else {}
        self.model = library.AutoModelForCausalLM.from_config(config, **options)

    def parts(self) -> list[nn.Module]:
        return list(self.model.model.layers)

    def forward(self, samples: Tensor) -> Tensor:
        targets = samples[:, 1:].contiguous()
        loss: Tensor = self.model(input_ids=samples[:, :-1], labels=targets, shift_labels=targets).loss
        return loss
