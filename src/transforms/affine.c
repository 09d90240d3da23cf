#include "transforms/affine.h"

#include "compute/device.h"
#include "core/context.h"
#include "learn/model.h"
#include "stats/linear.h"

#include <assert.h>
#include <string.h>

/* Up to this many rows, opening a device and packing the weights take longer than the product. */
static constexpr size_t MAX_DIRECT_ROW_COUNT = 8;

/* Rows in one product. */
static constexpr size_t FLOAT_BLOCK_HEIGHT = 2048;
static constexpr size_t DOUBLE_BLOCK_HEIGHT = 256;

/* Applies `map` on the calling thread, with one dot product for each output. */
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static void apply_directly(kd_features *out, const kd_affine_map *map, const kd_features *input) {
    typedef float float8 [[gnu::vector_size(32)]];
    constexpr size_t LANE_COUNT = 8;
    constexpr size_t CHAIN_COUNT = 4; /* independent sums, which hide the latency of an addition */
    for (size_t output = 0; output < map->output_width; output++)
        for (size_t row = 0; row < input->row_count; row++) {
            const float *weight = map->weight + output * map->weight_stride, *x = kd_features_get_row(input, row);
            float8 partial_sums[CHAIN_COUNT] = {};
            size_t column = 0;
            for (; column + CHAIN_COUNT * LANE_COUNT <= map->input_width; column += CHAIN_COUNT * LANE_COUNT)
                for (size_t chain = 0; chain < CHAIN_COUNT; chain++) {
                    float8 weights, values;
                    memcpy(&weights, weight + column + chain * LANE_COUNT, sizeof weights);
                    memcpy(&values, x + column + chain * LANE_COUNT, sizeof values);
                    partial_sums[chain] += weights * values;
                }
            float8 sums = (partial_sums[0] + partial_sums[1]) + (partial_sums[2] + partial_sums[3]);
            float sum = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
            for (; column < map->input_width; column++)
                sum += weight[column] * x[column];
            kd_features_get_row(out, row)[output] = sum + map->bias[output];
        }
}

/* Applies `map` on a CPU device, whose matrices can alias the features' rows. */
static kd_status apply_on_device(kd_features *out, const kd_affine_map *map, const kd_features *input,
                                 const kd_context *context, kd_error *error) {
    kd_status status;
    kd_device *device = nullptr;
    size_t output_width = map->output_width, input_width = map->input_width;
    kd_weights weights = {.output_count = output_width, .input_count = input_width};
    KD_TRY(kd_device_open(&device, kd_make_host_plan(kd_select_backend(), KD_F32), error));
    KD_RUN(device, pack_weights, &weights,
           (kd_matrix){(float *)map->weight, output_width, input_width, map->weight_stride, KD_F32}, false);
    for (size_t first = 0; first < input->row_count; first += FLOAT_BLOCK_HEIGHT) {
        KD_TRY(kd_report_progress(context, (kd_progress){"projecting", "images", first, input->row_count}, error));
        size_t row_count = kd_min(FLOAT_BLOCK_HEIGHT, input->row_count - first);
        kd_matrix x = {kd_features_get_row(input, first), row_count, input_width, input_width, KD_F32};
        kd_matrix y = {kd_features_get_row(out, first), row_count, output_width, output_width, KD_F32};
        KD_RUN(device, copy_matrix, y, (kd_matrix){(float *)map->bias, row_count, output_width, 0, KD_F32});
        KD_RUN(device, apply_linear, y, x, &weights, true);
    }
    KD_TRY(kd_device_get_status(device, error));
done:
    kd_device_close(device);
    return status;
}

static kd_status apply_affine(kd_features *out, const kd_transform *transform, const kd_features *input,
                              const kd_context *context, kd_error *error) {
    const kd_affine_map *map = &((const kd_affine_transform *)transform)->map;
    if (input->row_count > MAX_DIRECT_ROW_COUNT)
        return apply_on_device(out, map, input, context, error);
    KD_CHECK(kd_report_progress(context, (kd_progress){"projecting", "images", 0, input->row_count}, error));
    apply_directly(out, map, input);
    return KD_OK;
}

static kd_status export_affine(kd_tensors *tensors, const kd_transform *transform, kd_error *error) {
    return kd_export_embedding(tensors, ((const kd_affine_transform *)transform)->map, error);
}

kd_affine_transform kd_make_affine_transform(kd_affine_map map) {
    static const kd_transform_ops ops = {.apply = apply_affine, .export_tensors = export_affine};
    assert(map.weight_stride >= map.input_width);
    return (kd_affine_transform){{&ops, map.input_width, map.output_width}, map};
}

static double get_divisor(const kd_centred_map *map, size_t output) {
    return map->divisors ? map->divisors[output] : 1;
}

static kd_status apply_centred(kd_features *out, const kd_transform *transform, const kd_features *input,
                               [[maybe_unused]] const kd_context *context, kd_error *error) {
    const kd_centred_map *map = &((const kd_centred_transform *)transform)->map;
    size_t output_width = map->output_width, input_width = map->input_width;
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    double *centred = KD_NEW(&arena, double, DOUBLE_BLOCK_HEIGHT *input_width);
    double *product = map->weight ? KD_NEW(&arena, double, DOUBLE_BLOCK_HEIGHT *output_width) : centred;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t first = 0; first < input->row_count; first += DOUBLE_BLOCK_HEIGHT) {
        size_t row_count = kd_min(DOUBLE_BLOCK_HEIGHT, input->row_count - first);
        for (size_t row = 0; row < row_count; row++)
            for (size_t c = 0; c < input_width; c++)
                centred[row * input_width + c] = kd_features_get_row(input, first + row)[c] - map->mean[c];
        if (map->weight)
            kd_multiply_doubles(product, centred, false, map->weight, true, row_count, output_width, input_width);
        for (size_t row = 0; row < row_count; row++)
            for (size_t c = 0; c < output_width; c++)
                kd_features_get_row(out, first + row)[c] =
                    (float)(product[row * output_width + c] / get_divisor(map, c));
    }
    return KD_OK;
}

/* Folds the mean and the divisors into a float32 weight and bias. */
static kd_status export_centred(kd_tensors *tensors, const kd_transform *transform, kd_error *error) {
    const kd_centred_map *map = &((const kd_centred_transform *)transform)->map;
    size_t output_width = map->output_width, input_width = map->input_width;
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    float *weight = KD_NEW(&arena, float, kd_multiply_saturating(output_width, input_width));
    float *bias = KD_NEW(&arena, float, output_width);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t output = 0; output < output_width; output++) {
        double offset = 0;
        for (size_t c = 0; c < input_width; c++) {
            size_t index = output * input_width + c;
            double coefficient = map->weight ? map->weight[index] : c == output;
            weight[index] = (float)(coefficient / get_divisor(map, output));
            offset -= weight[index] * map->mean[c];
        }
        bias[output] = (float)offset;
    }
    return kd_export_embedding(tensors, (kd_affine_map){weight, bias, output_width, input_width, input_width}, error);
}

kd_centred_transform kd_make_centred_transform(kd_centred_map map) {
    static const kd_transform_ops ops = {.apply = apply_centred, .export_tensors = export_centred};
    assert(map.weight || map.output_width == map.input_width);
    return (kd_centred_transform){{&ops, map.input_width, map.output_width}, map};
}
