#include "learn/collection.h"

#include "core/communicator.h"
#include "core/context.h"
#include "stats/diversity.h"
#include "tasks/screening.h"

/* A collection is narrow if its skewness is below the first, and its effective rank below the second times its width.
 * docs/training.md gives the measurements behind these constants. */
static constexpr double MIN_SKEWNESS = 0.85;
static constexpr double UNSTRUCTURED_RELATIVE_RANK = 0.52;

/* Below this, the output of a final layer norm may be narrow. */
static constexpr double MIN_EFFECTIVE_RANK = 155;

/* Rows that are this concentrated and in no hyperplane come from an early layer, which has few clusters for any images.
 */
static constexpr double EARLY_LAYER_CONCENTRATION = 5;

/* Rows that are this concentrated and unstructured are one row plus noise. */
static constexpr double SINGLE_IMAGE_CONCENTRATION = 50;

static constexpr float DOUBTFUL_TOLERANCE_FACTOR = 1.35F;

static kd_status find_verdicts(kd_verdict *verdicts, kd_profile *profile, kd_corpus *corpus, const kd_train_data *data,
                               kd_row_set images, const kd_context *context, kd_error *error) {
    KD_CHECK(kd_screen_images(verdicts, profile, &corpus->arena, (kd_screening_request){images, corpus->input_count},
                              context, error));
    if (data->tasks_from) {
        [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
        kd_profile task_profile;
        uint32_t *rows = KD_NEW(&arena, uint32_t, images.count);
        KD_CHECK(KD_ALLOCATED(rows, error));
        for (size_t i = 0; i < images.count; i++)
            rows[i] = corpus->joined_rows[images.rows[i]];
        KD_CHECK(kd_screen_images(verdicts, &task_profile, &arena,
                                  (kd_screening_request){.images = {data->tasks_from, rows, images.count}}, context,
                                  error));
    }
    /* Another rank's CPU could round differently, and so decide otherwise about a row at a threshold. */
    KD_CHECK(kd_check_ranks_match(context->team, images.count, "the inputs' contents", error));
    return kd_broadcast_bytes(context->team, verdicts, images.count * sizeof *verdicts, error);
}

kd_status kd_collection_screen(kd_collection *out, kd_corpus *corpus, const kd_train_data *data,
                               const kd_train_options *options, const kd_context *context, kd_error *error) {
    size_t count = corpus->features->row_count;
    uint32_t *order = kd_ids_argsort(&corpus->arena, corpus->features->ids, count);
    kd_verdict *verdicts = KD_NEW(&corpus->arena, kd_verdict, count);
    bool *is_excluded = KD_NEW(&corpus->arena, bool, count);
    KD_CHECK(KD_ARENA_STATUS(&corpus->arena, error));
    kd_row_set images = {corpus->features, order, count};
    *out = (kd_collection){.images = {data->features, order, 0}};
    KD_CHECK(options->keep_all_rows ? kd_profile_fit(&out->profile, &corpus->arena, images, error)
                                    : find_verdicts(verdicts, &out->profile, corpus, data, images, context, error));
    for (size_t i = 0; i < count; i++) {
        bool is_outlier = verdicts[i] > KD_VERDICT_DUPLICATE;
        is_excluded[order[i]] = verdicts[i] != KD_VERDICT_KEPT;
        out->duplicate_count += verdicts[i] == KD_VERDICT_DUPLICATE;
        out->outlier_count += is_outlier;
        if (!is_outlier && order[i] < corpus->input_count)
            order[out->images.count++] = order[i];
    }
    return out->duplicate_count + out->outlier_count > 0
               ? kd_corpus_exclude_images(corpus, is_excluded, data, options, context->seed, error)
               : KD_OK;
}

json_t *kd_collection_describe_exclusions(const kd_collection *collection) {
    if (collection->duplicate_count + collection->outlier_count == 0)
        return json_null();
    return json_pack("{s:o, s:o}", "duplicates", kd_json_from_count(collection->duplicate_count), "outliers",
                     kd_json_from_count(collection->outlier_count));
}

/* A few exclusions do not make a collection too small, since the minimum is not a sharp limit. */
static kd_status check_distinct_count(const kd_collection *collection, const kd_corpus *corpus,
                                      const kd_train_options *options, kd_error *error) {
    constexpr double TOLERATED_SHORTFALL = 0.1;
    const char *name = collection->images.features->name;
    if (corpus->input_count < 2 && collection->outlier_count > 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the rows are outliers, so there is nothing to learn", name);
    if ((double)corpus->input_count >= (1 - TOLERATED_SHORTFALL) * (double)options->min_images)
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: too few distinct images: the recipe needs %zu, and %zu remain without %s and %s. From fewer, "
                   "the representation can be worse than the features.\nAdd varied photographs as a second input. "
                   "--allow-small trains regardless.",
                   name, options->min_images, corpus->input_count,
                   kd_format_count(collection->duplicate_count, "duplicate").text,
                   kd_format_count(collection->outlier_count, "outlier").text);
}

typedef enum variety { VARIETY_SUFFICIENT, VARIETY_DOUBTFUL, VARIETY_NARROW } variety;

/* The thresholds separate harmful collections only after a final layer norm, so other features are at most doubtful. */
static variety classify_variety(kd_diversity diversity, size_t width, bool has_plane) {
    if (diversity.effective_rank > UNSTRUCTURED_RELATIVE_RANK * (double)width && diversity.skewness < MIN_SKEWNESS)
        return diversity.concentration > SINGLE_IMAGE_CONCENTRATION ? VARIETY_NARROW : VARIETY_SUFFICIENT;
    if (!has_plane)
        return diversity.skewness < MIN_SKEWNESS && diversity.concentration < EARLY_LAYER_CONCENTRATION
                   ? VARIETY_DOUBTFUL
                   : VARIETY_SUFFICIENT;
    if (diversity.skewness < MIN_SKEWNESS)
        return VARIETY_NARROW;
    return diversity.effective_rank < MIN_EFFECTIVE_RANK ? VARIETY_DOUBTFUL : VARIETY_SUFFICIENT;
}

kd_status kd_collection_check_variety(kd_collection *collection, const kd_corpus *corpus,
                                      const kd_train_options *options, const kd_context *context, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_features *features = corpus->features;
    const char *name = collection->images.features->name;
    KD_CHECK(check_distinct_count(collection, corpus, options, error));
    if (features->width <= KD_DIVERSITY_AXIS_COUNT || collection->profile.minor_axis_count == 0)
        return KD_OK;
    kd_row_set images = {features, kd_ids_argsort(&arena, features->ids, corpus->input_count), corpus->input_count};
    kd_diversity diversity;
    KD_CHECK(KD_ALLOCATED(images.rows, error));
    if (images.count <= KD_DIVERSITY_AXIS_COUNT)
        return KD_OK;
    KD_CHECK(kd_measure_diversity(&diversity, images, error));
    variety verdict = classify_variety(diversity, features->width, kd_profile_has_plane(&collection->profile));
    if (verdict == VARIETY_NARROW)
        collection->profile.minor_axis_count = 0;
    if (verdict == VARIETY_DOUBTFUL)
        collection->profile.scalars[KD_PROFILE_MINOR_TOLERANCE] *= DOUBTFUL_TOLERANCE_FACTOR;
    if (verdict == VARIETY_SUFFICIENT || options->min_images == 0)
        return KD_OK;
    if (verdict == VARIETY_NARROW && !options->allow_narrow)
        return KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: the collection is too narrow (cluster skewness %.2f, where varied photographs exceed %.2f). "
            "On other kinds of image, the representation would probably be worse than the features.\nAdd "
            "varied photographs as a second input, or use the bundled model. If the model is only for "
            "images like these, add --allow-narrow.",
            name, diversity.skewness, MIN_SKEWNESS);
    kd_emit_warning(context,
                    "%s: the collection is narrow (cluster skewness %.2f, effective rank %.0f), so on other kinds of "
                    "image the representation may be worse than the features. Adding varied photographs would help.",
                    name, diversity.skewness, diversity.effective_rank);
    return KD_OK;
}
