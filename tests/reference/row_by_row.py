"""Trains a model with float64 transformers, which sees each row, or each document, alone.

Its recurrent layers know of no borders, and its balancing loss depends on how a batch is split. So the loss
by sample, and DeepSeek's rule for the bias, are written out here.
"""

from collections import defaultdict

import torch
import transformers

import cases
from cases import DOCUMENT_END, IGNORED, OPTIMIZER, TRAIN
from make_reference import learning_rate, samples


def class_for(config):
    is_multimodal = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM


def save_random_model(folder, model_type, keys, **saving):
    """With weights ten times the usual size, so that attention and routing are far from even."""
    config = transformers.AutoConfig.for_model(model_type, **keys)
    model = class_for(config).from_config(config)
    for name, tensor in model.state_dict().items():
        is_gain = name.endswith(("norm.weight", "norm_f.weight", ".D")) and tensor.mean() > 0.5
        mean = 1 if is_gain else -1.5 if name.endswith("A_log") else 0
        tensor.copy_(torch.tensor(cases.generator(name).normal(mean, 0.2, tensor.shape)))
    model.save_pretrained(folder, **saving)


def load(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    model, report = class_for(config).from_pretrained(
        folder,
        dtype=torch.float64,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model


class Routing:
    """What a model's routers did in one step."""

    def __init__(self, model):
        self.config = model.config.get_text_config()
        self.routers = [layer for layer in model.modules() if type(layer).__name__.endswith("Router")]
        self.calls, self.loads = defaultdict(list), defaultdict(int)
        self.hooks = [
            router.register_forward_hook(lambda layer, _, result: self.calls[layer].append(result))
            for router in self.routers
        ]

    def balance_of_row(self, scored):
        """The sum, over its tokens that have a target, of the side loss."""
        total, is_deepseek = 0, self.config.model_type == "deepseek_v3"
        for router in self.routers:
            logits, _, chosen = (
                torch.cat(part)[scored] for part in zip(*self.calls.pop(router), strict=True)
            )
            scores = logits.sigmoid() if is_deepseek else logits.softmax(-1)
            counts = torch.bincount(chosen.flatten(), minlength=router.num_experts).double()
            self.loads[router] += counts
            shares = counts / counts.sum() * router.num_experts
            weight = (
                self.config.aux_loss_alpha
                if is_deepseek
                else self.config.output_router_logits
                * self.config.router_aux_loss_coef
                * router.top_k
                / len(self.routers)
            )
            total += weight * (shares * scores / scores.sum(-1, keepdim=True)).sum()
        return total

    def end_step(self, moves_bias):
        loads = [self.loads.pop(router) for router in self.routers]
        for router, load in zip(self.routers, loads, strict=True):
            if moves_bias and hasattr(router, "e_score_correction_bias"):
                router.e_score_correction_bias += self.config.bias_update_rate * (load.mean() - load).sign()
        return {
            "model/max_expert_load": max((load.max() / load.mean()).item() for load in loads),
            "model/idle_experts": (torch.cat(loads) == 0).double().mean().item(),
        }


def row_loss(model, tokens, labels, isolated):
    """Its sum, and which tokens have a target. The row ends with the last of those."""
    length = (labels[1:] != IGNORED).nonzero().max().item() + 1
    inputs, targets = tokens[:length], labels[1 : length + 1]
    parts = inputs.tensor_split((inputs[:-1] == DOCUMENT_END).nonzero().flatten() + 1 if isolated else 1)
    logits = torch.cat([model(input_ids=part[None], use_cache=False).logits[0] for part in parts]).double()
    return torch.nn.functional.cross_entropy(logits, targets, reduction="sum"), targets != IGNORED


def adamw(named):
    def decays(name):
        return named[name].ndim > 1 and not name.endswith("bias")

    groups = [
        {
            "params": [named[name] for name in named if decays(name)],
            "weight_decay": OPTIMIZER["weight_decay"],
        },
        {"params": [named[name] for name in named if not decays(name)], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, betas=tuple(OPTIMIZER["betas"]), eps=OPTIMIZER["eps"])


def usual_plan(steps):
    size = TRAIN["batch_size"]
    return [(range(step * size, (step + 1) * size), learning_rate(step + 1)) for step in range(steps)]


def train(model, data, make_optimizer=adamw, steps=TRAIN["steps"], plan=None):
    """Trains it in place, and returns the curves under the names of Lockstep's metrics. A plan lists each
    step's rows and learning rate."""
    named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizer, routing, curves = make_optimizer(named), Routing(model), defaultdict(list)
    tokens, labels = samples(data, "train")
    for rows, rate in plan or usual_plan(steps):
        rows = torch.tensor(rows) % len(tokens)  # noqa: PLW2901
        count = (labels[rows, 1:] != IGNORED).sum()
        loss = balance = 0
        for row in rows[(labels[rows, 1:] != IGNORED).any(1)]:
            own, scored = row_loss(model, tokens[row], labels[row], data == "documents")
            loss, balance = loss + own / count, balance + routing.balance_of_row(scored) / count
        optimizer.zero_grad()
        (loss + balance).backward()
        metrics = {
            "loss": loss,
            "grad_norm": torch.nn.utils.clip_grad_norm_(named.values(), OPTIMIZER["clip_norm"]),
        }
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        if routing.routers:
            metrics |= {"model/balance_loss": balance} | routing.end_step(not hasattr(model, "peft_config"))
        for key, value in metrics.items():
            curves[key].append(torch.as_tensor(value).item())
    for hook in routing.hooks:
        hook.remove()
    return curves


@torch.no_grad()
def logits_of(model):
    return model(input_ids=samples("masked", "eval")[0][:2], use_cache=False).logits.double().numpy()


@torch.no_grad()
def greedy_tokens(model, prompt, count):
    """With no cache, and so with nothing in common with Lockstep's way."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax().item())
    return tokens[len(prompt) :]
