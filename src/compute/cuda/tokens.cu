/* Norm folding, token expansion and the readout. */
#include "compute/cuda/kernels.cuh"

static void fold_norm(kd_device *device, kd_affine folded, kd_affine layer, kd_affine norm) {
    size_t width = layer.weight.column_count;
    for_each_row(
        device, layer.weight.row_count, ON_GPU(size_t r) {
            auto scaled = [&](size_t c) { return load_element(layer.weight, r, c) * load_element(norm.weight, 0, c); };
            float mean = sum_columns(width, scaled) / (float)width;
            float shift = sum_columns(
                width, [&](size_t c) { return load_element(layer.weight, r, c) * load_element(norm.bias, 0, c); });
            EACH_COLUMN (c, width)
                store_element(folded.weight, r, c, scaled(c) - mean);
            if (is_first_lane())
                store_element(folded.bias, 0, r, load_element(layer.bias, 0, r) + shift);
        });
}

static void fold_norm_backward(kd_device *device, kd_affine d_layer, kd_affine d_norm, kd_affine d_folded,
                               kd_affine layer, kd_affine norm) {
    kd_workspace workspace(device);
    size_t row_count = layer.weight.row_count, width = layer.weight.column_count;
    kd_matrix means = workspace.allocate_matrix(1, row_count);
    for_each_row(
        device, row_count, ON_GPU(size_t r) {
            float mean =
                sum_columns(width, [&](size_t c) { return load_element(d_folded.weight, r, c); }) / (float)width;
            float d_bias = load_element(d_folded.bias, 0, r);
            EACH_COLUMN (c, width)
                store_element(d_layer.weight, r, c,
                              (load_element(d_folded.weight, r, c) - mean) * load_element(norm.weight, 0, c) +
                                  d_bias * load_element(norm.bias, 0, c));
            if (is_first_lane()) {
                store_element(d_layer.bias, 0, r, d_bias);
                store_element(means, 0, r, mean);
            }
        });
    KD_RUN(device, zero_matrix, d_norm.weight);
    KD_RUN(device, zero_matrix, d_norm.bias);
    add_rows(
        device, d_norm.weight, row_count, ON_GPU(size_t r, size_t c) {
            return (load_element(d_folded.weight, r, c) - load_element(means, 0, r)) * load_element(layer.weight, r, c);
        });
    add_rows(
        device, d_norm.bias, row_count,
        ON_GPU(size_t r, size_t c) { return load_element(d_folded.bias, 0, r) * load_element(layer.weight, r, c); });
}

static void expand_tokens(kd_device *device, kd_tokens out, kd_slots table, kd_matrix trials, kd_matrix bias) {
    for_each_row(
        device, trials.row_count, ON_GPU(size_t t) {
            kd_trial trial = get_trial(trials, t);
            auto embedded = [&](size_t c) { return look_up_trial(table.embedded, trial, c); };
            kd_moments moments = compute_moments(out.embedded.column_count, embedded);
            EACH_COLUMN (c, out.embedded.column_count)
                store_element(out.embedded, t, c, embedded(c) - moments.mean);
            EACH_COLUMN (c, out.qkv.column_count)
                store_element(out.qkv, t, c,
                              look_up_trial(table.projected, trial, c) * moments.scale + load_element(bias, 0, c));
            if (is_first_lane())
                store_element(out.scale, t, 0, moments.scale);
        });
}

static void expand_tokens_backward(kd_device *device, kd_slots d_table, kd_matrix d_bias, kd_matrix d_embedded,
                                   kd_matrix d_qkv, kd_tokens tokens, kd_matrix trials, kd_matrix bias) {
    kd_workspace workspace(device);
    kd_matrix projections =
        workspace.allocate_matrix(1, trials.row_count); /* each row's coefficient in the gradient through its scale */
    kd_order order = kd_cuda_sort(workspace, kd_slice_columns(trials, 0, 1));
    for_each_row(
        device, trials.row_count, ON_GPU(size_t t) {
            float scale = load_element(tokens.scale, t, 0);
            float d_log_scale = sum_columns(d_qkv.column_count, [&](size_t c) {
                return load_element(d_qkv, t, c) * (load_element(tokens.qkv, t, c) - load_element(bias, 0, c));
            });
            if (is_first_lane())
                store_element(projections, 0, t, d_log_scale * scale * scale / (float)d_embedded.column_count);
        });
    look_up_trial_backward(
        device, d_table.embedded, trials, order, ON_GPU(size_t t, size_t c) {
            return load_element(d_embedded, t, c) -
                   load_element(projections, 0, t) * load_element(tokens.embedded, t, c);
        });
    look_up_trial_backward(
        device, d_table.projected, trials, order,
        ON_GPU(size_t t, size_t c) { return load_element(d_qkv, t, c) * load_element(tokens.scale, t, 0); });
    kd_cuda_add_rows(device, d_bias, d_qkv);
}

static void compute_readout(kd_device *device, kd_matrix predictions, kd_matrix embedded, kd_matrix update,
                            kd_matrix bias, kd_affine heads, const kd_readout_loss *arguments) {
    enum { D_LOGIT, D_OUTCOME, MEAN, SCALE, SAVED_COUNT };
    kd_workspace workspace(device);
    bool has_loss = arguments;
    kd_readout_loss loss = arguments ? *arguments : kd_readout_loss{};
    size_t row_count = embedded.row_count, width = embedded.column_count;
    kd_matrix saved = workspace.allocate_matrix(row_count, SAVED_COUNT);
    auto stream = ON_GPU(size_t t, size_t c) {
        return load_element(embedded, t, c) + load_element(update, t, c) + load_element(bias, 0, c);
    };
    for_each_row(
        device, row_count, ON_GPU(size_t t) {
            kd_moments moments = compute_moments(width, [&](size_t c) { return stream(t, c); });
            auto normed = [&](size_t c) { return (stream(t, c) - moments.mean) * moments.scale; };
            float head_outputs[2], predicted[2];
            for (size_t h = 0; h < 2; h++) {
                head_outputs[h] =
                    sum_columns(width, [&](size_t c) { return normed(c) * load_element(heads.weight, h, c); });
                predicted[h] = head_outputs[h] + load_element(heads.bias, 0, h);
                if (is_first_lane())
                    store_element(predictions, t, h, predicted[h]);
            }
            if (!has_loss)
                return;
            kd_trial trial = get_trial(loss.trials, t);
            const float d[SAVED_COUNT] = {loss.label_weight * (compute_sigmoid(predicted[0]) - trial.label),
                                          loss.outcome_weight * (loss.all_outcomes ? 1 : trial.label) *
                                              (predicted[1] - trial.outcome),
                                          moments.mean, moments.scale};
            float projection = (d[D_LOGIT] * head_outputs[0] + d[D_OUTCOME] * head_outputs[1]) / (float)width;
            EACH_COLUMN (c, width)
                store_element(loss.d_stream, t, c,
                              moments.scale *
                                  (d[D_LOGIT] * load_element(heads.weight, 0, c) +
                                   d[D_OUTCOME] * load_element(heads.weight, 1, c) - projection * normed(c)));
            for (size_t i = 0; is_first_lane() && i < SAVED_COUNT; i++)
                store_element(saved, t, i, d[i]);
        });
    if (!has_loss)
        return;
    for (size_t h = 0; h < 2; h++)
        add_rows(
            device, kd_slice_rows(loss.d_heads.weight, h, 1), row_count, ON_GPU(size_t t, size_t c) {
                return load_element(saved, t, h) * (stream(t, c) - load_element(saved, t, MEAN)) *
                       load_element(saved, t, SCALE);
            });
    kd_cuda_add_rows(device, loss.d_heads.bias, saved);
    kd_cuda_add_rows(device, loss.d_bias, loss.d_stream);
}

void kd_cuda_install_tokens(kd_ops *ops) {
    ops->fold_norm = fold_norm;
    ops->fold_norm_backward = fold_norm_backward;
    ops->expand_tokens = expand_tokens;
    ops->expand_tokens_backward = expand_tokens_backward;
    ops->compute_readout = compute_readout;
}
