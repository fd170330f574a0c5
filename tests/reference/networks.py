"""The tensors of MLPs, convnets, ResNets, ViT and BERT by their names in files, and their initial values."""

from itertools import pairwise

import numpy as np

import cases


def affine(module, *shape):
    """A linear layer, a convolution with a bias, or a norm."""
    return {f"{module}.weight": shape, f"{module}.bias": shape[:1]}


def batch_norm(module, channels):
    return affine(module, channels) | {f"{module}.running_{name}": (channels,) for name in ("mean", "var")}


def mlp_shapes(config, features):
    """An autoencoder has no labels."""
    sizes = [features, *config["hidden_sizes"], config.get("num_labels", features)]
    shapes = {}
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        shapes |= affine(f"layers.{index}", outputs, inputs)
    return shapes


def convnet_shapes(config):
    height, width, first = config["input_shape"]
    norm, shapes = config.get("norm", "batch"), {}
    for index, (inputs, outputs) in enumerate(pairwise([first, *config["channels"]])):
        if norm == "none":
            shapes |= affine(f"convolutions.{index}", outputs, inputs, 3, 3)
        else:
            shapes[f"convolutions.{index}.weight"] = (outputs, inputs, 3, 3)
            shapes |= (batch_norm if norm == "batch" else affine)(f"norms.{index}", outputs)
        height, width = height // 2, width // 2
    return shapes | mlp_shapes(config, config["channels"][-1] * height * width)


def resnet_shapes(config):
    def unit(module, inputs, outputs, size):
        weight = {f"{module}.convolution.weight": (outputs, inputs, size, size)}
        return weight | batch_norm(f"{module}.normalization", outputs)

    inputs = config["embedding_size"]
    shapes = unit("resnet.embedder.embedder", config["num_channels"], inputs, 7)
    for stage, (outputs, depth) in enumerate(zip(config["hidden_sizes"], config["depths"], strict=True)):
        for index in range(depth):
            block = f"resnet.encoder.stages.{stage}.layers.{index}"
            is_strided = index == 0 and (stage > 0 or config.get("downsample_in_first_stage"))
            if is_strided or inputs != outputs:
                shapes |= unit(f"{block}.shortcut", inputs, outputs, 1)
            narrow = outputs // 4
            units = {
                "basic": [(inputs, outputs, 3), (outputs, outputs, 3)],
                "bottleneck": [(inputs, narrow, 1), (narrow, narrow, 3), (narrow, outputs, 1)],
            }
            for position, sizes in enumerate(units[config["layer_type"]]):
                shapes |= unit(f"{block}.layer.{position}", *sizes)
            inputs = outputs
    return shapes | affine("classifier.1", len(config["id2label"]), inputs)


def bert_shapes(config):
    width, inner = config["hidden_size"], config["intermediate_size"]
    (architecture,) = config["architectures"]
    body = {
        "embeddings.word_embeddings.weight": (config["vocab_size"], width),
        "embeddings.position_embeddings.weight": (config["max_position_embeddings"], width),
        "embeddings.token_type_embeddings.weight": (config["type_vocab_size"], width),
    } | affine("embeddings.LayerNorm", width)
    for layer in range(config["num_hidden_layers"]):
        block = f"encoder.layer.{layer}"
        for module in ("self.query", "self.key", "self.value", "output.dense"):
            body |= affine(f"{block}.attention.{module}", width, width)
        body |= affine(f"{block}.attention.output.LayerNorm", width)
        body |= affine(f"{block}.intermediate.dense", inner, width)
        body |= affine(f"{block}.output.dense", width, inner)
        body |= affine(f"{block}.output.LayerNorm", width)
    if architecture.endswith("Model"):
        return body | affine("pooler.dense", width, width)
    if config["model_type"] != "bert":
        shapes = {f"roberta.{name}": shape for name, shape in body.items()}
        if architecture.endswith("ForMaskedLM"):
            shapes |= affine("lm_head.dense", width, width) | affine("lm_head.layer_norm", width)
            return shapes | {"lm_head.bias": (config["vocab_size"],)}
        shapes |= affine("classifier.dense", width, width)
        return shapes | affine("classifier.out_proj", len(config["id2label"]), width)

    shapes = {f"bert.{name}": shape for name, shape in body.items()}
    if architecture == "BertForMaskedLM":
        shapes |= affine("cls.predictions.transform.dense", width, width)
        shapes |= affine("cls.predictions.transform.LayerNorm", width)
        return shapes | {"cls.predictions.bias": (config["vocab_size"],)}
    shapes |= affine("bert.pooler.dense", width, width)
    return shapes | affine("classifier", len(config["id2label"]), width)


def vit_shapes(config):
    width, inner, patch = config["hidden_size"], config["intermediate_size"], config["patch_size"]
    tokens = 1 + (config["image_size"][0] // patch) * (config["image_size"][1] // patch)
    shapes = {
        "vit.embeddings.cls_token": (1, 1, width),
        "vit.embeddings.position_embeddings": (1, tokens, width),
    }
    shapes |= affine(
        "vit.embeddings.patch_embeddings.projection", width, config["num_channels"], patch, patch
    )
    for layer in range(config["num_hidden_layers"]):
        block = f"vit.encoder.layer.{layer}"
        for module in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes |= affine(f"{block}.attention.{module}", width, width)
        shapes |= affine(f"{block}.layernorm_before", width) | affine(f"{block}.layernorm_after", width)
        shapes |= affine(f"{block}.intermediate.dense", inner, width)
        shapes |= affine(f"{block}.output.dense", width, inner)
    return shapes | affine("vit.layernorm", width) | affine("classifier", len(config["id2label"]), width)


def draw(name, shape):
    """Layers keep the scale of their inputs. No gain or variance is 1, and no bias or mean is 0."""
    random = cases.generator(name)
    if name.endswith("running_var"):
        return random.uniform(0.5, 1.5, shape)
    if len(shape) == 1:
        return random.normal(1 if name.endswith(".weight") else 0, 0.2, shape)
    return random.normal(0, 1.2 / np.sqrt(np.prod(shape[1:])), shape)


def initial_weights(config, features):
    """An MLP's folder leaves the number of `features` to the data."""
    kind = config["model_type"]
    families = {"convnet": convnet_shapes, "resnet": resnet_shapes, "vit": vit_shapes}
    families |= dict.fromkeys(["bert", "roberta", "xlm-roberta"], bert_shapes)
    if kind != "mlp" and kind not in families:
        return cases.initial_weights(config)
    shapes = mlp_shapes(config, features) if kind == "mlp" else families[kind](config)
    weights = {name: draw(name, shape).astype(np.float32) for name, shape in shapes.items()}
    # transformers misses these counts in a folder, although nothing depends on them.
    counted = [name for name in shapes if name.endswith("normalization.bias")]
    return weights | {name.replace("bias", "num_batches_tracked"): np.array(3) for name in counted}
