#pragma once

// The one header that a program includes. What it brings in is Lockstep's C++ API, but for the few members
// that say otherwise. The other headers' paths are no part of that.

#include <lockstep/core/graph/op.h>               // Op, record: ops of your own
#include <lockstep/core/graph/tensor.h>           // Tensor
#include <lockstep/core/settings/settings.h>      // Settings: the config
#include <lockstep/kernels/image_ops.h>           // conv2d, pooling
#include <lockstep/kernels/ops.h>                 // all other ops
#include <lockstep/launch/main.h>                 // lockstep::main
#include <lockstep/nn/layers/attention.h>         // SelfAttention
#include <lockstep/nn/layers/experts.h>           // MixtureOfExperts
#include <lockstep/nn/layers/image_layers.h>      // Conv2d, BatchNorm, GroupNorm
#include <lockstep/nn/layers/latent_attention.h>  // LatentAttention
#include <lockstep/nn/layers/layers.h>            // norms, dropout, embeddings
#include <lockstep/nn/layers/linear.h>            // Linear, ColumnLinear, RowLinear
#include <lockstep/nn/layers/recurrent.h>         // GatedDeltaNet, Mamba2Mixer
#include <lockstep/nn/layers/vocabulary.h>        // TokenEmbedding, LmHead
#include <lockstep/nn/losses/loss.h>              // Batch, register_loss
#include <lockstep/nn/model.h>                    // Model, register_model
#include <lockstep/nn/module.h>                   // Scope, Parameter, Module, Stack
#include <lockstep/optim/update_rule.h>           // register_optimizer
