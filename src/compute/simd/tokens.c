/* The learner's operations other than attention and products: norm folding, token expansion, and the readout. */
#include "compute/simd/kernels.h"

static void fold_norm(kd_device *device, kd_affine folded, kd_affine layer, kd_affine norm) {
    span gain = get_float_span(norm.weight, 0), shift = get_float_span(norm.bias, 0);
    IN_PARALLEL(device)
    for (size_t r = 0; r < layer.weight.row_count; r++) {
        span weight = get_float_span(layer.weight, r), out = get_float_span(folded.weight, r);
        vec sum = {}, shifted = {};
        EACH_VECTOR (c, weight.count) {
            sum += load_from_span(weight, c) * load_from_span(gain, c);
            shifted += load_from_span(weight, c) * load_from_span(shift, c);
        }
        float mean = reduce_sum(sum) / (float)weight.count;
        EACH_VECTOR (c, weight.count)
            store_to_span(out, c, load_from_span(weight, c) * load_from_span(gain, c) - mean);
        kd_get_float_row(folded.bias, 0)[r] = kd_get_float_row(layer.bias, 0)[r] + reduce_sum(shifted);
    }
}

static void fold_norm_backward(kd_device *device, kd_affine d_layer, kd_affine d_norm, kd_affine d_folded,
                               kd_affine layer, kd_affine norm) {
    size_t width = layer.weight.column_count;
    span gain = get_float_span(norm.weight, 0), shift = get_float_span(norm.bias, 0);
    kd_matrix sums = allocate_partial_sums(device, 2 * width, 0);
    if (!sums.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        span d_gain = make_span(kd_get_float_row(sums, partition), width),
             d_shift = make_span(kd_get_float_row(sums, partition) + width, width);
        range rows = get_partition(device, partition, layer.weight.row_count);
        for (size_t r = rows.first; r < rows.end; r++) {
            span weight = get_float_span(layer.weight, r), in = get_float_span(d_folded.weight, r),
                 out = get_float_span(d_layer.weight, r);
            vec sum = {};
            EACH_VECTOR (c, width)
                sum += load_from_span(in, c);
            float mean = reduce_sum(sum) / (float)width, d_bias = kd_get_float_row(d_folded.bias, 0)[r];
            EACH_VECTOR (c, width) {
                vec d = load_from_span(in, c) - mean;
                store_to_span(out, c, d * load_from_span(gain, c) + d_bias * load_from_span(shift, c));
                add_to_span(d_gain, c, d * load_from_span(weight, c));
                add_to_span(d_shift, c, d_bias * load_from_span(weight, c));
            }
            kd_get_float_row(d_layer.bias, 0)[r] = d_bias;
        }
    }
    KD_RUN(device, zero_matrix, d_norm.weight);
    KD_RUN(device, zero_matrix, d_norm.bias);
    add_partial_sums(get_float_span(d_norm.weight, 0), sums, 0);
    add_partial_sums(get_float_span(d_norm.bias, 0), sums, width);
}

static void expand_tokens(kd_device *device, kd_tokens out, kd_slots table, kd_matrix trials, kd_matrix bias) {
    size_t width = out.embedded.column_count;
    const kd_trial *trial = trials.data;

    IN_PARALLEL(device)
    for (size_t t = 0; t < trials.row_count; t++) {
        float feedback = trial[t].feedback;
        size_t prefetch_index = trial[kd_min(t + 2, trials.row_count - 1)].slot;
        span image = get_span(table.embedded, trial[t].slot), feedback_row = get_span(table.embedded, 0),
             next = get_span(table.embedded, prefetch_index);
        span embedded = get_float_span(out.embedded, t), qkv = get_span(out.qkv, t), shift = get_float_span(bias, 0);
        vec sum = {};
        EACH_VECTOR (c, width) {
            prefetch_span(next, c);
            vec v = load_from_span(image, c) + feedback * load_from_span(feedback_row, c);
            store_to_span(embedded, c, v);
            sum += v;
        }
        float scale = *kd_get_float_row(out.scale, t) = centre_row(embedded, sum);
        image = get_span(table.projected, trial[t].slot);
        feedback_row = get_span(table.projected, 0);
        next = get_span(table.projected, prefetch_index);
        qkv.count = shift.count = image.count;
        EACH_VECTOR (c, image.count) {
            prefetch_span(next, c);
            store_to_span(qkv, c,
                          (load_from_span(image, c) + feedback * load_from_span(feedback_row, c)) * scale +
                              load_from_span(shift, c));
        }
    }
}

/* Returns the first trial from `t` on whose slot belongs to `partition`. Slots are partitioned by index, so that no
 * two threads accumulate into the same row. */
static size_t find_next_trial(const kd_device *device, size_t partition, kd_matrix trials, size_t t) {
    while (t < trials.row_count &&
           ((const kd_trial *)trials.data)[t].slot % (uint32_t)device->thread_count != partition)
        t++;
    return t;
}

static void expand_tokens_backward(kd_device *device, kd_slots d_table, kd_matrix d_bias, kd_matrix d_embedded,
                                   kd_matrix d_qkv, kd_tokens tokens, kd_matrix trials, kd_matrix bias) {
    size_t width = tokens.embedded.column_count;
    const kd_trial *trial = trials.data;
    kd_matrix sums = allocate_partial_sums(device, 7 * width, 0); /* slot 0, then the bias */
    if (!sums.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        float *thread_sums = kd_get_float_row(sums, partition);
        for (size_t t = find_next_trial(device, partition, trials, 0), next_trial; t < trials.row_count;
             t = next_trial) {
            next_trial = find_next_trial(device, partition, trials, t + 1);
            size_t prefetch_index = kd_min(next_trial, trials.row_count - 1);

            float *projected = kd_get_float_row(d_table.projected, trial[t].slot),
                  *slot = kd_get_float_row(d_table.embedded, trial[t].slot);
            float scale = *kd_get_float_row(tokens.scale, t), feedback = trial[t].feedback;
            span d = get_span(d_qkv, t), qkv = get_span(tokens.qkv, t);
            vec dot_products = {};
            d.count = qkv.count = 3 * width;
            EACH_VECTOR (c, d.count) {
                prefetch_span(get_float_span(d_table.projected, trial[prefetch_index].slot), c);
                prefetch_span(get_span(d_qkv, prefetch_index), c);
                prefetch_span(get_span(tokens.qkv, prefetch_index), c);
                vec v = load_from_span(d, c);
                dot_products += v * (load_from_span(qkv, c) - load_from_span(make_span(bias.data, d.count), c));
                add_to_span(make_span(thread_sums + 4 * width, d.count), c, v);
                add_to_span(make_span(projected, d.count), c, v * scale);
                add_to_span(make_span(thread_sums + width, d.count), c, v * (scale * feedback));
            }
            float projection = reduce_sum(dot_products) * scale * scale / (float)width;
            span direct = get_span(d_embedded, t), embedded = get_float_span(tokens.embedded, t);
            EACH_VECTOR (c, width) {
                prefetch_span(get_float_span(d_table.embedded, trial[prefetch_index].slot), c);
                prefetch_span(get_span(d_embedded, prefetch_index), c);
                prefetch_span(get_float_span(tokens.embedded, prefetch_index), c);
                vec v = load_from_span(direct, c) - projection * load_from_span(embedded, c);
                add_to_span(make_span(slot, width), c, v);
                add_to_span(make_span(thread_sums, width), c, v * feedback);
            }
        }
    }
    add_partial_sums(get_float_span(d_table.embedded, 0), sums, 0);
    add_partial_sums(get_float_span(d_table.projected, 0), sums, width);
    add_partial_sums(get_float_span(d_bias, 0), sums, 4 * width);
}

static void compute_readout(kd_device *device, kd_matrix predictions, kd_matrix embedded, kd_matrix update,
                            kd_matrix bias, kd_affine heads, const kd_readout_loss *loss) {
    size_t width = embedded.column_count, stride = kd_round_up(width, LANES);
    kd_matrix sums =
        allocate_partial_sums(device, 3 * stride + LANES, stride); /* two heads, the bias, the heads' biases */
    if (!sums.data)
        return;
    span label_head = get_float_span(heads.weight, 0), outcome_head = get_float_span(heads.weight, 1);
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        float *thread_sums = kd_get_float_row(sums, partition), *d_head_bias = thread_sums + 3 * stride;
        span stream = make_span(d_head_bias + LANES, width);
        range rows = get_partition(device, partition, embedded.row_count);
        for (size_t t = rows.first; t < rows.end; t++) {
            vec sum = {}, label_products = {}, outcome_products = {};
            EACH_VECTOR (c, width) {
                vec v = load_from_span(get_float_span(embedded, t), c) + load_from_span(get_float_span(update, t), c) +
                        load_from_span(get_float_span(bias, 0), c);
                store_to_span(stream, c, v);
                sum += v;
            }
            float scale = centre_row(stream, sum);
            EACH_VECTOR (c, width) {
                label_products += load_from_span(stream, c) * load_from_span(label_head, c);
                outcome_products += load_from_span(stream, c) * load_from_span(outcome_head, c);
            }
            float label_dot = scale * reduce_sum(label_products), outcome_dot = scale * reduce_sum(outcome_products);
            float logit = kd_get_float_row(predictions, t)[0] = label_dot + kd_get_float_row(heads.bias, 0)[0];
            float outcome = kd_get_float_row(predictions, t)[1] = outcome_dot + kd_get_float_row(heads.bias, 0)[1];
            if (!loss)
                continue;

            const kd_trial *trial = kd_get_host_row(loss->trials, t);
            float d_label = loss->label_weight * (1 / (1 + expf(-logit)) - trial->label);
            float d_outcome =
                loss->outcome_weight * (loss->all_outcomes ? 1 : trial->label) * (outcome - trial->outcome);
            float projection = (d_label * label_dot + d_outcome * outcome_dot) / (float)width;
            span d_stream = get_span(loss->d_stream, t);
            d_head_bias[0] += d_label;
            d_head_bias[1] += d_outcome;
            EACH_VECTOR (c, width) {
                vec normalised = load_from_span(stream, c) * scale;
                vec d = (d_label * load_from_span(label_head, c) + d_outcome * load_from_span(outcome_head, c) -
                         projection * normalised) *
                        scale;
                store_to_span(d_stream, c, d);
                add_to_span(make_span(thread_sums, width), c, d_label * normalised);
                add_to_span(make_span(thread_sums + stride, width), c, d_outcome * normalised);
                add_to_span(make_span(thread_sums + 2 * stride, width), c, d);
            }
        }
    }
    if (!loss)
        return;
    add_partial_sums(get_float_span(loss->d_heads.weight, 0), sums, 0);
    add_partial_sums(get_float_span(loss->d_heads.weight, 1), sums, stride);
    add_partial_sums(get_float_span(loss->d_bias, 0), sums, 2 * stride);
    add_partial_sums(get_float_span(loss->d_heads.bias, 0), sums, 3 * stride);
}

void ISA_NAME(install_tokens)(kd_ops *ops) {
    ops->fold_norm = fold_norm;
    ops->fold_norm_backward = fold_norm_backward;
    ops->expand_tokens = expand_tokens;
    ops->expand_tokens_backward = expand_tokens_backward;
    ops->compute_readout = compute_readout;
}
