/* The operations on sparse codes: the SAE's and the multitask heads'. A code's entries are indexed in row-major
 * order. */
#include "compute/cuda/kernels.cuh"

/* Positive floats order as their bits do, so one integer key orders the latents. Round k selects the largest key
 * below that of round k - 1. */
static void select_top_k(kd_device *device, kd_code out, kd_matrix scores, kd_matrix bias) {
    for_each_row(
        device, scores.row_count, ON_GPU(size_t r) {
            unsigned long long last = ~0ULL;
            for (size_t k = 0; k < out.values.column_count; k++) {
                unsigned long long best = 0;
                EACH_COLUMN (latent, scores.column_count) {
                    float value = load_element(scores, r, latent) + load_element(bias, 0, latent);
                    unsigned long long rank = (unsigned long long)__float_as_uint(value) << 32 | ~(uint32_t)latent;
                    best = value > 0 && rank < last && rank > best ? rank : best;
                }
                last = reduce_warp(best, [](unsigned long long a, unsigned long long b) { return a > b ? a : b; });
                if (is_first_lane()) {
                    get_word(out.latents, r, k) = last ? ~(uint32_t)last : 0;
                    store_element(out.values, r, k, __uint_as_float((uint32_t)(last >> 32)));
                }
            }
        });
}

static kd_matrix view_as_column(kd_matrix vector) {
    return kd_view_matrix(vector, 0, vector.column_count, 1);
}

static void compute_sae_backward(kd_device *device, kd_sae_parts gradients, kd_matrix residual, kd_code code,
                                 kd_matrix centred, kd_sae_parts sae) {
    kd_workspace workspace(device);
    size_t row_count = centred.row_count, width = centred.column_count, active_count = code.values.column_count;
    float weight = 2 / (float)row_count;
    kd_matrix d_values = workspace.allocate_matrix(1, row_count * active_count);
    kd_order order = kd_cuda_sort(workspace, code.latents);
    const kd_matrix parts[] = {gradients.encoder, gradients.decoder, gradients.bias, gradients.centre};
    for (kd_matrix part : parts)
        KD_RUN(device, zero_matrix, part);
    for_each_element(
        device, row_count, width, ON_GPU(size_t r, size_t c) {
            float sum = -load_element(centred, r, c);
            for (size_t k = 0; k < active_count; k++)
                sum += load_element(code.values, r, k) * load_element(sae.decoder, get_word(code.latents, r, k), c);
            store_element(residual, r, c, sum);
        });
    for_each_row(
        device, row_count * active_count, ON_GPU(size_t entry) {
            size_t r = entry / active_count, k = entry % active_count;
            float dot_product = sum_columns(width, [&](size_t c) {
                return load_element(residual, r, c) * load_element(sae.decoder, get_word(code.latents, r, k), c);
            });
            if (is_first_lane())
                store_element(d_values, 0, entry, load_element(code.values, r, k) > 0 ? weight * dot_product : 0);
        });
    add_by_key(
        device, view_as_column(gradients.bias), order,
        ON_GPU(size_t entry, size_t) { return load_element(d_values, 0, entry); });
    add_by_key(
        device, gradients.encoder, order, ON_GPU(size_t entry, size_t c) {
            return load_element(d_values, 0, entry) * load_element(centred, entry / active_count, c);
        });
    add_by_key(
        device, gradients.decoder, order, ON_GPU(size_t entry, size_t c) {
            return weight * load_element(code.values, entry / active_count, entry % active_count) *
                   load_element(residual, entry / active_count, c);
        });
    add_rows(
        device, gradients.centre, row_count,
        ON_GPU(size_t r, size_t c) { return weight * load_element(residual, r, c); });
    add_rows(
        device, gradients.centre, sae.encoder.row_count, ON_GPU(size_t latent, size_t c) {
            return -load_element(gradients.bias, 0, latent) * load_element(sae.encoder, latent, c);
        });
}

static void compute_multitask_readout(kd_device *device, const kd_multitask *arguments) {
    kd_workspace workspace(device);
    kd_multitask readout = *arguments;
    size_t row_count = readout.logits.row_count, task_count = readout.logits.column_count,
           width = readout.normed.column_count, active_count = readout.targets.values.column_count;
    kd_matrix labels = workspace.allocate_matrix(row_count, task_count),
              residuals = workspace.allocate_matrix(1, row_count * active_count);
    kd_order order = kd_cuda_sort(workspace, readout.targets.latents);
    KD_RUN(device, zero_matrix, labels);
    for_each_row(
        device, row_count * active_count, ON_GPU(size_t entry) {
            size_t r = entry / active_count, task = get_word(readout.targets.latents, r, entry % active_count);
            float value = load_element(readout.targets.values, r, entry % active_count);
            float dot_product = sum_columns(width, [&](size_t c) {
                return load_element(readout.normed, r, c) * load_element(readout.outcome.weight, task, c);
            });
            if (is_first_lane())
                store_element(residuals, 0, entry,
                              value != 0 ? dot_product + load_element(readout.outcome.bias, 0, task) - value : 0);
            if (is_first_lane() && value != 0)
                store_element(labels, r, task, 1);
        });
    for_each_row(
        device, row_count, ON_GPU(size_t r) {
            auto logit = [&](size_t task) {
                return load_element(readout.logits, r, task) + load_element(readout.label_bias, 0, task);
            };
            float sums[KD_MULTITASK_SUM_COUNT];
            sums[KD_LABEL_LOSS] = sum_columns(task_count, [&](size_t task) {
                float negative_margin = logit(task) * (1 - 2 * load_element(labels, r, task));
                return fmaxf(negative_margin, 0) + log1pf(expf(-fabsf(negative_margin)));
            });
            sums[KD_CORRECT] = sum_columns(task_count, [&](size_t task) {
                return (float)((logit(task) > 0) == (load_element(labels, r, task) != 0));
            });
            sums[KD_SQUARED_ERROR] = sum_columns(active_count, [&](size_t k) {
                return load_element(residuals, 0, r * active_count + k) *
                       load_element(residuals, 0, r * active_count + k);
            });
            EACH_COLUMN (task, task_count)
                store_element(readout.logits, r, task,
                              readout.label_weight * (compute_sigmoid(logit(task)) - load_element(labels, r, task)));
            for (size_t i = 0; is_first_lane() && i < KD_MULTITASK_SUM_COUNT; i++)
                store_element(readout.sums, r, i, sums[i]);
        });
    for_each_element(
        device, row_count, width, ON_GPU(size_t r, size_t c) {
            float sum = 0;
            for (size_t k = 0; k < active_count; k++)
                sum += load_element(residuals, 0, r * active_count + k) *
                       load_element(readout.outcome.weight, get_word(readout.targets.latents, r, k), c);
            store_element(readout.d_normed, r, c, readout.outcome_weight * sum);
        });
    kd_cuda_add_rows(device, readout.d_label_bias, readout.logits);
    add_by_key(
        device, view_as_column(readout.d_outcome.bias), order,
        ON_GPU(size_t entry, size_t) { return readout.outcome_weight * load_element(residuals, 0, entry); });
    add_by_key(
        device, readout.d_outcome.weight, order, ON_GPU(size_t entry, size_t c) {
            return readout.outcome_weight * load_element(residuals, 0, entry) *
                   load_element(readout.normed, entry / active_count, c);
        });
}

void kd_cuda_install_sparse(kd_ops *ops) {
    ops->select_top_k = select_top_k;
    ops->compute_sae_backward = compute_sae_backward;
    ops->compute_multitask_readout = compute_multitask_readout;
}
