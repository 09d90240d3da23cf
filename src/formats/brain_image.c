#include "formats/brain_image.h"

#include "formats/cell.h"

#include <assert.h>
#include <math.h>

size_t kd_get_brain_extension_length(const char *path) {
    static const char *const extensions[] = {".dscalar.nii",  ".dtseries.nii", ".dlabel.nii", ".pscalar.nii",
                                             ".ptseries.nii", ".func.gii",     ".shape.gii",  ".label.gii",
                                             ".nii.gz",       ".nii",          ".gii"};
    for (size_t i = 0; i < KD_LENGTH(extensions); i++)
        if (kd_ends_with(path, extensions[i]))
            return strlen(extensions[i]);
    return 0;
}

kd_status kd_brain_image_open(kd_brain_image *image, const char *path, kd_error *error) {
    *image = (kd_brain_image){.path = path};
    if (kd_ends_with(path, ".gii")) {
        KD_CHECK(kd_file_map(&image->contents, path, error));
        return kd_gifti_parse(image, error);
    }
    KD_CHECK(kd_nifti_open(&image->volume, path, error));
    if (!kd_nifti_get_cifti_xml(image->volume).start) {
        image->map_count = kd_nifti_count_volumes(image->volume);
        image->location_count = kd_nifti_count_voxels(image->volume);
        return KD_OK;
    }
    KD_CHECK(kd_file_map(&image->contents, path, error));
    KD_CHECK(kd_cifti_parse(image, image->volume, error));
    kd_nifti_close(image->volume);
    image->volume = nullptr;
    return KD_OK;
}

void kd_brain_image_close(kd_brain_image *image) {
    kd_nifti_close(image->volume);
    kd_file_unmap(image->contents);
    kd_arena_free(&image->arena);
    *image = (kd_brain_image){};
}

void kd_brain_image_transpose(kd_brain_image *image) {
    assert(image->is_bare_matrix && image->structure_count == 1);
    size_t map_count = image->location_count;
    image->location_count = image->structures->location_count = image->structures->mesh_size = image->map_count;
    image->map_count = map_count;
    image->values.shape = (kd_shape){2, {image->map_count, image->location_count}};
    image->values.is_column_major = !image->values.is_column_major;
}

kd_status kd_brain_image_read(float *out, kd_brain_image *image, kd_error *error) {
    assert(image->read_count < image->map_count);
    size_t map = image->read_count++;
    if (image->volume)
        return kd_nifti_read(out, image->volume, error);
    bool is_interleaved = image->values.is_column_major;
    size_t first = is_interleaved ? map : map * image->location_count, stride = is_interleaved ? image->map_count : 1;
    for (size_t i = 0; i < image->location_count; i++)
        out[i] = (float)kd_array_get_element(&image->values, first + i * stride);
    return KD_OK;
}

static uint64_t get_mesh_index(const kd_brain_structure *structure, size_t index) {
    return structure->indices ? structure->indices[index] : index;
}

static bool have_same_mesh(const kd_brain_structure *first, const kd_brain_structure *second) {
    bool is_equal = first->mesh_size == second->mesh_size || first->mesh_size == 0 || second->mesh_size == 0;
    for (size_t i = 0; first->affine && second->affine && i < 16; i++)
        is_equal &= fabs(first->affine[i] - second->affine[i]) < KD_AFFINE_TOLERANCE;
    return is_equal && !first->affine == !second->affine;
}

/* Orders keys by their upper halves, which hold an index in the mesh. */
static int compare_mesh_indices(const void *left, const void *right) {
    return kd_compare_uint64(&(uint64_t){*(const uint64_t *)left >> 32}, &(uint64_t){*(const uint64_t *)right >> 32});
}

/* Copies the `values` at the locations of `source` to the same vertices or voxels of `target` in `out`. */
static kd_status copy_structure(float *out, const kd_brain_structure *target, const float *values,
                                const kd_brain_structure *source, kd_error *error) {
    uint64_t *keys = kd_alloc(source->location_count, sizeof *keys);
    KD_CHECK(KD_ALLOCATED(keys, error));
    for (size_t i = 0; i < source->location_count; i++)
        keys[i] = get_mesh_index(source, i) << 32 | (source->first_location + i);
    qsort(keys, source->location_count, sizeof *keys, kd_compare_uint64);
    for (size_t i = 0; i < target->location_count; i++) {
        uint64_t key = get_mesh_index(target, i) << 32;
        const uint64_t *match = bsearch(&key, keys, source->location_count, sizeof *keys, compare_mesh_indices);
        if (match)
            out[target->first_location + i] = values[(uint32_t)*match];
    }
    free(keys);
    return KD_OK;
}

static kd_status read_onto_structures(float *out, kd_brain_image *image, const kd_brain_image *reference,
                                      kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    float *values = KD_NEW(&arena, float, image->location_count);
    KD_CHECK(KD_ALLOCATED(values, error));
    KD_CHECK(kd_brain_image_read(values, image, error));
    for (size_t i = 0; i < reference->location_count; i++)
        out[i] = NAN;
    bool has_match = false, has_one_pair = image->structure_count == 1 && reference->structure_count == 1;
    for (size_t i = 0; i < image->structure_count * reference->structure_count; i++) {
        const kd_brain_structure *source = &image->structures[i / reference->structure_count];
        const kd_brain_structure *target = &reference->structures[i % reference->structure_count];
        bool are_named = *source->name && *target->name;
        if (are_named ? !kd_match_column_name(kd_view_string(source->name), target->name) : !has_one_pair)
            continue;
        if (!have_same_mesh(source, target))
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: its mesh or grid (%zu points) is not that of %s (%zu points); resample it", image->path,
                           source->mesh_size, reference->path, target->mesh_size);
        KD_CHECK(copy_structure(out, target, values, source, error));
        has_match = true;
    }
    if (has_match)
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT, "%s (structure \"%.100s\") has no structure in common with %s (\"%.100s\")",
                   image->path, image->structures->name, reference->path, reference->structures->name);
}

static bool have_same_parcels(const kd_brain_image *image, const kd_brain_image *other) {
    bool is_equal = image->parcel_names && other->parcel_names && image->location_count == other->location_count;
    for (size_t i = 0; is_equal && i < image->location_count; i++)
        is_equal = strcmp(image->parcel_names[i], other->parcel_names[i]) == 0;
    return is_equal;
}

kd_status kd_brain_image_read_onto(float *out, kd_brain_image *image, const kd_brain_image *reference,
                                   kd_error *error) {
    if (image->structure_count > 0 && reference->structure_count > 0)
        return read_onto_structures(out, image, reference, error);
    if (image->volume && reference->volume)
        KD_CHECK(kd_nifti_check_grid(image->volume, reference->volume, error));
    else if (!have_same_parcels(image, reference))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s and %s are not on the same grid: both must be volumes, surfaces, or the same parcels",
                       image->path, reference->path);
    return kd_brain_image_read(out, image, error);
}

const char *kd_brain_image_find_label(const kd_brain_image *image, double key) {
    KD_EACH_XML_CHILD (label, image->label_table, "Label") {
        const char *text = kd_xml_get_attribute(label, "Key");
        double value;
        if (kd_parse_number(&value, *text ? text : kd_xml_get_attribute(label, "Index")) && value == key)
            return *label->text ? label->text : nullptr;
    }
    return nullptr;
}
