/* Splitting a participant's trials into folds, and into the rows of a regression. */
#include "core/random.h"
#include "eval/encoding.h"

static constexpr size_t DEFAULT_FOLD_COUNT = 10;

/* The trials grouped by image, and each image's fold. */
typedef struct fold_plan {
    size_t image_count, fold_count;
    const uint32_t *image_order; /* by id */
    size_t *trial_starts;        /* of each image's trials, and their end */
    uint32_t *trials;
    uint32_t *image_folds;
    size_t *fold_sizes; /* in trials */
} fold_plan;

static kd_status group_trials(fold_plan *plan, kd_fmri_data *data, size_t fold_count, kd_error *error) {
    kd_arena *arena = &data->arena;
    size_t image_count = kd_ids_count(data->stimuli.images);
    *plan = (fold_plan){.image_count = image_count,
                        .fold_count = fold_count,
                        .image_order = kd_ids_argsort(arena, data->stimuli.images, image_count),
                        .trial_starts = KD_NEW(arena, size_t, image_count + 2),
                        .trials = KD_NEW(arena, uint32_t, data->trial_count),
                        .image_folds = KD_NEW(arena, uint32_t, image_count),
                        .fold_sizes = KD_NEW(arena, size_t, fold_count)};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    size_t *cursors = plan->trial_starts + 1; /* of a counting sort; they end up as the starts */
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (data->trial_images[trial] != KD_NONE)
            cursors[data->trial_images[trial] + 1]++;
    for (size_t image = 0; image < image_count; image++)
        cursors[image + 1] += cursors[image];
    for (uint32_t trial = 0; trial < data->trial_count; trial++)
        if (data->trial_images[trial] != KD_NONE)
            plan->trials[cursors[data->trial_images[trial]]++] = trial;
    return KD_OK;
}

static bool spans_folds(const fold_plan *plan, const kd_fmri_data *data, uint32_t image) {
    for (size_t i = plan->trial_starts[image] + 1; i < plan->trial_starts[image + 1]; i++)
        if (data->trial_folds[plan->trials[i]] != data->trial_folds[plan->trials[i - 1]])
            return true;
    return false;
}

/* Returns the smallest fold so far: among those that show the image, or among all if the table gives no folds. */
static uint32_t select_fold(const fold_plan *plan, const kd_fmri_data *data, uint32_t image) {
    const size_t *sizes = plan->fold_sizes;
    size_t first = plan->trial_starts[image], end = plan->trial_starts[image + 1];
    uint32_t smallest = first < end ? data->trial_folds[plan->trials[first]] : 0;
    for (size_t i = first; i < end; i++) {
        uint32_t fold = data->trial_folds[plan->trials[i]];
        if (sizes[fold] < sizes[smallest] || (sizes[fold] == sizes[smallest] && fold < smallest))
            smallest = fold;
    }
    for (uint32_t fold = 0; !data->fold_column && fold < plan->fold_count; fold++)
        smallest = sizes[fold] < sizes[smallest] ? fold : smallest;
    return smallest;
}

/* Assigns each image to one fold, first those that only one fold shows. Returns the number of the others. */
static size_t assign_folds(const fold_plan *plan, const kd_fmri_data *data, uint64_t seed) {
    uint64_t key = kd_derive_key(seed, KD_FOR_FOLDS);
    size_t moved_count = 0;
    for (int takes_spanning = 0; takes_spanning < 2; takes_spanning++)
        for (size_t i = 0; i < plan->image_count; i++) {
            uint32_t image = plan->image_order[data->fold_column ? i : kd_permute_index(key, i, plan->image_count)];
            if (spans_folds(plan, data, image) != takes_spanning)
                continue;
            moved_count += (size_t)takes_spanning;
            plan->image_folds[image] = select_fold(plan, data, image);
            plan->fold_sizes[plan->image_folds[image]] += plan->trial_starts[image + 1] - plan->trial_starts[image];
        }
    return moved_count;
}

/* Appends one fold's rows, and their trials to `trial_order`. */
static void append_fold(kd_encoding *encoding, uint32_t *trial_order, const fold_plan *plan, uint32_t fold,
                        bool has_row_per_image) {
    const kd_fmri_data *data = encoding->data;
    size_t trial_count = encoding->row_starts[encoding->row_count];
    for (size_t i = 0; i < plan->image_count; i++) {
        uint32_t image = plan->image_order[i];
        for (size_t j = plan->trial_starts[image]; j < plan->trial_starts[image + 1]; j++) {
            uint32_t trial = plan->trials[j];
            if ((has_row_per_image || !data->fold_column ? plan->image_folds[image] : data->trial_folds[trial]) != fold)
                continue;
            encoding->row_count += !has_row_per_image || j == plan->trial_starts[image];
            encoding->images[encoding->row_count - 1] = image;
            trial_order[trial_count++] = trial;
            encoding->row_starts[encoding->row_count] = trial_count;
        }
    }
    if (encoding->row_count > encoding->fold_starts[encoding->fold_count])
        encoding->fold_starts[++encoding->fold_count] = encoding->row_count;
}

static kd_status check_fold_sizes(const kd_encoding *encoding, size_t image_count, size_t min_test_count,
                                  kd_error *error) {
    const char *path = encoding->data->stimuli.path;
    for (size_t fold = 0; fold < encoding->fold_count; fold++) {
        size_t test_count = encoding->fold_starts[fold + 1] - encoding->fold_starts[fold];
        if (test_count < min_test_count || encoding->row_count - test_count < 3)
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: with %zu images in %s, a fold has fewer than %zu to test on or 3 to train on; "
                           "change --fold-by or --folds",
                           path, image_count, kd_format_count(encoding->fold_count, "fold").text, min_test_count);
    }
    if (encoding->fold_count < 2)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: too few trials are left for two folds", path);
    return KD_OK;
}

kd_status kd_encoding_new(kd_encoding *encoding, kd_fmri_data *data, size_t random_fold_count, uint64_t seed,
                          kd_error *error) {
    kd_arena *arena = &data->arena;
    bool has_row_per_image = !kd_follows_paper(data);
    size_t fold_count = random_fold_count > 0 ? random_fold_count : DEFAULT_FOLD_COUNT;
    if (data->fold_column)
        fold_count = data->fold_count;
    if (fold_count < 2 || fold_count > KD_MAX_FOLDS)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: there must be 2 to %d folds, not %zu; choose them with --fold-by or --folds",
                       data->stimuli.path, KD_MAX_FOLDS, fold_count);
    *encoding = (kd_encoding){.data = data,
                              .fold_starts = KD_NEW(arena, size_t, fold_count + 1),
                              .row_starts = KD_NEW(arena, size_t, data->trial_count + 1),
                              .images = KD_NEW(arena, uint32_t, data->trial_count)};
    uint32_t *trial_order = KD_NEW(arena, uint32_t, data->trial_count);
    fold_plan plan;
    KD_CHECK(group_trials(&plan, data, fold_count, error));
    size_t moved_count = assign_folds(&plan, data, seed);
    encoding->moved_image_count = has_row_per_image ? moved_count : 0;
    for (uint32_t fold = 0; fold < fold_count; fold++)
        append_fold(encoding, trial_order, &plan, fold, has_row_per_image);
    KD_CHECK(check_fold_sizes(encoding, plan.image_count, has_row_per_image ? 1 : 2, error));
    return kd_fmri_select_trials(data, trial_order, encoding->row_starts[encoding->row_count], error);
}
