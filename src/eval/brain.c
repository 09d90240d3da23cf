/* The brain evaluation: encoding models' scores for each voxel, and for each participant by ROI. */
#include "core/context.h"
#include "data/duplicate_images.h"
#include "data/fmri_ceilings.h"
#include "data/fmri_sessions.h"
#include "eval/brain_statistics.h"
#include "eval/registry.h"

#include <inttypes.h>
#include <math.h>

enum { VOXEL_COLUMN, R2_COLUMN, CEILING_COLUMN, SCORE_COLUMN, NUMBER_COLUMN_COUNT };

/* A row of the tidy table. */
typedef struct voxel_row {
    uint32_t representation, participant;
    double numbers[NUMBER_COLUMN_COUNT];
} voxel_row;

typedef struct brain_evaluation {
    kd_result *result;
    const kd_eval *eval;
    const kd_context *context;
    kd_fmri_options fmri;
    kd_brain_options options;
    kd_arena arena;
    kd_brain_scores scores;
    kd_penalty_search *searches; /* per representation */
    voxel_row *rows;
    size_t row_count, row_capacity, total_voxel_count;
    const char **ceiling_sources; /* per participant; NULL without ceilings */
    bool has_table_ceilings, has_estimated_ceilings;
    bool ignores_repeats; /* because some participant has too few of them for ceilings */
} brain_evaluation;

/* Divides r2: [voxel_count] by the ceilings, and adds the voxels to the table. */
static void score_voxels(double *r2, brain_evaluation *brain, const kd_fmri_data *data, size_t representation_index) {
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        double ceiling = data->ceilings ? data->ceilings[data->stored_indices[voxel]] : NAN;
        double score = data->ceilings ? r2[voxel] / ceiling : r2[voxel];
        if (ceiling <= brain->fmri.min_ceiling / 100)
            score = NAN;
        brain->rows[brain->row_count++] = (voxel_row){(uint32_t)representation_index,
                                                      (uint32_t)data->sources->index,
                                                      {data->stored_indices[voxel], r2[voxel], ceiling, score}};
        r2[voxel] = score;
    }
}

/* With several participants, the number of each goes before the extension. */
static kd_status save_map(const brain_evaluation *brain, kd_fmri_data *data, const double *scores, kd_error *error) {
    const char *path = brain->options.map;
    int stem_length = (int)(strlen(path) - strlen(kd_ends_with(path, ".gz") ? ".nii.gz" : ".nii"));
    uint32_t *grid_indices = KD_NEW(&data->arena, uint32_t, data->voxel_count);
    if (data->sources->participant_count > 1)
        path = kd_arena_format(&data->arena, "%.*s.%zu%s", stem_length, path, data->sources->index + 1,
                               path + stem_length);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
        grid_indices[voxel] = data->grid_indices[data->stored_indices[voxel]];
    return kd_nifti_save(path, data->grid, scores, brain->eval->count, grid_indices, data->voxel_count, error);
}

/* One participant's data, ready for fitting. */
typedef struct participant_design {
    kd_fmri_data *data;
    kd_duplicate_images duplicates; /* only in the default protocol */
    kd_voxel_groups groups;
    kd_encoding encoding;
} participant_design;

static kd_status prepare_for_paper(participant_design *design, const brain_evaluation *brain, kd_result *result,
                                   kd_error *error) {
    kd_fmri_data *data = design->data;
    if (!data->ceilings) {
        KD_CHECK(kd_estimate_ceilings(data, nullptr, nullptr, error));
        KD_CHECK(kd_fmri_drop_low_ceilings(data, brain->fmri.min_ceiling, result, error));
    }
    return kd_group_voxels(&design->groups, data, error);
}

/* Estimated ceilings select no voxels, because those that passed by chance would dilute the score. */
static kd_status prepare_by_default(participant_design *design, const brain_evaluation *brain, kd_result *result,
                                    kd_error *error) {
    kd_fmri_data *data = design->data;
    kd_voxel_groups *groups = &design->groups;
    KD_CHECK(kd_find_duplicate_images(&design->duplicates, &data->stimuli, error));
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (data->trial_images[trial] != KD_NONE)
            data->trial_images[trial] = design->duplicates.originals[data->trial_images[trial]];
    kd_describe_duplicate_images(result, &design->duplicates, &data->stimuli);
    KD_CHECK(kd_standardise_responses(data, result, error));
    KD_CHECK(kd_group_voxels(groups, data, error));
    if (data->ceilings || brain->ignores_repeats)
        return KD_OK;
    return kd_estimate_ceilings(data, &groups->ceiling_influences, &groups->memberships, error);
}

static kd_status describe_participant(brain_evaluation *brain, const participant_design *design, kd_error *error) {
    kd_result *result = brain->result;
    const kd_fmri_data *data = design->data;
    kd_coordinates coordinates = {.section = KD_SECTION_DATA, .participant = data->sources->participant};
    kd_result_set_count(result, coordinates, "trials", data->trial_count);
    kd_result_set_count(result, coordinates, "voxels", data->voxel_count);
    kd_result_set_count(result, coordinates, "folds", design->encoding.fold_count);
    kd_result_set_text(result, coordinates, "folds_by", data->fold_column ? data->fold_column : "random, by image");
    kd_result_set_text(result, coordinates, "centred_by", data->centred_by ? data->centred_by : "none");
    kd_result_set_count(result, coordinates, "images_moved_to_one_fold", design->encoding.moved_image_count);
    kd_result_set_count(result, coordinates, "duplicate_images", design->duplicates.copy_count);
    kd_result_set_text(result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), "joined_by", data->stimuli.joined_by);
    brain->total_voxel_count += data->voxel_count;
    brain->ceiling_sources[data->sources->index] =
        data->ceilings ? kd_arena_format(&brain->arena, "%s", data->ceiling_source) : nullptr;
    brain->has_estimated_ceilings |= data->has_estimated_ceilings;
    brain->has_table_ceilings |= data->ceilings && !data->has_estimated_ceilings;
    return KD_ARENA_STATUS(&brain->arena, error);
}

static kd_status allocate_scores(kd_participant_scores *out, brain_evaluation *brain, const participant_design *design,
                                 kd_error *error) {
    const kd_fmri_data *data = design->data;
    size_t roi_count = data->roi_count + 1, score_count = roi_count * brain->eval->count;
    size_t fold_count = kd_follows_paper(data) ? design->encoding.fold_count : 1;
    size_t image_count = kd_follows_paper(data) ? 0 : design->encoding.row_count;
    *out = (kd_participant_scores){.name = data->sources->participant,
                                   .roi_count = roi_count,
                                   .rois = KD_NEW(&brain->arena, uint32_t, roi_count),
                                   .scores = KD_NEW(&brain->arena, double, score_count *fold_count),
                                   .fold_count = fold_count,
                                   .image_count = image_count,
                                   .images = KD_NEW(&brain->arena, uint32_t, image_count),
                                   .influences = KD_NEW(&brain->arena, float, score_count *image_count)};
    size_t row_count = brain->row_count + brain->eval->count * data->voxel_count;
    KD_CHECK(KD_ALLOCATED(!brain->arena.has_failed &&
                              kd_reserve(&brain->rows, &brain->row_capacity, row_count, sizeof *brain->rows),
                          error));
    for (size_t roi = 1; roi < roi_count; roi++) {
        out->rois[roi] = kd_ids_add(brain->scores.rois, kd_view_string(data->rois[roi - 1].name));
        KD_CHECK(KD_ALLOCATED(out->rois[roi] != KD_NONE, error));
    }
    for (size_t row = 0; row < image_count; row++) {
        char key[17];
        snprintf(key, sizeof key, "%" PRIx64, design->duplicates.keys[design->encoding.images[row]]);
        out->images[row] = kd_ids_add(brain->scores.images, kd_view_string(key));
        KD_CHECK(KD_ALLOCATED(out->images[row] != KD_NONE, error));
    }
    return KD_OK;
}

/* `result` receives the exclusions and notes. */
static kd_status score_participant(brain_evaluation *brain, participant_design *design, kd_result *result,
                                   kd_error *error) {
    kd_fmri_data *data = design->data;
    kd_participant_scores *participant = &brain->scores.participants[data->sources->index];
    if (brain->options.map && !data->grid)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: a map needs NIfTI responses or a NIfTI --mask; for surfaces, write a .csv",
                       brain->options.map);
    KD_CHECK(kd_encoding_new(&design->encoding, data, brain->fmri.random_fold_count, brain->context->seed, error));
    KD_CHECK(describe_participant(brain, design, error));
    KD_CHECK(allocate_scores(participant, brain, design, error));
    size_t representation_count = brain->eval->count, voxel_count = data->voxel_count;
    size_t fit_count = design->encoding.fold_count * voxel_count, constant_count = 0;
    double *voxel_scores = KD_NEW(&data->arena, double, representation_count *voxel_count);
    KD_CHECK(KD_ALLOCATED(voxel_scores, error));
    for (size_t i = 0; i < representation_count; i++) {
        kd_progress progress = {"fitting voxels", "fits", i * fit_count, representation_count * fit_count};
        kd_encoding_fit fit = {&design->encoding, i, &brain->options, &brain->searches[i], brain->context, progress};
        KD_CHECK(kd_score_rois(participant, voxel_scores + i * voxel_count, &design->groups, &fit, error));
        for (size_t voxel = 0; i == 0 && voxel < voxel_count; voxel++)
            constant_count += isnan(voxel_scores[voxel]) != 0;
        score_voxels(voxel_scores + i * voxel_count, brain, data, i);
    }
    if (constant_count == voxel_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: every voxel is constant in some fold",
                       data->sources->responses.name);
    if (isnan(participant->scores[0]))
        kd_result_add_note(result, "Noise ceiling: not above 0 on average for %s, who therefore has no overall score.",
                           participant->name);
    kd_count_constant_voxels(result, constant_count);
    return brain->options.map ? save_map(brain, data, voxel_scores, error) : KD_OK;
}

static void describe_ceilings(const brain_evaluation *brain) {
    kd_result *result = brain->result;
    const char *const *sources = brain->ceiling_sources;
    if (!sources[0]) {
        kd_result_add_note(result, "Scores: test R2 itself.");
        kd_result_add_note(result, "Noise ceiling: none, as none is given and %s too few repeats to estimate it.",
                           brain->ignores_repeats ? "some participants have" : "there are");
        return;
    }
    bool is_shared = true, is_default = brain->eval->protocol != KD_PROTOCOL_PAPER;
    for (size_t i = 1; i < brain->scores.participant_count; i++)
        is_shared &= strcmp(sources[i], sources[0]) == 0;
    kd_result_add_note(result, is_default ? "Scores: the voxels' total test R2 over their total noise ceiling."
                                          : "Scores: test R2 over the noise ceiling.");
    if (is_shared)
        kd_result_add_note(result, "Noise ceiling: %s.", sources[0]);
    for (size_t i = 0; !is_shared && i < brain->scores.participant_count; i++)
        kd_result_add_note(result, "Noise ceiling: for %s, %s.", brain->scores.participants[i].name, sources[i]);
    if (is_default && brain->has_estimated_ceilings)
        kd_result_add_note(result,
                           "Voxels: one with an estimated ceiling of at most %g%% counts in the totals, but has no "
                           "score of its own.",
                           brain->fmri.min_ceiling);
}

static void add_table(brain_evaluation *brain) {
    static const char *const names[NUMBER_COLUMN_COUNT] = {"voxel", "r2", "ceiling", "score"};
    kd_result *result = brain->result;
    size_t row_count = brain->row_count, participant_count = brain->scores.participant_count;
    const char **participants = KD_NEW(&result->arena, const char *, participant_count);
    uint32_t *codes = KD_NEW(&result->arena, uint32_t, 2 * row_count);
    double *numbers = KD_NEW(&result->arena, double, NUMBER_COLUMN_COUNT *row_count);
    if (result->arena.has_failed)
        return;
    for (size_t i = 0; i < participant_count; i++)
        participants[i] = kd_arena_format(&result->arena, "%s", brain->scores.participants[i].name);
    for (size_t row = 0; row < row_count; row++) {
        codes[row] = brain->rows[row].representation;
        codes[row_count + row] = brain->rows[row].participant;
        for (size_t column = 0; column < NUMBER_COLUMN_COUNT; column++)
            numbers[column * row_count + row] = brain->rows[row].numbers[column];
    }
    kd_result_begin_table(result, row_count);
    kd_result_add_column(result, (kd_column){"representation", nullptr, result->representations.strings, codes,
                                             result->representations.count});
    kd_result_add_column(result,
                         (kd_column){"participant", nullptr, participants, codes + row_count, participant_count});
    for (size_t column = 0; column < NUMBER_COLUMN_COUNT; column++)
        kd_result_add_number_column(result, names[column], numbers + column * row_count, row_count, 1);
}

static void describe_searches(const brain_evaluation *brain) {
    kd_result *result = brain->result;
    bool took_shortcut = false;
    for (size_t i = 0; i < brain->eval->count; i++) {
        const kd_penalty_search *search = &brain->searches[i];
        kd_coordinates coordinates = kd_make_score_coordinates(result, i);
        kd_result_set_number(result, coordinates, "share_at_lowest_penalty",
                             (double)search->lowest_count / (double)search->fit_count);
        kd_result_set_number(result, coordinates, "share_at_highest_penalty",
                             (double)search->highest_count / (double)search->fit_count);
        took_shortcut |= search->took_shortcut;
    }
    kd_result_set_text(result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), "penalty_search",
                       took_shortcut ? "shortcut" : "exact");
    if (took_shortcut)
        kd_result_add_note(result,
                           "Penalties: found by a guided search in float32; the option \"exact\" tries every one.");
}

static kd_status parse_brain_options(kd_brain_options *out, kd_option_list options, kd_error *error) {
    constexpr size_t MAX_ALPHA_COUNT = 10000;
    const char *alphas = kd_get_text_option(options, "alphas");
    *out = (kd_brain_options){.exact = kd_has_option(options, "exact")};
    if (!alphas)
        return KD_OK;
    char *end;
    out->lowest_alpha = strtod(alphas, &end);
    out->highest_alpha = *end == ':' ? strtod(end + 1, &end) : 0;
    out->alphas = *end == ':' ? strtoul(end + 1, &end, 10) : 0;
    bool is_range_valid =
        out->lowest_alpha > 0 && out->lowest_alpha <= out->highest_alpha && isfinite(out->highest_alpha);
    if (!*end && is_range_valid && out->alphas > 0 && out->alphas <= MAX_ALPHA_COUNT)
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_OPTION,
                   "--alphas takes LOW:HIGH:COUNT with 0 < LOW <= HIGH and a count up to %zu, such as 1e-2:1e7:19",
                   MAX_ALPHA_COUNT);
}

static kd_status check_options(kd_option_list options, kd_error *error) {
    return parse_brain_options(&(kd_brain_options){}, options, error);
}

/* Loads and scores one participant. Sets `*is_mismatch` instead of scoring if only one of this participant and the
 * first has ceilings. `result` receives the exclusions and notes. */
static kd_status run_participant(bool *is_mismatch, brain_evaluation *brain, const kd_fmri_sources *sources,
                                 kd_result *result, kd_error *error) {
    [[gnu::cleanup(kd_fmri_data_free)]] kd_fmri_data data = {};
    participant_design design = {.data = &data};
    KD_CHECK(kd_fmri_data_load(&data, sources, &brain->fmri, brain->eval, result, brain->context, error));
    KD_CHECK((kd_follows_paper(&data) ? prepare_for_paper : prepare_by_default)(&design, brain, result, error));
    *is_mismatch = sources->index > 0 && !brain->ceiling_sources[0] != !data.ceilings;
    if (!*is_mismatch)
        return score_participant(brain, &design, result, error);
    if (kd_follows_paper(&data) || brain->has_table_ceilings || (data.ceilings && !data.has_estimated_ceilings))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: some participants have noise ceilings and some do not, so their scores cannot be averaged",
                       sources->participant);
    return KD_OK;
}

/* Scores the first `participant_count` participants again, without estimating ceilings. */
static kd_status rescore_without_ceilings(brain_evaluation *brain, const kd_fmri_sources *sources,
                                          size_t participant_count, kd_error *error) {
    kd_result *repeated_notes;
    kd_status status = KD_OK;
    bool is_mismatch;
    KD_CHECK(kd_result_new(&repeated_notes, error));
    brain->ignores_repeats = true;
    brain->row_count = brain->total_voxel_count = 0;
    memset(brain->searches, 0, brain->eval->count * sizeof *brain->searches);
    for (size_t i = 0; status == KD_OK && i < participant_count; i++)
        status = run_participant(&is_mismatch, brain, &sources[i], repeated_notes, error);
    status = status ? status : KD_ARENA_STATUS(&repeated_notes->arena, error);
    kd_result_free(repeated_notes);
    return status;
}

static kd_status score_participants(brain_evaluation *brain, kd_error *error) {
    kd_fmri_sources *sources;
    KD_CHECK(kd_list_fmri_sources(&sources, &brain->arena, &brain->fmri, error));
    size_t participant_count = sources->participant_count;
    kd_brain_scores *scores = &brain->scores;
    *scores = (kd_brain_scores){kd_ids_new(), kd_ids_new(),
                                KD_NEW(&brain->arena, kd_participant_scores, participant_count), participant_count};
    brain->searches = KD_NEW(&brain->arena, kd_penalty_search, brain->eval->count);
    brain->ceiling_sources = KD_NEW(&brain->arena, const char *, participant_count);
    KD_CHECK(KD_ALLOCATED(!brain->arena.has_failed && scores->images && scores->rois &&
                              kd_ids_add(scores->rois, kd_view_string("")) == 0,
                          error));
    for (size_t i = 0; i < participant_count; i++) {
        bool is_mismatch = false;
        KD_CHECK(run_participant(&is_mismatch, brain, &sources[i], brain->result, error));
        if (is_mismatch)
            KD_CHECK(rescore_without_ceilings(brain, sources, i + 1, error));
    }
    return KD_OK;
}

static kd_status run_evaluation(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                                kd_error *error) {
    kd_status status;
    brain_evaluation brain = {.result = result, .eval = &arguments->eval, .context = context};
    KD_TRY(parse_brain_options(&brain.options, arguments->options, error));
    brain.options.map = arguments->map_path;
    if (brain.options.map && !kd_is_nifti(brain.options.map))
        KD_RAISE(error, KD_ERROR_OPTION, "%s: a map is written as .nii or .nii.gz", brain.options.map);
    KD_TRY(kd_parse_fmri_options(&brain.fmri, &brain.arena, arguments->data, arguments->options, error));
    KD_TRY(score_participants(&brain, error));
    kd_result_set_summary(result, "%s of %s.", kd_format_count(brain.total_voxel_count, "voxel").text,
                          kd_format_count(brain.scores.participant_count, "participant").text);
    describe_ceilings(&brain);
    KD_TRY(kd_add_brain_statistics(result, &brain.scores, brain.eval, context->seed, error));
    describe_searches(&brain);
    add_table(&brain);
done:
    kd_ids_free(brain.scores.rois);
    kd_ids_free(brain.scores.images);
    free(brain.rows);
    kd_arena_free(&brain.arena);
    return status;
}

static const kd_figure_spec figure = {
    .name = "brain",
    .title = "Predicting voxels",
    .caption = "Cross-validated R² of ridge regression, over the voxels' noise ceiling where that is known. The q "
               "values are corrected for the number of ROIs.",
    .has_row_per_roi = true};

static const kd_metric *const metrics[] = {
    &(const kd_metric){"score", "difference", nullptr, "encoding score", &figure, 1, 3}, nullptr};

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "FILE", "also write each voxel's score, as a .csv table or a .nii or .nii.gz map"),
    KD_FMRI_OPTIONS,
    KD_COUNT_OPTION("folds", "make this many random folds of images instead (default 10, without a column)"),
    KD_OPTION(TEXT, "alphas", "LOW:HIGH:COUNT", "log-spaced penalties (default: 100 that follow the features' scale)"),
    KD_SWITCH_OPTION("exact", "try every penalty in float64, however large the data"),
    KD_REPRESENTATION_OPTIONS,
    {}};

const kd_evaluation kd_brain_evaluation = {
    .job = {.name = "eval brain",
            .operands = "RESPONSES [NAME=]FEATURES...",
            .summary = "score representations by how well they predict fMRI voxels",
            .description =
                "Fits cross-validated ridge regressions with a penalty for each voxel, and divides each ROI's test R2 "
                "by its\n"
                "noise ceiling. RESPONSES is THINGS-fMRI's directory or one of its .h5 files, a matrix of trials and\n"
                "voxels, an array of volumes, a NIfTI, CIFTI or GIFTI image, or a directory of such images.",
            .example = "kindred eval brain betas.npy things.npy mine.npy --trials trials.csv --voxels voxels.csv",
            .fewest_operands = 2,
            .most_operands = SIZE_MAX,
            .options = options,
            .evaluation = &kd_brain_evaluation},
    .takes_data = true,
    .writes_maps = true,
    .metrics = metrics,
    .check = check_options,
    .list_implicit_inputs = kd_list_fmri_inputs,
    .run = run_evaluation};
