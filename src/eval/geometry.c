/* The geometry of a representation: its CKA with a reference, and the separation of its classes. */
#include "core/context.h"
#include "core/random.h"
#include "eval/comparisons.h"
#include "eval/registry.h"
#include "eval/separation.h"
#include "formats/input_objects.h"
#include "stats/linear.h"
#include "stats/tests.h"

#include <math.h>

typedef enum measure { CKA, POOLED_SEPARATION, AVERAGED_SEPARATION, MEASURE_COUNT } measure;

static constexpr size_t DEFAULT_RESAMPLE_COUNT = 100;
static constexpr size_t MIN_IMAGE_COUNT = 5;

typedef struct geometry_evaluation {
    kd_result *result;
    const kd_eval *eval;
    const kd_context *context;
    size_t sample_count;           /* the data itself, and then its resamples */
    double *values[MEASURE_COUNT]; /* each [representations, sample_count], or NULL */
    size_t image_counts[MEASURE_COUNT];
    const char *joined_by;
} geometry_evaluation;

/* Lists the images that have features and, unless `is_selected` is NULL, that it marks. They are sorted by id, so that
 * the resamples do not depend on the order of any file's rows. Returns NULL when out of memory. */
static uint32_t *list_images(size_t *image_count, kd_stimuli *stimuli, const bool *is_selected) {
    size_t total_count = kd_ids_count(stimuli->images);
    uint32_t *images = kd_ids_argsort(&stimuli->arena, stimuli->is_positional ? nullptr : stimuli->images, total_count);
    *image_count = 0;
    for (size_t i = 0; images && i < total_count; i++)
        if (!stimuli->is_missing[images[i]] && (!is_selected || is_selected[images[i]]))
            images[(*image_count)++] = images[i];
    return images;
}

static kd_status allocate_measure(geometry_evaluation *geometry, measure kind, size_t image_count, kd_error *error) {
    geometry->image_counts[kind] = image_count;
    geometry->values[kind] = KD_NEW(&geometry->result->arena, double, geometry->eval->count * geometry->sample_count);
    return KD_ALLOCATED(geometry->values[kind], error);
}

static kd_status begin_measure(kd_resamples *out, geometry_evaluation *geometry, measure kind, kd_stimuli *stimuli,
                               size_t image_count, kd_error *error) {
    if (image_count < MIN_IMAGE_COUNT)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: only %s can be used, which is too few", stimuli->path,
                       kd_format_count(image_count, "image").text);
    size_t missing_count = 0;
    for (size_t i = 0; i < kd_ids_count(stimuli->images); i++)
        missing_count += stimuli->is_missing[i];
    if (kind == CKA)
        kd_result_count_exclusion(geometry->result, "unmatched_reference_images", missing_count,
                                  "images of the reference that have no features");
    else
        kd_result_count_exclusion(geometry->result, "unmatched_labelled_images", missing_count,
                                  "images of the labels that have no features");
    geometry->joined_by = stimuli->joined_by;
    *out = kd_resamples_draw(&stimuli->arena, geometry->sample_count - 1, image_count,
                             kd_derive_key(geometry->context->seed, KD_FOR_RESAMPLES));
    KD_CHECK(KD_ALLOCATED(out->counts, error));
    return allocate_measure(geometry, kind, image_count, error);
}

/* One side of a CKA. */
typedef struct cka_operand {
    double *rows; /* [images + 1, width]; the last row is scratch */
    size_t width;
    double *self_hsic; /* [samples] */
} cka_operand;

static kd_status allocate_operand(cka_operand *out, kd_arena *arena, size_t width, const kd_resamples *resamples,
                                  kd_error *error) {
    *out = (cka_operand){KD_NEW(arena, double, kd_multiply_saturating(resamples->row_count + 1, width)), width,
                         KD_NEW(arena, double, resamples->sample_count)};
    return KD_ALLOCATED(out->rows && out->self_hsic, error);
}

/* Centres the rows, and computes their HSIC with themselves. */
static kd_status prepare_operand(cka_operand operand, const kd_resamples *resamples, bool is_unbiased, const char *name,
                                 kd_error *error) {
    double *rows = operand.rows;
    kd_centre_rows(rows + resamples->row_count * operand.width, rows, nullptr, resamples->row_count, operand.width);
    KD_CHECK(
        kd_compute_hsic(operand.self_hsic, rows, operand.width, rows, operand.width, resamples, is_unbiased, error));
    return operand.self_hsic[0] > 0
               ? KD_OK
               : KD_FAIL(error, KD_ERROR_INPUT, "%s: its images do not differ enough for CKA", name);
}

static kd_status measure_cka(geometry_evaluation *geometry, const kd_features *reference, kd_error *error) {
    [[gnu::cleanup(kd_stimuli_free)]] kd_stimuli stimuli = {};
    const kd_eval *eval = geometry->eval;
    bool is_unbiased = eval->protocol != KD_PROTOCOL_PAPER;
    kd_resamples resamples;
    cka_operand y;
    size_t image_count;
    KD_CHECK(kd_stimuli_from_rows(&stimuli, reference->name, reference->ids, reference->row_count, eval, error));
    KD_CHECK(kd_stimuli_join(&stimuli, geometry->context, error));
    const uint32_t *images = list_images(&image_count, &stimuli, nullptr);
    KD_CHECK(KD_ALLOCATED(images, error));
    KD_CHECK(begin_measure(&resamples, geometry, CKA, &stimuli, image_count, error));
    KD_CHECK(allocate_operand(&y, &stimuli.arena, reference->width, &resamples, error));
    for (size_t i = 0; i < image_count; i++)
        for (size_t column = 0; column < y.width; column++)
            y.rows[i * y.width + column] = kd_features_get_row(reference, images[i])[column];
    KD_CHECK(prepare_operand(y, &resamples, is_unbiased, reference->name, error));
    for (size_t i = 0; i < eval->count; i++) {
        [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
        double *cka = geometry->values[CKA] + i * geometry->sample_count;
        cka_operand x;
        KD_CHECK(
            kd_report_progress(geometry->context, (kd_progress){"aligning", "representations", i, eval->count}, error));
        KD_CHECK(allocate_operand(&x, &arena, stimuli.features[i]->width, &resamples, error));
        kd_stimuli_gather(x.rows, &stimuli, i, images, image_count);
        KD_CHECK(prepare_operand(x, &resamples, is_unbiased, stimuli.features[i]->name, error));
        KD_CHECK(kd_compute_hsic(cka, x.rows, x.width, y.rows, y.width, &resamples, is_unbiased, error));
        for (size_t sample = 0; sample < geometry->sample_count; sample++)
            cka[sample] /= sqrt(x.self_hsic[sample] * y.self_hsic[sample]);
    }
    return KD_OK;
}

/* Lists the images that have a label and features, and renumbers the memberships by their index in that list. Returns
 * NULL when out of memory. */
static uint32_t *select_labelled_images(size_t *image_count, kd_labels *labels, kd_result *result) {
    kd_stimuli *stimuli = &labels->stimuli;
    size_t total_count = kd_ids_count(stimuli->images), unlabelled_count = total_count, kept_count = 0;
    bool *is_labelled = KD_NEW(&stimuli->arena, bool, total_count);
    uint32_t *new_indices = KD_NEW(&stimuli->arena, uint32_t, total_count);
    if (stimuli->arena.has_failed)
        return nullptr;
    for (size_t i = 0; i < labels->membership_count; i++) {
        unlabelled_count -= !is_labelled[labels->memberships[i].image];
        is_labelled[labels->memberships[i].image] = true;
    }
    uint32_t *images = list_images(image_count, stimuli, is_labelled);
    for (uint32_t i = 0; i < *image_count; i++)
        new_indices[images[i]] = i;
    for (size_t i = 0; i < labels->membership_count; i++) {
        kd_membership membership = labels->memberships[i];
        if (!stimuli->is_missing[membership.image])
            labels->memberships[kept_count++] = (kd_membership){membership.class, new_indices[membership.image]};
    }
    labels->membership_count = kept_count;
    kd_result_count_exclusion(result, "unlabelled_images", unlabelled_count,
                              "images without a label, from the separation");
    return images;
}

/* `input` is NULL for labels from the images' directories. */
static kd_status measure_separation(geometry_evaluation *geometry, const kd_input *input, kd_error *error) {
    [[gnu::cleanup(kd_labels_free)]] kd_labels labels = {};
    const kd_eval *eval = geometry->eval;
    kd_stimuli *stimuli = &labels.stimuli;
    kd_resamples resamples;
    size_t image_count = 0, class_count = 0;
    KD_CHECK(input ? kd_labels_load(&labels, input, eval, error) : kd_labels_from_directories(&labels, eval, error));
    KD_CHECK(kd_stimuli_join(stimuli, geometry->context, error));
    const uint32_t *images = select_labelled_images(&image_count, &labels, geometry->result);
    uint32_t *rows = KD_NEW(&stimuli->arena, uint32_t, image_count);
    KD_CHECK(KD_ALLOCATED(images && rows, error));
    for (size_t i = 0; i < labels.membership_count; i++)
        class_count += i == 0 || labels.memberships[i].class != labels.memberships[i - 1].class;
    if (class_count < 2 || class_count == labels.membership_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: separation needs two or more classes, and one with several images",
                       stimuli->path);
    KD_CHECK(begin_measure(&resamples, geometry, AVERAGED_SEPARATION, stimuli, image_count, error));
    kd_result_set_count(geometry->result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), "classes", class_count);
    bool are_classes_disjoint = labels.membership_count == image_count;
    if (are_classes_disjoint) {
        KD_CHECK(allocate_measure(geometry, POOLED_SEPARATION, image_count, error));
        kd_result_add_note(geometry->result, "Separation: pooled over the classes; random labels would give %.3g.",
                           (double)(class_count - 1) / (double)(image_count - 1));
    } else {
        kd_result_add_note(geometry->result,
                           "Separation: the classes overlap, so it is that of their averaged variances.");
    }
    for (size_t i = 0; i < eval->count; i++) {
        size_t offset = i * geometry->sample_count;
        KD_CHECK(kd_report_progress(geometry->context, (kd_progress){"separating", "representations", i, eval->count},
                                    error));
        for (size_t image = 0; image < image_count; image++)
            rows[image] = stimuli->rows[i][images[image]];
        KD_CHECK(kd_compute_separation(are_classes_disjoint ? geometry->values[POOLED_SEPARATION] + offset : nullptr,
                                       geometry->values[AVERAGED_SEPARATION] + offset, stimuli->features[i], rows,
                                       &labels, &resamples, error));
    }
    return KD_OK;
}

/* The value is that of the data itself, minus the baseline's unless `baseline_index` is KD_NO_BASELINE. Its standard
 * error is the SD over the resamples. */
static kd_estimate estimate_measure(const geometry_evaluation *geometry, measure kind, size_t index,
                                    size_t baseline_index) {
    const double *values = geometry->values[kind] + index * geometry->sample_count;
    const double *baseline =
        baseline_index == KD_NO_BASELINE ? nullptr : geometry->values[kind] + baseline_index * geometry->sample_count;
    double mean = 0, squares = 0, finite_count = 0;
    for (size_t sample = 1; sample < geometry->sample_count; sample++) {
        double value = values[sample] - (baseline ? baseline[sample] : 0), deviation = value - mean;
        if (!isfinite(value))
            continue;
        mean += deviation / ++finite_count;
        squares += deviation * (value - mean);
    }
    return kd_make_student_estimate(values[0] - (baseline ? baseline[0] : 0), sqrt(squares / (finite_count - 1)),
                                    fmin(finite_count, (double)geometry->image_counts[kind]) - 1);
}

static measure get_main_separation(const geometry_evaluation *geometry) {
    return geometry->values[POOLED_SEPARATION] ? POOLED_SEPARATION : AVERAGED_SEPARATION;
}

static kd_status set_contrast(kd_coordinates coordinates, size_t baseline_index, size_t index, void *state,
                              kd_error *) {
    const geometry_evaluation *geometry = state;
    if (geometry->values[CKA]) {
        kd_estimate difference = estimate_measure(geometry, CKA, index, baseline_index);
        kd_result_set_estimate(geometry->result, coordinates, "cka_difference", difference);
        kd_result_set_number(geometry->result, coordinates, "p", difference.p);
    }
    if (geometry->values[AVERAGED_SEPARATION]) {
        kd_estimate difference = estimate_measure(geometry, get_main_separation(geometry), index, baseline_index);
        kd_result_set_estimate(geometry->result, coordinates, "separation_difference", difference);
        kd_result_set_number(geometry->result, coordinates, geometry->values[CKA] ? "separation_p" : "p", difference.p);
    }
    return KD_OK;
}

static void add_scores(const geometry_evaluation *geometry) {
    static const char *const names[MEASURE_COUNT] = {"cka", "separation_pooled", "separation_averaged"};
    kd_result *result = geometry->result;
    kd_result_begin_representation_table(result, geometry->sample_count);
    kd_result_add_index_column(result, "resample", geometry->sample_count);
    for (measure kind = 0; kind < MEASURE_COUNT; kind++) {
        if (!geometry->values[kind])
            continue;
        for (size_t i = 0; i < geometry->eval->count; i++) {
            kd_estimate estimate = estimate_measure(geometry, kind, i, KD_NO_BASELINE);
            if (kind == get_main_separation(geometry))
                kd_result_set_estimate(result, kd_make_score_coordinates(result, i), "separation", estimate);
            kd_result_set_estimate(result, kd_make_score_coordinates(result, i), names[kind], estimate);
        }
        kd_result_add_number_column(result, names[kind], geometry->values[kind],
                                    geometry->eval->count * geometry->sample_count, 1);
    }
}

static void describe_result(const geometry_evaluation *geometry) {
    kd_result *result = geometry->result;
    kd_coordinates diagnostics = kd_make_coordinates(KD_SECTION_DIAGNOSTICS);
    size_t image_count = geometry->image_counts[geometry->values[CKA] ? CKA : AVERAGED_SEPARATION];
    char method[96];
    snprintf(method, sizeof method, "95%%, from the SD over %zu resamples of the images", geometry->sample_count - 1);
    kd_result_set_summary(result, "The geometry of %s, joined by %s.", kd_format_count(image_count, "image").text,
                          geometry->joined_by);
    kd_result_set_text(result, diagnostics, "joined_by", geometry->joined_by);
    kd_result_set_count(result, diagnostics, "images", image_count);
    kd_result_describe_intervals(result, method);
    if (geometry->values[CKA])
        kd_result_add_note(result, "CKA: linear, %s.",
                           geometry->eval->protocol == KD_PROTOCOL_PAPER ? "biased upwards where images are few"
                                                                         : "debiased");
}

/* A count of 0 selects the default. */
static size_t get_resample_count(kd_option_list options) {
    size_t count = kd_get_count_option(options, "resamples", 0);
    return count > 0 ? count : DEFAULT_RESAMPLE_COUNT;
}

static kd_status check_options(kd_option_list options, kd_error *error) {
    bool has_labels = kd_has_option(options, "labels"), uses_directories = kd_has_option(options, "label-by-folder");
    if (has_labels && uses_directories)
        return KD_FAIL(error, KD_ERROR_OPTION, "give either --labels or --label-by-folder");
    if (!has_labels && !uses_directories && !kd_has_option(options, "reference"))
        return KD_FAIL(error, KD_ERROR_OPTION, "give --reference for CKA, --labels for class separation, or both");
    return kd_check_range("--resamples", (double)get_resample_count(options), 2, 1e5, error);
}

static kd_status run_evaluation(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                                kd_error *error) {
    const kd_eval *eval = &arguments->eval;
    const kd_input *reference_input = kd_get_input_option(arguments->options, "reference");
    geometry_evaluation geometry = {result, eval, context, .sample_count = get_resample_count(arguments->options) + 1};
    if (reference_input) {
        kd_features *reference;
        KD_CHECK(kd_features_read_input(&reference, reference_input, reference_input->features ? nullptr : eval->items,
                                        error));
        kd_status status = measure_cka(&geometry, reference, error);
        kd_features_free(reference);
        KD_CHECK(status);
    }
    const kd_input *labels = kd_get_input_option(arguments->options, "labels");
    if (labels || kd_has_option(arguments->options, "label-by-folder"))
        KD_CHECK(measure_separation(&geometry, labels, error));
    add_scores(&geometry);
    describe_result(&geometry);
    kd_comparison_plan plan = {reference_input ? "cka" : "separation", false, eval->pairs, set_contrast, &geometry};
    return kd_compare_representations(result, plan, error);
}

static const kd_figure_spec figure = {
    .name = "geometry",
    .title = "Geometry",
    .caption =
        "CKA is the similarity to a reference embedding. Class separation is the share of the variance that lies "
        "between classes.",
    .has_panel_per_metric = true};

static const kd_metric *const metrics[] = {
    &(const kd_metric){"cka", "cka_difference", nullptr, "CKA", &figure, 1, 3},
    &(const kd_metric){"separation", "separation_difference", "separation_p", "class separation", &figure, 1, 3},
    nullptr};

static const kd_option options[] = {
    KD_TABLE_OPTION("representation and resample"),
    KD_OPTION(FEATURES, "reference", "FEATURES", "the representation to take linear CKA with"),
    KD_OPTION(DATA, "labels", "FILE", "the images' classes: a table of image and label, or a matrix of 0 and 1"),
    KD_SWITCH_OPTION("label-by-folder", "take the directory that an image is in as its class"),
    KD_COUNT_OPTION("resamples", "bootstrap resamples of the images (default 100)"),
    KD_REPRESENTATION_OPTIONS,
    {}};

const kd_evaluation kd_geometry_evaluation = {
    .job = {.name = "eval geometry",
            .operands = "[NAME=]FEATURES...",
            .summary = "measure CKA with a reference, and class separation",
            .description =
                "Measures each representation's linear CKA with a reference, and how much of its variance lies "
                "between classes.",
            .example = "kindred eval geometry things.npy mine.npy --reference spose.txt --items unique_id.txt",
            .fewest_operands = 1,
            .most_operands = SIZE_MAX,
            .options = options,
            .evaluation = &kd_geometry_evaluation},
    .metrics = metrics,
    .check = check_options,
    .run = run_evaluation};
