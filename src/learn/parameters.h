/* The layout of a learner's parameters in one flat vector. The optimiser's state and the gradients have the same
 * layout. */
#ifndef KD_LEARN_PARAMETERS_H
#define KD_LEARN_PARAMETERS_H

#include "compute/ops.h"

constexpr int KD_MAX_LAYERS = 8;

typedef struct kd_block {
    size_t offset, row_count, column_count;
} kd_block;

typedef struct kd_layer {
    kd_block weight, bias;
} kd_layer;

/* A part of a block, under its name in the authors' checkpoints. */
typedef struct kd_parameter {
    char name[48];
    kd_block part;
    size_t stride;
    bool is_vector;                     /* whether the file holds it with one dimension */
    float initial_value, initial_range; /* initialised uniformly in initial_value +- initial_range */
} kd_parameter;

typedef struct kd_layout {
    kd_parameter parameters[12 * KD_MAX_LAYERS + 10];
    size_t parameter_count, size;
    kd_block log_variances; /* [1, 2]: the weights of the label and outcome losses */
    kd_block embedding;     /* [width, inputs + 2]: the feedback's column, the features' columns, and the bias */
    bool fixed_embedding;   /* whether its feature columns are a constant identity matrix */
} kd_layout;

/* Initialises `layout` with the two blocks that every learner has: the embedding and the log variances. */
void kd_layout_init(kd_layout *layout, size_t input_count, size_t width, bool has_embedding);
kd_layer kd_layout_add_linear(kd_layout *layout, const char *name, size_t output_count, size_t input_count);
kd_layer kd_layout_add_norm(kd_layout *layout, const char *name, size_t width);

/* Appends the label heads and then the outcome heads, as one layer. */
kd_layer kd_layout_add_heads(kd_layout *layout, size_t task_count, size_t width);

/* Appends an LSTM's parameters. biases: [2, 4 * width]. */
void kd_layout_add_lstm(kd_block *input, kd_block *recurrent, kd_block *biases, kd_layout *layout, size_t width);

static inline kd_matrix kd_view_block(kd_matrix vector, kd_block block) {
    return kd_view_matrix(vector, block.offset, block.row_count, block.column_count);
}

static inline kd_affine kd_view_layer(kd_matrix vector, kd_layer layer) {
    return (kd_affine){kd_view_block(vector, layer.weight), kd_view_block(vector, layer.bias)};
}

/* Returns the index in the flat vector of element `i` of `parameter`, in row-major order. */
static inline size_t kd_get_parameter_index(const kd_parameter *parameter, size_t i) {
    return parameter->part.offset + i / parameter->part.column_count * parameter->stride +
           i % parameter->part.column_count;
}

/* Sets the constant entries of `values`, the flat vector in host memory. */
void kd_layout_fill_fixed(float *values, const kd_layout *layout);

/* Sets the constant entries of `values`, and draws every parameter's initial value from `key`. */
void kd_layout_randomise(float *values, const kd_layout *layout, uint64_t key);

#endif
