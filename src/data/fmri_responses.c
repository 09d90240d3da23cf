#include "data/fmri_responses.h"

#include "core/context.h"
#include "core/natural_order.h"

#include <math.h>

static kd_shape remove_unit_axes(kd_shape shape) {
    kd_shape out = {};
    for (size_t axis = 0; axis < shape.rank; axis++)
        if (shape.dimensions[axis] != 1)
            out.dimensions[out.rank++] = shape.dimensions[axis];
    return out;
}

static kd_shape reverse_axes(kd_shape shape) {
    kd_shape out = {.rank = shape.rank};
    for (size_t axis = 0; axis < shape.rank; axis++)
        out.dimensions[axis] = shape.dimensions[shape.rank - 1 - axis];
    return out;
}

static bool are_shapes_equal(kd_shape first, kd_shape second) {
    return first.rank == second.rank &&
           memcmp(first.dimensions, second.dimensions, first.rank * sizeof *first.dimensions) == 0;
}

/* Adds the layouts with the trials on the first and on the last axis. `first` and `last` name those axes. */
static void add_array_layouts(kd_fmri_responses *responses, kd_response_axis first, kd_response_axis last,
                              bool expects_trials_last) {
    kd_shape shape = responses->array.shape;
    responses->layout_count = shape.rank >= 2 ? 2 : 0;
    for (size_t i = 0; i < responses->layout_count; i++) {
        kd_response_layout *layout = &responses->layouts[i];
        bool is_last = expects_trials_last == (i == 0);
        *layout = (kd_response_layout){
            is_last ? last : first, is_last ? first : last, is_last, {.rank = shape.rank - 1}, false};
        memcpy(layout->voxel_shape.dimensions, shape.dimensions + !is_last, (shape.rank - 1) * sizeof(size_t));
        layout->trials.length = shape.dimensions[is_last ? shape.rank - 1 : 0];
        if (shape.rank > 2)
            layout->voxels = (kd_response_axis){};
        layout->voxels.length = kd_shape_count_elements(layout->voxel_shape);
    }
}

static kd_response_axis list_ids(kd_arena *arena, const kd_ids *ids) {
    kd_response_axis axis = {};
    if (ids)
        axis = (kd_response_axis){kd_ids_count(ids), KD_NEW(arena, const char *, kd_ids_count(ids)), false};
    for (size_t i = 0; axis.names && i < axis.length; i++)
        axis.names[i] = kd_ids_get(ids, i);
    return axis;
}

static kd_response_axis list_elements(kd_arena *arena, const kd_array *array) {
    size_t length = kd_shape_count_elements(array->shape);
    kd_response_axis axis = {length, KD_NEW(arena, const char *, length), false};
    char *buffer = KD_NEW(arena, char, array->item_size + KD_NUMBER_TEXT_SIZE);
    for (size_t i = 0; !arena->has_failed && i < length; i++) {
        kd_string_view name = kd_trim_string(kd_array_get_text(buffer, array, i));
        axis.names[i] = kd_arena_format(arena, "%.*s", (int)name.length, name.start);
    }
    return axis;
}

/* Reads the lines of the responses' ids file, if there is one. Unlike the ids of features, they may repeat. */
static kd_status read_id_file(kd_response_axis *out, kd_fmri_responses *responses, kd_error *error) {
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    const char *path = kd_arena_adopt(&responses->arena, kd_ids_path(responses->reader.path));
    KD_CHECK(KD_ALLOCATED(path, error));
    if (!kd_file_exists(path))
        return KD_OK;
    kd_string_view text;
    KD_CHECK(kd_file_map(&contents, path, error));
    KD_CHECK(kd_decode_text(&text, contents, path, error));
    out->names = KD_NEW(&responses->arena, const char *, text.length / 2 + 1);
    for (char line_end = kd_detect_line_end(text); out->names && text.length > 0;) {
        kd_string_view id = kd_trim_string(kd_take_line(&text, line_end));
        if (id.length > 0)
            out->names[out->length++] = kd_arena_format(&responses->arena, "%.*s", (int)id.length, id.start);
    }
    return KD_OK;
}

static bool could_hold_trials(const kd_array *array, const void *state) {
    const kd_axis_table *trials = state;
    size_t first = array->shape.dimensions[0], last = array->shape.dimensions[array->shape.rank - 1];
    return kd_could_have_length(trials, first) || kd_could_have_length(trials, last);
}

static kd_status open_array(kd_fmri_responses *responses, const kd_fmri_sources *sources, const kd_axis_table *trials,
                            kd_error *error) {
    const kd_array_request request = {
        .names = "betas|responses|modelmd|betasmd",
        .accepts = could_hold_trials,
        .state = trials,
        .id_column_names = "trial|trial_id|trial_index|voxel|voxel_id|image|image_id|image_index|stimulus|stimulus_id",
        .allows_repeated_ids = true,
        .defers_data = true};
    const kd_array_reader *reader = &responses->reader;
    KD_CHECK(kd_array_reader_open_with(&responses->reader, &sources->responses, &request, error));
    responses->array = reader->array;
    kd_shape shape = reader->array.shape;
    kd_response_axis rows = list_ids(&responses->arena, reader->ids ? reader->ids : reader->tentative_ids);
    kd_response_axis columns = list_ids(&responses->arena, reader->column_names);
    rows.has_tentative_names = reader->tentative_ids != nullptr;
    if (reader->repeated_ids.data)
        rows = list_elements(&responses->arena, &reader->repeated_ids);
    if (!rows.names && kd_is_file_input(&sources->responses))
        KD_CHECK(read_id_file(&rows, responses, error));
    KD_CHECK(KD_ARENA_STATUS(&responses->arena, error));
    if (kd_are_names_counters(columns))
        columns = (kd_response_axis){};
    if (rows.names && shape.rank >= 2 && rows.length != shape.dimensions[0]) {
        if (columns.names || rows.length != shape.dimensions[shape.rank - 1])
            return KD_FAIL(error, KD_ERROR_INPUT, "%s has shape %s, but %zu ids", responses->name,
                           kd_shape_format(shape).text, rows.length);
        columns = rows;
        rows = (kd_response_axis){};
    }
    add_array_layouts(responses, rows, columns, reader->stored_rank > 2 || sources->has_things_layout);
    return KD_OK;
}

static void add_image_layout(kd_fmri_responses *responses, size_t trial_count, const char **trial_names) {
    size_t location_count = responses->image->location_count;
    responses->layouts[0] = (kd_response_layout){.trials = {trial_count, trial_names, false},
                                                 .voxels = {location_count, responses->image->parcel_names, false},
                                                 .voxel_shape = {1, {location_count}}};
    responses->layout_count = 1;
}

static kd_status open_image(kd_fmri_responses *responses, kd_error *error) {
    const kd_brain_image *image = responses->image;
    KD_CHECK(kd_brain_image_open(responses->image, responses->name, error));
    responses->array = image->values;
    if (!image->is_bare_matrix) {
        add_image_layout(responses, image->map_count, image->map_names);
        return KD_OK;
    }
    responses->array.shape = reverse_axes(image->values.shape); /* as the file stores it */
    responses->array.is_column_major = !image->values.is_column_major;
    add_array_layouts(responses, (kd_response_axis){}, (kd_response_axis){}, true);
    return KD_OK;
}

/* Files with one map each are named trials. Files with several are concatenated, and so must be numbered. */
static kd_status open_directory(kd_fmri_responses *responses, const kd_context *context, kd_error *error) {
    kd_beta_directory *directory = &responses->directory;
    KD_CHECK(kd_list_beta_directory(directory, &responses->arena, responses->name, error));
    if (directory->file_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the directory has no responses", responses->name);
    KD_CHECK(kd_brain_image_open(responses->image, directory->paths[0], error));
    size_t trial_count = responses->image->map_count;
    for (size_t i = 1; i < directory->file_count; i++) {
        [[gnu::cleanup(kd_brain_image_close)]] kd_brain_image image = {};
        KD_CHECK(kd_report_progress(context, (kd_progress){"listing", "files", i, directory->file_count}, error));
        KD_CHECK(kd_brain_image_open(&image, directory->paths[i], error));
        trial_count += image.map_count;
    }
    bool has_file_per_trial = trial_count == directory->file_count;
    for (size_t i = 1; !has_file_per_trial && i < directory->file_count; i++)
        if (!kd_follows_in_series(directory->names[i - 1], directory->names[i]))
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s and %s are not in one numbered series, so the order of their volumes is unknown",
                           directory->paths[i - 1], directory->paths[i]);
    add_image_layout(responses, trial_count, has_file_per_trial ? directory->names : nullptr);
    return KD_OK;
}

kd_status kd_fmri_responses_open(kd_fmri_responses *responses, kd_fmri_data *data, const kd_axis_table *trials,
                                 const kd_context *context, kd_error *error) {
    *responses = (kd_fmri_responses){.name = data->sources->responses.name};
    if (!kd_holds_brain_images(&data->sources->responses))
        return open_array(responses, data->sources, trials, error);
    responses->image = &data->space;
    return kd_is_directory(responses->name) ? open_directory(responses, context, error) : open_image(responses, error);
}

void kd_fmri_responses_close(kd_fmri_responses *responses) {
    kd_array_reader_close(&responses->reader);
    kd_arena_free(&responses->arena);
}

bool kd_fit_responses_to_space(kd_response_layout *layout, const kd_fmri_responses *responses, kd_brain_image *space) {
    if (responses->image) {
        if (responses->layout_count > 1 && !layout->has_trials_last)
            kd_brain_image_transpose(space);
        return true;
    }
    kd_shape shape = remove_unit_axes(layout->voxel_shape);
    kd_shape grid = remove_unit_axes(space->volume ? kd_nifti_get_grid_shape(space->volume)
                                                   : (kd_shape){1, {space->location_count}});

    /* HDF5 shows the array [x, y, z, trials] of MATLAB as [trials, z, y, x]. */
    layout->has_reversed_axes =
        !layout->has_trials_last && shape.rank > 1 && are_shapes_equal(reverse_axes(shape), grid);
    return layout->has_reversed_axes != are_shapes_equal(shape, grid);
}

/* Returns the index in storage order of a voxel, which is numbered as in NIfTI, with x varying fastest. */
static size_t get_voxel_offset(const kd_array *array, const kd_response_layout *layout, size_t voxel) {
    if (array->is_column_major != layout->has_reversed_axes)
        return voxel;
    kd_shape shape = layout->has_reversed_axes ? reverse_axes(layout->voxel_shape) : layout->voxel_shape;
    size_t offset = 0;
    for (size_t axis = 0; axis < shape.rank; voxel /= shape.dimensions[axis++])
        offset = offset * shape.dimensions[axis] + voxel % shape.dimensions[axis];
    return offset;
}

static void gather_voxels(float *out, const kd_array *array, const kd_response_layout *layout, const uint32_t *voxels,
                          size_t voxel_count) {
    enum { TILE_VOXEL_COUNT = 32 };
    size_t trial_count = layout->trials.length;
    bool are_trials_contiguous = layout->has_trials_last != array->is_column_major;
    size_t voxel_stride = are_trials_contiguous ? trial_count : 1;
    size_t trial_stride = are_trials_contiguous ? 1 : layout->voxels.length;
#pragma omp parallel for schedule(static)
    for (size_t first = 0; first < voxel_count; first += TILE_VOXEL_COUNT) {
        size_t offsets[TILE_VOXEL_COUNT], tile_count = kd_min(TILE_VOXEL_COUNT, voxel_count - first);
        for (size_t i = 0; i < tile_count; i++)
            offsets[i] = get_voxel_offset(array, layout, voxels[first + i]) * voxel_stride;
        for (size_t trial = 0; trial < trial_count; trial++)
            for (size_t i = 0; i < tile_count; i++)
                out[(first + i) * trial_count + trial] =
                    (float)kd_array_get_element(array, offsets[i] + trial * trial_stride);
    }
}

/* Reads the ascending voxels: [voxel_count] of an array into out: [voxel_count, trials]. */
static kd_status read_array(float *out, const kd_fmri_responses *responses, const kd_response_layout *layout,
                            const uint32_t *voxels, size_t voxel_count, kd_error *error) {
    if (responses->array.data) {
        gather_voxels(out, &responses->array, layout, voxels, voxel_count);
        return KD_OK;
    }
    if (layout->has_trials_last)
        return kd_array_reader_read_slices(out, &responses->reader, 0, voxels, voxel_count, error);
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    float *transposed = KD_NEW(&arena, float, voxel_count * layout->trials.length);
    KD_CHECK(KD_ALLOCATED(transposed, error));
    KD_CHECK(kd_array_reader_read_slices(transposed, &responses->reader, 1, voxels, voxel_count, error));
    kd_array_to_floats(out, &(kd_array){.kind = KD_FLOAT,
                                        .item_size = sizeof(float),
                                        .is_column_major = true,
                                        .shape = {2, {voxel_count, layout->trials.length}},
                                        .data = (char *)transposed});
    return KD_OK;
}

/* Reads the maps of `image` as the trials from *trial on, and advances *trial. `map` is scratch. */
static kd_status read_maps(size_t *trial, kd_fmri_data *data, kd_brain_image *image, float *map,
                           const kd_context *context, kd_error *error) {
    for (size_t i = 0; i < image->map_count; i++, ++*trial) {
        if (*trial >= data->trial_count)
            continue;
        KD_CHECK(kd_report_progress(context, (kd_progress){"reading", "volumes", *trial, data->trial_count}, error));
        KD_CHECK(image == &data->space ? kd_brain_image_read(map, image, error)
                                       : kd_brain_image_read_onto(map, image, &data->space, error));
        for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
            kd_get_voxel_responses(data, voxel)[*trial] = map[data->stored_indices[voxel]];
    }
    return KD_OK;
}

kd_status kd_fmri_responses_read(kd_fmri_data *data, kd_fmri_responses *responses, const kd_response_layout *layout,
                                 const kd_context *context, kd_error *error) {
    if (responses->array.shape.rank > 0)
        return read_array(data->responses, responses, layout, data->stored_indices, data->voxel_count, error);
    float *map = KD_NEW(&responses->arena, float, data->stored_voxel_count);
    KD_CHECK(KD_ALLOCATED(map, error));
    size_t trial = 0;
    KD_CHECK(read_maps(&trial, data, &data->space, map, context, error));
    for (size_t i = 1; i < responses->directory.file_count; i++) {
        [[gnu::cleanup(kd_brain_image_close)]] kd_brain_image image = {};
        KD_CHECK(kd_brain_image_open(&image, responses->directory.paths[i], error));
        KD_CHECK(read_maps(&trial, data, &image, map, context, error));
    }
    return trial == data->trial_count
               ? KD_OK
               : KD_FAIL(error, KD_ERROR_INPUT, "%s: the files changed while they were read", responses->name);
}

kd_status kd_measure_repeat_reliability(double *out, const kd_fmri_responses *responses,
                                        const kd_response_layout *layout, const kd_fmri_data *data, kd_error *error) {
    constexpr size_t MAX_SAMPLE_COUNT = 512;
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t trial_count = data->trial_count, voxel_count = kd_min(layout->voxels.length, MAX_SAMPLE_COUNT);
    size_t image_count = kd_ids_count(data->stimuli.images);
    *out = NAN;
    if (layout->trials.length != trial_count)
        return KD_OK;
    uint32_t *voxels = KD_NEW(&arena, uint32_t, voxel_count);
    float *values = KD_NEW(&arena, float, voxel_count *trial_count);
    double *previous_values = KD_NEW(&arena, double, image_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t i = 0; i < voxel_count; i++)
        voxels[i] = (uint32_t)(i * layout->voxels.length / voxel_count);
    KD_CHECK(read_array(values, responses, layout, voxels, voxel_count, error));
    double repeat_squares = 0, repeat_count = 0, total_squares = 0, degrees_of_freedom = 0;
    for (const float *responses_of_voxel = values; responses_of_voxel < values + voxel_count * trial_count;
         responses_of_voxel += trial_count) {
        double mean = 0, count = 0;
        for (size_t image = 0; image < image_count; image++)
            previous_values[image] = NAN;
        for (size_t trial = 0; trial < trial_count; trial++) {
            uint32_t image = data->trial_images[trial];
            double value = responses_of_voxel[trial];
            if (image == KD_NONE || !isfinite(value))
                continue;
            double deviation = value - mean;
            degrees_of_freedom += count > 0;
            mean += deviation / ++count;
            total_squares += deviation * (value - mean);
            if (!isnan(previous_values[image])) {
                repeat_squares += pow(value - previous_values[image], 2) / 2;
                repeat_count++;
            }
            previous_values[image] = value;
        }
    }
    double noise_share = repeat_squares / repeat_count / (total_squares / degrees_of_freedom);
    *out = 1 - noise_share;
    return KD_OK;
}
