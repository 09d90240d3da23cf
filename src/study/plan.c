/* Converts a study to its steps. Each plan_* function adds the steps that one result needs, unless they exist already.
 */
#include "encoders/encoder.h"
#include "formats/file.h"
#include "net/hub.h"
#include "study/study.h"

#include <inttypes.h>

static constexpr int MAX_STEP_COUNT = 100000;

typedef struct step_planner {
    const kd_study *study;
    const kd_reader *reader;
    kd_arena *arena;
    kd_ids *signatures; /* one for each step */
    kd_step **steps;
    size_t step_capacity;
} step_planner;

/* Identifies one model: a learner on an encoder with a seed. */
typedef struct model_spec {
    const kd_study_learner *learner;
    const kd_encoder_view *view;
    uint64_t seed;
} model_spec;

/* Returns a label such as "train NAME, ENCODER, seed 1". `seed` may be NULL. */
static const char *format_label(step_planner *planner, const char *action, const char *name, const char *encoder,
                                const uint64_t *seed) {
    bool shows_seed = seed && planner->study->seed_count > 1;
    const char *suffix = shows_seed ? kd_arena_format(planner->arena, ", seed %" PRIu64, *seed) : nullptr;
    return kd_arena_format(planner->arena, "%s%s%s%s%s%s", action, *name ? " " : "", name, *encoder ? ", " : "",
                           encoder, suffix ? suffix : "");
}

static void add_option(step_planner *planner, kd_step *step, const char *option, kd_argument argument) {
    argument.option = option;
    kd_arguments_add(&step->arguments, planner->arena, argument);
}

static void add_operand(step_planner *planner, kd_step *step, kd_argument argument) {
    add_option(planner, step, nullptr, argument);
}

static uint64_t hash_arguments(kd_arguments arguments) {
    uint64_t hash = 0;
    for (const kd_argument *argument = arguments.first; argument; argument = argument->next) {
        const char *parts[] = {argument->option, argument->name, argument->text};
        for (size_t i = 0; i < KD_LENGTH(parts); i++)
            hash = kd_derive_key(hash, parts[i] ? kd_hash_string(kd_view_string(parts[i])) : 0);
        hash = kd_derive_key(hash, (uintptr_t)argument->producer);
    }
    return hash;
}

/* Appends `step` unless an equal one exists, and sets `*out` to its output. Steps that differ only in their listing are
 * distinct; the later one finds its result in the cache. */
static kd_status intern_step(kd_argument *out, step_planner *planner, kd_step step) {
    const kd_reader *reader = planner->reader;
    KD_CHECK(KD_ARENA_STATUS(planner->arena, reader->error));
    const char *signature =
        kd_arena_format(planner->arena, "%s %" PRIu64 " %s %" PRIx64 " %" PRIu64, step.job->name, step.seed,
                        step.listing.list ? step.label : "", hash_arguments(step.arguments), step.listed_seed);
    size_t step_count = kd_ids_count(planner->signatures);
    bool has_room =
        signature && kd_reserve(&planner->steps, &planner->step_capacity, step_count + 1, sizeof(kd_step *));
    uint32_t index = has_room ? kd_ids_add(planner->signatures, kd_view_string(signature)) : KD_NONE;
    KD_CHECK(KD_ALLOCATED(index != KD_NONE, reader->error));
    if (index == MAX_STEP_COUNT)
        return KD_FAIL(reader->error, KD_ERROR_INPUT, "%s: past the limit of %d steps", reader->path, MAX_STEP_COUNT);
    if (index == step_count) {
        kd_step *copy = KD_NEW(planner->arena, kd_step, 1);
        KD_CHECK(KD_ALLOCATED(copy, reader->error));
        *copy = step;
        planner->steps[index] = copy;
        if (index > 0)
            planner->steps[index - 1]->next = copy;
    }
    *out = (kd_argument){.kind = KD_STEP_OUTPUT, .producer = planner->steps[index]};
    return KD_OK;
}

static bool is_precomputed(const kd_image_set *set) {
    return set->node && !set->has_image_files;
}

static bool has_precomputed_features(const kd_study *study) {
    for (size_t i = 0; i < study->evaluation_count; i++)
        if (is_precomputed(&study->evaluations[i].images))
            return true;
    return is_precomputed(&study->training) || is_precomputed(&study->validation);
}

static kd_status add_encoder_option(step_planner *planner, kd_step *step, const kd_encoder_view *view) {
    const char *directory = view->encoder ? kd_resolve_path(planner->reader, view->encoder) : nullptr;
    bool is_preset = view->encoder && kd_is_encoder_preset(view->encoder);
    bool is_local = !is_preset && directory && kd_is_directory(directory);
    if (view->encoder && !is_preset && !is_local && !kd_is_hub_name(view->encoder))
        return KD_FAIL_AT_LINE(
            planner->reader, view->node,
            "the encoder \"%.200s\" is no directory, no Hub name of the form OWNER/MODEL, and none of clip, "
            "dinov3, siglip2 and mae",
            view->encoder);
    if (!is_preset && strncmp(view->tap, "auto", 4) == 0 && has_precomputed_features(planner->study))
        return KD_FAIL_AT_LINE(planner->reader, view->node, "%s",
                               "some sets are images and others are ready features. So that they agree, say under "
                               "`encoders` which `encoder` and `pool` made the features");
    if (is_local)
        add_option(planner, step, "encoder", (kd_argument){.kind = KD_FILE, .text = directory});
    else if (view->encoder)
        add_option(planner, step, "encoder", (kd_argument){.kind = KD_TEXT, .text = view->encoder});
    return KD_OK;
}

/* One step extracts all the taps of an encoder for an image set. */
static kd_status plan_extraction(kd_argument *out, step_planner *planner, const kd_image_set *set,
                                 const kd_encoder_view *view) {
    kd_step step = {&kd_extract_job, .output = "features.npy", .taps = view->tap, .line = set->node->line,
                    .label = format_label(planner, "extract", set->name, view->name, nullptr)};
    kd_arguments_copy(&step.arguments, planner->arena, set->paths);
    KD_CHECK(add_encoder_option(planner, &step, view));
    kd_arguments_copy(&step.arguments, planner->arena, view->settings);
    KD_CHECK(intern_step(out, planner, step));
    const char *delimited_taps = kd_arena_format(planner->arena, ",%s,", out->producer->taps);
    const char *delimited_tap = kd_arena_format(planner->arena, ",%s,", view->tap);
    if (delimited_taps && delimited_tap && !strstr(delimited_taps, delimited_tap))
        out->producer->taps = kd_arena_format(planner->arena, "%s,%s", out->producer->taps, view->tap);
    out->text = view->tap;
    return KD_ARENA_STATUS(planner->arena, planner->reader->error);
}

static kd_status plan_features(kd_argument *out, step_planner *planner, const kd_image_set *set,
                               const kd_encoder_view *view) {
    if (set->has_image_files)
        return plan_extraction(out, planner, set, view);
    const kd_node *entry = set->node->kind == KD_MAPPING ? kd_find_entry(set->node, view->name) : nullptr;
    *out = set->paths.first ? *set->paths.first : (kd_argument){.kind = KD_FILE};
    if (entry)
        return kd_read_path(&out->text, planner->reader, entry);
    if (set->paths.first && planner->study->encoder_count == 1 && view->node == planner->study->encoders->node)
        return KD_OK;
    if (*view->name)
        return KD_FAIL_AT_LINE(planner->reader, set->node,
                               "there are no features for \"%.200s\" here; add them as `%.200s: FILE`", view->name,
                               view->name);
    return KD_FAIL_AT_LINE(planner->reader, set->node, "%s",
                           "these features have names, so list those to compare under `encoders`");
}

/* Adds to `step` the features from which the tasks are derived, for the training set and any validation set. A NULL
 * `option` adds them as operands. */
static kd_status add_task_features(step_planner *planner, kd_step *step, const char *option, model_spec model) {
    const kd_image_set *sets[] = {&planner->study->training, &planner->study->validation};
    const kd_encoder_view *task_view = &model.learner->tasks->from;
    kd_encoder_view view = task_view->node ? *task_view : *model.view;
    if (!task_view->node && sets[0]->has_image_files && !is_precomputed(sets[1]))
        view.tap = "tasks";
    for (size_t i = 0; i < KD_LENGTH(sets) && sets[i]->node; i++) {
        kd_argument features;
        KD_CHECK(plan_features(&features, planner, sets[i], &view));
        add_option(planner, step, option, features);
    }
    return KD_OK;
}

static kd_status add_tasks_option(step_planner *planner, kd_step *step, model_spec model) {
    const kd_task_source *source = model.learner->tasks;
    const char *encoder = source->from.node ? "" : model.view->name;
    kd_argument sae = source->sae, tasks = source->file;
    if (source->is_dense)
        return add_task_features(planner, step, "dense-tasks", model);
    if (!tasks.text && !sae.text) {
        kd_step training = {&kd_sae_train_job, .seed = model.seed, .output = "sae.safetensors",
                            .line = source->node->line,
                            .label = format_label(planner, "train the SAE", source->name, encoder, &model.seed)};
        KD_CHECK(add_task_features(planner, &training, nullptr, model));
        kd_arguments_copy(&training.arguments, planner->arena, source->settings);
        KD_CHECK(intern_step(&sae, planner, training));
    }
    if (!tasks.text) {
        const uint64_t *seed = sae.producer ? &model.seed : nullptr;
        kd_step encoding = {&kd_sae_encode_job, .output = "tasks.npz", .line = source->node->line,
                            .label = format_label(planner, "find the tasks", source->name, encoder, seed)};
        add_operand(planner, &encoding, sae);
        KD_CHECK(add_task_features(planner, &encoding, nullptr, model));
        KD_CHECK(intern_step(&tasks, planner, encoding));
    }
    add_option(planner, step, "tasks", tasks);
    return KD_OK;
}

static kd_status plan_model(kd_argument *out, step_planner *planner, model_spec model) {
    const kd_study_learner *learner = model.learner;
    *out = learner->model;
    if (out->text)
        return KD_OK;
    kd_argument features;
    kd_step step = {&kd_train_job,
                    .seed = model.seed,
                    .output = "model.safetensors",
                    .line = learner->node->line,
                    .label = format_label(planner, "train", learner->name, model.view->name, &model.seed),
                    .listed_seed = model.seed,
                    .listing = {"trainings", "", "", model.view->name, learner->name, .has_seed = true}};
    KD_CHECK(plan_features(&features, planner, &planner->study->training, model.view));
    add_operand(planner, &step, features);
    if (planner->study->validation.node) {
        KD_CHECK(plan_features(&features, planner, &planner->study->validation, model.view));
        add_option(planner, &step, "validation", features);
    }
    KD_CHECK(add_tasks_option(planner, &step, model));
    kd_arguments_copy(&step.arguments, planner->arena, learner->settings);
    return intern_step(out, planner, step);
}

static kd_status plan_projection(kd_argument *out, step_planner *planner, const kd_image_set *set, model_spec model) {
    const kd_study_learner *learner = model.learner;
    const char *action = kd_arena_format(planner->arena, "project %s by", set->name);
    const uint64_t *seed = learner->model.text ? nullptr : &model.seed;
    kd_step step = {&kd_project_job, .output = "representation.npy", .line = learner->node->line,
                    .label = format_label(planner, action ? action : "", learner->name, model.view->name, seed)};
    kd_argument input;
    KD_CHECK(plan_model(&input, planner, model));
    add_operand(planner, &step, input);
    KD_CHECK(plan_features(&input, planner, set, model.view));
    add_operand(planner, &step, input);
    if (learner->has_final_norm)
        add_option(planner, &step, "final-norm", (kd_argument){});
    if (learner->allows_mismatch)
        add_option(planner, &step, "allow-mismatch", (kd_argument){});
    KD_CHECK(intern_step(out, planner, step));
    out->name = learner->name;
    return KD_OK;
}

static bool evaluates_model(const kd_study_evaluation *evaluation, model_spec model) {
    const kd_study_learner *learner = model.learner;
    if (!kd_is_selected(evaluation->learners, learner->name) || !kd_is_selected(learner->encoders, model.view->name))
        return false;
    return evaluation->measure->subject == KD_SUBJECT_LEARNER ? learner->learns_in_context
                                                              : learner->has_representation;
}

/* Every evaluation step runs with seed 0, so that all share their folds and resamples. `seed` is that of the models. */
static kd_step make_evaluation_step(step_planner *planner, const kd_study_evaluation *evaluation,
                                    const kd_encoder_view *view, const uint64_t *seed) {
    const char *action = seed ? "evaluate" : "evaluate the base on";
    kd_listing listing = {"evaluations",
                          evaluation->name,
                          evaluation->description,
                          view->name,
                          "",
                          .has_controls = !seed && evaluation->has_controls,
                          .has_seed = seed != nullptr};
    kd_step step = {&evaluation->measure->job,
                    .output = "table.csv",
                    .line = evaluation->node->line,
                    .listed_seed = seed ? *seed : 0,
                    .label = format_label(planner, action, evaluation->name, view->name, seed),
                    .listing = listing};
    kd_arguments_copy(&step.arguments, planner->arena, evaluation->arguments);
    return step;
}

/* Scores the base and the models of `seed`, or the base and its controls if `seed` is NULL. */
static kd_status plan_evaluation(step_planner *planner, const kd_study_evaluation *evaluation,
                                 const kd_encoder_view *view, const uint64_t *seed) {
    const kd_study *study = planner->study;
    kd_step step = make_evaluation_step(planner, evaluation, view, seed);
    kd_argument input;
    size_t model_count = 0;
    KD_CHECK(plan_features(&input, planner, &evaluation->images, view));
    input.name = KD_BASE_NAME;
    add_operand(planner, &step, input);
    if (step.listing.has_controls) {
        KD_CHECK(plan_features(&input, planner, &study->training, view));
        add_option(planner, &step, "controls", input);
    }
    for (size_t i = 0; seed && i < study->learner_count; i++) {
        model_spec model = {&study->learners[i], view, *seed};
        if (!evaluates_model(evaluation, model))
            continue;
        KD_CHECK(plan_projection(&input, planner, &evaluation->images, model));
        add_operand(planner, &step, input);
        model_count++;
    }
    if (model_count > 1)
        add_option(planner, &step, "pairs", (kd_argument){});
    if (evaluation->example_images && seed == study->seeds && view == study->encoders)
        add_option(planner, &step, "pictures", (kd_argument){.kind = KD_FILE, .text = evaluation->example_images});
    return seed && model_count == 0 ? KD_OK : intern_step(&input, planner, step);
}

static kd_status plan_in_context_evaluation(step_planner *planner, const kd_study_evaluation *evaluation,
                                            model_spec model) {
    const kd_study *study = planner->study;
    const kd_image_set *set = study->validation.node ? &study->validation : &study->training;
    kd_step step = make_evaluation_step(planner, evaluation, model.view, &model.seed);
    kd_argument input;
    step.listing.learner = model.learner->name;
    step.label = kd_arena_format(planner->arena, "%s, %s", step.label ? step.label : "", model.learner->name);
    KD_CHECK(plan_model(&input, planner, model));
    add_operand(planner, &step, input);
    KD_CHECK(plan_features(&input, planner, set, model.view));
    add_operand(planner, &step, input);
    KD_CHECK(add_tasks_option(planner, &step, model));
    if (model.learner->allows_mismatch)
        add_option(planner, &step, "allow-mismatch", (kd_argument){});
    return intern_step(&input, planner, step);
}

/* Plans the models and evaluations of one encoder and seed, or only the base's evaluations if `seed` is NULL. */
static kd_status plan_round(step_planner *planner, const kd_encoder_view *view, const uint64_t *seed) {
    const kd_study *study = planner->study;
    kd_argument output;
    for (size_t i = 0; seed && i < study->learner_count; i++)
        if (kd_is_selected(study->learners[i].encoders, view->name))
            KD_CHECK(plan_model(&output, planner, (model_spec){&study->learners[i], view, *seed}));
    for (size_t index = 0; index < study->evaluation_count; index++) {
        const kd_study_evaluation *evaluation = &study->evaluations[index];
        if (!kd_is_selected(evaluation->encoders, view->name))
            continue;
        if (evaluation->measure->subject == KD_SUBJECT_REPRESENTATIONS)
            KD_CHECK(plan_evaluation(planner, evaluation, view, seed));
        if (evaluation->measure->subject != KD_SUBJECT_LEARNER || !seed)
            continue;
        for (size_t i = 0; i < study->learner_count; i++) {
            model_spec model = {&study->learners[i], view, *seed};
            if (evaluates_model(evaluation, model))
                KD_CHECK(plan_in_context_evaluation(planner, evaluation, model));
        }
    }
    return KD_OK;
}

static kd_status check_step(const kd_reader *reader, const kd_step *step) {
    kd_call *call = nullptr;
    kd_status status = kd_step_create_call(&call, step, reader->error);
    if (status == KD_OK)
        status = kd_call_check(call, reader->error);
    kd_call_free(call);
    if (status != KD_OK)
        kd_error_spell_options(reader->error, KD_OPTION_STYLE_KEY, step->job->options);
    return kd_add_error_location(reader, step->line, status);
}

/* The base is evaluated first, so that invalid human data is detected before any training. */
kd_status kd_study_plan(kd_step **first, const kd_study *study) {
    kd_status status;
    step_planner planner = {study, &study->reader, study->reader.arena, .signatures = kd_ids_new()};
    KD_TRY(KD_ALLOCATED(planner.signatures, study->reader.error));
    for (size_t round = 0; round <= study->seed_count; round++)
        for (size_t i = 0; i < study->encoder_count; i++)
            KD_TRY(plan_round(&planner, &study->encoders[i], round ? &study->seeds[round - 1] : nullptr));
    *first = planner.steps ? planner.steps[0] : nullptr;
    for (const kd_step *step = *first; step; step = step->next)
        KD_TRY(check_step(planner.reader, step));
done:
    kd_ids_free(planner.signatures);
    free(planner.steps);
    return status;
}
