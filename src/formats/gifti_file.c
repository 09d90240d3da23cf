/* GIFTI: arrays over the vertices of a surface, in XML. gifticlib is not used, because it reports success for an array
 * that is too short or fails its checksum, and leaves zeros in it. */
#include "formats/brain_image.h"
#include "formats/file.h"
#include "formats/zip.h"

#include <math.h>
#include <openssl/evp.h>
#include <zlib.h>

/* The decoded contents of one DataArray. */
typedef struct data_array {
    kd_array array; /* [vertices, maps] */
    kd_arena arena;
    kd_string_view external_contents;
} data_array;

static void free_data_array(data_array *data) {
    kd_file_unmap(data->external_contents);
    kd_arena_free(&data->arena);
}

static bool parse_type(kd_array *out, const char *name) {
    int index = kd_find_choice("NIFTI_TYPE_UINT8|NIFTI_TYPE_UINT16|NIFTI_TYPE_UINT32|NIFTI_TYPE_UINT64|"
                               "NIFTI_TYPE_INT8|NIFTI_TYPE_INT16|NIFTI_TYPE_INT32|NIFTI_TYPE_INT64|"
                               "NIFTI_TYPE_FLOAT32|NIFTI_TYPE_FLOAT64",
                               kd_view_string(name));
    if (index < 0)
        return false;
    out->kind = (const kd_kind[]){KD_UNSIGNED, KD_SIGNED, KD_FLOAT}[index / 4];
    out->item_size = (size_t)(out->kind == KD_FLOAT ? 4 : 1) << index % 4;
    return true;
}

static bool describe_array(kd_array *out, const kd_xml_element *element) {
    size_t rank, *dimensions = out->shape.dimensions;
    *out = (kd_array){.is_big_endian = kd_xml_has_attribute_value(element, "Endian", "BigEndian"),
                      .is_column_major = kd_xml_has_attribute_value(element, "ArrayIndexingOrder", "ColumnMajorOrder"),
                      .shape = {2, {0, 1}}};
    return parse_type(out, kd_xml_get_attribute(element, "DataType")) &&
           kd_parse_index(&rank, kd_xml_get_attribute(element, "Dimensionality")) &&
           kd_parse_index(&dimensions[0], kd_xml_get_attribute(element, "Dim0")) &&
           (rank == 1 || (rank == 2 && kd_parse_index(&dimensions[1], kd_xml_get_attribute(element, "Dim1")))) &&
           kd_shape_count_elements(out->shape) > 0;
}

static size_t count_bytes(const kd_array *array) {
    return kd_multiply_saturating(kd_shape_count_elements(array->shape), array->item_size);
}

/* The decoders return false if the data are invalid, or when out of memory. */
static bool decode_text(data_array *data, const char *text) {
    kd_array *array = &data->array;
    size_t value_count = kd_shape_count_elements(array->shape), line_count = 1;
    double *values = value_count <= strlen(text) ? KD_NEW(&data->arena, double, value_count) : nullptr;
    for (const char *cursor = text; *cursor; cursor++)
        line_count += *cursor == '\n';
    /* nibabel writes a row on each line, whichever order the attribute declares. */
    bool is_column_major = array->is_column_major && line_count != array->shape.dimensions[0];
    *array = (kd_array){KD_FLOAT, sizeof *values, false, is_column_major, array->shape, (const char *)values};
    return values && kd_xml_parse_numbers(values, value_count, text);
}

static bool decode_base64(kd_string_view *out, kd_arena *arena, const char *text) {
    size_t length = strlen(text);
    unsigned char *bytes = length <= INT32_MAX ? KD_NEW(arena, unsigned char, length) : nullptr;
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    arena->has_failed |= !decoder;
    int byte_count = 0, final_count = 0;
    bool is_valid = bytes && decoder;
    if (is_valid) {
        EVP_DecodeInit(decoder);
        is_valid = EVP_DecodeUpdate(decoder, bytes, &byte_count, (const unsigned char *)text, (int)length) >= 0 &&
                   EVP_DecodeFinal(decoder, bytes + byte_count, &final_count) >= 0;
    }
    EVP_ENCODE_CTX_free(decoder);
    *out = (kd_string_view){(const char *)bytes, (size_t)byte_count + (size_t)final_count};
    return is_valid;
}

/* Accepts both a zlib header and a gzip header. */
static bool decompress(data_array *data, kd_string_view compressed) {
    constexpr int DETECT_HEADER = 32;
    size_t size = count_bytes(&data->array);
    if (size / KD_MAX_COMPRESSION_RATIO > compressed.length || size > UINT32_MAX)
        return false;
    z_stream stream = {.next_in = (Bytef *)compressed.start,
                       .avail_in = (uInt)compressed.length,
                       .next_out = KD_NEW(&data->arena, Bytef, size),
                       .avail_out = (uInt)size};
    data->array.data = (const char *)stream.next_out;
    int zlib_status = stream.next_out ? inflateInit2(&stream, MAX_WBITS + DETECT_HEADER) : Z_MEM_ERROR;
    if (zlib_status == Z_OK) {
        zlib_status = inflate(&stream, Z_FINISH);
        inflateEnd(&stream);
    }
    data->arena.has_failed |= zlib_status == Z_MEM_ERROR;
    return zlib_status == Z_STREAM_END && stream.avail_out == 0;
}

static bool decode_inline_data(data_array *data, const kd_xml_element *element) {
    const char *text = kd_xml_get_child_text(element, "Data");
    kd_string_view bytes;
    if (kd_xml_has_attribute_value(element, "Encoding", "ASCII"))
        return decode_text(data, text);
    if (!decode_base64(&bytes, &data->arena, text))
        return false;
    if (kd_xml_has_attribute_value(element, "Encoding", "GZipBase64Binary"))
        return decompress(data, bytes);
    data->array.data = bytes.start;
    return kd_xml_has_attribute_value(element, "Encoding", "Base64Binary") && bytes.length == count_bytes(&data->array);
}

/* The standard requires the external file to be in the directory of the GIFTI file. */
static kd_status map_external_data(data_array *data, kd_brain_image *image, const kd_xml_element *element,
                                   kd_error *error) {
    const char *name = kd_xml_get_attribute(element, "ExternalFileName");
    const char *offset_text = kd_xml_get_attribute(element, "ExternalFileOffset");
    const char *path = kd_arena_format(&image->arena, "%.*s%s", kd_get_directory_length(image->path), image->path,
                                       name + kd_get_directory_length(name));
    KD_CHECK(KD_ALLOCATED(path, error));
    if (image->external_path_count == 0 || strcmp(image->external_paths[image->external_path_count - 1], path) != 0)
        image->external_paths[image->external_path_count++] = path;
    KD_CHECK(kd_file_map(&data->external_contents, path, error));
    char *end;
    size_t offset = strtoull(offset_text, &end, 10), size = data->external_contents.length;
    if (*end || offset > size || count_bytes(&data->array) > size - offset)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the file is too short for the array that %s has at offset %.20s",
                       path, image->path, offset_text);
    data->array.data = data->external_contents.start + offset;
    return KD_OK;
}

static kd_status decode_array(data_array *data, kd_brain_image *image, const kd_xml_element *element, kd_error *error) {
    if (!describe_array(&data->array, element))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: each DataArray must have real numbers in one or two dimensions",
                       image->path);
    if (kd_xml_has_attribute_value(element, "Encoding", "ExternalFileBinary"))
        return map_external_data(data, image, element, error);
    bool is_valid = decode_inline_data(data, element);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    return is_valid ? KD_OK
                    : KD_FAIL(error, KD_ERROR_INPUT, "%s: a DataArray is corrupt, or its data do not have the shape %s",
                              image->path, kd_shape_format(data->array.shape).text);
}

static const char *find_metadata(const kd_xml_element *element, const char *name) {
    KD_EACH_XML_CHILD (entry, kd_xml_find_child(element, "MetaData"), "MD")
        if (strcmp(kd_xml_get_child_text(entry, "Name"), name) == 0)
            return kd_xml_get_child_text(entry, "Value");
    return "";
}

static bool has_maps(const kd_xml_element *element) {
    return kd_find_choice("NIFTI_INTENT_POINTSET|NIFTI_INTENT_TRIANGLE|NIFTI_INTENT_NODE_INDEX",
                          kd_view_string(kd_xml_get_attribute(element, "Intent"))) < 0;
}

/* Reads the vertex of each location in a file that covers only a part of its surface. */
static kd_status read_node_indices(kd_brain_image *image, const kd_xml_element *element, kd_error *error) {
    [[gnu::cleanup(free_data_array)]] data_array data = {};
    KD_CHECK(decode_array(&data, image, element, error));
    uint32_t *indices = KD_NEW(&image->arena, uint32_t, image->location_count);
    KD_CHECK(KD_ALLOCATED(indices, error));
    bool is_valid = kd_shape_count_elements(data.array.shape) == image->location_count;
    for (size_t i = 0; is_valid && i < image->location_count; i++) {
        double index = kd_array_get_element(&data.array, i);
        is_valid = index >= 0 && index < INT32_MAX && index == floor(index);
        indices[i] = is_valid ? (uint32_t)index : 0;
    }
    image->structures->indices = indices;
    image->structures->mesh_size = 0;
    image->is_bare_matrix = false;
    return is_valid ? KD_OK
                    : KD_FAIL(error, KD_ERROR_INPUT, "%s: the array of node indices must list %zu vertices",
                              image->path, image->location_count);
}

/* Allocates the values of `array_count` arrays with the shape of `first`. */
static kd_status allocate_values(kd_brain_image *image, const data_array *first, size_t array_count, kd_error *error) {
    image->location_count = first->array.shape.dimensions[0];
    image->map_count = kd_multiply_saturating(array_count, first->array.shape.dimensions[1]);
    image->is_bare_matrix = array_count == 1 && image->map_count > 1;
    image->values = (kd_array){KD_FLOAT, sizeof(float), .shape = {2, {image->map_count, image->location_count}}};
    size_t value_count = kd_shape_count_elements(image->values.shape);
    if (value_count / KD_MAX_COMPRESSION_RATIO > image->contents.length + array_count * first->external_contents.length)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the arrays declare more values than the file could hold",
                       image->path);
    image->values.data = (const char *)KD_NEW(&image->arena, float, value_count);
    image->map_names = image->map_count == array_count ? KD_NEW(&image->arena, const char *, array_count) : nullptr;
    return KD_ARENA_STATUS(&image->arena, error);
}

static kd_status read_maps(kd_brain_image *image, const kd_xml_element *element, size_t index, size_t array_count,
                           kd_error *error) {
    [[gnu::cleanup(free_data_array)]] data_array data = {};
    KD_CHECK(decode_array(&data, image, element, error));
    if (index == 0)
        KD_CHECK(allocate_values(image, &data, array_count, error));
    size_t map_count = image->map_count / array_count;
    kd_array *array = &data.array;
    if (array->shape.dimensions[0] != image->location_count || array->shape.dimensions[1] != map_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: DataArray %zu has shape %s, but the first has [%zu, %zu]",
                       image->path, index + 1, kd_shape_format(array->shape).text, image->location_count, map_count);
    array->shape = (kd_shape){2, {map_count, image->location_count}};
    array->is_column_major = !array->is_column_major && map_count > 1;
    kd_array_to_floats((float *)image->values.data + index * map_count * image->location_count, array);
    if (image->map_names)
        image->map_names[index] = find_metadata(element, "Name");
    return KD_OK;
}

kd_status kd_gifti_parse(kd_brain_image *image, kd_error *error) {
    const kd_xml_element *root, *node_indices = nullptr;
    KD_CHECK(kd_xml_parse(&root, &image->arena, image->contents, image->path, error));
    size_t element_count = kd_xml_count_children(root, "DataArray"), array_count = 0, index = 0, declared_count;
    const char *structure = find_metadata(root, "AnatomicalStructurePrimary");
    KD_EACH_XML_CHILD (element, root, "DataArray") {
        array_count += has_maps(element);
        structure = *structure ? structure : find_metadata(element, "AnatomicalStructurePrimary");
        if (kd_xml_has_attribute_value(element, "Intent", "NIFTI_INTENT_NODE_INDEX"))
            node_indices = element;
    }
    if (array_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: no DataArray has values at vertices; this may be a surface's mesh",
                       image->path);
    if (kd_parse_index(&declared_count, kd_xml_get_attribute(root, "NumberOfDataArrays")) &&
        declared_count != element_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: NumberOfDataArrays is %zu, but the file has %zu", image->path,
                       declared_count, element_count);
    image->external_paths = KD_NEW(&image->arena, const char *, element_count);
    image->structures = KD_NEW(&image->arena, kd_brain_structure, 1);
    KD_CHECK(KD_ARENA_STATUS(&image->arena, error));
    KD_EACH_XML_CHILD (element, root, "DataArray")
        if (has_maps(element))
            KD_CHECK(read_maps(image, element, index++, array_count, error));
    image->structures[image->structure_count++] = (kd_brain_structure){
        .name = structure, .location_count = image->location_count, .mesh_size = image->location_count};
    image->label_table = kd_xml_find_child(root, "LabelTable");
    return node_indices ? read_node_indices(image, node_indices, error) : KD_OK;
}
