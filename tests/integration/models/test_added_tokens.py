"""A tokenizer with added tokens grows the model, and an adapter from PEFT trains further."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import ONE_RANK, Layout, assert_same_bits
from interruptions import killed_after, resume
from modern import assert_follows, assert_same_function

ADDED = ["<tool>", "</tool>", "<think>"]


def write_tokenizer(folder, added=(), first="w0"):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = {first: 0} | {f"w{token}": token for token in range(1, cases.VOCABULARY)}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel(words, "w1")))
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained(folder)


def with_added_tokens(experiment, name):
    job = experiment(name)
    write_tokenizer(job.folder / "model")
    write_tokenizer(job.folder / "grown", ADDED)
    job.config["model"]["tokenizer"] = "grown"
    return job


def grown_base(job):
    """New rows start at the mean of the old ones."""
    import row_by_row

    model = row_by_row.load(job.folder / "model")
    model.resize_token_embeddings(cases.VOCABULARY + len(ADDED), mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight.data[cases.VOCABULARY :] = layer.weight.data[: cases.VOCABULARY].mean(0)
    return model


@pytest.mark.parametrize(
    ("name", "layout"), [("llama", Layout(data=2, tensor=2, zero=3)), ("gpt2", ONE_RANK)], ids=str
)
def test_the_grown_model_follows_transformers_and_its_export_has_the_tokens(experiment, name, layout):
    from transformers import AutoTokenizer

    import row_by_row

    job = with_added_tokens(experiment, name)
    model, run = grown_base(job), job.train(layout=layout)
    assert_follows(run, row_by_row.train(model, "masked"))
    assert_same_function(row_by_row.load(run.output / "model"), model)
    assert AutoTokenizer.from_pretrained(run.output / "model").convert_tokens_to_ids(ADDED) == [67, 68, 69]


@pytest.mark.parametrize("name", ["llama", "llama_tied"])
def test_under_lora_the_new_tokens_learn_and_both_exports_agree(experiment, name):
    from peft import PeftModel

    import row_by_row

    job = with_added_tokens(experiment, name)
    job.write_samples(np.tile(np.array([3, 67, 9, 68], np.uint16), (30, 5)))
    job.config["finetune"] = {"lora": {"rank": 2}}
    run = job.train()
    job.command("export", run.output, "adapter", "--adapter").succeeded()
    merged = row_by_row.load(run.output / "model")
    assert_same_function(PeftModel.from_pretrained(grown_base(job), job.folder / "adapter"), merged)
    rows = merged.get_input_embeddings().weight.detach().numpy()
    assert np.abs(rows[67] - rows[68]).max() > 0.01

    further = job.train("train.steps=1", "optimizer.lr=0", "schedule.min_lr=0", "finetune.lora.from=adapter")
    assert_allclose(further["eval_loss"], run["eval_loss"][-1:], atol=1e-5)
    assert_allclose(job.evaluate("finetune.lora.from=adapter")["eval_loss"], run["eval_loss"][-1], atol=1e-5)

    killed = killed_after(job, 5, output="killed")
    (job.folder / "grown").rename(job.folder / "moved")
    assert_same_bits(resume(job, killed, "model.tokenizer=moved"), run)


def test_a_tokenizer_that_moves_a_token_is_refused(experiment):
    job = with_added_tokens(experiment, "llama")
    write_tokenizer(job.folder / "grown", ADDED, first="other")
    job.attempt().failed("config", "model.tokenizer", "0 is 'w0'")


@pytest.mark.parametrize(
    ("name", "options", "layout"),
    [
        ("llama", {"target_modules": ["q_proj", "down_proj"], "use_rslora": True}, Layout(tensor=2)),
        ("gpt2", {"target_modules": "all-linear", "fan_in_fan_out": True}, ONE_RANK),
    ],
    ids=["llama", "gpt2"],
)
def test_an_adapter_from_peft_trains_further(experiment, name, options, layout):
    import peft
    import torch

    import row_by_row

    job = experiment(name)
    torch.manual_seed(0)
    config = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **options)
    model = peft.get_peft_model(row_by_row.load(job.folder / "model").float(), config)
    model.save_pretrained(job.folder / "adapter")
    job.config["finetune"] = {"lora": {"from": "adapter"}}
    run = job.train(layout=layout)
    assert_follows(run, row_by_row.train(model.double(), "masked"))
    assert_same_function(row_by_row.load(run.output / "model"), model)

    config.use_dora = True
    config.save_pretrained(job.folder / "adapter")
    job.attempt().failed("data", "use_dora", "merge_and_unload")
    config.init_lora_weights = "pissa"
    config.save_pretrained(job.folder / "adapter")
    job.attempt().failed("data", "init_lora_weights")
