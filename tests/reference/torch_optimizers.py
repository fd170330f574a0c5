"""A config's `optimizer` and `schedule` sections, carried out with torch.optim.

PyTorch has no Lion or LAMB, and its Muon iterates in bfloat16, so these follow the published algorithms.
"""

import re
from fnmatch import fnmatchcase

import torch
from torch.optim import lr_scheduler

COMMON_KEYS = ("lr", "weight_decay", "decay_vectors")
TABLES_AND_HEADS = r"wte|wpe|embed_tokens|_embeddings|lm_head"
INPUTS_FIRST = r"c_attn|c_proj|c_fc"  # GPT-2 stores these layers' weights as [inputs, outputs].


def matches(patterns, name):
    """Whether one of the patterns fits consecutive parts of the name."""
    parts = name.split(".")
    spans = [".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)]
    return any(
        span.count(".") == pattern.count(".") and fnmatchcase(span, pattern)
        for pattern in ([patterns] if isinstance(patterns, str) else patterns)
        for span in spans
    )


class Rule(torch.optim.Optimizer):
    """An optimizer of one tensor."""

    def __init__(self, weights, lr, weight_decay, **options):
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        (self.weight,), self.options = weights, options
        self.first, self.second = torch.zeros_like(self.weight), torch.zeros_like(self.weight)
        self.steps = 0

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        self.steps += 1
        self.weight -= group["lr"] * self.direction(self.weight.grad, group["weight_decay"], **self.options)


class Lion(Rule):
    def direction(self, gradient, decay, betas=(0.9, 0.99)):
        blend = betas[0] * self.first + (1 - betas[0]) * gradient
        self.first = betas[1] * self.first + (1 - betas[1]) * gradient
        return blend.sign() + decay * self.weight


class Lamb(Rule):
    def direction(self, gradient, decay, betas=(0.9, 0.999), eps=1e-8):
        self.first = betas[0] * self.first + (1 - betas[0]) * gradient
        self.second = betas[1] * self.second + (1 - betas[1]) * gradient**2
        mean, square = self.first / (1 - betas[0] ** self.steps), self.second / (1 - betas[1] ** self.steps)
        update = mean / (square.sqrt() + eps) + decay * self.weight
        return update * (self.weight.norm() / update.norm() if self.weight.any() and update.any() else 1)


def orthogonalised(matrix, steps):
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x


class Muon(Rule):
    def direction(
        self, gradient, decay, transposed, momentum=0.95, nesterov=True, ns_steps=5, scaling="original"
    ):
        self.first = self.first.lerp(gradient, 1 - momentum)
        update = gradient.lerp(self.first, momentum) if nesterov else self.first
        matrix = update.T if transposed else update.flatten(1)
        rows, columns = matrix.shape
        scales = {
            "original": max(1, rows / columns) ** 0.5,
            "match_rms_adamw": 0.2 * max(rows, columns) ** 0.5,
        }
        result = scales[scaling] * orthogonalised(matrix, ns_steps)
        return (result.T if transposed else result.reshape(update.shape)) + decay * self.weight


TYPES = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
    "lion": Lion,
    "lamb": Lamb,
}


def settings_of(name, section):
    """A group with a type of its own inherits only the keys that all types have."""
    settings = {
        key: value for key, value in section.items() if key not in ("groups", "clip_norm", "ema_decay")
    }
    for group in section.get("groups", {}).values():
        if matches(group["match"], name) and not matches(group.get("except", []), name):
            inherited = {key: settings[key] for key in settings if key in COMMON_KEYS or "type" not in group}
            return inherited | {key: value for key, value in group.items() if key not in ("match", "except")}
    return settings


def optimizer_of(name, weight, section):
    settings = settings_of(name, section)
    kind = settings.pop("type")
    if not settings.pop("decay_vectors", False) and weight.ndim < 2:
        settings["weight_decay"] = 0
    if "betas" in settings:
        settings["betas"] = tuple(settings["betas"])
    if kind != "muon":
        return TYPES[kind]([weight], **settings)
    adamw = {key: settings.pop(key) for key in ("betas", "eps") if key in settings}
    adamw |= {"lr": settings.pop("adamw_lr", settings["lr"]), "weight_decay": settings["weight_decay"]}
    if weight.ndim < 2 or re.search(TABLES_AND_HEADS, name):
        return torch.optim.AdamW([weight], **adamw)
    return Muon([weight], transposed=bool(re.search(INPUTS_FIRST, name)), **settings)


class Schedule:
    """One of PyTorch's schedulers after a warm-up, on an optimizer that serves only to hold the rate."""

    def __init__(self, section, peak, steps):
        options = dict(section)
        kind, self.peak = options.pop("type"), peak
        self.warmup, self.floor = options.pop("warmup_steps", 0), options.pop("min_lr", 0)
        last = options.pop("decay_steps", steps)
        self.holder = torch.optim.SGD([torch.zeros(1)], lr=peak)
        if kind == "cosine":
            self.scheduler = lr_scheduler.CosineAnnealingLR(self.holder, last - self.warmup, self.floor)
        elif kind == "one_cycle":
            self.warmup = 0
            self.scheduler = lr_scheduler.OneCycleLR(self.holder, peak, last, cycle_momentum=False, **options)
        elif kind == "plateau":
            self.scheduler = lr_scheduler.ReduceLROnPlateau(self.holder, min_lr=self.floor, **options)
        else:
            schedulers = {"step": lr_scheduler.StepLR, "exponential": lr_scheduler.ExponentialLR}
            self.scheduler = schedulers[kind](self.holder, **options)
        self.follows_loss = kind == "plateau"
        self.first_decayed = self.warmup + (1 if kind == "cosine" else 2)
        self.holder.step()  # A scheduler warns if it steps first.

    def rate(self, step):
        """To be asked once for each step, in order."""
        if step <= self.warmup:
            return self.peak * step / self.warmup
        if step >= self.first_decayed and not self.follows_loss:
            self.scheduler.step()
        return max(self.holder.param_groups[0]["lr"], self.floor)

    def observe(self, eval_loss):
        if self.follows_loss:
            self.scheduler.step(eval_loss)
