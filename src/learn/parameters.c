#include "learn/parameters.h"

#include "core/memory.h"
#include "core/random.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>

/* Blocks start on cache lines. The gaps stay 0, as their gradients do. */
static kd_block add_block(kd_layout *layout, size_t row_count, size_t column_count) {
    kd_block block = {layout->size, row_count, column_count};
    layout->size += kd_round_up(row_count * column_count, 16);
    return block;
}

/* Registers `part` as a named parameter. part.offset is relative to block.offset. */
static kd_parameter *add_parameter(kd_layout *layout, const char *name, const char *suffix, kd_block block,
                                   kd_block part) {
    assert(layout->parameter_count < KD_LENGTH(layout->parameters));
    kd_parameter *parameter = &layout->parameters[layout->parameter_count++];
    *parameter = (kd_parameter){.part = {block.offset + part.offset, part.row_count, part.column_count},
                                .stride = block.column_count,
                                .is_vector = true};
    snprintf(parameter->name, sizeof parameter->name, "%s%s", name, suffix);
    return parameter;
}

static void add_linear_parameters(kd_layout *layout, const char *name, kd_layer layer, kd_layer part) {
    kd_parameter *weight = add_parameter(layout, name, ".weight", layer.weight, part.weight);
    kd_parameter *bias = add_parameter(layout, name, ".bias", layer.bias, part.bias);
    weight->is_vector = false;
    weight->initial_range = bias->initial_range = 1 / sqrtf((float)part.weight.column_count);
}

void kd_layout_init(kd_layout *layout, size_t input_count, size_t width, bool has_embedding) {
    *layout = (kd_layout){.fixed_embedding = !has_embedding};
    kd_block embedding = layout->embedding = add_block(layout, width, input_count + 2);
    add_linear_parameters(layout, has_embedding ? "embed" : "mag_proj", (kd_layer){embedding, embedding},
                          (kd_layer){{0, width, has_embedding ? input_count + 1 : 1}, {input_count + 1, width, 1}});
    layout->log_variances = add_block(layout, 1, 2);
    add_parameter(layout, "log_var_ce", "", layout->log_variances, (kd_block){0, 1, 1});
    add_parameter(layout, "log_var_mse", "", layout->log_variances, (kd_block){1, 1, 1});
}

static kd_layer add_layer(kd_layout *layout, size_t row_count, size_t column_count, size_t bias_count) {
    kd_block weight = add_block(layout, row_count, column_count);
    return (kd_layer){weight, add_block(layout, 1, bias_count)};
}

kd_layer kd_layout_add_linear(kd_layout *layout, const char *name, size_t output_count, size_t input_count) {
    kd_layer layer = add_layer(layout, output_count, input_count, output_count);
    add_linear_parameters(layout, name, layer, (kd_layer){{0, output_count, input_count}, {0, 1, output_count}});
    return layer;
}

kd_layer kd_layout_add_norm(kd_layout *layout, const char *name, size_t width) {
    kd_layer layer = add_layer(layout, 1, width, width);
    add_parameter(layout, name, ".weight", layer.weight, (kd_block){0, 1, width})->initial_value = 1;
    add_parameter(layout, name, ".bias", layer.bias, (kd_block){0, 1, width});
    return layer;
}

kd_layer kd_layout_add_heads(kd_layout *layout, size_t task_count, size_t width) {
    kd_layer layer = add_layer(layout, 2 * task_count, width, 2 * task_count);
    add_linear_parameters(layout, "head_binary", layer, (kd_layer){{0, task_count, width}, {0, 1, task_count}});
    add_linear_parameters(layout, "head_magnitude", layer,
                          (kd_layer){{task_count * width, task_count, width}, {task_count, 1, task_count}});
    return layer;
}

void kd_layout_add_lstm(kd_block *input, kd_block *recurrent, kd_block *biases, kd_layout *layout, size_t width) {
    *input = add_block(layout, 4 * width, width);
    *recurrent = add_block(layout, 4 * width, width);
    *biases = add_block(layout, 2, 4 * width);
    for (size_t i = 0; i < 2; i++) {
        kd_parameter *weight = add_parameter(layout, "lstm.weight_", i ? "hh_l0" : "ih_l0", i ? *recurrent : *input,
                                             (kd_block){0, 4 * width, width});
        kd_parameter *bias = add_parameter(layout, "lstm.bias_", i ? "hh_l0" : "ih_l0", *biases,
                                           (kd_block){i * 4 * width, 1, 4 * width});
        weight->is_vector = false;
        weight->initial_range = bias->initial_range = 1 / sqrtf((float)width);
    }
}

void kd_layout_fill_fixed(float *values, const kd_layout *layout) {
    for (size_t row = 0; layout->fixed_embedding && row < layout->embedding.row_count; row++)
        values[layout->embedding.offset + row * layout->embedding.column_count + 1 + row] = 1;
}

void kd_layout_randomise(float *values, const kd_layout *layout, uint64_t key) {
    kd_layout_fill_fixed(values, layout);
    for (size_t index = 0; index < layout->parameter_count; index++) {
        const kd_parameter *parameter = &layout->parameters[index];
        kd_random random = {.key = kd_derive_key(key, index)};
        for (size_t i = 0; i < parameter->part.row_count * parameter->part.column_count; i++)
            values[kd_get_parameter_index(parameter, i)] =
                parameter->initial_value + parameter->initial_range * (float)(2 * kd_random_uniform(&random) - 1);
    }
}
