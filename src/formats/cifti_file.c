/* CIFTI-2: a matrix in a NIfTI-2 file, with an XML extension that describes its two axes. */
#include "formats/brain_image.h"
#include "formats/file.h"

#include <math.h>

/* The standard lists 32 structures, and each may have a surface and a volume. */
static constexpr size_t MAX_STRUCTURE_COUNT = 128;

typedef struct volume_grid {
    double dimensions[3], affine[16];
} volume_grid;

static bool is_index_below(double value, double limit) {
    return value >= 0 && value < limit && value == floor(value);
}

/* Returns the voxel count of the grid, or 0 if `volume` is absent or invalid. */
static size_t parse_grid(volume_grid *out, const kd_xml_element *volume) {
    if (!kd_xml_parse_numbers(out->dimensions, 3, kd_xml_get_attribute(volume, "VolumeDimensions")) ||
        !kd_xml_parse_numbers(out->affine, 16,
                              kd_xml_get_child_text(volume, "TransformationMatrixVoxelIndicesIJKtoXYZ")))
        return 0;
    double voxel_count = out->dimensions[0] * out->dimensions[1] * out->dimensions[2];
    return is_index_below(voxel_count, INT32_MAX) ? (size_t)voxel_count : 0;
}

/* Sets structure->indices from `text`, which has `rank` coordinates within `dimensions` for each location. Returns
 * false if the text is invalid, or when out of memory. */
static bool parse_indices(kd_brain_structure *structure, kd_arena *arena, const char *text, const double *dimensions,
                          size_t rank) {
    size_t coordinate_count = structure->location_count * rank;
    if (coordinate_count > strlen(text))
        return false;
    double *coordinates = KD_NEW(arena, double, coordinate_count);
    uint32_t *indices = KD_NEW(arena, uint32_t, structure->location_count);
    if (arena->has_failed || !kd_xml_parse_numbers(coordinates, coordinate_count, text))
        return false;
    for (size_t i = coordinate_count; i-- > 0;) {
        if (!is_index_below(dimensions[i % rank], INT32_MAX) || !is_index_below(coordinates[i], dimensions[i % rank]))
            return false;
        indices[i / rank] = indices[i / rank] * (uint32_t)dimensions[i % rank] + (uint32_t)coordinates[i];
    }
    structure->indices = indices;
    return true;
}

static bool parse_structure(kd_brain_structure *out, kd_arena *arena, const kd_xml_element *model) {
    static const char prefix[] = "CIFTI_STRUCTURE_";
    const char *name = kd_xml_get_attribute(model, "BrainStructure");
    out->name = kd_starts_with(kd_view_string(name), prefix) ? name + strlen(prefix) : name;
    if (!kd_parse_index(&out->first_location, kd_xml_get_attribute(model, "IndexOffset")) ||
        !kd_parse_index(&out->location_count, kd_xml_get_attribute(model, "IndexCount")))
        return false;
    if (kd_xml_has_attribute_value(model, "ModelType", "CIFTI_MODEL_TYPE_SURFACE"))
        return kd_parse_index(&out->mesh_size, kd_xml_get_attribute(model, "SurfaceNumberOfVertices")) &&
               parse_indices(out, arena, kd_xml_get_child_text(model, "VertexIndices"),
                             &(double){(double)out->mesh_size}, 1);
    volume_grid *grid = KD_NEW(arena, volume_grid, 1);
    if (!grid)
        return false;
    out->mesh_size = parse_grid(grid, kd_xml_find_child(model->parent, "Volume"));
    out->affine = grid->affine;
    return out->mesh_size > 0 &&
           parse_indices(out, arena, kd_xml_get_child_text(model, "VoxelIndicesIJK"), grid->dimensions, 3);
}

static bool parse_structures(kd_brain_image *image, const kd_xml_element *axis) {
    size_t location_count = 0;
    image->structures = KD_NEW(&image->arena, kd_brain_structure, MAX_STRUCTURE_COUNT);
    if (!image->structures || kd_xml_count_children(axis, "BrainModel") > MAX_STRUCTURE_COUNT)
        return false;
    KD_EACH_XML_CHILD (model, axis, "BrainModel") {
        kd_brain_structure *structure = &image->structures[image->structure_count++];
        if (!parse_structure(structure, &image->arena, model) ||
            structure->first_location + structure->location_count > image->location_count)
            return false;
        location_count += structure->location_count;
    }
    return location_count == image->location_count;
}

static bool parse_parcels(kd_brain_image *image, const kd_xml_element *axis) {
    if (kd_xml_count_children(axis, "Parcel") != image->location_count)
        return false;
    const char **name = image->parcel_names = KD_NEW(&image->arena, const char *, image->location_count);
    KD_EACH_XML_CHILD (parcel, name ? axis : nullptr, "Parcel")
        *name++ = kd_xml_get_attribute(parcel, "Name");
    return true;
}

static bool parse_maps(kd_brain_image *image, const kd_xml_element *axis) {
    size_t name_count = kd_xml_count_children(axis, "NamedMap");
    if (name_count != image->map_count)
        return name_count == 0;
    const char **name = image->map_names = KD_NEW(&image->arena, const char *, name_count);
    KD_EACH_XML_CHILD (map, name ? axis : nullptr, "NamedMap")
        *name++ = kd_xml_get_child_text(map, "MapName");
    image->label_table = kd_xml_find_child(kd_xml_find_child(axis, "NamedMap"), "LabelTable");
    return true;
}

static bool is_spatial(const kd_xml_element *axis) {
    return kd_xml_find_child(axis, "BrainModel") || kd_xml_find_child(axis, "Parcel");
}

kd_status kd_cifti_parse(kd_brain_image *image, const kd_nifti *container, kd_error *error) {
    const kd_xml_element *root, *axes[2] = {};
    KD_CHECK(kd_xml_parse(&root, &image->arena, kd_nifti_get_cifti_xml(container), image->path, error));
    if (*kd_xml_get_attribute(root, "Version") != '2')
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: only CIFTI-2 is read; convert it with `wb_command -file-convert`",
                       image->path);
    KD_EACH_XML_CHILD (axis, kd_xml_find_child(root, "Matrix"), "MatrixIndicesMap")
        for (size_t i = 0; i < 2; i++)
            if (strchr(kd_xml_get_attribute(axis, "AppliesToMatrixDimension"), "01"[i]))
                axes[i] = axis;
    if (is_spatial(axes[0]) == is_spatial(axes[1]))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: exactly one axis of the CIFTI matrix must have locations, as in .dscalar.nii and "
                       ".dtseries.nii; this may be a connectivity matrix",
                       image->path);
    KD_CHECK(kd_nifti_view_cifti_matrix(&image->values, &image->arena, container, image->contents, error));
    size_t spatial_axis = is_spatial(axes[1]);
    image->map_count = image->values.shape.dimensions[!spatial_axis];
    image->location_count = image->values.shape.dimensions[spatial_axis];
    image->values.shape = (kd_shape){2, {image->map_count, image->location_count}};
    image->values.is_column_major = spatial_axis == 1;
    bool has_parcels = kd_xml_find_child(axes[spatial_axis], "Parcel") != nullptr;
    bool is_valid = (has_parcels ? parse_parcels : parse_structures)(image, axes[spatial_axis]) &&
                    parse_maps(image, axes[!spatial_axis]);
    KD_CHECK(KD_ARENA_STATUS(&image->arena, error));
    return is_valid ? KD_OK
                    : KD_FAIL(error, KD_ERROR_INPUT, "%s: the CIFTI header does not describe the matrix of shape %s",
                              image->path, kd_shape_format(image->values.shape).text);
}
