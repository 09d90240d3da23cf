/* The mask, the ROI images, and the selection of ROIs. */
#include "data/fmri_tables.h"

#include <math.h>
#include <strings.h>

kd_status kd_fmri_add_roi(kd_voxel_list **list, kd_fmri_data *data, const char *name, size_t capacity,
                          kd_error *error) {
    if (data->roi_count == KD_MAX_ROI_COUNT)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: past the limit of %zu ROIs", data->sources->participant,
                       KD_MAX_ROI_COUNT);
    for (size_t i = 0; i < data->roi_count; i++)
        if (strcmp(data->rois[i].name, name) == 0)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: two ROIs are named \"%s\"; rename one",
                           data->sources->participant, name);
    kd_roi *roi = &data->rois[data->roi_count++];
    *roi = (kd_roi){kd_arena_format(&data->arena, "%s", name), {{KD_NEW(&data->arena, uint32_t, capacity), 0}}};
    *list = roi->hemispheres;
    return KD_ARENA_STATUS(&data->arena, error);
}

/* Opens `image`, and reads its integer labels into labels: [stored_voxel_count]. The background is 0: the voxels whose
 * value is 0, negative or NaN, and those that the image lacks. */
static kd_status read_labels(float *labels, kd_brain_image *image, const kd_fmri_data *data, const char *path,
                             kd_error *error) {
    KD_CHECK(kd_brain_image_open(image, path, error));
    if (image->map_count != 1)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: a mask or an ROI is one volume or map, not %zu", path,
                       image->map_count);
    float *values = KD_NEW(&image->arena, float, data->space.location_count);
    KD_CHECK(KD_ALLOCATED(values, error));
    KD_CHECK(kd_brain_image_read_onto(values, image, &data->space, error));
    for (size_t i = 0; i < data->space.location_count; i++)
        if (fabsf(values[i] - roundf(values[i])) > 0.01F || fabsf(values[i]) > 0x1p24F)
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: it holds %g, and a mask or an ROI holds whole numbers; threshold it first", path,
                           (double)values[i]);
    for (size_t voxel = 0; voxel < data->stored_voxel_count; voxel++)
        labels[voxel] = fmaxf(roundf(values[data->grid_indices[voxel]]), 0);
    return KD_OK;
}

/* Returns the smallest label that is above `previous_label`, or infinity. */
static float find_next_label(const kd_fmri_data *data, const float *labels, float previous_label) {
    float next_label = INFINITY;
    for (size_t voxel = 0; voxel < data->stored_voxel_count; voxel++)
        if (labels[voxel] > previous_label)
            next_label = fminf(next_label, labels[voxel]);
    return next_label;
}

/* An atlas, which has several labels, gives an ROI for each. `labels` is scratch. */
static kd_status add_image_rois(kd_fmri_data *data, kd_string_view name, const char *path, float *labels,
                                kd_error *error) {
    [[gnu::cleanup(kd_brain_image_close)]] kd_brain_image image = {};
    KD_CHECK(read_labels(labels, &image, data, path, error));
    float label = find_next_label(data, labels, 0);
    if (isinf(label))
        return KD_FAIL(error, KD_ERROR_INPUT, "the image of ROI \"%.*s\" marks no voxel", (int)name.length, name.start);
    bool is_atlas = !isinf(find_next_label(data, labels, label));
    while (!isinf(label)) {
        size_t voxel_count = 0;
        for (size_t voxel = 0; voxel < data->stored_voxel_count; voxel++)
            voxel_count += labels[voxel] == label;
        char default_name[KD_ROI_NAME_SIZE];
        snprintf(default_name, sizeof default_name, is_atlas ? "%.*s %.0f" : "%.*s", (int)name.length, name.start,
                 (double)label);
        const char *label_name = is_atlas ? kd_brain_image_find_label(&image, label) : nullptr;
        kd_voxel_list *list;
        KD_CHECK(kd_fmri_add_roi(&list, data, label_name ? label_name : default_name, voxel_count, error));
        for (uint32_t voxel = 0; voxel < data->stored_voxel_count; voxel++)
            if (labels[voxel] == label)
                list->voxels[list->voxel_count++] = voxel;
        label = find_next_label(data, labels, label);
    }
    return KD_OK;
}

/* Splits NAME=FILE, or takes the name from the file's. Returns false if `argument` is no brain image. */
static bool parse_roi_image(kd_string_view *name, const char **path, const char *argument) {
    size_t extension_length = kd_get_brain_extension_length(argument);
    if (extension_length == 0)
        return false;
    const char *separator = kd_file_exists(argument) ? nullptr : strchr(argument, '=');
    const char *file_name = argument + kd_get_directory_length(argument);
    *path = separator ? separator + 1 : argument;
    *name = separator ? (kd_string_view){argument, (size_t)(separator - argument)}
                      : (kd_string_view){file_name, strlen(file_name) - extension_length};
    return true;
}

/* An ROI's name may be given with one image, or with one for each participant. Sets *path to this participant's if
 * argument `index` is the first image with its name, and otherwise to NULL. */
static kd_status select_roi_image(kd_string_view *name, const char **path, kd_fmri_data *data, kd_input_list arguments,
                                  size_t index, kd_error *error) {
    *path = nullptr;
    kd_input *images = KD_NEW(&data->arena, kd_input, arguments.count);
    KD_CHECK(KD_ALLOCATED(images, error));
    if (!parse_roi_image(name, &images->name, arguments.inputs[index].name))
        return KD_OK;
    size_t image_count = 0;
    for (size_t i = 0; i < arguments.count; i++) {
        kd_string_view other_name;
        if (!parse_roi_image(&other_name, &images[image_count].name, arguments.inputs[i].name) ||
            !kd_are_strings_equal(*name, other_name))
            continue;
        if (i < index)
            return KD_OK;
        image_count++;
    }
    const kd_input *image;
    if (kd_select_participant_input(&image, (kd_input_list){images, image_count}, data->sources, error))
        return kd_error_prepend(error, "an ROI's image"), KD_ERROR_OPTION;
    *path = kd_get_input_path(image);
    return KD_OK;
}

kd_status kd_fmri_find_reference_image(const char **path, kd_fmri_data *data, const kd_fmri_options *options,
                                       kd_error *error) {
    *path = data->sources->mask ? data->sources->mask->name : nullptr;
    for (size_t i = 0; !*path && i < options->rois.count; i++)
        KD_CHECK(select_roi_image(&(kd_string_view){}, path, data, options->rois, i, error));
    return KD_OK;
}

/* Returns `name` without its prefix or suffix for one hemisphere, or NULL if it has none. `buffer` may back it. */
static const char *strip_hemisphere(char buffer[static KD_ROI_NAME_SIZE], const char *name, bool is_right) {
    static const char *const affixes[2][4] = {{"left", "lh", "l", nullptr}, {"right", "rh", "r", nullptr}};
    static const char separators[] = "_-. ";
    size_t length = strlen(name);
    for (const char *const *affix = affixes[is_right]; *affix; affix++) {
        size_t affix_length = strlen(*affix);
        if (length > affix_length + 1 && kd_ends_with(name, *affix) &&
            strchr(separators, name[length - affix_length - 1])) {
            snprintf(buffer, KD_ROI_NAME_SIZE, "%.*s", (int)(length - affix_length - 1), name);
            return buffer;
        }
        if (length <= affix_length || strncasecmp(name, *affix, affix_length) != 0)
            continue;
        /* Without a separator only a lowercase prefix counts: lFFA has one, and LOC does not. */
        const char *rest = name + affix_length;
        if (strchr(separators, *rest) || (*name >= 'a' && *rest < 'a'))
            return rest + strspn(rest, separators);
    }
    return nullptr;
}

/* Merges each left ROI with its right counterpart, whose name becomes NULL. */
static void merge_hemispheres(kd_fmri_data *data) {
    kd_roi *end = data->rois + data->roi_count;
    for (kd_roi *left = data->rois; left < end; left++) {
        char left_buffer[KD_ROI_NAME_SIZE], right_buffer[KD_ROI_NAME_SIZE];
        const char *region = left->name ? strip_hemisphere(left_buffer, left->name, false) : nullptr;
        for (kd_roi *right = data->rois; region && right < end; right++) {
            bool is_unmerged = right->name && right->hemispheres[1].voxel_count == 0;
            const char *right_region = is_unmerged ? strip_hemisphere(right_buffer, right->name, true) : nullptr;
            if (!right_region || strcmp(region, right_region) != 0)
                continue;
            *left =
                (kd_roi){kd_arena_format(&data->arena, "%s", region), {left->hemispheres[0], right->hemispheres[0]}};
            right->name = nullptr;
            break;
        }
    }
}

/* Sets is_selected for the ROIs that `pattern` names. It ignores letter case, and may end in the wildcard '*'. */
static kd_status match_rois(bool *is_selected, const kd_fmri_data *data, kd_string_view pattern, kd_error *error) {
    bool has_match = false, is_prefix = pattern.length > 0 && pattern.start[pattern.length - 1] == '*';
    for (size_t i = 0; i < data->roi_count; i++) {
        const char *name = data->rois[i].name;
        if (name && strncasecmp(name, pattern.start, pattern.length - is_prefix) == 0 &&
            (is_prefix || name[pattern.length] == '\0'))
            is_selected[i] = has_match = true;
    }
    if (has_match)
        return KD_OK;
    kd_error_set(error, "%s: there is no ROI \"%.*s\". There are:", data->sources->participant, (int)pattern.length,
                 pattern.start);
    for (size_t i = 0; i < data->roi_count; i++)
        if (data->rois[i].name)
            kd_error_append(error, " %s,", data->rois[i].name);
    kd_error_append(error, data->roi_count ? " and no others" : " none");
    return KD_ERROR_INPUT;
}

/* Sets is_selected for the ROIs that `arguments` name, and *has_selection if they name any. */
static kd_status match_roi_names(bool *is_selected, bool *has_selection, const kd_fmri_data *data,
                                 kd_input_list arguments, kd_error *error) {
    for (size_t i = 0; i < arguments.count; i++) {
        const char *argument = arguments.inputs[i].name;
        kd_string_view rest = kd_view_string(kd_get_brain_extension_length(argument) > 0 ? "" : argument);
        while (rest.length > 0) {
            kd_string_view pattern = kd_take_line(&rest, ',');
            pattern.length -= pattern.start[pattern.length - 1] == ',';
            KD_CHECK(match_rois(is_selected, data, pattern, error));
            *has_selection = true;
        }
    }
    return KD_OK;
}

/* Keeps the ROIs that the options select, and only their voxels. By default it keeps all but THINGS-fMRI's 180 parcels
 * of Glasser's atlas, which would dominate the correction for multiple tests. The ROIs from `first_image_roi` on come
 * from images. */
static kd_status select_rois(kd_fmri_data *data, const kd_fmri_options *options, size_t first_image_roi,
                             kd_error *error) {
    bool *is_selected = KD_NEW(&data->arena, bool, data->roi_count), has_selection = false;
    bool *is_inside = KD_NEW(&data->arena, bool, data->stored_voxel_count);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    KD_CHECK(match_roi_names(is_selected, &has_selection, data, options->rois, error));
    if (options->pools_rois && !has_selection)
        for (size_t i = first_image_roi; i < data->roi_count; i++)
            is_selected[i] = has_selection = true;
    size_t kept_count = 0;
    for (size_t i = 0; i < data->roi_count; i++) {
        kd_roi roi = data->rois[i];
        if (!roi.name || (has_selection ? !is_selected[i] : kd_starts_with(kd_view_string(roi.name), "glasser-")))
            continue;
        data->rois[kept_count++] = roi;
        for (const kd_voxel_list *list = roi.hemispheres; list < roi.hemispheres + 2; list++)
            for (size_t j = 0; j < list->voxel_count; j++)
                is_inside[list->voxels[j]] = true;
    }
    data->roi_count = kept_count;
    for (size_t voxel = 0; has_selection && voxel < data->stored_voxel_count; voxel++)
        if (!is_inside[voxel])
            data->kept_indices[voxel] = KD_NONE;
    return KD_OK;
}

kd_status kd_fmri_select_voxels(kd_fmri_data *data, const kd_fmri_options *options, kd_result *result,
                                kd_error *error) {
    size_t first_image_roi = data->roi_count;
    float *labels = KD_NEW(&data->arena, float, data->stored_voxel_count);
    KD_CHECK(KD_ALLOCATED(labels, error));
    for (size_t i = 0; i < options->rois.count; i++) {
        kd_string_view name;
        const char *path;
        KD_CHECK(select_roi_image(&name, &path, data, options->rois, i, error));
        if (path)
            KD_CHECK(add_image_rois(data, name, path, labels, error));
    }
    merge_hemispheres(data);
    KD_CHECK(select_rois(data, options, first_image_roi, error));
    if (options->pools_rois && options->rois.count > 0 && data->roi_count > 1 && data->sources->index == 0)
        kd_result_add_note(result, "Voxels: each RDM pools %zu ROIs, from %s to %s.", data->roi_count,
                           data->rois[0].name, data->rois[data->roi_count - 1].name);
    if (!data->sources->mask)
        return KD_OK;
    [[gnu::cleanup(kd_brain_image_close)]] kd_brain_image mask = {};
    KD_CHECK(read_labels(labels, &mask, data, data->sources->mask->name, error));
    for (size_t voxel = 0; voxel < data->stored_voxel_count; voxel++)
        if (labels[voxel] == 0)
            data->kept_indices[voxel] = KD_NONE;
    return KD_OK;
}
