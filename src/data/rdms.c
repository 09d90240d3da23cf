#include "data/rdms.h"

#include "data/fmri_sessions.h"
#include "formats/array_reader.h"
#include "formats/ids_file.h"
#include "stats/linear.h"
#include "stats/tests.h"

#include <math.h>

/* Returns the squared distance between two patterns, or 0 if only rounding tells them apart. */
static double get_squared_distance(const double *gram, size_t pattern_count, size_t first, size_t second) {
    size_t low = kd_min(first, second), high = kd_max(first, second);
    double squared_norms = gram[low * pattern_count + low] + gram[high * pattern_count + high];
    double distance = squared_norms - 2 * gram[low * pattern_count + high];
    return distance > 1e-13 * squared_norms ? distance : 0;
}

/* Adds `scale` times the squared distances between the patterns to `out`. A dot product's rounding depends on its
 * position in the matrix, so duplicates of a pattern take the distances of its first occurrence, and tie exactly. */
static kd_status add_squared_distances(double *out, double scale, const double *patterns, size_t pattern_count,
                                       size_t width, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    double *gram = KD_NEW(&arena, double, kd_multiply_saturating(pattern_count, pattern_count));
    size_t *originals = KD_NEW(&arena, size_t, pattern_count);
    KD_CHECK(KD_ALLOCATED(gram && originals, error));
    kd_compute_gram(gram, patterns, false, pattern_count, width);
    for (size_t i = 0; i < pattern_count; i++)
        originals[i] = i;
    for (size_t i = 0; i < pattern_count; i++)
        for (size_t j = i + 1; originals[i] == i && j < pattern_count; j++)
            if (get_squared_distance(gram, pattern_count, i, j) == 0)
                originals[j] = i;
    for (size_t i = 0; i < pattern_count; i++)
        for (size_t j = i + 1; j < pattern_count; j++)
            *out++ += scale * get_squared_distance(gram, pattern_count, originals[i], originals[j]);
    return KD_OK;
}

static const char *get_image_id(const kd_rdms *rdms, size_t index) {
    return kd_ids_get(rdms->stimuli.images, rdms->images[index]);
}

kd_status kd_compute_distances(double *out, double *patterns, const kd_rdms *rdms, size_t width, int distance,
                               const char *name, kd_error *error) {
    for (size_t i = 0; distance != KD_EUCLIDEAN_DISTANCE && i < rdms->image_count; i++) {
        double *pattern = patterns + i * width;
        double mean = distance == KD_CORRELATION_DISTANCE ? kd_compute_mean(pattern, width) : 0;
        double uncentred_squares = kd_compute_dot(pattern, pattern, width);
        for (size_t column = 0; column < width; column++)
            pattern[column] -= mean;
        double squares = kd_compute_dot(pattern, pattern, width), scale = 1 / sqrt(squares);
        if (!(squares > 1e-24 * uncentred_squares))
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: the values of image \"%.200s\" are all %s, so it has no %s with another", name,
                           get_image_id(rdms, i), mean != 0 ? "equal" : "zeros",
                           distance == KD_CORRELATION_DISTANCE ? "correlation" : "cosine");
        for (size_t column = 0; column < width; column++)
            pattern[column] *= scale;
    }
    memset(out, 0, rdms->pair_count * sizeof *out);
    return add_squared_distances(out, 0.5, patterns, rdms->image_count, width, error);
}

/* Compares the images that every representation has and, unless `is_complete` is NULL, that it marks. */
static kd_status select_images(kd_rdms *rdms, const bool *is_complete, kd_result *result, kd_error *error) {
    size_t present_count;
    KD_CHECK(KD_ALLOCATED(rdms->images = kd_stimuli_list_present(&present_count, &rdms->stimuli), error));
    for (size_t i = 0; i < present_count; i++)
        if (!is_complete || is_complete[rdms->images[i]])
            rdms->images[rdms->image_count++] = rdms->images[i];
    kd_result_count_exclusion(result, "unmatched_images", kd_ids_count(rdms->stimuli.images) - present_count,
                              "images that have no features");
    kd_result_count_exclusion(result, "incomplete_images", present_count - rdms->image_count,
                              "images without a response, or for crossnobis without one in every fold");
    if (rdms->image_count < 4 || rdms->image_count > KD_MAX_RDM_IMAGE_COUNT)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: RSA takes 4 to %zu images, and %zu are usable", rdms->stimuli.path,
                       KD_MAX_RDM_IMAGE_COUNT, rdms->image_count);
    rdms->pair_count = rdms->image_count * (rdms->image_count - 1) / 2;
    return KD_OK;
}

/* `*values` receives the new participant's RDM, which is all zeros. */
static kd_status append_participant(double **values, kd_rdms *rdms, kd_error *error) {
    size_t value_count = kd_multiply_saturating(rdms->participant_count + 1, rdms->pair_count);
    KD_CHECK(KD_ALLOCATED(kd_reserve(&rdms->values, &rdms->capacity, value_count, sizeof *rdms->values), error));
    *values = rdms->values + rdms->participant_count++ * rdms->pair_count;
    memset(*values, 0, rdms->pair_count * sizeof **values);
    return KD_OK;
}

/* Finds each compared image among the `image_count` of another input. `ids` may be NULL if the first input's were. */
static kd_status locate_images(uint32_t *indices, const kd_rdms *rdms, const kd_ids *ids, size_t image_count,
                               const char *name, kd_error *error) {
    const kd_stimuli *stimuli = &rdms->stimuli;
    if (!ids != stimuli->is_positional || (!ids && image_count != kd_ids_count(stimuli->images)))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s and %s are not about the same images, or only one has ids", name,
                       stimuli->path);
    for (size_t i = 0; i < rdms->image_count; i++) {
        indices[i] = ids ? kd_ids_find(ids, kd_view_string(get_image_id(rdms, i))) : rdms->images[i];
        if (indices[i] == KD_NONE)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s lacks image \"%.200s\", which %s has", name,
                           get_image_id(rdms, i), stimuli->path);
    }
    return KD_OK;
}

/* A stack of square or condensed matrices in an array. */
typedef struct rdm_stack {
    const kd_array *array;
    size_t participant_count, image_count, participant_stride, entry_stride;
    bool is_condensed;
} rdm_stack;

static bool detect_stack(rdm_stack *out, const kd_array *array) {
    const size_t *dimensions = array->shape.dimensions;
    size_t rank = array->shape.rank, element_count = kd_shape_count_elements(array->shape);
    bool are_participants_last =
        rank == 3 && dimensions[0] == dimensions[1] && (dimensions[1] != dimensions[2] || array->is_column_major);
    bool is_square = are_participants_last || (rank >= 2 && dimensions[rank - 1] == dimensions[rank - 2]);
    if (rank == 0 || rank > 3 || element_count == 0 || (rank == 3 && !is_square))
        return false;
    size_t image_count =
        is_square ? dimensions[1] : (size_t)round((1 + sqrt(1 + 8 * (double)dimensions[rank - 1])) / 2);
    size_t entry_count = is_square ? image_count * image_count : image_count * (image_count - 1) / 2;
    size_t participant_count = element_count / entry_count;
    bool is_interleaved = are_participants_last != array->is_column_major;
    *out = (rdm_stack){.array = array,
                       .participant_count = participant_count,
                       .image_count = image_count,
                       .participant_stride = is_interleaved ? 1 : entry_count,
                       .entry_stride = is_interleaved ? participant_count : 1,
                       .is_condensed = !is_square};
    return is_square || entry_count == dimensions[rank - 1];
}

static double get_entry(const rdm_stack *stack, size_t participant, size_t row, size_t column) {
    size_t low = kd_min(row, column), high = kd_max(row, column);
    size_t entry = stack->is_condensed ? low * stack->image_count - low * (low + 1) / 2 + high - low - 1
                                       : row * stack->image_count + column;
    return kd_array_get_element(stack->array, participant * stack->participant_stride + entry * stack->entry_stride);
}

/* A matrix may have just one of its triangles, with zeros or NaN in the other. */
static kd_status read_matrix(double *out, const kd_rdms *rdms, const rdm_stack *stack, size_t participant,
                             const uint32_t *indices, const char *name, kd_error *error) {
    bool is_upper_empty = true, is_lower_empty = true, is_symmetric = true;
    for (int reads_lower = 0; reads_lower <= is_upper_empty; reads_lower++) {
        double *cursor = out;
        for (size_t i = 0; i < rdms->image_count; i++)
            for (size_t j = i + 1; j < rdms->image_count; j++) {
                size_t low = kd_min(indices[i], indices[j]), high = kd_max(indices[i], indices[j]);
                double upper = get_entry(stack, participant, low, high);
                double lower = stack->is_condensed ? upper : get_entry(stack, participant, high, low);
                is_upper_empty &= upper == 0 || isnan(upper);
                is_lower_empty &= lower == 0 || isnan(lower);
                is_symmetric &= !(fabs(upper - lower) > 1e-3 * (fabs(upper) + fabs(lower)) + 1e-6);
                *cursor++ = reads_lower ? lower : upper;
            }
    }
    if (!is_symmetric && !is_upper_empty && !is_lower_empty)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: matrix %zu is not symmetric. If these are responses, add --trials.",
                       name, participant);
    double diagonal = stack->is_condensed ? 0 : get_entry(stack, participant, 0, 0);
    if (diagonal > 0 && diagonal > kd_compute_mean(out, rdms->pair_count))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the diagonal is larger than the other entries, as in similarities; give dissimilarities",
                       name);
    return KD_OK;
}

static kd_status read_stack(kd_rdms *rdms, const kd_input *input, const kd_eval *eval, kd_result *result,
                            const kd_context *context, kd_error *error) {
    [[gnu::cleanup(kd_array_reader_close)]] kd_array_reader reader = {};
    const char *name = input->name;
    rdm_stack stack;
    KD_CHECK(kd_array_reader_open(&reader, input, error));
    if (!detect_stack(&stack, &reader.array))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: shape %s is not that of square or condensed RDMs. If these are responses, add --trials.",
                       name, kd_shape_format(reader.array.shape).text);
    kd_input container = *input;
    container.name = reader.path;
    if (!reader.ids)
        KD_CHECK(kd_ids_load_sidecar(&reader.ids, &container, stack.image_count, eval->items, error));
    if (reader.ids && kd_ids_count(reader.ids) != stack.image_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the RDMs are of %zu images, but there are %zu ids", name,
                       stack.image_count, kd_ids_count(reader.ids));
    if (!rdms->images) {
        KD_CHECK(kd_stimuli_from_rows(&rdms->stimuli, name, reader.ids, stack.image_count, eval, error));
        KD_CHECK(kd_stimuli_join(&rdms->stimuli, context, error));
        KD_CHECK(select_images(rdms, nullptr, result, error));
    }
    uint32_t *indices = KD_NEW(&reader.arena, uint32_t, rdms->image_count);
    KD_CHECK(KD_ALLOCATED(indices, error));
    KD_CHECK(locate_images(indices, rdms, reader.ids, stack.image_count, name, error));
    for (size_t participant = 0; participant < stack.participant_count; participant++) {
        double *values;
        KD_CHECK(append_participant(&values, rdms, error));
        KD_CHECK(read_matrix(values, rdms, &stack, participant, indices, name, error));
    }
    return KD_OK;
}

/* One participant's responses to the compared images. */
typedef struct pattern_builder {
    const kd_fmri_data *data;
    size_t image_count;
    uint32_t *trial_images; /* each trial's index among the compared images, or KD_NONE */
    double *patterns;       /* [image_count, voxel_count] */
    double *trial_counts;   /* [image_count] */
} pattern_builder;

/* Sets the patterns to each image's mean response in `fold`, or in all folds if that is KD_NONE. Returns an image that
 * has no trial there, or KD_NONE. */
static uint32_t average_patterns(const pattern_builder *builder, uint32_t fold) {
    const kd_fmri_data *data = builder->data;
    memset(builder->patterns, 0, builder->image_count * data->voxel_count * sizeof *builder->patterns);
    memset(builder->trial_counts, 0, builder->image_count * sizeof *builder->trial_counts);
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
        for (size_t trial = 0; trial < data->trial_count; trial++) {
            uint32_t image = builder->trial_images[trial];
            if (image == KD_NONE || (fold != KD_NONE && data->trial_folds[trial] != fold))
                continue;
            builder->patterns[image * data->voxel_count + voxel] += data->responses[voxel * data->trial_count + trial];
            builder->trial_counts[image] += voxel == 0;
        }
    for (uint32_t image = 0; image < builder->image_count; image++) {
        if (builder->trial_counts[image] == 0)
            return image;
        for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
            builder->patterns[image * data->voxel_count + voxel] /= builder->trial_counts[image];
    }
    return KD_NONE;
}

/* Sets scales: [voxel_count] to the reciprocal SD of each voxel's responses around the current patterns. */
static void compute_noise_scales(double *scales, const pattern_builder *builder) {
    const kd_fmri_data *data = builder->data;
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        double squares = 0, degrees_of_freedom = -(double)builder->image_count;
        for (size_t trial = 0; trial < data->trial_count; trial++) {
            uint32_t image = builder->trial_images[trial];
            if (image == KD_NONE)
                continue;
            double mean = builder->patterns[image * data->voxel_count + voxel];
            squares += pow(data->responses[voxel * data->trial_count + trial] - mean, 2);
            degrees_of_freedom++;
        }
        scales[voxel] = squares > 0 ? sqrt(degrees_of_freedom / squares) : 0;
    }
}

static kd_status average_or_fail(const pattern_builder *builder, uint32_t fold, const kd_rdms *rdms, kd_error *error) {
    uint32_t absent_image = average_patterns(builder, fold);
    if (absent_image == KD_NONE)
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: image \"%.200s\" lacks a response%s, which the first participant has",
                   builder->data->sources->responses.name, get_image_id(rdms, absent_image),
                   fold != KD_NONE ? " in some fold" : "");
}

/* The crossnobis distance is the mean, over pairs of different folds, of the product of two images' differences. That
 * is the squared distance in the sum of the folds, minus that in each fold. The patterns must be the overall means. */
static kd_status compute_crossnobis(double *out, const pattern_builder *builder, const kd_rdms *rdms, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t voxel_count = builder->data->voxel_count, fold_count = builder->data->fold_count;
    size_t value_count = rdms->image_count * voxel_count;
    double *sums = KD_NEW(&arena, double, value_count), *noise_scales = KD_NEW(&arena, double, voxel_count);
    double scale = 1 / (double)(fold_count * (fold_count - 1) * voxel_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    compute_noise_scales(noise_scales, builder);
    for (uint32_t fold = 0; fold < fold_count; fold++) {
        KD_CHECK(average_or_fail(builder, fold, rdms, error));
        for (size_t i = 0; i < value_count; i++) {
            builder->patterns[i] *= noise_scales[i % voxel_count];
            sums[i] += builder->patterns[i];
        }
        KD_CHECK(add_squared_distances(out, -scale, builder->patterns, rdms->image_count, voxel_count, error));
    }
    return add_squared_distances(out, scale, sums, rdms->image_count, voxel_count, error);
}

/* Takes over the stimuli of the first participant, and compares those that have a response in every fold needed. */
static kd_status adopt_stimuli(kd_rdms *rdms, kd_fmri_data *data, bool is_crossnobis, kd_result *result,
                               kd_error *error) {
    size_t image_count = kd_ids_count(data->stimuli.images), needed_fold_count = is_crossnobis ? data->fold_count : 1;
    bool *is_complete = KD_NEW(&data->arena, bool, image_count);
    uint32_t *fold_counts = KD_NEW(&data->arena, uint32_t, image_count);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    for (uint32_t fold = 0; fold < needed_fold_count; fold++)
        for (size_t trial = 0; trial < data->trial_count; trial++) {
            uint32_t image = data->trial_images[trial];
            if (image != KD_NONE && (!is_crossnobis || data->trial_folds[trial] == fold) && fold_counts[image] == fold)
                is_complete[image] = ++fold_counts[image] == needed_fold_count;
        }
    rdms->stimuli = data->stimuli;
    data->stimuli = (kd_stimuli){};
    return select_images(rdms, is_complete, result, error);
}

static kd_status append_from_responses(kd_rdms *rdms, kd_fmri_data *data, bool is_crossnobis, kd_result *result,
                                       kd_error *error) {
    kd_arena *arena = &data->arena;
    const kd_ids *ids = data->stimuli.images;
    const char *trials_name = data->sources->trials->name;
    if (is_crossnobis && data->fold_count < 2)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: crossnobis needs a column with two or more folds; name it with --fold-by", trials_name);
    if (!rdms->images)
        KD_CHECK(adopt_stimuli(rdms, data, is_crossnobis, result, error));
    uint32_t *local_indices = KD_NEW(arena, uint32_t, rdms->image_count);
    uint32_t *compared_indices = KD_NEW(arena, uint32_t, kd_ids_count(ids));
    pattern_builder builder = {data, rdms->image_count, KD_NEW(arena, uint32_t, data->trial_count),
                               KD_NEW(arena, double, rdms->image_count * data->voxel_count),
                               KD_NEW(arena, double, rdms->image_count)};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    KD_CHECK(locate_images(local_indices, rdms, ids, kd_ids_count(ids), trials_name, error));
    memset(compared_indices, 0xff, kd_ids_count(ids) * sizeof *compared_indices);
    for (uint32_t i = 0; i < rdms->image_count; i++)
        compared_indices[local_indices[i]] = i;
    for (size_t trial = 0; trial < data->trial_count; trial++) {
        uint32_t image = data->trial_images[trial];
        builder.trial_images[trial] = image == KD_NONE ? KD_NONE : compared_indices[image];
    }
    double *values;
    KD_CHECK(append_participant(&values, rdms, error));
    KD_CHECK(average_or_fail(&builder, KD_NONE, rdms, error));
    return is_crossnobis ? compute_crossnobis(values, &builder, rdms, error)
                         : kd_compute_distances(values, builder.patterns, rdms, data->voxel_count,
                                                KD_CORRELATION_DISTANCE, data->sources->responses.name, error);
}

kd_status kd_rdms_load(kd_rdms *rdms, const kd_fmri_options *fmri, const kd_rsa_options *options, const kd_eval *eval,
                       kd_result *result, const kd_context *context, kd_error *error) {
    kd_fmri_sources *sources;
    *rdms = (kd_rdms){};
    KD_CHECK(kd_list_fmri_sources(&sources, &rdms->arena, fmri, error));
    for (size_t i = 0; i < sources->participant_count; i++) {
        if (options->source == KD_READY_RDMS) {
            KD_CHECK(read_stack(rdms, &sources[i].responses, eval, result, context, error));
            continue;
        }
        [[gnu::cleanup(kd_fmri_data_free)]] kd_fmri_data data = {};
        KD_CHECK(kd_fmri_data_load(&data, &sources[i], fmri, eval, result, context, error));
        if (options->source == KD_RDMS_BY_CORRELATION) /* a fold's offset cancels in crossnobis */
            KD_CHECK(kd_align_block_means(&data, result, error));
        KD_CHECK(append_from_responses(rdms, &data, options->source == KD_RDMS_BY_CROSSNOBIS, result, error));
    }
    return KD_OK;
}

void kd_rdms_free(kd_rdms *rdms) {
    free(rdms->values);
    kd_stimuli_free(&rdms->stimuli);
    kd_arena_free(&rdms->arena);
}
