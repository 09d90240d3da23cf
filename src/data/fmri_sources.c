#include "data/fmri_sources.h"

#include "core/ids.h"
#include "formats/beta_directory.h"
#include "formats/brain_image.h"
#include "formats/file.h"

#include <dirent.h>
#include <kindred/eval.h>

#define THINGS_RESPONSES "ResponseData.h5"

kd_status kd_parse_fmri_options(kd_fmri_options *out, kd_arena *arena, kd_input_list data, kd_option_list options,
                                kd_error *error) {
    kd_input_list further = kd_list_option_inputs(options, "responses", arena);
    size_t response_count = data.count + further.count;
    kd_input *responses = KD_NEW(arena, kd_input, response_count);
    for (size_t i = 0; responses && i < response_count; i++)
        responses[i] = i < data.count ? data.inputs[i] : further.inputs[i - data.count];
    *out = (kd_fmri_options){.responses = {responses, response_count},
                             .trials = kd_list_option_inputs(options, "trials", arena),
                             .voxels = kd_list_option_inputs(options, "voxels", arena),
                             .masks = kd_list_option_inputs(options, "mask", arena),
                             .rois = kd_list_option_inputs(options, "roi", arena),
                             .image_column = kd_get_text_option(options, "image-column"),
                             .fold_column = kd_get_text_option(options, "fold-by"),
                             .centring_column = kd_get_text_option(options, "centre-by"),
                             .random_fold_count = kd_get_count_option(options, "folds", 0),
                             .min_ceiling = kd_get_number_option(options, "min-ceiling", KD_MIN_CEILING),
                             .trial_axis = (kd_trial_axis)kd_get_choice_option(options, "trial-axis", KD_ANY_AXIS)};
    KD_CHECK(KD_ALLOCATED(responses && !arena->has_failed, error));
    if (out->random_fold_count > 0 && out->fold_column)
        return KD_FAIL(error, KD_ERROR_OPTION, "give either --folds or --fold-by");
    return kd_check_range("--min-ceiling", out->min_ceiling, 0, 100, error);
}

kd_status kd_select_participant_input(const kd_input **out, kd_input_list inputs, const kd_fmri_sources *sources,
                                      kd_error *error) {
    if (inputs.count > 1 && inputs.count != sources->participant_count)
        return KD_FAIL(error, KD_ERROR_OPTION, " is given %zu times for %s; give it once, or once for each",
                       inputs.count, kd_format_count(sources->participant_count, "participant").text);
    size_t index = inputs.count > 1 ? sources->index : 0;
    *out = inputs.count > 0 ? &inputs.inputs[index] : nullptr;
    return KD_OK;
}

typedef struct source_list {
    kd_arena *arena;
    kd_fmri_sources *sources;
    size_t capacity;
    kd_ids *names; /* of the responses */
} source_list;

static kd_status append_responses(source_list *list, kd_input responses, kd_error *error) {
    size_t index = kd_ids_count(list->names);
    KD_CHECK(KD_ALLOCATED(
        responses.name && kd_reserve(&list->sources, &list->capacity, index + 1, sizeof *list->sources), error));
    uint32_t name_index = kd_ids_add(list->names, kd_view_string(responses.name));
    KD_CHECK(KD_ALLOCATED(name_index != KD_NONE, error));
    list->sources[index] = (kd_fmri_sources){.participant = responses.name, .index = index, .responses = responses};
    return name_index == index ? KD_OK : KD_FAIL(error, KD_ERROR_OPTION, "%s is given twice", responses.name);
}

static int is_things_responses(const struct dirent *entry) {
    return entry->d_name[0] != '.' && kd_ends_with(entry->d_name, THINGS_RESPONSES);
}

static kd_status append_beta_directory(source_list *list, const char *directory, kd_error *error) {
    kd_beta_directory betas;
    KD_CHECK(kd_list_beta_directory(&betas, list->arena, directory, error));
    if (betas.file_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the directory has no sub-*_" THINGS_RESPONSES ", and no .nii, .nii.gz or .gii responses",
                       directory);
    return append_responses(list, (kd_input){.name = directory}, error);
}

/* Appends each participant of THINGS-fMRI, or else the directory as one participant's betas. */
static kd_status append_directory(source_list *list, const char *directory, kd_error *error) {
    struct dirent **entries = nullptr;
    int entry_count = scandir(directory, &entries, is_things_responses, alphasort);
    kd_status status = entry_count > 0 ? KD_OK : append_beta_directory(list, directory, error);
    for (int i = 0; i < entry_count; i++) {
        const char *path = kd_arena_format(list->arena, "%s/%s", directory, entries[i]->d_name);
        status = status ? status : append_responses(list, (kd_input){.name = path}, error);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* Returns the file whose path is `prefix` followed by `name`, or NULL if it does not exist or `arena` fails. */
static const kd_input *find_sidecar(kd_arena *arena, kd_string_view prefix, const char *name) {
    kd_input *sidecar = KD_NEW(arena, kd_input, 1);
    const char *path = kd_arena_format(arena, "%.*s%s", (int)prefix.length, prefix.start, name);
    if (arena->has_failed || !kd_file_exists(path))
        return nullptr;
    sidecar->name = path;
    return sidecar;
}

bool kd_holds_brain_images(const kd_input *responses) {
    const char *path = kd_get_input_path(responses);
    return path && (kd_is_directory(path) || kd_get_brain_extension_length(path) > 0);
}

/* Finds the tables that no option gives, in the directory of the responses. THINGS-fMRI's have their participant's
 * prefix. */
static kd_status find_sidecars(kd_fmri_sources *sources, kd_arena *arena, kd_error *error) {
    const char *name = sources->responses.name;
    bool is_directory = kd_is_directory(name);
    const char *path = is_directory ? kd_arena_format(arena, "%s/", name) : kd_arena_adopt(arena, kd_file_of(name));
    KD_CHECK(KD_ALLOCATED(path, error));
    bool is_things = sources->has_things_layout = kd_ends_with(path, THINGS_RESPONSES);
    kd_string_view prefix = {path, is_things ? strlen(path) - strlen(THINGS_RESPONSES)
                                             : (size_t)kd_get_directory_length(path)};
    if (!sources->trials) {
        const kd_input *trials = find_sidecar(arena, prefix, is_things ? "StimulusMetadata.csv" : "trials.csv");
        const kd_input *conditions = is_things ? nullptr : find_sidecar(arena, prefix, "conditions.csv");
        sources->trials = trials ? trials : conditions;
        sources->rival_trials = trials ? conditions : nullptr;
    }
    if (!sources->voxels && !kd_holds_brain_images(&sources->responses))
        sources->voxels = find_sidecar(arena, prefix, is_things ? "VoxelMetadata.csv" : "voxels.csv");
    return KD_ARENA_STATUS(arena, error);
}

static kd_status find_tables(kd_fmri_sources *sources, kd_arena *arena, const kd_fmri_options *options,
                             kd_error *error) {
    if (kd_select_participant_input(&sources->trials, options->trials, sources, error))
        return kd_error_prepend(error, "--trials"), KD_ERROR_OPTION;
    if (kd_select_participant_input(&sources->voxels, options->voxels, sources, error))
        return kd_error_prepend(error, "--voxels"), KD_ERROR_OPTION;
    if (kd_select_participant_input(&sources->mask, options->masks, sources, error))
        return kd_error_prepend(error, "--mask"), KD_ERROR_OPTION;
    return kd_is_file_input(&sources->responses) ? find_sidecars(sources, arena, error) : KD_OK;
}

static const char *get_file_name(const kd_fmri_sources *sources) {
    return sources->responses.name + kd_get_directory_length(sources->responses.name);
}

/* A participant of THINGS-fMRI is named by the file's prefix, unless another file has the same one. */
static void shorten_participant_name(kd_fmri_sources *all, size_t index, kd_arena *arena) {
    const char *file_name = get_file_name(&all[index]);
    if (!kd_ends_with(file_name, "_" THINGS_RESPONSES))
        return;
    for (size_t other = 0; other < all->participant_count; other++)
        if (other != index && strcmp(get_file_name(&all[other]), file_name) == 0)
            return;
    all[index].participant =
        kd_arena_format(arena, "%.*s", (int)(strlen(file_name) - strlen("_" THINGS_RESPONSES)), file_name);
}

kd_status kd_list_fmri_sources(kd_fmri_sources **out, kd_arena *arena, const kd_fmri_options *options,
                               kd_error *error) {
    source_list list = {.arena = arena, .names = kd_ids_new()};
    kd_status status = KD_ALLOCATED(list.names, error);
    for (size_t i = 0; status == KD_OK && i < options->responses.count; i++) {
        const kd_input *responses = &options->responses.inputs[i];
        status = kd_is_file_input(responses) && kd_is_directory(responses->name)
                     ? append_directory(&list, responses->name, error)
                     : append_responses(&list, *responses, error);
    }
    size_t participant_count = list.names ? kd_ids_count(list.names) : 0;
    kd_ids_free(list.names);
    *out = list.sources ? kd_arena_adopt(arena, list.sources) : nullptr;
    KD_CHECK(status);
    if (participant_count == 0)
        return KD_FAIL(error, KD_ERROR_OPTION, "there are no responses");
    KD_CHECK(KD_ALLOCATED(*out, error));
    for (size_t i = 0; i < participant_count; i++) {
        (*out)[i].participant_count = participant_count;
        shorten_participant_name(*out, i, arena);
        KD_CHECK(find_tables(&(*out)[i], arena, options, error));
    }
    return KD_OK;
}

typedef struct input_collector {
    kd_input *inputs;
    size_t count, capacity;
} input_collector;

static kd_status collect_input(input_collector *collector, const kd_input *input, kd_error *error) {
    if (!input)
        return KD_OK;
    KD_CHECK(KD_ALLOCATED(input->name &&
                              kd_reserve(&collector->inputs, &collector->capacity, collector->count + 1, sizeof *input),
                          error));
    collector->inputs[collector->count++] = *input;
    return KD_OK;
}

static kd_status collect_external_data(input_collector *collector, kd_arena *arena, const char *path, kd_error *error) {
    static const char encoding[] = "ExternalFileBinary";
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    [[gnu::cleanup(kd_brain_image_close)]] kd_brain_image image = {};
    if (!path || !kd_ends_with(path, ".gii"))
        return KD_OK;
    KD_CHECK(kd_file_map(&contents, path, error));
    if (memmem(contents.start, contents.length, encoding, strlen(encoding)))
        KD_CHECK(kd_brain_image_open(&image, path, error));
    for (size_t i = 0; i < image.external_path_count; i++)
        KD_CHECK(collect_input(collector, &(kd_input){.name = kd_arena_format(arena, "%s", image.external_paths[i])},
                               error));
    return KD_OK;
}

static kd_status collect_participant(input_collector *collector, kd_arena *arena, const kd_fmri_sources *sources,
                                     kd_error *error) {
    KD_CHECK(collect_input(collector, sources->trials, error));
    KD_CHECK(collect_input(collector, sources->voxels, error));
    KD_CHECK(collect_external_data(collector, arena, kd_get_input_path(sources->mask), error));
    return collect_external_data(collector, arena, kd_get_input_path(&sources->responses), error);
}

kd_status kd_list_fmri_inputs(kd_input_list *out, kd_arena *arena, kd_input_list data, kd_option_list options,
                              kd_error *error) {
    kd_fmri_options parsed;
    kd_fmri_sources *sources;
    KD_CHECK(kd_parse_fmri_options(&parsed, arena, data, options, error));
    KD_CHECK(kd_list_fmri_sources(&sources, arena, &parsed, error));
    input_collector collector = {};
    kd_status status = KD_OK;
    for (size_t i = 0; status == KD_OK && i < sources->participant_count; i++)
        status = collect_participant(&collector, arena, &sources[i], error);
    *out = (kd_input_list){collector.inputs ? kd_arena_adopt(arena, collector.inputs) : nullptr, collector.count};
    return status ? status : KD_ARENA_STATUS(arena, error);
}
