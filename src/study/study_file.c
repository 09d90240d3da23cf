#include "study/study.h"

#include "commands/train.h"
#include "formats/file.h"
#include "formats/settings.h"
#include "tasks/sae.h"
#include "transforms/controls.h"

#include <strings.h>

static constexpr int MAX_ENTRY_COUNT = 100;

#define RESERVED_TRAIN_OPTIONS                                                                                         \
    "output|report|resume|tasks-from|dense-tasks|validation|latents|active|epochs|" KD_IMAGE_OPTION_NAMES

typedef struct study_loader {
    kd_study *study;
    const kd_reader *reader;
    const kd_node *root;
    kd_arguments defaults, overrides; /* applied before and after each learner's settings */
    bool has_controls;
} study_loader;

bool kd_is_learner_option(const char *option) {
    return kd_find_choice("tasks|" RESERVED_TRAIN_OPTIONS, kd_view_string(option)) < 0;
}

bool kd_is_selected(const kd_node *names, const char *name) {
    KD_EACH_ITEM (item, names) {
        if (item->text && strcmp(item->text, name) == 0)
            return true;
    }
    return !names;
}

/* Validates the section `key`, and sets `*out` to it, or to NULL if it is absent or empty. `entries` points to an array
 * pointer, which receives an element of `size` bytes for each entry, or one for the default. */
static kd_status open_section(const kd_node **out, void *entries, size_t size, const study_loader *loader,
                              const char *key) {
    const kd_node *section = kd_find_value(loader->root, key);
    if (section && (section->kind == KD_NULL_NODE || (section->child_count == 0 && !section->text)))
        section = nullptr;
    *out = section;
    if (section && section->kind != KD_MAPPING && !(section->kind == KD_LIST && strcmp(key, "encoders") == 0))
        return KD_FAIL_AT_LINE(loader->reader, section, "%s takes a name for each entry, as in `name: {key: value}`",
                               key);
    if (section && section->child_count > MAX_ENTRY_COUNT)
        return KD_FAIL_AT_LINE(loader->reader, section, "past the limit of %d %s", MAX_ENTRY_COUNT, key);
    KD_EACH_NODE (entry, section) {
        const char *name = kd_get_entry_name(entry);
        if (!*name || strchr(name, '\n') || kd_find_entry(section, name) != entry)
            return KD_FAIL_AT_LINE(loader->reader, entry, "each of the %s needs a name of its own, on one line", key);
    }
    void *array = kd_arena_alloc(loader->reader->arena, section ? section->child_count : 1, size);
    memcpy(entries, &array, sizeof array);
    return KD_ALLOCATED(array, loader->reader->error);
}

static kd_status read_selection(const kd_node **out, const study_loader *loader, const kd_node *entry,
                                const char *key) {
    const char *name = "";
    *out = kd_find_value(entry, key);
    KD_EACH_ITEM (item, *out) {
        KD_CHECK(kd_read_text(&name, loader->reader, item));
        if (!kd_find_entry(kd_find_value(loader->root, key), name))
            return kd_report_unknown_name(loader->reader, item, kd_find_value(loader->root, key), key);
    }
    return KD_OK;
}

static kd_status read_seeds(const study_loader *loader) {
    kd_study *study = loader->study;
    const kd_node *seeds = kd_find_value(loader->root, "seeds");
    KD_EACH_ITEM (item, seeds) {
        size_t seed;
        if (item->kind != KD_SCALAR || !kd_parse_index(&seed, item->text) || (seeds->kind != KD_LIST && seed > 0))
            return KD_FAIL_AT_LINE(loader->reader, item, "%s",
                                   "seeds takes a list of whole numbers, such as [0, 1, 2]");
        for (size_t i = 0; i < study->seed_count; i++)
            if (study->seeds[i] == seed)
                return KD_FAIL_AT_LINE(loader->reader, item, "seed %zu is given twice", seed);
        if (study->seed_count == KD_MAX_SEEDS)
            return KD_FAIL_AT_LINE(loader->reader, item, "past the limit of %d seeds", KD_MAX_SEEDS);
        study->seeds[study->seed_count++] = seed;
    }
    study->has_seeds = study->seed_count > 0;
    study->seed_count = kd_max(study->seed_count, 1);
    return KD_OK;
}

static kd_status read_image_set(kd_image_set *set, const study_loader *loader, const kd_node *node) {
    if (!node)
        return KD_OK;
    bool is_scalar = node->kind == KD_SCALAR;
    const kd_node *named_set = is_scalar ? kd_find_entry(kd_find_value(loader->root, "images"), node->text) : nullptr;
    const char *path = "";
    *set = (kd_image_set){named_set ? named_set : node, is_scalar ? node->text : node->key, .has_image_files = true};
    if (set->node->kind == KD_NULL_NODE || (set->node->kind != KD_SCALAR && set->node->child_count == 0))
        return KD_FAIL_AT_LINE(loader->reader, set->node,
                               "%.200s takes a directory of images, or each encoder's file of features",
                               set->node->key);
    if (set->node->kind == KD_MAPPING) {
        set->has_image_files = false;
        KD_EACH_NODE (entry, set->node) {
            KD_CHECK(kd_read_path(&path, loader->reader, entry));
        }
        return KD_OK;
    }
    KD_EACH_ITEM (item, set->node) {
        KD_CHECK(kd_read_path(&path, loader->reader, item));
        set->has_image_files &= kd_holds_images(path);
        if (!set->has_image_files && set->node->child_count > 1)
            return KD_FAIL_AT_LINE(loader->reader, item, "a list takes images and their directories, and %s is neither",
                                   path);
        kd_arguments_add(&set->paths, loader->reader->arena, (kd_argument){.kind = KD_FILE, .text = path});
    }
    return KD_OK;
}

static kd_status read_view(kd_encoder_view *view, const study_loader *loader, const kd_node *node, const char *name) {
    static const kd_option pool_option = KD_CHOICE_OPTION("pool", "auto|cls|mean|head|tasks", "");
    const kd_node *keys = node->key && node->kind != KD_SCALAR ? node : nullptr, *pool = kd_find_value(keys, "pool");
    *view = (kd_encoder_view){node, name, node->kind == KD_SCALAR ? node->text : name, .tap = "auto"};
    KD_CHECK(kd_read_keys(&view->settings, loader->reader, keys,
                          (kd_key_spec){"encoder|pool", &kd_extract_job, "output|resume|device"}));
    KD_CHECK(kd_read_text(&view->encoder, loader->reader, kd_find_value(keys, "encoder")));
    KD_CHECK(kd_read_text(&view->tap, loader->reader, pool));
    for (kd_pooling pooling = KD_POOL_AUTO; pooling <= KD_POOL_TASKS; pooling++)
        if (strcasecmp(view->tap, kd_pooling_name(pooling)) == 0)
            view->tap = kd_pooling_name(pooling);
    KD_CHECK(kd_check_key_value(loader->reader, pool ? pool->line : 0, &pool_option, view->tap));
    const kd_argument *layer = kd_arguments_find(view->settings, "layer");
    if (layer)
        view->tap = kd_arena_format(loader->reader->arena, "%s:%llu", view->tap, strtoull(layer->text, nullptr, 10));
    kd_arguments_remove(&view->settings, "layer");
    return KD_ARENA_STATUS(loader->reader->arena, loader->reader->error);
}

static kd_status read_encoders(const study_loader *loader) {
    kd_study *study = loader->study;
    const kd_node *section;
    KD_CHECK(open_section(&section, &study->encoders, sizeof *study->encoders, loader, "encoders"));
    KD_EACH_NODE (entry, section) {
        KD_CHECK(read_view(&study->encoders[study->encoder_count++], loader, entry, kd_get_entry_name(entry)));
    }
    if (!section)
        study->encoders[study->encoder_count++] = (kd_encoder_view){loader->root, "", .tap = "auto"};
    return KD_OK;
}

/* Reads the path of an existing file, or else a name that `is_known_name` accepts. */
static kd_status read_file_or_name(kd_argument *out, const study_loader *loader, const kd_node *node,
                                   bool (*is_known_name)(const char *)) {
    KD_CHECK(kd_read_text(&out->text, loader->reader, node));
    const char *path = node ? kd_resolve_path(loader->reader, out->text) : nullptr;
    if (!node || (path && !kd_file_exists(path) && is_known_name(out->text)))
        return KD_OK;
    out->kind = KD_FILE;
    return kd_read_path(&out->text, loader->reader, node);
}

static kd_status read_task_source(kd_task_source *source, const study_loader *loader, const kd_node *node) {
    const kd_node *from = kd_find_value(node, "from"), *file = kd_find_value(node, "file");
    *source = (kd_task_source){node, node->key, .file.kind = KD_FILE};
    KD_CHECK(
        kd_read_keys(&source->settings, loader->reader, node,
                     (kd_key_spec){"from|dense|sae|file", &kd_sae_train_job, "output|resume|" KD_IMAGE_OPTION_NAMES}));
    KD_CHECK(kd_read_flag(&source->is_dense, loader->reader, kd_find_value(node, "dense")));
    KD_CHECK(kd_read_path(&source->file.text, loader->reader, file));
    KD_CHECK(read_file_or_name(&source->sae, loader, kd_find_value(node, "sae"), kd_is_published_sae_name));
    int kind_count = source->is_dense + !!file + !!source->sae.text + !!source->settings.first;
    if (kind_count > 1 || (file && from))
        return KD_FAIL_AT_LINE(
            loader->reader, node, "%s",
            "tasks are dense, or in a file, or from a ready SAE, or from a new one with its settings; "
            "not several of those");
    for (size_t i = 0; from && from->kind == KD_SCALAR && i < loader->study->encoder_count; i++)
        if (strcmp(from->text, loader->study->encoders[i].name) == 0)
            source->from = loader->study->encoders[i];
    if (!from || source->from.node)
        return KD_OK;
    return read_view(&source->from, loader, from, from->kind == KD_SCALAR ? from->text : source->name);
}

static kd_status read_tasks(const study_loader *loader) {
    kd_study *study = loader->study;
    const kd_node *section;
    KD_CHECK(open_section(&section, &study->tasks, sizeof *study->tasks, loader, "tasks"));
    KD_EACH_NODE (entry, section) {
        KD_CHECK(read_task_source(&study->tasks[study->task_count++], loader, entry));
    }
    if (!section)
        study->tasks[study->task_count++] = (kd_task_source){.node = loader->root, .name = ""};
    return KD_OK;
}

static bool is_bundled(const char *name) {
    return strcmp(name, KD_BUNDLED_MODEL) == 0;
}

static kd_status detect_capabilities(kd_study_learner *learner, const study_loader *loader) {
    kd_call *call;
    KD_CHECK(kd_step_create_call(&call, &(kd_step){.job = &kd_train_job, .arguments = learner->settings},
                                 loader->reader->error));
    kd_train_options options = kd_parse_train_options(call->options);
    kd_call_free(call);
    learner->has_representation = options.embed;
    learner->learns_in_context = !learner->model.text && options.steps > 0 && options.learner != KD_LEARNER_MULTITASK;
    return KD_OK;
}

static kd_status read_learner(kd_study_learner *learner, const study_loader *loader, const kd_node *node) {
    const kd_node *tasks = kd_find_value(node, "tasks"), *model = kd_find_value(node, "model");
    const char *source_name = loader->study->tasks->name;
    *learner = (kd_study_learner){node, .name = node->key};
    for (size_t i = 0; i <= KD_CONTROLS; i++)
        if (strcmp(node->key, i < KD_CONTROLS ? kd_control_names[i] : KD_BASE_NAME) == 0)
            return KD_FAIL_AT_LINE(loader->reader, node,
                                   "the name \"%s\" is taken by the features or one of their controls", node->key);
    if (!model && !loader->study->training.node)
        return KD_FAIL_AT_LINE(
            loader->reader, node,
            "\"%.200s\" has nothing to learn from; add `training: {images: DIR}`, or give it a `model`", node->key);
    kd_arguments_copy(&learner->settings, loader->reader->arena, model ? (kd_arguments){0} : loader->defaults);
    KD_CHECK(kd_read_keys(&learner->settings, loader->reader, node,
                          model ? (kd_key_spec){.reserved_keys = "model|encoders|final-norm|allow-mismatch"}
                                : (kd_key_spec){"tasks|model|encoders|final-norm|allow-mismatch", &kd_train_job,
                                                RESERVED_TRAIN_OPTIONS}));
    for (const kd_argument *override = loader->overrides.first; override && !model; override = override->next) {
        kd_arguments_remove(&learner->settings, override->option);
        kd_arguments_add(&learner->settings, loader->reader->arena, *override);
    }
    KD_CHECK(read_file_or_name(&learner->model, loader, model, is_bundled));
    KD_CHECK(read_selection(&learner->encoders, loader, node, "encoders"));
    KD_CHECK(kd_read_flag(&learner->has_final_norm, loader->reader, kd_find_value(node, "final-norm")));
    KD_CHECK(kd_read_flag(&learner->allows_mismatch, loader->reader, kd_find_value(node, "allow-mismatch")));
    KD_CHECK(kd_read_text(&source_name, loader->reader, tasks));
    for (size_t i = 0; i < loader->study->task_count; i++)
        if (strcmp(loader->study->tasks[i].name, source_name) == 0)
            learner->tasks = &loader->study->tasks[i];
    if (tasks && !learner->tasks)
        return kd_report_unknown_name(loader->reader, tasks, kd_find_value(loader->root, "tasks"), "tasks");
    return detect_capabilities(learner, loader);
}

static kd_status read_learners(study_loader *loader) {
    kd_study *study = loader->study;
    const kd_node *training = kd_find_value(loader->root, "training"), *section;
    KD_CHECK(kd_read_keys(&loader->defaults, loader->reader, training,
                          (kd_key_spec){"images|validation", &kd_train_job, "tasks|" RESERVED_TRAIN_OPTIONS}));
    KD_CHECK(read_image_set(&study->training, loader, kd_find_value(training, "images")));
    KD_CHECK(read_image_set(&study->validation, loader, kd_find_value(training, "validation")));
    if (training && !study->training.node)
        return KD_FAIL_AT_LINE(loader->reader, training, "%s", "training needs `images`");
    KD_CHECK(open_section(&section, &study->learners, sizeof *study->learners, loader, "learners"));
    KD_EACH_NODE (entry, section) {
        KD_CHECK(read_learner(&study->learners[study->learner_count++], loader, entry));
    }
    if (section || !training)
        return KD_OK;
    kd_node *default_learner = KD_NEW(loader->reader->arena, kd_node, 1);
    KD_CHECK(KD_ALLOCATED(default_learner, loader->reader->error));
    *default_learner = (kd_node){.line = training->line, .key = "meta-learned"};
    return read_learner(&study->learners[study->learner_count++], loader, default_learner);
}

static kd_status read_measure(kd_study_evaluation *evaluation, const study_loader *loader) {
    const kd_node *measure = kd_find_value(evaluation->node, "measure");
    const char *name = evaluation->name;
    KD_CHECK(kd_read_text(&name, loader->reader, measure));
    const char *known_names = "";
    for (size_t i = 0; known_names && kd_get_evaluation(i); i++) {
        const kd_evaluation *candidate = kd_get_evaluation(i);
        if (candidate->subject == KD_SUBJECT_DATA)
            continue;
        if (strcasecmp(kd_evaluation_get_name(candidate), name) == 0) {
            evaluation->measure = candidate;
            return KD_OK;
        }
        known_names = kd_arena_format(loader->reader->arena, "%s%s%s", known_names, *known_names ? "|" : "",
                                      kd_evaluation_get_name(candidate));
    }
    KD_CHECK(KD_ALLOCATED(known_names, loader->reader->error));
    KD_EACH_NODE (entry, measure ? nullptr : evaluation->node) { /* a missing `measure` may be a typo */
        if (entry->key && kd_is_probable_typo(entry->key, "measure"))
            return KD_FAIL_AT_LINE(loader->reader, entry, "unknown key \"%.200s\". Did you mean \"measure\"?",
                                   entry->key);
    }
    return measure ? KD_FAIL_AT_LINE(loader->reader, measure, "measure takes %s, not \"%.200s\"", known_names, name)
                   : KD_FAIL_AT_LINE(loader->reader, evaluation->node, "\"%.200s\" needs a `measure`: %s", name,
                                     known_names);
}

static kd_status read_data(kd_study_evaluation *evaluation, const study_loader *loader) {
    const kd_node *data = kd_find_value(evaluation->node, "data");
    if (!evaluation->measure->takes_data)
        return KD_OK;
    if (!data || (data->kind == KD_LIST && data->child_count == 0))
        return KD_FAIL_AT_LINE(loader->reader, evaluation->node,
                               "\"%.200s\" needs `data`, the file of participants' responses", evaluation->name);
    if (data->child_count > 1 && !kd_job_option(&evaluation->measure->job, "responses"))
        return KD_FAIL_AT_LINE(loader->reader, data, "%s", "data takes one file here");
    KD_EACH_ITEM (item, data) {
        bool is_first = item == data || item == data->first_child;
        kd_argument file = {.option = is_first ? nullptr : "responses", .kind = KD_FILE};
        KD_CHECK(kd_read_path(&file.text, loader->reader, item));
        kd_arguments_add(&evaluation->arguments, loader->reader->arena, file);
    }
    return KD_OK;
}

/* The key `pictures` is a path, or a flag that selects the evaluation's images. It defaults to yes for triplets. */
static kd_status read_example_images(kd_study_evaluation *evaluation, const study_loader *loader) {
    const kd_node *node = kd_find_value(evaluation->node, "pictures");
    bool is_enabled = evaluation->measure->has_odd_one_out_examples;
    if (kd_read_flag(&is_enabled, loader->reader, node) != KD_OK)
        return kd_read_path(&evaluation->example_images, loader->reader, node);
    kd_arguments paths = evaluation->images.paths;
    if (is_enabled && evaluation->images.has_image_files && paths.first && paths.first == paths.last)
        evaluation->example_images = paths.first->text;
    return KD_OK;
}

static const char *get_reserved_keys(const kd_evaluation *measure) {
    if (measure->subject == KD_SUBJECT_LEARNER)
        return "measure|about|encoders|learners";
    if (!measure->takes_data)
        return "measure|about|encoders|learners|images|pictures|controls";
    return "measure|about|encoders|learners|images|pictures|controls|data";
}

static kd_status read_evaluation(kd_study_evaluation *evaluation, const study_loader *loader, const kd_node *node) {
    *evaluation =
        (kd_study_evaluation){node, .name = node->key, .description = "", .has_controls = loader->has_controls};
    KD_CHECK(read_measure(evaluation, loader));
    const char *reserved_keys = get_reserved_keys(evaluation->measure);
    KD_CHECK(kd_read_keys(
        &evaluation->arguments, loader->reader, node,
        (kd_key_spec){reserved_keys, &evaluation->measure->job,
                      "output|report|pairs|responses|precision|tasks|tasks-from|dense-tasks|" KD_IMAGE_OPTION_NAMES}));
    KD_CHECK(kd_read_text(&evaluation->description, loader->reader, kd_find_value(node, "about")));
    KD_CHECK(read_selection(&evaluation->encoders, loader, node, "encoders"));
    KD_CHECK(read_selection(&evaluation->learners, loader, node, "learners"));
    if (evaluation->measure->subject == KD_SUBJECT_LEARNER)
        return loader->study->training.node
                   ? KD_OK
                   : KD_FAIL_AT_LINE(loader->reader, node, "%s needs learners that the study trains",
                                     kd_evaluation_get_name(evaluation->measure));
    KD_CHECK(kd_read_flag(&evaluation->has_controls, loader->reader, kd_find_value(node, "controls")));
    if (evaluation->has_controls && !loader->study->training.node)
        return KD_FAIL_AT_LINE(loader->reader, node, "%s",
                               "controls are fitted to the training images, and there are none");
    KD_CHECK(read_image_set(&evaluation->images, loader, kd_find_value(node, "images")));
    if (!evaluation->images.node)
        return KD_FAIL_AT_LINE(loader->reader, node, "\"%.200s\" needs `images`: the stimuli, or their features",
                               evaluation->name);
    KD_CHECK(read_example_images(evaluation, loader));
    return read_data(evaluation, loader);
}

kd_status kd_study_load(kd_study *study, kd_reader reader, kd_arguments overrides) {
    *study = (kd_study){reader, .title = "A study with Kindred", .description = ""};
    study_loader loader = {study, &study->reader, .overrides = overrides};
    const kd_node *section;
    kd_image_set *sets;
    KD_CHECK(kd_yaml_load(&loader.root, &study->text, reader.arena, reader.path, reader.error));
    KD_CHECK(kd_read_keys(
        nullptr, loader.reader, loader.root,
        (kd_key_spec){.reserved_keys =
                          "title|about|simulated|seeds|images|encoders|tasks|training|learners|controls|evaluations"}));
    KD_CHECK(kd_read_text(&study->title, loader.reader, kd_find_value(loader.root, "title")));
    KD_CHECK(kd_read_text(&study->description, loader.reader, kd_find_value(loader.root, "about")));
    KD_CHECK(kd_read_flag(&study->is_simulated, loader.reader, kd_find_value(loader.root, "simulated")));
    KD_CHECK(read_seeds(&loader));
    KD_CHECK(open_section(&section, &sets, sizeof *sets, &loader, "images"));
    KD_EACH_NODE (entry, section) {
        KD_CHECK(read_image_set(sets++, &loader, entry));
    }
    KD_CHECK(read_encoders(&loader));
    KD_CHECK(read_tasks(&loader));
    KD_CHECK(read_learners(&loader));
    loader.has_controls = study->training.node != nullptr;
    KD_CHECK(kd_read_flag(&loader.has_controls, loader.reader, kd_find_value(loader.root, "controls")));
    KD_CHECK(open_section(&section, &study->evaluations, sizeof *study->evaluations, &loader, "evaluations"));
    KD_EACH_NODE (entry, section) {
        KD_CHECK(read_evaluation(&study->evaluations[study->evaluation_count++], &loader, entry));
    }
    if (!study->training.node && !section)
        return KD_FAIL_AT_LINE(loader.reader, loader.root, "%s", "a study needs `training`, `evaluations` or both");
    return KD_ARENA_STATUS(reader.arena, reader.error);
}
