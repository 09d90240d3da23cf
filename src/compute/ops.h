/* The operations that Kindred's networks consist of. Each backend fills one table of them: reference/ defines their
 * results, simd/ is the fast CPU implementation, and cuda/ runs on a GPU.
 *
 * Outputs come first, and "+=" marks those that are accumulated into. The prefix d_ marks a gradient. A matrix is
 * float32 unless its comment gives another type; "compute dtype" is the device's compute_dtype, float32 or bf16. */
#ifndef KD_COMPUTE_OPS_H
#define KD_COMPUTE_OPS_H

#include "compute/activation.h"
#include "compute/matrix.h"

#include <stdint.h>

#define KD_NORM_EPSILON 1e-5F
#define KD_ADAM_EPSILON 1e-8F

typedef struct kd_device kd_device;

/* The right-hand side of a product, packed in the backend's preferred layout. Like a matrix, it can be read by other
 * devices of the same backend. */
typedef struct kd_weights {
    size_t output_count, input_count;
    kd_type type;
    void *packed;
    /* Set before packing. On the CPU, `apply_linear` then sums every float32 output in one order, so that a result
     * does not depend on the position of its row, on the other rows or on the thread count. */
    bool has_fixed_summation_order;
} kd_weights;

/* A linear layer, or a layer norm's gain and shift, or their gradients. */
typedef struct kd_affine {
    kd_matrix weight, bias;
} kd_affine;

/* One trial of an episode: a row of KD_TRIAL_WORDS words on the device. */
typedef struct kd_trial {
    uint32_t slot;  /* the image's row in the step's table */
    float feedback; /* the previous trial's outcome, scaled */
    float label;    /* 0 or 1 */
    float outcome;
} kd_trial;

constexpr int KD_TRIAL_WORDS = sizeof(kd_trial) / 4;

/* The values that are computed once for each distinct image of a step, or their gradients. Each image has one row,
 * its slot. Slot 0 holds the values for a feedback of 1. */
typedef struct kd_slots {
    kd_matrix embedded;  /* [slots, width] */
    kd_matrix projected; /* [slots, a multiple of width]: the first layer's weight times `embedded` */
} kd_slots;

/* The inputs of the first attention layer and of the residual stream. */
typedef struct kd_tokens {
    kd_matrix embedded; /* [trials, width], with each row's mean subtracted */
    kd_matrix scale;    /* [trials, 1], the reciprocal of each row's standard deviation */
    kd_matrix qkv;      /* [trials, 3 * width], compute dtype */
} kd_tokens;

/* Causal attention over consecutive episodes, with rotary positions and dropout. */
typedef struct kd_attention {
    size_t trial_count, head_count; /* per episode */
    kd_matrix cosines;              /* [trials, head width], of each channel's rotation angle */
    kd_matrix sines;                /* the same shape, negated in even channels */
    float dropout;
    uint64_t key;            /* of the step's dropout masks */
    size_t first_episode;    /* the index in the step of the first episode */
    kd_matrix saved_weights; /* for the backward pass: one row for each episode and head; or zeroed */
} kd_attention;

/* Returns the column count of kd_attention.saved_weights. */
static inline size_t kd_count_saved_weights(size_t trial_count) {
    size_t padded = (trial_count + 15) / 16 * 16;
    return padded * (padded + 16) / 2;
}

/* Bidirectional attention within each of several consecutive images. */
typedef struct kd_image_attention {
    size_t token_count, head_count; /* per image */
    kd_matrix cosines, sines;       /* [tokens, head width / 2], or zeroed; rotates channels i and i + half */
} kd_image_attention;

/* The largest int8 weight. Without VNNI, two products with bytes are summed in 16 bits, which 127 would overflow. */
constexpr int KD_INT8_STEPS = 63;

/* Makes `compute_readout` compute the gradients of label_weight * (the sum of the binary cross-entropies) +
 * outcome_weight * (the sum over positive trials of the squared error) / 2. */
typedef struct kd_readout_loss {
    kd_matrix trials;
    float label_weight, outcome_weight;
    kd_matrix d_stream; /* compute dtype */
    kd_matrix d_bias;   /* += */
    kd_affine d_heads;  /* += */
    bool all_outcomes;  /* count the squared error on negative trials too */
} kd_readout_loss;

/* u = g / (sqrt(v * bias_correction) + epsilon) + decay * y, where g = gradient * clip and v is the running mean of its
 * square; then y += mix * (z - y) + y_rate * u and z -= z_rate * u. */
typedef struct kd_schedule_free {
    float clip, beta2, bias_correction, mix, y_rate, z_rate, decay;
} kd_schedule_free;

/* values -= rate * m / (sqrt(v * bias_correction) + epsilon), where m and v are the running means of the gradient and
 * its square. */
typedef struct kd_adam {
    float beta1, beta2, bias_correction, rate;
    bool normalise_rows; /* rescale each row to length 1 after the update */
} kd_adam;

/* A sparse code: the active latents of each row. */
typedef struct kd_code {
    kd_matrix latents; /* [rows, active], words, in no particular order */
    kd_matrix values;  /* [rows, active]; 0 marks an unused entry, whose latent is any valid index */
} kd_code;

/* A sparse autoencoder's parameters, or their gradients. */
typedef struct kd_sae_parts {
    kd_matrix encoder, decoder; /* [latents, width] */
    kd_matrix bias, centre;     /* [1, latents] and [1, width] */
} kd_sae_parts;

/* Rows of mean 0 and variance 1. */
typedef struct kd_normed {
    kd_matrix values; /* compute dtype */
    kd_matrix scale;  /* [rows, 1], the reciprocal of each row's standard deviation */
} kd_normed;

enum { KD_INPUT, KD_FORGET, KD_CANDIDATE, KD_OUTPUT }; /* an LSTM's gates, in their order */

/* The state of one time step, with one row for each episode. */
typedef struct kd_lstm_step {
    kd_matrix trials;
    kd_matrix gates; /* [episodes, 4 * width], compute dtype */
    kd_matrix cell, previous_cell;
} kd_lstm_step;

enum { KD_LABEL_LOSS, KD_SQUARED_ERROR, KD_CORRECT, KD_MULTITASK_SUM_COUNT };

/* The label and outcome heads of every task on a batch of images, with the gradients of kd_readout_loss. */
typedef struct kd_multitask {
    kd_matrix logits; /* [images, tasks], compute dtype, without the bias; replaced by their gradients */
    kd_matrix label_bias;
    kd_matrix normed; /* compute dtype: the input of the heads */
    kd_affine outcome;
    kd_code targets; /* each image's positive tasks and their outcomes */
    float label_weight, outcome_weight;
    kd_matrix sums;         /* [images, KD_MULTITASK_SUM_COUNT], over the tasks */
    kd_matrix d_normed;     /* the contribution of the outcome loss */
    kd_matrix d_label_bias; /* += */
    kd_affine d_outcome;    /* += */
} kd_multitask;

typedef struct kd_ops {
    /* Memory. Allocations are zeroed and last until the device is closed. Host arrays are contiguous, and transfers
     * are of 32-bit types. */
    void *(*allocate)(kd_device *, size_t byte_count);
    void (*upload)(kd_device *, kd_matrix to, const void *from);
    void (*download)(kd_device *, void *to, kd_matrix from);
    void (*close)(kd_device *);
    void (*zero_matrix)(kd_device *, kd_matrix);

    /* to = from, between any numeric types. */
    void (*copy_matrix)(kd_device *, kd_matrix to, kd_matrix from);

    /* Row i of `to` = row rows[i] of `from` - `offset`. The vector `offset` may be zeroed. Any numeric types. */
    void (*gather_rows)(kd_device *, kd_matrix to, kd_matrix from, kd_matrix rows, kd_matrix offset);

    /* weights = values: [outputs, inputs], or their transpose. */
    void (*pack_weights)(kd_device *, kd_weights *weights, kd_matrix values, bool transposed);

    /* The same from a host array, for weights that never change. */
    void (*pack_host_weights)(kd_device *, kd_weights *weights, const float *values);

    /* out (+)= x weights^T. x has the type of `weights`; `out` has that type or float32.
     *
     * The matrices of `apply_linear` and `add_outer_product` must be contiguous: oneDNN 2 is a thousand times slower on
     * strided ones. */
    void (*apply_linear)(kd_device *, kd_matrix out, kd_matrix x, const kd_weights *weights, bool accumulate);

    /* out += a^T b, for a and b of one type. */
    void (*add_outer_product)(kd_device *, kd_matrix out, kd_matrix a, kd_matrix b);

    /* Folds a layer norm's centring, gain and shift into the layer after it, so that
     * layer(norm(x)) = folded.weight x / sd(x) + folded.bias. */
    void (*fold_norm)(kd_device *, kd_affine folded, kd_affine layer, kd_affine norm);
    void (*fold_norm_backward)(kd_device *, kd_affine d_layer, kd_affine d_norm, kd_affine d_folded, kd_affine layer,
                               kd_affine norm);

    /* Builds tokens from `table`, which has the compute dtype. A trial's row is its image's slot + feedback * slot
     * 0. Its qkv is the projected part of that row times out.scale, plus `bias`. */
    void (*expand_tokens)(kd_device *, kd_tokens out, kd_slots table, kd_matrix trials, kd_matrix bias);

    /* d_table += and d_bias +=. d_embedded and d_qkv have the compute dtype. d_embedded is the gradient before
     * centring. */
    void (*expand_tokens_backward)(kd_device *, kd_slots d_table, kd_matrix d_bias, kd_matrix d_embedded,
                                   kd_matrix d_qkv, kd_tokens tokens, kd_matrix trials, kd_matrix bias);

    /* The outputs, qkv and d_out have the compute dtype. */
    void (*compute_attention)(kd_device *, kd_matrix out, kd_matrix qkv, const kd_attention *);
    void (*compute_attention_backward)(kd_device *, kd_matrix d_qkv, kd_matrix d_out, kd_matrix qkv,
                                       const kd_attention *);

    /* predictions: [trials, 2], the logit and the outcome that the folded `heads` read from the normalised stream
     * embedded + update + bias. With a `loss`, also the backward pass. */
    void (*compute_readout)(kd_device *, kd_matrix predictions, kd_matrix embedded, kd_matrix update, kd_matrix bias,
                            kd_affine heads, const kd_readout_loss *loss);

    /* stream = input + update + bias, with each row's mean subtracted; `out` is that divided by its standard
     * deviation. `input` may alias `stream`. */
    void (*normalise_residual)(kd_device *, kd_normed out, kd_matrix stream, kd_matrix input, kd_matrix update,
                               kd_matrix bias);

    /* d_stream += the gradient, in the compute dtype; then d_bias += the rows of d_stream. */
    void (*normalise_residual_backward)(kd_device *, kd_matrix d_stream, kd_matrix d_bias, kd_matrix d_normed,
                                        kd_normed);

    /* The backward pass of KD_GELU or KD_IDENTITY. `d`, in the compute dtype, holds the gradient of the output on
     * entry and that of x on return. d_bias +=. */
    void (*apply_activation_backward)(kd_device *, kd_matrix d, kd_matrix d_bias, kd_matrix x, kd_matrix bias,
                                      kd_activation);

    /* On entry the gates hold the recurrent product. Adds each trial's rows of `table`, as `expand_tokens` does, and
     * both rows of `biases`, and activates the gates in place. Writes the new state to `hidden` (compute dtype) and to
     * `output`. */
    void (*step_lstm)(kd_device *, const kd_lstm_step *, kd_matrix hidden, kd_matrix output, kd_matrix table,
                      kd_matrix biases);

    /* The gradient of the state is d_hidden + d_output (compute dtype). Replaces the gates by the gradients of their
     * pre-activations, and d_cell by that of the previous step. d_table += and d_bias +=. */
    void (*step_lstm_backward)(kd_device *, const kd_lstm_step *, kd_matrix d_table, kd_matrix d_bias, kd_matrix d_cell,
                               kd_matrix d_hidden, kd_matrix d_output);

    void (*compute_multitask_readout)(kd_device *, const kd_multitask *);

    /* stream += bias; then out = norm(stream). `out` has the compute dtype or float32, and may alias `stream`. */
    void (*apply_layer_norm)(kd_device *, kd_matrix out, kd_matrix stream, kd_matrix bias, kd_affine norm,
                             float epsilon);

    /* With y = x + bias: out = f(y), or f(y's first half) * y's second half if x is twice as wide as `out`. Both
     * have the compute dtype, and may alias if their widths are equal. */
    void (*apply_activation)(kd_device *, kd_matrix out, kd_matrix x, kd_matrix bias, kd_activation f);

    /* Attends with qkv + bias. `out` and `qkv` have the compute dtype. */
    void (*compute_image_attention)(kd_device *, kd_matrix out, kd_matrix qkv, kd_matrix bias,
                                    const kd_image_attention *);

    /* `apply_linear` for int8 weights. x has the compute dtype, and each of its rows may be quantised to 256 levels.
     * scales: [2, outputs] holds each output's quantisation step, and the sum of its int8 weights. */
    void (*apply_linear_int8)(kd_device *, kd_matrix out, kd_matrix x, const kd_weights *weights, kd_matrix scales,
                              bool accumulate);

    /* Optimisers. All except `step_adam` take vectors. */
    void (*sum_squares)(kd_device *, double *sum, kd_matrix vector);
    void (*step_schedule_free)(kd_device *, kd_matrix y, kd_matrix z, kd_matrix v, kd_matrix gradient,
                               kd_schedule_free);
    void (*interpolate_vectors)(kd_device *, kd_matrix out, kd_matrix a, kd_matrix b,
                                float fraction); /* a + fraction * (b - a) */
    void (*step_adam)(kd_device *, kd_matrix values, kd_matrix m, kd_matrix v, kd_matrix gradient, kd_adam);

    /* Selects the largest positive values of each row of scores + bias. Ties go to the lower latent index. */
    void (*select_top_k)(kd_device *, kd_code out, kd_matrix scores, kd_matrix bias);

    /* The gradients of the mean over rows of |code decoder - centred|^2, where centred = input - centre and the code
     * came from centred encoder^T + bias. Only active latents are touched. residual: [rows, width] is set to the
     * reconstruction minus its target. */
    void (*compute_sae_backward)(kd_device *, kd_sae_parts gradients, kd_matrix residual, kd_code code,
                                 kd_matrix centred, kd_sae_parts sae);
} kd_ops;

#endif
