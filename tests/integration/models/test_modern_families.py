"""Hybrids and mixtures of experts follow transformers: in training, in exports and in generation."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import FP32_TOLERANCE, ONE_RANK, Layout, assert_within_rounding, needs_emulator
from modern import assert_follows, assert_same_function, assert_same_greedy_tokens, job_for
from modern_cases import MODERN, MULTIMODAL

SHARDED = {
    "qwen3_moe": Layout(data=2, expert=2, tensor=2, sequence=True, micro_batch=2),
    "mixtral": Layout(data=4, expert=2, zero=1),
    "gpt_oss": Layout(data=2, expert=2, tensor=2, zero=3, recompute="full"),
    "deepseek_v3": Layout(data=2, expert=2, pipeline=2, micro_batch=2, recompute="selective"),
    "qwen3_5_moe_text": Layout(tensor=4, sequence=True),
    "qwen3_5_text": Layout(tensor=2, pipeline=2, micro_batch=3, recompute="selective"),
    "mamba2": Layout(tensor=4, sequence=True, recompute="full"),  # Two ranks to a group of heads.
}


@pytest.mark.parametrize("family", MODERN)
def test_training_on_documents_and_its_export(experiment, family):
    import row_by_row

    job = job_for(experiment, family, "documents")
    model = row_by_row.load(job.folder / "model")
    curves = row_by_row.train(model, "documents")
    names = load_file(job.folder / "model/model.safetensors").keys()
    for layout in (ONE_RANK, SHARDED[family]):
        run = job.train(layout=layout)
        assert_follows(run, curves)
        assert_same_function(row_by_row.load(run.output / "model"), model)
        assert run.weights().keys() == names or family == "qwen3_5_moe_text"


@pytest.mark.parametrize("family", MODERN)
def test_adapters_on_uneven_rows_and_their_exports(experiment, family):
    from peft import PeftModel

    import row_by_row

    def with_adapter(run):
        job.command("export", run.output, run.output / "adapter", "--adapter").succeeded()
        return PeftModel.from_pretrained(
            row_by_row.load(job.folder / "model"), run.output / "adapter", is_trainable=True
        )

    job = job_for(experiment, family, "uneven")
    job.config["finetune"] = {
        "lora": {"rank": 3, "alpha": 5} | ({"targets": "in_proj"} if family == "mamba2" else {})
    }
    model = with_adapter(job.train("train.steps=1", "optimizer.lr=0", "schedule.min_lr=0"))
    curves = row_by_row.train(model, "uneven")
    experts = 2 if "model/balance_loss" in curves else 1
    for layout in (ONE_RANK, Layout(data=2, expert=experts, tensor=2)):
        run = job.train(layout=layout)
        assert "without padding" in run.stdout
        assert_follows(run, curves)
    assert_same_function(with_adapter(run), model)
    assert_same_function(row_by_row.load(run.output / "model"), model)


@pytest.mark.parametrize(
    ("family", "keys", "layout"),
    [
        (
            "deepseek_v3",
            {"q_lora_rank": None, "rope_interleave": False, "attention_bias": True},
            Layout(tensor=2, sequence=True),
        ),
        ("qwen3_moe", {"norm_topk_prob": True, "decoder_sparse_step": 3}, Layout(data=2, expert=2, zero=2)),
        ("gpt_oss", {"rope_parameters": None}, Layout(tensor=4)),
        (
            "mamba2",
            {"time_step_limit": [0.6, 0.9], "use_conv_bias": False, "n_groups": 4},
            Layout(data=2, tensor=2),
        ),
        ("qwen3_5_text", {"linear_conv_kernel_dim": 4, "rope_parameters": None}, Layout(data=2, zero=3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_settings_on_uneven_rows(experiment, family, keys, layout):
    import row_by_row

    job = job_for(experiment, family, "uneven", **keys)
    model = row_by_row.load(job.folder / "model")
    curves = row_by_row.train(model, "uneven")
    run = job.train(layout=layout)
    assert "without padding" in run.stdout
    assert_follows(run, curves)
    assert_same_function(row_by_row.load(run.output / "model"), model)


def test_qwen3_5_with_its_published_epsilon_strays_no_further_than_transformers(experiment):
    import row_by_row

    job = job_for(experiment, "qwen3_5_text", "documents", rms_norm_eps=1e-6)
    exact = row_by_row.train(row_by_row.load(job.folder / "model"), "documents")
    rounded = row_by_row.train(row_by_row.load(job.folder / "model").float(), "documents")
    run = job.train()
    for key, values in exact.items():
        drift = np.abs(np.subtract(rounded[key], values)).max()
        assert run[key] == pytest.approx(values, abs=max(FP32_TOLERANCE, 3 * drift))


@pytest.mark.parametrize("family", MODERN)
def test_fresh_weights_train_and_load_in_transformers(experiment, family):
    import torch

    import row_by_row
    from make_reference import mean_loss, samples

    job = experiment("llama")
    job.config["model"] = {"model_type": family} | MODERN[family]
    run = job.train("train.steps=6")
    assert run["loss"][-1] < run["loss"][0]
    with torch.no_grad():
        loss = mean_loss(row_by_row.load(run.output / "model"), *samples("masked", "eval"))
    assert loss.item() == pytest.approx(run["eval_loss"][-1], abs=1e-4)


@pytest.mark.parametrize("family", MODERN)
def test_greedy_tokens(experiment, family):
    job = job_for(experiment, family, vocab_size=128, eos_token_id=None)
    assert_same_greedy_tokens(job)


@needs_emulator
@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("qwen3_moe", Layout(data=4, expert=4)),
        ("gpt_oss", ONE_RANK),
        ("qwen3_5_text", ONE_RANK),
        ("mamba2", ONE_RANK),
    ],
    ids=str,
)
def test_steps_on_emulated_gpus(experiment, family, layout):
    import row_by_row

    job = job_for(experiment, family)
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    curves = row_by_row.train(row_by_row.load(job.folder / "model"), "masked", steps=3)
    assert_follows(job.train("train.steps=3", layout=layout, emulated=True), curves)


@pytest.mark.parametrize("family", MODERN)
def test_bf16_stays_near_fp32(experiment, family):
    """With every expert chosen, since a token that rounding sends to another one has another loss."""
    keys = {"n_group": 1, "topk_group": 1, "n_routed_experts": 3} if family == "deepseek_v3" else {}
    count = next((key for key in ("num_experts", "num_local_experts") if key in MODERN[family]), None)
    job = job_for(experiment, family, **keys, **({count: 2} if count else {}))
    assert_within_rounding(job.train("train.steps=3", "precision=bf16"), job.train("train.steps=3"), "bf16")


@pytest.mark.parametrize("family", MULTIMODAL)
def test_a_multimodal_folder_trains_its_text_and_carries_the_rest(experiment, family):
    import row_by_row

    job = job_for(experiment, family)
    model = row_by_row.load(job.folder / "model")
    stored = load_file(job.folder / "model/model.safetensors")
    if family != "gemma3":
        stored["mtp.fc.weight"] = np.arange(6, dtype=np.float16).reshape(2, 3)
        save_file(stored, job.folder / "model/model.safetensors", {"format": "pt"})
    (job.folder / "model/preprocessor_config.json").write_text('{"image_processor_type": "OfItsOwn"}')
    (job.folder / "model/chat_template.json").write_text('{"chat_template": "of its own"}')
    (job.folder / "model/generation_config.json").unlink()
    run = job.train(layout=Layout(tensor=2))
    assert_follows(run, row_by_row.train(model, "masked"))
    assert_same_function(row_by_row.load(run.output / "model"), model)

    exported = run.weights()
    carried = [name for name in stored if "language_model" not in name and "lm_head" not in name]
    assert len(carried) > 10
    assert all(exported[name].tobytes() == stored[name].tobytes() for name in carried)
    assert exported.keys() == stored.keys() or family == "qwen3_5_moe"
    assert "OfItsOwn" in (run.output / "model/preprocessor_config.json").read_text()
    (job.folder / "model").rename(job.folder / "moved")
    job.command("export", run.output, "out").failed("data", "which is gone", "--base")
    job.command("export", run.output, "out", "--base=moved").succeeded()
    assert "of its own" in (job.folder / "out/chat_template.json").read_text()
    assert json.loads((job.folder / "out/generation_config.json").read_text())["eos_token_id"] == 2
    save_file(stored | {carried[0]: stored[carried[0]] + 1}, job.folder / "moved/model.safetensors")
    job.command("export", run.output, "other", "--base=moved").failed("data", "is not the folder")


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_peft_loads_a_multimodal_folders_adapter(experiment, family):
    from peft import PeftModel

    import row_by_row

    job = job_for(experiment, family)
    run = job.train("finetune.lora.rank=2", "train.steps=4")
    job.command("export", run.output, "adapter", "--adapter").succeeded()
    adapted = PeftModel.from_pretrained(row_by_row.load(job.folder / "model"), job.folder / "adapter")
    assert_same_function(adapted, row_by_row.load(run.output / "model"))
    other = job.train("finetune.lora.rank=2", "train.steps=1", "model.text_config.rms_norm_eps=0.1")
    job.command("export", other.output, "out", "--adapter").failed(
        "config", "text_config.rms_norm_eps was 0.1"
    )


def test_a_multimodal_type_needs_a_folder_and_reads_all_its_keys(experiment):
    job = job_for(experiment, "qwen3_5", text_config=MODERN["qwen3_5_text"] | {"attention_chunk_size": 4})
    job.attempt().failed("data", "attention_chunk_size")
    job.config["model"] = {"model_type": "qwen3_5"}
    job.attempt().failed("config", "add _text")


def test_mamba_reads_the_infinity_that_python_writes(experiment):
    job = job_for(experiment, "mamba2")
    file, loss = job.folder / "model/config.json", job.evaluate()["eval_loss"]
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"time_step_limit": [0.0, float("inf")]}, indent=2)
    )
    assert job.evaluate()["eval_loss"] == loss


def test_an_adapter_that_peft_refuses_is_not_exported(experiment):
    job = job_for(experiment, "mamba2")
    run = job.train("finetune.lora.rank=2", "train.steps=1")
    job.command("export", run.output, "out", "--adapter").failed(
        "config", "out_proj", "finetune.lora.targets"
    )
