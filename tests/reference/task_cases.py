"""Reference cases for every task, loss, optimizer and schedule. make_tasks.py trains these with PyTorch.

Starting the program takes longer than training, so a case varies several things. The first loss tells of the
model and the loss, `lr` of the schedule, and what remains of the optimizer.
"""

import copy
from dataclasses import dataclass, field

import networks
import task_data
from cases import GPT2, LENGTH, LLAMA, OPTIMIZER, SCHEDULE, TRAIN, VOCABULARY
from task_data import CLASSES, COLUMNS

# Some gradients, such as that of BERT's key bias, are zero but for rounding. A large epsilon keeps that noise
# from becoming full-sized steps.
ADAMW = OPTIMIZER | {"eps": 1e-4, "clip_norm": 0.8}


@dataclass(frozen=True)
class TaskCase:
    model: dict  # The folder's config.json.
    data: str  # A kind of task_data.py.
    task: str
    sections: dict = field(default_factory=dict)  # Of Lockstep's config.
    predicts: bool = False  # Whether the results hold the final model's outputs.

    def config(self):
        """Folders of transformers' families imply their task."""
        defaults = {"train": TRAIN, "optimizer": ADAMW, "schedule": SCHEDULE}
        config = copy.deepcopy({"device": "cpu"} | defaults | self.sections)
        task = {} if "architectures" in self.model or self.task == "classification" else {"task": self.task}
        config["model"] = {"from": "model"} | task | config.get("model", {})
        config["data"] = {"train": "train.h5", "eval": "eval.h5", "shuffle": False} | config.get("data", {})
        return config

    def initial_weights(self):
        inputs = next(iter(task_data.datasets(self.data, "train").values()))
        return networks.initial_weights(self.model, inputs[0].size)


def case(folder, kind, task="classification", predicts=False, **sections):
    return TaskCase(folder, kind, task, sections, predicts)


def optimizer(kind, lr, **keys):
    return {"type": kind, "lr": lr, "weight_decay": 0.05, "clip_norm": 0.5} | keys


def mlp(activation, hidden_sizes=(14, 11), outputs=CLASSES):
    config = {"model_type": "mlp", "hidden_sizes": list(hidden_sizes), "hidden_act": activation}
    return config | ({"num_labels": outputs} if outputs else {})


def labels(count):
    return {"id2label": {str(label): f"class {label}" for label in range(count)}}


SGD = optimizer("sgd", 0.1, momentum=0.9, nesterov=True)
LAMB = optimizer("lamb", 0.02, betas=[0.8, 0.95], eps=1e-4)
MUON = optimizer("muon", 0.02, adamw_lr=4e-3, betas=[0.9, 0.95], eps=1e-4)
ONE_EPOCH = {"epochs": 1, "batch_size": 7, "eval_every": 3}

MLPS = {
    "mlp_classifier": case(mlp("relu", [20, 13, 10]), "grey", predicts=True),
    "mlp_regressor": case(
        mlp("tanh", outputs=1),
        "table",
        "regression",
        predicts=True,
        data={"targets": "value", "scale": 0.5, "mean": [0.1 * i for i in range(COLUMNS)], "std": 0.8},
        optimizer=SGD,
        schedule={"type": "step", "warmup_steps": 2, "step_size": 3, "gamma": 0.5, "min_lr": 0.02},
    ),
    "mlp_autoencoder": case(
        mlp("sigmoid", [16, 4, 16], outputs=None),
        "grey",
        "autoencoder",
        predicts=True,
        data={"mean": 0.5, "std": 0.2},
        optimizer=optimizer("adam", 0.01, betas=[0.8, 0.9], eps=1e-5, decay_vectors=True, clip_norm=0.3),
        schedule={"type": "exponential", "gamma": 0.8, "min_lr": 1.5e-3},
    ),
    "mlp_smoothed": case(
        mlp("leaky_relu"),
        "table",
        loss={"label_smoothing": 0.2, "class_weights": [0.5, 2, 1, 3, 0.25]},
        optimizer=optimizer("sgd", 0.5),
        schedule={"type": "one_cycle", "warmup_steps": 2},
    ),
    "mlp_multi_label": case(
        mlp("silu"),
        "table",
        "multi_label",
        data={"targets": "flags"},
        loss={"pos_weight": [0.5, 2, 1, 3, 0.25]},
        optimizer=optimizer("lion", 5e-3, weight_decay=0.5),
    ),
    "mlp_mae": case(
        mlp("mish"),
        "table",
        "regression",
        data={"targets": "values", "standardize": True},
        loss={"type": "mae"},
        optimizer=optimizer("lamb", 0.02, decay_vectors=True),
        schedule={"type": "step", "step_size": 8},
    ),
    "mlp_huber": case(
        mlp("gelu"),
        "table",
        "regression",
        data={"targets": "values"},
        loss={"type": "huber", "delta": 0.6},
        optimizer=optimizer(
            "muon", 0.02, scaling="match_rms_adamw", momentum=0.8, nesterov=False, ns_steps=4
        ),
        schedule={"type": "one_cycle", "pct_start": 0.45, "div_factor": 4, "final_div_factor": 2}
        | {"decay_steps": 15},
    ),
    "mlp_kl": case(mlp("gelu_new"), "table", data={"targets": "shares"}, loss={"type": "kl"}),
    "mlp_groups": case(
        mlp("tanh", [14, 11, 8]),
        "table",
        optimizer=ADAMW
        | {
            "groups": {
                "slow": {"match": "layers.[01]", "except": "1.bias", "lr": 1e-3, "weight_decay": 2.0},
                "shrinking": {"match": ["layers.1.bias"], "decay_vectors": True},
                "signs": {"match": "2.weight", "type": "lion", "lr": 2e-3, "weight_decay": 0.3},
                "head": {"match": "layers.3", "type": "sgd", "lr": 0.2, "weight_decay": 0, "momentum": 0.8},
            },
        },
    ),
    "mlp_plateau": case(
        mlp("relu", []),
        "small_colour",
        data={"axes": "nhwc"},
        train={"steps": 26, "batch_size": 7, "eval_every": 2},
        optimizer=optimizer("sgd", 0.1, momentum=0.5),
        schedule={"type": "plateau", "factor": 0.5, "patience": 1, "threshold": 0.08, "cooldown": 1}
        | {"min_lr": 0.02},
    ),
    "mlp_ema": case(mlp("tanh"), "table", predicts=True, optimizer=ADAMW | {"ema_decay": 0.8}),
}

CONVNET = {
    "model_type": "convnet",
    "input_shape": [10, 9, 3],
    "channels": [6, 8],
    "hidden_sizes": [12],
    "num_labels": CLASSES,
}
NORMALISED = {"mean": [0.45, 0.5, 0.55], "std": [0.2, 0.25, 0.3]}
RESNET = labels(CLASSES) | {
    "model_type": "resnet",
    "architectures": ["ResNetForImageClassification"],
    "num_channels": 3,
    "embedding_size": 8,
}

VIT = labels(CLASSES) | {
    "model_type": "vit",
    "architectures": ["ViTForImageClassification"],
    "num_channels": 3,
}
VIT |= {"image_size": [20, 18], "patch_size": 6, "hidden_size": 16, "intermediate_size": 24}
VIT |= {"num_hidden_layers": 2, "num_attention_heads": 4}

VISION = {
    "vit": case(VIT, "channels_first", predicts=True, data=NORMALISED),
    "convnet": case(CONVNET, "channels_last", predicts=True, data=NORMALISED),
    "convnet_group_norm": case(
        CONVNET | {"norm": "group", "num_groups": 2, "hidden_act": "silu"},
        "float_images",
        data={"standardize": True},
    ),
    "convnet_muon": case(CONVNET | {"norm": "none", "hidden_sizes": []}, "channels_last", optimizer=MUON),
    "convnet_ema": case(
        CONVNET,
        "float_images",
        optimizer=MUON
        | {
            "ema_decay": 0.7,
            "groups": {
                "head": {"match": "layers.1", "type": "sgd", "lr": 0.05, "weight_decay": 0, "momentum": 0.9}
            },
        },
    ),
    "convnet_frozen_norm": case(CONVNET, "channels_last", optimizer=SGD, finetune={"freeze": ["norms.0"]}),
    "convnet_one_epoch": case(CONVNET, "channels_last", optimizer=SGD, train=ONE_EPOCH),
    "resnet_basic": case(
        RESNET | {"layer_type": "basic", "hidden_sizes": [8, 12], "depths": [1, 2]},
        "channels_first",
        predicts=True,
        data=NORMALISED,
        optimizer=SGD,
    ),
    "resnet_bottleneck": case(
        RESNET
        | {"layer_type": "bottleneck", "hidden_sizes": [16, 24], "depths": [2, 1]}
        | {"problem_type": "multi_label_classification"},
        "tagged_images",
        "multi_label",
        optimizer=SGD,
    ),
    "resnet_early_strides": case(
        RESNET
        | {"layer_type": "bottleneck", "hidden_sizes": [8, 16], "depths": [1, 1], "hidden_act": "silu"}
        | {"downsample_in_first_stage": True, "downsample_in_bottleneck": True},
        "channels_first",
    ),
}

BERT = {
    "model_type": "bert",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 24,
    "type_vocab_size": 2,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
MASKED_LM = BERT | {"architectures": ["BertForMaskedLM"]}
CLASSIFIER = BERT | {"architectures": ["BertForSequenceClassification"]}
ENCODER = BERT | {"architectures": ["BertModel"]}
SHALLOW_ENCODER = ENCODER | {"num_hidden_layers": 1}
# Its head's activation is GELU, whatever that of the blocks.
ROBERTA = BERT | {"model_type": "roberta", "pad_token_id": 1, "hidden_act": "silu", "layer_norm_eps": 1e-5}
XLM_ROBERTA = ROBERTA | {"model_type": "xlm-roberta"}

ENCODERS = {
    "roberta_masked_lm": case(
        ROBERTA | {"architectures": ["RobertaForMaskedLM"]},
        "masked_texts",
        "masked_lm",
        data={"targets": "labels"},
    ),
    "xlm_roberta_classifier": case(
        XLM_ROBERTA | {"architectures": ["XLMRobertaForSequenceClassification"]} | labels(3),
        "labelled_texts",
        predicts=True,
    ),
    "xlm_roberta_embedding": case(
        XLM_ROBERTA | {"architectures": ["XLMRobertaModel"]}, "pairs", "embedding", predicts=True
    ),
    "bert_masked_lm": case(MASKED_LM, "masked_texts", "masked_lm", data={"targets": "labels"}),
    "bert_classifier": case(CLASSIFIER | labels(3), "labelled_texts", predicts=True),
    "bert_embedding": case(ENCODER, "pairs", "embedding", predicts=True),
    "bert_symmetric": case(
        SHALLOW_ENCODER,
        "pairs",
        "embedding",
        model={"pooling": "cls"},
        loss={"symmetric": True, "temperature": 0.1},
        train=ONE_EPOCH,
    ),
    "bert_negatives": case(SHALLOW_ENCODER, "triplets", "embedding", loss={"symmetric": True}),
    "bert_max_pooling": case(SHALLOW_ENCODER, "pairs", "embedding", model={"pooling": "max"}, optimizer=SGD),
    # A key's bias has no gradient but for rounding, and LAMB would scale that up whatever its epsilon.
    "bert_lamb": case(
        CLASSIFIER | labels(1) | {"problem_type": "regression"},
        "ragged_texts",
        "regression",
        data={"seq_len": LENGTH},
        optimizer=LAMB | {"lr": 4e-3, "groups": {"noise": {"match": "key.bias", "type": "sgd", "lr": 0.01}}},
    ),
    "bert_muon": case(
        MASKED_LM,
        "masked_texts",
        "masked_lm",
        data={"targets": "labels"},
        loss={"label_smoothing": 0.1},
        optimizer=MUON,
    ),
}


def language_model(model, **sections):
    return case(model, "seen", "causal_lm", data={"mask": "loss_mask"}, **sections)


DECODERS = {
    "gpt2_lamb": language_model(GPT2, optimizer=LAMB),
    "gpt2_muon": language_model(GPT2, optimizer=MUON),
    "llama_muon": language_model(LLAMA, optimizer=MUON | {"ema_decay": 0.6}),
    "llama_smoothed": language_model(
        LLAMA,
        loss={"label_smoothing": 0.1, "class_weights": [0.5 + token % 4 for token in range(VOCABULARY)]},
    ),
}

TASK_CASES = MLPS | VISION | ENCODERS | DECODERS
