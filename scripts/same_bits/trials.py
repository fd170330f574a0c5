"""What the two programs are asked to do: the tests' reference cases, across families and layouts."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import generation_cases
from harness import DROPOUT, ONE_RANK, Experiment, Layout
from task_cases import TASK_CASES
from tasks import Task

Edit = Callable[[Experiment], None]

RUN = "run"
HALF_WAY = 6
SHUFFLE = "data.shuffle=true"
BF16 = "precision=bf16"
BERT_DROPOUT = ("model.hidden_dropout_prob=0.1", "model.attention_probs_dropout_prob=0.1")


@dataclass(frozen=True)
class Training:
    case: str
    layout: Layout = ONE_RANK
    overrides: tuple[str, ...] = ()
    edit: Edit = lambda job: None
    emulated: bool = False
    evaluates: bool = False
    predicts: bool = False

    def set_up(self, folder: Path) -> Experiment:
        job = (Task if self.case in TASK_CASES else Experiment)(self.case, folder)
        job.config["checkpoint"] = {"every": HALF_WAY}
        self.edit(job)
        return job

    @property
    def options(self) -> dict[str, object]:
        return {"layout": self.layout, "emulated": self.emulated, "output": RUN}

    def perform(self, folder: Path) -> None:
        job = self.set_up(folder)
        job.train(*self.overrides, **self.options)
        if self.evaluates:
            printed = job.attempt(*self.overrides, verb="eval", **self.options).succeeded().stdout
            (folder / "printed.jsonl").write_text(printed.replace("\n", ""))
        if self.predicts:
            job.attempt(*self.overrides, "-o", "predictions.h5", verb="predict", **self.options).succeeded()


@dataclass(frozen=True)
class Generation:
    model: str
    flags: str

    def perform(self, folder: Path) -> None:
        job, config = Experiment("llama", folder), generation_cases.MODELS[self.model]
        job.write_model(config, generation_cases.weights(config))
        (folder / "prompts.txt").write_text("\n".join(generation_cases.PROMPTS))
        line = f"generate model --tokenizer bytes --prompts prompts.txt --max-tokens 12 {self.flags}"
        run = job.command(*line.split(), "--device", "cpu").succeeded()
        (folder / "printed.jsonl").write_text(run.stdout)


def mix_two_sources(job: Experiment) -> None:
    del job.config["data"]["train"]
    job.config["data"]["mixture"] = {
        "masked": {"files": "train-1.h5", "weight": 1},
        "plain": {"files": ["train-2.h5", "train-10.h5"], "weight": 2, "mask": "none"},
    }


def draw_the_weights(job: Experiment) -> None:
    job.config["model"] = dict(job.model)


def draw_the_masks(job: Experiment) -> None:
    del job.config["data"]["targets"]
    job.config["data"] |= {"mask_token": 4, "special_tokens": [0, 1, 2, 3]}
    job.rewrite_data(lambda datasets: {"labels": None})


TRIALS: dict[str, Training | Generation] = {
    "gpt2-fresh-dropout": Training(
        "gpt2", ONE_RANK, (*DROPOUT["gpt2"], SHUFFLE), draw_the_weights, evaluates=True
    ),
    "gpt2-pipeline-tied": Training(
        "gpt2_deep", Layout(pipeline=2, interleave=2, micro_batch=2), DROPOUT["gpt2"], evaluates=True
    ),
    "gpt2-2x2-lamb-zero1": Training("gpt2_lamb", Layout(data=2, tensor=2, zero=1, micro_batch=3)),
    "gpt2-q4-lora-fp16": Training("gpt2_q4_lora", Layout(tensor=2), ("precision=fp16",)),
    "llama-sequence-bf16": Training(
        "llama_tied", Layout(tensor=2, sequence=True, recompute="selective"), (BF16, *DROPOUT["llama"])
    ),
    "llama-mixture-zero2": Training(
        "stream", Layout(data=2, zero=2, micro_batch=2), (SHUFFLE,), mix_two_sources
    ),
    "llama-muon-ema": Training("llama_muon", Layout(tensor=2), evaluates=True),
    "llama-packed-pipeline": Training("llama_uneven", Layout(pipeline=2, micro_batch=1), predicts=True),
    "llama-q8-lora-zero3": Training("llama_q8_lora", Layout(data=2, zero=3, recompute="full")),
    "llama-emulated-gpus": Training(
        "llama", Layout(data=2, zero=1), (BF16, "train.batch_size=2", "train.steps=8"), emulated=True
    ),
    "qwen3-windows-tensor": Training("qwen3_windows", Layout(tensor=2)),
    "qwen3-lora-3d": Training(
        "qwen3_lora", Layout(data=2, tensor=2, pipeline=2, zero=3, sequence=True, recompute="full")
    ),
    "mistral-documents": Training("mistral_documents", Layout(data=2)),
    "mistral-packed-lora": Training("lora_uneven", Layout(data=2, micro_batch=2)),
    "bert-masked-lm": Training("bert_masked_lm", Layout(tensor=2), BERT_DROPOUT, draw_the_masks),
    "bert-classifier": Training("bert_classifier", Layout(pipeline=2), BERT_DROPOUT, predicts=True),
    "bert-embedding": Training("bert_embedding", Layout(data=2), evaluates=True, predicts=True),
    "bert-ragged-lamb": Training("bert_lamb", Layout(data=2, zero=2), (SHUFFLE,)),
    "resnet-augmented": Training(
        "resnet_basic", ONE_RANK, ("data.flip=true", "data.pad=2", SHUFFLE), predicts=True
    ),
    "convnet-batch-norm": Training("convnet_ema", Layout(data=2, zero=1), evaluates=True),
    "mlp-autoencoder": Training("mlp_autoencoder", Layout(micro_batch=3), predicts=True),
    "generate-gpt2-sampled": Generation("gpt2", "--temperature 0.9 --top-k 40 --seed 3 --batch-size 3"),
    "generate-mistral-bf16": Generation("mistral", "--precision bf16"),
    "generate-qwen3-q4": Generation("qwen3", "--quantize q4_0 --batch-size 2"),
}
