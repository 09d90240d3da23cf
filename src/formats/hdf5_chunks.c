/* Only a filter sees how many bytes another filter produced. So the still compressed chunks are copied to a dataset in
 * memory, whose pipeline has a size check around each of the original filters. Each chunk is decompressed only once. */
#include "formats/hdf5_chunks.h"

#include "core/memory.h"

#include <stdio.h>
#include <string.h>

static constexpr H5Z_filter_t GUARD_FILTER = 40961; /* in the range for private use */

/* The parameters of the guard. */
enum { NEXT_FILTER, ELEMENT_COUNT, ELEMENT_BIT_COUNT, PARAMETER_COUNT };

/* Returns the bytes that the next filter reads without checking, or for H5Z_FILTER_NONE those of the decoded chunk. */
static size_t get_required_size(const unsigned *parameters, const void *chunk, size_t size) {
    constexpr size_t SCALE_OFFSET_HEADER_SIZE = 21;
    size_t element_count = parameters[ELEMENT_COUNT];
    uint32_t packed_bit_count = 0;
    switch (parameters[NEXT_FILTER]) {
    case H5Z_FILTER_NONE:
    case H5Z_FILTER_NBIT:
        return (element_count * parameters[ELEMENT_BIT_COUNT] + 7) / 8;
    case H5Z_FILTER_SCALEOFFSET:
        memcpy(&packed_bit_count, chunk, kd_min(size, sizeof packed_bit_count));
        return SCALE_OFFSET_HEADER_SIZE + element_count * packed_bit_count / 8;
    case H5Z_FILTER_FLETCHER32:
    case H5Z_FILTER_SZIP:
        return sizeof(uint32_t) + 1; /* a checksum or a length, and the data */
    default:
        return 1;
    }
}

static size_t check_size(unsigned, size_t parameter_count, const unsigned *parameters, size_t size, size_t *,
                         void **chunk) {
    return parameter_count == PARAMETER_COUNT && size >= get_required_size(parameters, *chunk, size) ? size : 0;
}

typedef struct chunk_layout {
    hid_t space, properties;
    int rank, filter_count;
    hsize_t dimensions[H5S_MAX_RANK], chunk_dimensions[H5S_MAX_RANK];
    size_t element_count, item_size; /* of one chunk */
} chunk_layout;

static bool add_guard(hid_t properties, H5Z_filter_t next_filter, size_t element_count, size_t bit_count) {
    const unsigned parameters[] = {(unsigned)next_filter, (unsigned)element_count, (unsigned)bit_count};
    return H5Pset_filter(properties, GUARD_FILTER, H5Z_FLAG_MANDATORY, PARAMETER_COUNT, parameters) >= 0;
}

/* Filter i of the original becomes filter 2 i + 1. Reading applies them from the last to the first. */
static bool build_pipeline(hid_t properties, const chunk_layout *layout, hid_t type) {
    static const H5Z_class2_t guard = {H5Z_CLASS_T_VERS, GUARD_FILTER, 1, 1, "size check", .filter = check_size};
    bool is_valid = H5Zregister(&guard) >= 0 && H5Premove_filter(properties, H5Z_FILTER_ALL) >= 0 &&
                    H5Pset_alloc_time(properties, H5D_ALLOC_TIME_INCR) >= 0 &&
                    add_guard(properties, H5Z_FILTER_NONE, layout->element_count, 8 * layout->item_size);
    for (unsigned i = 0; is_valid && i < (unsigned)layout->filter_count; i++) {
        unsigned flags, parameters[64];
        size_t count = KD_LENGTH(parameters);
        H5Z_filter_t filter = H5Pget_filter2(layout->properties, i, &flags, &count, parameters, 0, nullptr, nullptr);
        is_valid = filter >= 0 && count <= KD_LENGTH(parameters) &&
                   H5Pset_filter(properties, filter, flags, count, parameters) >= 0 &&
                   add_guard(properties, filter, layout->element_count, H5Tget_precision(type));
    }
    return is_valid;
}

/* Converts a chunk's mask of skipped filters to the guarded pipeline. */
static uint32_t widen_filter_mask(uint32_t mask, int filter_count) {
    uint32_t widened = 0;
    for (int i = 0; i < filter_count; i++)
        widened |= (mask >> i & 1) ? 3u << (2 * i + 1) : 0;
    return widened;
}

/* Returns false after the last chunk. */
static bool advance_offset(hsize_t *offset, const chunk_layout *layout) {
    for (int axis = layout->rank; axis-- > 0; offset[axis] = 0)
        if ((offset[axis] += layout->chunk_dimensions[axis]) < layout->dimensions[axis])
            return true;
    return false;
}

static bool copy_chunks(hid_t copy, hid_t dataset, const chunk_layout *layout) {
    hsize_t offset[H5S_MAX_RANK] = {}, stored_count = 0, found_count = 0, file_size = 0;
    hid_t file = H5Iget_file_id(dataset);
    bool is_valid =
        H5Fget_filesize(file, &file_size) >= 0 && H5Dget_num_chunks(dataset, layout->space, &stored_count) >= 0;
    H5Fclose(file);
    char *buffer = nullptr;
    size_t capacity = 0;
    for (bool has_next = true; is_valid && has_next && found_count < stored_count;
         has_next = advance_offset(offset, layout)) {
        hsize_t size = 0;
        uint32_t mask = 0;
        if (H5Dget_chunk_storage_size(dataset, offset, &size) < 0 || size == 0)
            continue; /* it was never written */
        found_count++;
        is_valid =
            size <= file_size && kd_reserve(&buffer, &capacity, size, 1) &&
            H5Dread_chunk(dataset, H5P_DEFAULT, offset, &mask, buffer) >= 0 &&
            H5Dwrite_chunk(copy, H5P_DEFAULT, widen_filter_mask(mask, layout->filter_count), offset, size, buffer) >= 0;
    }
    free(buffer);
    return is_valid && found_count == stored_count;
}

static hid_t create_guarded_copy(hid_t dataset, const chunk_layout *layout, hid_t type) {
    char name[64]; /* open files must have different names */
    snprintf(name, sizeof name, "/dev/null/chunks-%lld", (long long)layout->space);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), properties = H5Pcopy(layout->properties);
    H5Pset_fapl_core(access, 1 << 22, false);
    hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hid_t copy = build_pipeline(properties, layout, type)
                     ? H5Dcreate2(file, "copy", type, layout->space, H5P_DEFAULT, properties, H5P_DEFAULT)
                     : H5I_INVALID_HID;
    bool is_valid = copy >= 0 && copy_chunks(copy, dataset, layout);
    H5Dclose(copy); /* an open dataset caches the filter mask of its last chunk */
    copy = is_valid ? H5Dopen2(file, "copy", H5P_DEFAULT) : H5I_INVALID_HID;
    H5Fclose(file); /* it stays open until the dataset is closed */
    H5Pclose(properties);
    H5Pclose(access);
    return copy;
}

/* Chunks without filters need no copy, because their stored size is their size. */
static bool are_plain_chunks_complete(hid_t dataset, const chunk_layout *layout) {
    hsize_t stored_count = 0;
    return H5Dget_num_chunks(dataset, layout->space, &stored_count) >= 0 &&
           H5Dget_storage_size(dataset) == stored_count * layout->element_count * layout->item_size;
}

hid_t kd_hdf5_guard_chunks(hid_t dataset, hid_t type) {
    if (H5Dget_offset(dataset) != HADDR_UNDEF) /* it is contiguous, which is much faster to learn this way */
        return H5Iinc_ref(dataset) > 0 ? dataset : H5I_INVALID_HID;
    chunk_layout layout = {H5Dget_space(dataset), H5Dget_create_plist(dataset), .element_count = 1,
                           .item_size = H5Tget_size(type)};
    bool is_chunked = H5Pget_layout(layout.properties) == H5D_CHUNKED;
    if (is_chunked) {
        H5Sget_simple_extent_dims(layout.space, layout.dimensions, nullptr);
        layout.rank = H5Pget_chunk(layout.properties, H5S_MAX_RANK, layout.chunk_dimensions);
        layout.filter_count = H5Pget_nfilters(layout.properties);
    }
    for (int axis = 0; axis < layout.rank; axis++)
        layout.element_count = kd_multiply_saturating(layout.element_count, layout.chunk_dimensions[axis]);
    hid_t result = H5I_INVALID_HID;
    if (layout.filter_count > 0)
        result = create_guarded_copy(dataset, &layout, type);
    else if ((!is_chunked || are_plain_chunks_complete(dataset, &layout)) && H5Iinc_ref(dataset) > 0)
        result = dataset;
    H5Pclose(layout.properties);
    H5Sclose(layout.space);
    return result;
}
