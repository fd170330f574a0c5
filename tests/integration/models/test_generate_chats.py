"""`lockstep generate --chat` with a system prompt, and on whole conversations."""

import json
import sys

import pytest

from chat_support import CALLING, TOOLS, chat
from generation_cases import MODELS, weights
from preparing import CHATML, small_tokenizer

NEW_TOKENS = 6


@pytest.fixture
def job(experiment):
    job = experiment("llama")
    config = MODELS["llama"] | {"vocab_size": 330, "max_position_embeddings": 512}
    job.write_model(config, weights(config))
    return job


def generate(job, records, *options, template=None):
    if template:
        tokenizer = small_tokenizer()
        tokenizer.chat_template = template
        tokenizer.save_pretrained(job.folder / "model")
    (job.folder / "prompts.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    options += ("--prompts", "prompts.jsonl", "--max-tokens", str(NEW_TOKENS))
    return job.command("generate", "model", *options, env={"LOCKSTEP_PYTHON": sys.executable})


def test_conversations_get_transformers_replies(job):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    records_and_chats = [
        ({"prompt": "Hi"}, chat("Hi", system="Be brief")),
        ({"messages": chat("a", "b", "c"), "answer": "d"}, chat("a", "b", "c", system="Be brief")),
        ({"messages": chat("a", "held out", system="Own")}, chat("a", system="Own")),
        ({"conversations": [{"from": "human", "value": "a"}], "system": "Own"}, chat("a", system="Own")),
        ({"prompt": chat("Time?"), "tools": TOOLS}, chat("Time?", system="Be brief")),
    ]
    records = [record for record, _ in records_and_chats]
    run = generate(job, records, "--chat", "--system", "Be brief", template=CALLING).succeeded()

    assert "1 of 5 conversations end with an answer" in run.stderr
    lines = list(map(json.loads, run.stdout.split("\n")[:-1]))
    assert (lines[0]["prompt"], lines[2]["messages"]) == ("Hi", chat("a", system="Own"))
    tokenizer = AutoTokenizer.from_pretrained(job.folder / "model")
    model = AutoModelForCausalLM.from_pretrained(job.folder / "model")
    for line, (record, messages) in zip(lines, records_and_chats, strict=True):
        prompt = tokenizer.apply_chat_template(messages, record.get("tools"), add_generation_prompt=True)
        tokens = model.generate(torch.tensor([prompt["input_ids"]]), max_new_tokens=NEW_TOKENS)
        assert line["tokens"] == tokens[0, -NEW_TOKENS:].tolist()


def test_a_system_prompt_that_the_template_ignores_is_refused(job):
    template = CHATML.replace("in messages", "in messages if m.role != 'system'")
    generate(job, [{"prompt": "Hi"}], "--chat", "--system", "Be brief", template=template).failed(
        "config", "prompt 1", "ignores"
    )


@pytest.mark.parametrize(
    ("record", "options", "category", "words"),
    [
        ({"prompt": "a"}, ["--system", "b"], "config", "--chat"),
        ({"messages": chat("a")}, [], "data", "need --chat"),
        ({"messages": chat(system="a")}, ["--chat"], "data", "no message to answer"),
        ({"messages": "a"}, ["--chat"], "data", "not a list"),
        ({"text": "a"}, ["--chat"], "data", '"messages"'),
    ],
)
def test_a_bad_conversation_is_refused(job, record, options, category, words):
    assert generate(job, [record], *options).failed(category, words).stdout == ""
