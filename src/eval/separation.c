/* Rows are scaled to length 1, and summed as their deviations from a reference row. For a set whose mean deviation is
 * m, the variance is then -m . (2 reference + m). The resamples' sums are float32 products of blocks of rows. */
#include "eval/separation.h"

#include "eval/cosines.h"
#include "stats/linear.h"

enum { BLOCK_SIZE = 256, MAX_PARTITION_COUNT = 8 };

typedef struct separation_data {
    const kd_features *features;
    const uint32_t *rows;
    const kd_resamples *resamples;
    const double *reference; /* [width] */
} separation_data;

/* A range of whole classes, whose totals do not depend on the number of threads. */
typedef struct class_partition {
    const kd_membership *begin, *end;
    double *unit_row;                                      /* scratch */
    float *block_rows, *block_counts, *products;           /* scratch */
    double *sums, *sizes;                                  /* of the current set: [samples, width] and [samples] */
    double *total_sums;                                    /* over the classes: [samples, width] */
    double *variances, *weighted_variances, *class_counts; /* summed over the classes: [samples] */
    kd_status status;
    kd_error error;
} class_partition;

static kd_status add_block(class_partition *partition, const separation_data *data, const uint32_t *images,
                           size_t count) {
    size_t width = data->features->width, sample_count = data->resamples->sample_count;
    for (size_t i = 0; i < count; i++) {
        KD_CHECK(kd_normalise_row(partition->unit_row, data->features, data->rows[images[i]], &partition->error));
#pragma omp simd
        for (size_t column = 0; column < width; column++) {
            double deviation = partition->unit_row[column] - data->reference[column];
            partition->sums[column] += deviation; /* the original sample stays in float64 */
            partition->block_rows[i * width + column] = (float)deviation;
        }
    }
    for (size_t sample = 0; sample < sample_count; sample++) {
        const uint8_t *counts = data->resamples->counts + sample * data->resamples->row_count;
        size_t size = 0;
        for (size_t i = 0; i < count; i++) {
            partition->block_counts[sample * count + i] = counts[images[i]];
            size += counts[images[i]];
        }
        partition->sizes[sample] += (double)size;
    }
    KD_CHECK(KD_ALLOCATED(kd_multiply_floats(partition->products, partition->block_counts, partition->block_rows, false,
                                             sample_count, width, count),
                          &partition->error));
    for (size_t i = width; i < sample_count * width; i++)
        partition->sums[i] += partition->products[i];
    return KD_OK;
}

/* Sums the images of `memberships`, or if that is NULL, the first `image_count` images. */
static kd_status sum_rows(class_partition *partition, const separation_data *data, const kd_membership *memberships,
                          size_t image_count) {
    size_t sample_count = data->resamples->sample_count;
    memset(partition->sums, 0, sample_count * data->features->width * sizeof *partition->sums);
    memset(partition->sizes, 0, sample_count * sizeof *partition->sizes);
    for (size_t first = 0; first < image_count; first += BLOCK_SIZE) {
        size_t count = kd_min(BLOCK_SIZE, image_count - first);
        uint32_t images[BLOCK_SIZE];
        for (size_t i = 0; i < count; i++)
            images[i] = memberships ? memberships[first + i].image : (uint32_t)(first + i);
        KD_CHECK(add_block(partition, data, images, count));
    }
    return KD_OK;
}

static double compute_set_variance(const double *sum, double size, const separation_data *data) {
    size_t width = data->features->width;
    return size > 0 ? -(2 * kd_compute_dot(sum, data->reference, width) + kd_compute_dot(sum, sum, width) / size) / size
                    : 0;
}

static kd_status sum_classes(class_partition *partition, const separation_data *data) {
    size_t width = data->features->width, sample_count = data->resamples->sample_count;
    for (const kd_membership *first = partition->begin, *end = first; first < partition->end; first = end) {
        while (end < partition->end && end->class == first->class)
            end++;
        KD_CHECK(sum_rows(partition, data, first, (size_t)(end - first)));
        for (size_t sample = 0; sample < sample_count; sample++) {
            double variance = compute_set_variance(partition->sums + sample * width, partition->sizes[sample], data);
            partition->variances[sample] += variance;
            partition->weighted_variances[sample] += partition->sizes[sample] * variance;
            partition->class_counts[sample] += partition->sizes[sample] > 0;
        }
        for (size_t i = 0; i < sample_count * width; i++)
            partition->total_sums[i] += partition->sums[i];
    }
    return KD_OK;
}

/* Returns the number of partitions, which have about equally many memberships. */
static size_t create_partitions(class_partition *partitions, kd_arena *arena, const kd_labels *labels,
                                const separation_data *data) {
    constexpr size_t MIN_PARTITION_SIZE = 2048;
    size_t width = data->features->width, sample_count = data->resamples->sample_count, count = 0;
    size_t min_size = kd_max(MIN_PARTITION_SIZE, labels->membership_count / MAX_PARTITION_COUNT + 1);
    size_t block_size = kd_min(BLOCK_SIZE, data->resamples->row_count);
    const kd_membership *last = labels->memberships + labels->membership_count;
    for (const kd_membership *begin = labels->memberships, *end = begin; begin < last; begin = end) {
        while (end < last && ((size_t)(end - begin) < min_size || end->class == end[-1].class))
            end++;
        partitions[count++] = (class_partition){.begin = begin,
                                                .end = end,
                                                .unit_row = KD_NEW(arena, double, width),
                                                .block_rows = KD_NEW(arena, float, block_size *width),
                                                .block_counts = KD_NEW(arena, float, block_size *sample_count),
                                                .products = KD_NEW(arena, float, sample_count *width),
                                                .sums = KD_NEW(arena, double, sample_count *width),
                                                .sizes = KD_NEW(arena, double, sample_count),
                                                .total_sums = KD_NEW(arena, double, sample_count *width),
                                                .variances = KD_NEW(arena, double, sample_count),
                                                .weighted_variances = KD_NEW(arena, double, sample_count),
                                                .class_counts = KD_NEW(arena, double, sample_count)};
    }
    return count;
}

static void add_partition(const class_partition *total, const class_partition *partition, size_t sample_count,
                          size_t width) {
    for (size_t i = 0; i < sample_count * width; i++)
        total->total_sums[i] += partition->total_sums[i];
    for (size_t sample = 0; sample < sample_count; sample++) {
        total->variances[sample] += partition->variances[sample];
        total->weighted_variances[sample] += partition->weighted_variances[sample];
        total->class_counts[sample] += partition->class_counts[sample];
    }
}

kd_status kd_compute_separation(double *pooled, double *averaged, const kd_features *features, const uint32_t *rows,
                                const kd_labels *labels, const kd_resamples *resamples, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t width = features->width, sample_count = resamples->sample_count, image_count = resamples->row_count;
    double *reference = KD_NEW(&arena, double, width);
    separation_data data = {features, rows, resamples, reference};
    class_partition *partitions = KD_NEW(&arena, class_partition, MAX_PARTITION_COUNT), *total = partitions;
    size_t partition_count = partitions ? create_partitions(partitions, &arena, labels, &data) : 0;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    KD_CHECK(kd_normalise_row(reference, features, rows[0], error));
#pragma omp parallel for schedule(dynamic) if (partition_count > 1)
    for (size_t i = 0; i < partition_count; i++)
        partitions[i].status = sum_classes(&partitions[i], &data);
    if (!pooled && total->status == KD_OK) /* overlapping classes count some images twice */
        total->status = sum_rows(total, &data, nullptr, image_count);
    for (const class_partition *partition = partitions; partition < partitions + partition_count; partition++) {
        if (partition->status != KD_OK)
            return kd_error_copy(error, &partition->error), partition->status;
        if (partition != total)
            add_partition(total, partition, sample_count, width);
    }
    for (size_t sample = 0; sample < sample_count; sample++) {
        double variance = compute_set_variance((pooled ? total->total_sums : total->sums) + sample * width,
                                               (double)image_count, &data);
        averaged[sample] = 1 - total->variances[sample] / total->class_counts[sample] / variance;
        if (pooled)
            pooled[sample] = 1 - total->weighted_variances[sample] / (double)image_count / variance;
    }
    return KD_OK;
}
