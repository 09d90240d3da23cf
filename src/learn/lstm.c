/* A one-layer LSTM with PyTorch's parameters. Its input product comes from the image table. Its buffers are
 * trial-major, so that the episodes of one time step are contiguous. */
#include "learn/backbone.h"

/* The episodes in a microbatch: enough to amortise reading the recurrent weight. */
static constexpr int MICROBATCH_SIZE = 64;

typedef struct lstm_backbone {
    kd_backbone backbone;
    kd_block input, recurrent, biases;
    kd_weights forward_weights, backward_weights;
    kd_matrix gates;          /* [trials, episodes] rows */
    kd_matrix cells, hiddens; /* [1 + trials, episodes] rows, starting with zeros */
    kd_matrix output, zeros;  /* [episodes, trials] rows */
    kd_matrix d_cell, d_hidden, discarded_gradient;
} lstm_backbone;

static kd_matrix begin_pass(kd_matrix *d_weight, kd_backbone *backbone, const kd_pass *pass) {
    lstm_backbone *lstm = (lstm_backbone *)backbone;
    KD_RUN(backbone->device, pack_weights, &lstm->forward_weights, kd_view_block(pass->weights, lstm->recurrent),
           false);
    if (pass->gradients.data) {
        KD_RUN(backbone->device, pack_weights, &lstm->backward_weights, kd_view_block(pass->weights, lstm->recurrent),
               true);
        *d_weight = kd_view_block(pass->gradients, lstm->input);
    }
    return kd_view_block(pass->weights, lstm->input);
}

/* Returns a view of row `trial` of each episode of the episode-major `matrix`. */
static kd_matrix slice_trial(kd_matrix matrix, size_t trial, size_t episode_count) {
    kd_matrix rows = kd_slice_rows(matrix, trial, episode_count);
    rows.stride *= matrix.row_count / episode_count;
    return rows;
}

static kd_lstm_step get_step(const lstm_backbone *lstm, const kd_microbatch *microbatch, size_t t) {
    size_t episode_count = microbatch->episode_count;
    return (kd_lstm_step){slice_trial(microbatch->trials, t, episode_count),
                          kd_slice_rows(lstm->gates, t * episode_count, episode_count),
                          kd_slice_rows(lstm->cells, (t + 1) * episode_count, episode_count),
                          kd_slice_rows(lstm->cells, t * episode_count, episode_count)};
}

static kd_stream run_forward(kd_backbone *backbone, const kd_microbatch *microbatch) {
    lstm_backbone *lstm = (lstm_backbone *)backbone;
    kd_device *device = backbone->device;
    size_t episode_count = microbatch->episode_count, row_count = microbatch->trials.row_count;
    kd_matrix output = kd_slice_rows(lstm->output, 0, row_count);
    KD_RUN(device, zero_matrix, kd_slice_rows(lstm->cells, 0, episode_count));
    KD_RUN(device, zero_matrix, kd_slice_rows(lstm->hiddens, 0, episode_count));
    for (size_t t = 0; t < row_count / episode_count; t++) {
        kd_lstm_step step = get_step(lstm, microbatch, t);
        KD_RUN(device, apply_linear, step.gates, kd_slice_rows(lstm->hiddens, t * episode_count, episode_count),
               &lstm->forward_weights, false);
        KD_RUN(device, step_lstm, &step, kd_slice_rows(lstm->hiddens, (t + 1) * episode_count, episode_count),
               slice_trial(output, t, episode_count), microbatch->table->values.projected,
               kd_view_block(microbatch->pass->weights, lstm->biases));
    }
    return (kd_stream){kd_repeat_row(lstm->zeros, row_count), output, lstm->zeros, lstm->discarded_gradient};
}

static void run_backward(kd_backbone *backbone, const kd_microbatch *microbatch, kd_matrix d_stream) {
    lstm_backbone *lstm = (lstm_backbone *)backbone;
    kd_device *device = backbone->device;
    size_t episode_count = microbatch->episode_count, row_count = microbatch->trials.row_count;
    kd_matrix d_cell = kd_slice_rows(lstm->d_cell, 0, episode_count),
              d_hidden = kd_slice_rows(lstm->d_hidden, 0, episode_count), gradients = microbatch->pass->gradients;
    KD_RUN(device, zero_matrix, d_cell);
    KD_RUN(device, zero_matrix, d_hidden);
    for (size_t t = row_count / episode_count; t-- > 0;) {
        kd_lstm_step step = get_step(lstm, microbatch, t);
        KD_RUN(device, step_lstm_backward, &step, microbatch->table->gradients.projected,
               kd_slice_rows(kd_view_block(gradients, lstm->biases), 0, 1), d_cell, d_hidden,
               slice_trial(d_stream, t, episode_count));
        if (t > 0)
            KD_RUN(device, apply_linear, d_hidden, step.gates, &lstm->backward_weights, false);
    }
    KD_RUN(device, add_outer_product, kd_view_block(gradients, lstm->recurrent),
           kd_slice_rows(lstm->gates, 0, row_count), kd_slice_rows(lstm->hiddens, 0, row_count));
}

/* The two biases appear only as a sum, so their gradients are equal. */
static void end_pass(kd_backbone *backbone, const kd_pass *pass) {
    kd_matrix d_biases = kd_view_block(pass->gradients, ((lstm_backbone *)backbone)->biases);
    KD_RUN(backbone->device, copy_matrix, kd_slice_rows(d_biases, 1, 1), kd_slice_rows(d_biases, 0, 1));
}

kd_backbone *kd_lstm_new(kd_device *device, kd_layout *layout, kd_learner_shape shape) {
    lstm_backbone *lstm = kd_alloc(1, sizeof *lstm);
    if (!lstm)
        return nullptr;
    size_t microbatch_size = kd_min(shape.episode_count, device->batch_multiplier * MICROBATCH_SIZE),
           row_count = microbatch_size * shape.trial_count, width = shape.width;
    lstm->backbone = (kd_backbone){device, microbatch_size, 4 * width, begin_pass, end_pass, run_forward, run_backward};
    kd_layout_add_lstm(&lstm->input, &lstm->recurrent, &lstm->biases, layout, width);
    lstm->forward_weights =
        (kd_weights){.output_count = 4 * width, .input_count = width, .type = device->compute_dtype};
    lstm->backward_weights =
        (kd_weights){.output_count = width, .input_count = 4 * width, .type = device->compute_dtype};
    lstm->gates = kd_device_allocate_matrix(device, row_count, 4 * width, device->compute_dtype);
    lstm->cells = kd_device_allocate_matrix(device, row_count + microbatch_size, width, KD_F32);
    lstm->hiddens = kd_device_allocate_matrix(device, row_count + microbatch_size, width, device->compute_dtype);
    lstm->output = kd_device_allocate_matrix(device, row_count, width, KD_F32);
    lstm->d_cell = kd_device_allocate_matrix(device, microbatch_size, width, KD_F32);
    lstm->d_hidden = kd_device_allocate_matrix(device, microbatch_size, width, KD_F32);
    lstm->zeros = kd_device_allocate_matrix(device, 1, width, KD_F32);
    lstm->discarded_gradient = kd_device_allocate_matrix(device, 1, width, KD_F32);
    return &lstm->backbone;
}
