/* Describing the type and contents of a file. It is loaded as the commands would load it, so this also validates it. */
#include "data/rdm_file.h"
#include "data/triplets.h"
#include "formats/file.h"
#include "formats/hdf5_file.h"

#include "encoders/bitmap.h"
#include "encoders/images.h"
#include "formats/brain_image.h"
#include "formats/cell.h"
#include "formats/npz.h"
#include "formats/origin.h"
#include "formats/torch.h"
#include "learn/model.h"
#include "tasks/sae.h"
#include "tasks/task_matrix.h"

#include <kindred/study.h>
#include <math.h>

/* Returns the first three ids, or JSON null if `ids` is NULL. */
static json_t *list_first_ids(const kd_ids *ids) {
    json_t *list = ids ? json_array() : json_null();
    for (size_t i = 0; ids && i < kd_min(kd_ids_count(ids), 3); i++)
        list = kd_json_append(list, kd_json_from_text(kd_ids_get(ids, i)));
    return list;
}

static kd_status describe_features(json_t **out, const char *path, kd_error *error) {
    kd_features *features;
    KD_CHECK(kd_features_load(&features, path, nullptr, error));
    size_t value_count = features->row_count * features->width;
    double sum = 0;
    float min_value = features->values[0], max_value = min_value;
    for (const float *value = features->values; value < features->values + value_count; value++) {
        sum += *value;
        min_value = *value < min_value ? *value : min_value;
        max_value = *value > max_value ? *value : max_value;
    }
    *out = json_pack("{s:s, s:o, s:o, s:o, s:f, s:f, s:f, s:o}", "kind", "features", "rows",
                     kd_json_from_count(features->row_count), "width", kd_json_from_count(features->width), "first_ids",
                     list_first_ids(features->ids), "minimum", (double)min_value, "mean", sum / (double)value_count,
                     "maximum", (double)max_value, "origin", kd_origin_to_json(&features->origin));
    kd_features_free(features);
    return KD_OK;
}

static kd_status describe_brain_image(json_t **out, const char *path, kd_error *error) {
    [[gnu::cleanup(kd_brain_image_close)]] kd_brain_image image = {};
    KD_CHECK(kd_brain_image_open(&image, path, error));
    float *map = KD_NEW(&image.arena, float, image.location_count);
    KD_CHECK(KD_ALLOCATED(map, error));
    while (image.read_count < image.map_count)
        KD_CHECK(kd_brain_image_read(map, &image, error));
    *out = json_pack("{s:s, s:o, s:o}", "kind", "brain image", "maps", kd_json_from_count(image.map_count), "locations",
                     kd_json_from_count(image.location_count));
    return KD_OK;
}

static kd_status describe_tasks(json_t **out, const char *path, kd_error *error) {
    kd_tasks *tasks;
    KD_CHECK(kd_tasks_load(&tasks, path, nullptr, error));
    const kd_sparse *matrix = &tasks->matrix;
    size_t entry_count = matrix->starts[matrix->row_count], active_latent_count = 0, frequent_latent_count = 0,
           *positive_counts = KD_NEW(&tasks->arena, size_t, matrix->column_count);
    for (size_t entry = 0; positive_counts && entry < entry_count; entry++) {
        size_t positive_count = ++positive_counts[matrix->indices[entry]];
        active_latent_count += positive_count == 1;
        frequent_latent_count += positive_count == 120;
    }
    if (positive_counts)
        *out = json_pack("{s:s, s:o, s:o, s:o, s:f, s:o, s:o}", "kind", "tasks", "rows",
                         kd_json_from_count(matrix->row_count), "latents", kd_json_from_count(matrix->column_count),
                         "first_ids", list_first_ids(tasks->ids), "active_per_image",
                         (double)entry_count / (double)matrix->row_count, "latents_ever_active",
                         kd_json_from_count(active_latent_count), "latents_with_120_positives",
                         kd_json_from_count(frequent_latent_count));
    kd_tasks_free(tasks);
    return KD_OK;
}

static kd_status check_weights(const char *path, const char *kind, kd_error *error) {
    kd_status status = KD_OK;
    kd_model *model = nullptr;
    kd_sae *sae = nullptr;
    if (strcmp(kind, KD_MODEL_KIND) == 0)
        status = kd_model_load(&model, path, error);
    if (strcmp(kind, KD_SAE_KIND) == 0)
        status = kd_sae_load(&sae, path, &(kd_context){}, error);
    kd_model_free(model);
    kd_sae_free(sae);
    return status;
}

static const char *detect_tensor_kind(const kd_tensors *tensors) {
    const char *recorded_kind = kd_tensors_get_kind(tensors);
    if (recorded_kind)
        return recorded_kind;
    if (kd_tensors_find(tensors, "W_enc"))
        return KD_SAE_KIND;
    return kd_tensors_find(tensors, "head_binary.weight") ? KD_MODEL_KIND : "tensors";
}

static kd_status describe_tensors(json_t **out, const char *path, kd_error *error) {
    kd_status status;
    kd_tensors *tensors = nullptr;
    json_t *shapes = json_object();
    KD_TRY(strcmp(path, KD_BUNDLED_MODEL) == 0 ? kd_tensors_view(&tensors, kd_get_bundled_model(), path, nullptr, error)
                                               : kd_tensors_load(&tensors, path, nullptr, error));
    const char *kind = detect_tensor_kind(tensors);
    KD_TRY(check_weights(path, kind, error));
    const kd_ids *names = kd_tensors_get_names(tensors);
    for (size_t i = 0; i < kd_ids_count(names); i++) {
        json_t *shape = json_string(kd_shape_format(kd_tensors_find(tensors, kd_ids_get(names, i))->shape).text);
        KD_TRY(KD_ALLOCATED(json_object_set_new(shapes, kd_ids_get(names, i), shape) == 0, error));
    }
    *out = json_pack("{s:s}", "kind", kind);
    KD_TRY(KD_ALLOCATED(json_object_update(*out, kd_tensors_get_record(tensors)) == 0 &&
                            json_object_set_new(*out, "kind", json_string(kind)) == 0,
                        error));
    KD_TRY(KD_ALLOCATED(json_object_set(*out, "tensors", shapes) == 0, error));
done:
    json_decref(shapes);
    kd_tensors_free(tensors);
    return status;
}

static kd_status describe_ids(json_t **out, const char *path, kd_error *error) {
    kd_ids *ids;
    KD_CHECK(kd_ids_load(&ids, path, error));
    *out = json_pack("{s:s, s:o, s:o}", "kind", "ids", "count", kd_json_from_count(kd_ids_count(ids)), "first_ids",
                     list_first_ids(ids));
    kd_ids_free(ids);
    return KD_OK;
}

static kd_status describe_triplets(json_t **out, const char *path, kd_error *error) {
    kd_triplets triplets;
    kd_eval defaults = {};
    kd_status status = kd_triplets_load(&triplets, &(kd_input){.name = path}, &kd_odd_one_out_layout, nullptr,
                                        &defaults, &(kd_context){}, error);
    if (status == KD_OK)
        *out = json_pack("{s:s, s:o, s:o, s:o, s:o, s:s, s:o}", "kind", "triplets", "trials",
                         kd_json_from_count(triplets.trial_count), "unanswered_trials",
                         kd_json_from_count(triplets.unanswered_count), "participants",
                         kd_json_from_count(kd_ids_count(triplets.participants)), "images",
                         kd_json_from_count(kd_ids_count(triplets.stimuli.images)), "images_given_as",
                         triplets.stimuli.is_numbered ? "numbers" : "names", "first_images",
                         list_first_ids(triplets.stimuli.images));
    kd_triplets_free(&triplets);
    return status;
}

/* Describes any other table by its columns. */
static kd_status describe_table(json_t **out, const char *path, kd_error *error) {
    kd_coded_table table;
    const kd_column_request request = {.names = "subject_id;participant_id;participant;subject;subj;sub;worker_id;"
                                                "worker;pid;image;stimulus;category;condition;voxel;voxel_id;roi"};
    kd_status status = kd_coded_table_load(&table, &(kd_input){.name = path}, &request, 1, true, error);
    json_t *names = json_array();
    for (size_t column = 0; !status && column < table.column_count; column++)
        names = kd_json_append(names, kd_json_from_text(table.columns[column].name));
    *out = json_pack("{s:s, s:o, s:o}", "kind", "table", "rows", kd_json_from_count(table.row_count), "columns", names);
    kd_coded_table_free(&table);
    return status;
}

static kd_status describe_rdms(json_t **out, const char *path, kd_error *error) {
    [[gnu::cleanup(kd_rdm_file_close)]] kd_rdm_file file = {};
    kd_input input = {.name = path};
    size_t participant_count = 0;
    KD_CHECK(kd_rdm_file_open(&file, &input, nullptr, 0, error));
    for (size_t i = 0; i < file.reader.series_length; i++) {
        KD_CHECK(kd_rdm_file_load_stack(&file, i, error));
        participant_count += file.stack.participant_count;
    }
    if (file.reader.array.shape.rank != 3 && !(file.reader.array_name && file.reader.ids && file.stack.is_condensed) &&
        file.reader.series_length == 1)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: only the shape suggests RDMs", path);
    *out =
        json_pack("{s:s, s:o, s:o, s:o}", "kind", "rdms", "participants", kd_json_from_count(participant_count),
                  "images", kd_json_from_count(file.stack.image_count), "first_ids", list_first_ids(file.reader.ids));
    return KD_OK;
}

/* If the arrays are neither features nor RDMs, the error is that for features. */
static kd_status describe_arrays(json_t **out, const char *path, kd_error *error) {
    kd_status status = describe_features(out, path, error);
    if (status != KD_ERROR_INPUT)
        return status;
    kd_error rdm_error;
    status = describe_rdms(out, path, &rdm_error);
    if (status != KD_OK && status != KD_ERROR_INPUT)
        kd_error_copy(error, &rdm_error);
    return status;
}

/* If the pickle holds neither arrays nor triplets, the error is that for triplets. */
static kd_status describe_pickle(json_t **out, const char *path, kd_error *error) {
    kd_status status = describe_arrays(out, path, error);
    return status == KD_ERROR_INPUT ? describe_triplets(out, path, error) : status;
}

static kd_status describe_image(json_t **out, const char *path, kd_error *error) {
    kd_bitmap bitmap;
    KD_CHECK(kd_bitmap_load(&bitmap, path, false, error));
    *out = json_pack("{s:s, s:o, s:o}", "kind", "image", "width", kd_json_from_count(bitmap.width), "height",
                     kd_json_from_count(bitmap.height));
    free(bitmap.pixels);
    return KD_OK;
}

static kd_status describe_directory(json_t **out, const char *path, kd_error *error) {
    kd_images *images;
    KD_CHECK(kd_images_find(&images, &path, 1, false, &(kd_context){}, error));
    *out = json_pack("{s:s, s:o, s:o, s:o, s:o}", "kind", "images", "count", kd_json_from_count(images->file_count),
                     "first_id", kd_json_from_text(images->files->id), "hidden_files",
                     kd_json_from_count(images->hidden_file_count), "other_files",
                     kd_json_from_count(images->other_file_count));
    kd_images_free(images);
    return KD_OK;
}

static bool contains_tasks(kd_string_view contents, const char *path) {
    kd_npz *npz = nullptr;
    kd_hdf5 *hdf5 = nullptr;
    kd_array array;
    bool has_tasks = kd_starts_with(contents, KD_HDF5_MAGIC)
                         ? !kd_hdf5_open(&hdf5, path, nullptr) && kd_hdf5_describe(&array, hdf5, "0/indices")
                         : !kd_npz_open(&npz, path, nullptr) && kd_npz_is_sparse(npz);
    kd_hdf5_close(hdf5);
    kd_npz_close(npz);
    return has_tasks;
}

typedef kd_status describe_function(json_t **out, const char *path, kd_error *error);

static bool contains_any(const char *text, const char *const *words) {
    for (; *words; words++)
        if (strcasestr(text, *words))
            return true;
    return false;
}

/* Blanks the lines that end in a number, which are data and may hold ids such as "image3". It also blanks a last line
 * that `is_truncated`, unless that is the first. */
static void blank_data_lines(char *text, bool is_truncated) {
    for (char *line = text; *line;) {
        size_t length = strcspn(line, "\r\n"), cell_start = length;
        while (cell_start > 0 && !strchr("\t,; ", line[cell_start - 1]))
            cell_start--;
        char last_cell[64];
        double value;
        snprintf(last_cell, sizeof last_cell, "%.*s", (int)(length - cell_start), line + cell_start);
        bool is_cut_off = is_truncated && line != text && line[length] == '\0';
        if (is_cut_off || kd_parse_number(&value, last_cell))
            memset(line, ' ', length);
        line += length + (line[length] != '\0');
    }
}

/* Classifies text by its first bytes: as a single column of ids, as a table with a known header, or else as numbers. */
static describe_function *detect_text_format(kd_string_view contents, const char *path) {
    constexpr size_t PREFIX_LENGTH = 4096;
    static const char *const triplet_columns[] = {"image3", "img3",    "item3",   "stimulus3",
                                                  "stim3",  "image 3", "image_3", nullptr};
    static const char *const table_columns[] = {"participant", "subject", "voxel", "category,", nullptr};
    char prefix[PREFIX_LENGTH + 1] = "";
    memcpy(prefix, contents.start, kd_min(contents.length, PREFIX_LENGTH));
    size_t line_length = strcspn(prefix, "\r\n");
    double value;
    char first_word[64];
    snprintf(first_word, sizeof first_word, "%.*s", (int)strcspn(prefix, " \r\n"), prefix);
    bool has_columns = strcspn(prefix, "\t,;") < line_length ||
                       (strlen(first_word) < line_length && kd_parse_number(&value, first_word));
    if (kd_ends_with(path, ".ids.txt") || (kd_ends_with(path, ".txt") && !has_columns))
        return describe_ids;
    blank_data_lines(prefix, contents.length > PREFIX_LENGTH);
    if (contains_any(prefix, triplet_columns))
        return describe_triplets;
    return contains_any(prefix, table_columns) ? describe_table : describe_features;
}

/* Uses the file name as well as the contents, so that a corrupt file gets the error message of its intended format. */
static describe_function *detect_file_format(kd_string_view contents, const char *path) {
    if (kd_is_torch(contents) || kd_is_safetensors(contents) || kd_ends_with(path, ".safetensors"))
        return describe_tensors;
    if (kd_starts_with(contents, "\x80")) /* a pickle */
        return describe_pickle;
    bool is_binary = memchr(contents.start, '\0', kd_min(contents.length, 256)) || kd_ends_with(path, ".npy");
    if (!is_binary)
        return detect_text_format(contents, path);
    return contains_tasks(contents, path) ? describe_tasks : describe_arrays;
}

static kd_status describe_path(json_t **out, const char *path, kd_error *error) {
    if (strcmp(path, KD_BUNDLED_MODEL) == 0)
        return describe_tensors(out, path, error);
    if (kd_get_brain_extension_length(path) > 0)
        return describe_brain_image(out, path, error);
    if (kd_holds_images(path))
        return kd_is_directory(path) ? describe_directory(out, path, error) : describe_image(out, path, error);
    if (!kd_file_exists(path)) /* it may be FILE:ARRAY */
        return describe_arrays(out, path, error);
    kd_string_view contents = {};
    KD_CHECK(kd_file_map(&contents, path, error));
    describe_function *describe = detect_file_format(contents, path);
    kd_file_unmap(contents);
    return describe(out, path, error);
}

kd_status kd_describe_file(char **json, const char *path, kd_error *error) {
    json_t *description = nullptr;
    kd_status status = describe_path(&description, path, error);
    if (status == KD_OK)
        return kd_json_dump(json, description, error);
    json_decref(description);
    return status;
}
