#include "formats/nifti_file.h"

#include "formats/file.h"
#include "formats/zip.h"

#include <errno.h>
#include <math.h>
#include <nifti2_io.h>
#include <unistd.h>
#include <zlib.h>

#define GZIP_MAGIC "\x1f\x8b"

/* libnifti reads the header. Its reader of data would turn NaN into 0, so the data is read here. */
struct kd_nifti {
    nifti_image *header;
    gzFile data;
    kd_array volume;
    char *bytes;
};

bool kd_is_nifti(const char *path) {
    return kd_ends_with(path, ".nii") || kd_ends_with(path, ".nii.gz");
}

static bool describe_type(kd_array *out, const nifti_image *header) {
    int type = header->datatype;
    bool is_float = type == DT_FLOAT32 || type == DT_FLOAT64;
    bool is_signed = type == DT_INT8 || type == DT_INT16 || type == DT_INT32 || type == DT_INT64;
    kd_kind integer_kind = is_signed ? KD_SIGNED : KD_UNSIGNED;
    size_t slice_size = kd_multiply_saturating((size_t)header->nx, (size_t)header->ny);
    *out = (kd_array){.kind = is_float ? KD_FLOAT : integer_kind,
                      .item_size = (size_t)header->nbyper,
                      .is_big_endian = header->byteorder != nifti_short_order(),
                      .shape = {1, {kd_multiply_saturating(slice_size, (size_t)header->nz)}}};
    return is_float || is_signed || type == DT_UINT8 || type == DT_UINT16 || type == DT_UINT32 || type == DT_UINT64;
}

typedef union nifti_header {
    nifti_1_header version_1;
    nifti_2_header version_2;
} nifti_header;

/* Checks the fields that libnifti trusts: it indexes a stack array by the rank, and allocates extensions of any size up
 * to the data's offset. */
static bool has_safe_header(gzFile file, size_t max_offset) {
    nifti_header header = {};
    if (gzread(file, &header, sizeof header) < (int)sizeof header.version_1)
        return false;
    uint32_t size = (uint32_t)header.version_1.sizeof_hdr;
    bool is_swapped = size > sizeof header;
    size = is_swapped ? __builtin_bswap32(size) : size;
    bool is_version_2 = size == sizeof header.version_2;
    if (!is_version_2 && size != sizeof header.version_1)
        return false;
    if (is_swapped)
        swap_nifti_header(&header, is_version_2 ? 2 : 1);
    int64_t rank = is_version_2 ? header.version_2.dim[0] : header.version_1.dim[0];
    double offset = is_version_2 ? (double)header.version_2.vox_offset : header.version_1.vox_offset;
    return rank >= 1 && rank <= 7 && offset >= 0 && offset <= (double)max_offset;
}

kd_status kd_nifti_open(kd_nifti **out, const char *path, kd_error *error) {
    kd_status status;
    kd_string_view contents = {};
    kd_nifti *image = kd_alloc(1, sizeof *image);
    KD_TRY(KD_ALLOCATED(image, error));
    KD_TRY(kd_file_map(&contents, path, error));
    KD_TRY(KD_ALLOCATED(image->data = gzopen(path, "rbe"), error));
    gzbuffer(image->data, 1 << 18);
    size_t max_compression_ratio = kd_starts_with(contents, GZIP_MAGIC) ? KD_MAX_COMPRESSION_RATIO : 1;
    bool is_nifti = kd_is_nifti(path) && has_safe_header(image->data, contents.length * max_compression_ratio);
    nifti_set_debug_level(0);
    const nifti_image *header = image->header = is_nifti ? nifti_image_read(path, 0) : nullptr;
    if (!header || !describe_type(&image->volume, header) || header->nvox < 1)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: not a .nii or .nii.gz image of plain numbers, or a corrupt one", path);
    size_t size = kd_multiply_saturating(kd_nifti_count_voxels(image), image->volume.item_size);
    size_t total_size = kd_multiply_saturating(size, kd_nifti_count_volumes(image));
    if (size == 0 || size > INT32_MAX || total_size / max_compression_ratio > contents.length)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the image is truncated, or declares more voxels than the file could hold",
                 path);
    image->volume.data = image->bytes = kd_alloc(size, 1);
    KD_TRY(KD_ALLOCATED(image->bytes, error));
    gzseek(image->data, header->iname_offset, SEEK_SET);
    *out = image;
    image = nullptr;
done:
    kd_nifti_close(image);
    kd_file_unmap(contents);
    return status;
}

void kd_nifti_close(kd_nifti *image) {
    if (!image)
        return;
    if (image->data)
        gzclose(image->data);
    nifti_image_free(image->header);
    free(image->bytes);
    free(image);
}

size_t kd_nifti_count_voxels(const kd_nifti *image) {
    return image->volume.shape.dimensions[0];
}

size_t kd_nifti_count_volumes(const kd_nifti *image) {
    return (size_t)image->header->nvox / kd_nifti_count_voxels(image);
}

kd_shape kd_nifti_get_grid_shape(const kd_nifti *image) {
    return (kd_shape){3, {(size_t)image->header->nx, (size_t)image->header->ny, (size_t)image->header->nz}};
}

size_t kd_nifti_get_voxel_index(const kd_nifti *image, const double xyz[3]) {
    size_t index = 0;
    for (int axis = 2; axis >= 0; axis--) {
        if (!(xyz[axis] >= 0 && xyz[axis] < (double)image->header->dim[1 + axis] && xyz[axis] == floor(xyz[axis])))
            return SIZE_MAX;
        index = index * (size_t)image->header->dim[1 + axis] + (size_t)xyz[axis];
    }
    return index;
}

static const nifti_dmat44 *get_affine(const nifti_image *header) {
    return header->sform_code > 0 ? &header->sto_xyz : &header->qto_xyz;
}

kd_status kd_nifti_check_grid(const kd_nifti *image, const kd_nifti *other, kd_error *error) {
    const nifti_image *header = image->header, *other_header = other->header;
    bool is_equal = header->nx == other_header->nx && header->ny == other_header->ny && header->nz == other_header->nz;
    for (int i = 0; i < 12; i++)
        is_equal &=
            fabs(get_affine(header)->m[i / 4][i % 4] - get_affine(other_header)->m[i / 4][i % 4]) < KD_AFFINE_TOLERANCE;
    return is_equal ? KD_OK
                    : KD_FAIL(error, KD_ERROR_INPUT,
                              "%s: its shape or its affine is not that of %s; resample it onto that grid",
                              header->fname, other_header->fname);
}

static bool is_scaled(const nifti_image *header) {
    return header->scl_slope != 0 && (header->scl_slope != 1 || header->scl_inter != 0);
}

/* Converts `stored` to float32, and applies the slope and intercept of `header`. */
static void convert_values(float *out, const kd_array *stored, const nifti_image *header) {
    size_t scaled_count = is_scaled(header) ? kd_shape_count_elements(stored->shape) : 0;
    kd_array_to_floats(out, stored);
    for (size_t i = 0; i < scaled_count; i++)
        out[i] = (float)(header->scl_slope * out[i] + header->scl_inter);
}

kd_string_view kd_nifti_get_cifti_xml(const kd_nifti *image) {
    for (int i = 0; i < image->header->num_ext; i++) {
        const nifti1_extension *extension = &image->header->ext_list[i];
        if (extension->ecode == NIFTI_ECODE_CIFTI && extension->edata) /* esize includes 8 bytes of its own header */
            return (kd_string_view){extension->edata, strnlen(extension->edata, (size_t)extension->esize - 8)};
    }
    return (kd_string_view){};
}

kd_status kd_nifti_view_cifti_matrix(kd_array *out, kd_arena *arena, const kd_nifti *image, kd_string_view contents,
                                     kd_error *error) {
    const nifti_image *header = image->header;
    kd_shape shape = {2, {(size_t)header->nu, (size_t)header->nv}};
    size_t offset = (size_t)header->iname_offset, value_count = kd_shape_count_elements(shape);
    if (kd_starts_with(contents, GZIP_MAGIC) || value_count != (size_t)header->nvox)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: a CIFTI file must be uncompressed, and have two dimensions",
                       header->fname);
    if (offset > contents.length || value_count > (contents.length - offset) / image->volume.item_size)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the image is truncated", header->fname);
    *out = image->volume;
    out->shape = (kd_shape){1, {value_count}};
    out->data = contents.start + offset;
    if (is_scaled(header)) {
        float *values = KD_NEW(arena, float, value_count);
        KD_CHECK(KD_ALLOCATED(values, error));
        convert_values(values, out, header);
        *out = (kd_array){KD_FLOAT, sizeof *values, .data = (const char *)values};
    }
    out->shape = shape;
    out->is_column_major = true;
    return KD_OK;
}

kd_status kd_nifti_read(float *out, kd_nifti *image, kd_error *error) {
    size_t size = kd_nifti_count_voxels(image) * image->volume.item_size;
    int zlib_status = gzread(image->data, image->bytes, (unsigned)size) == (int)size ? Z_OK : Z_DATA_ERROR;
    if (zlib_status == Z_OK) { /* zlib verifies the checksum only when a read reaches the end */
        gzungetc(gzgetc(image->data), image->data);
        gzerror(image->data, &zlib_status);
    }
    if (zlib_status != Z_OK)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the image is truncated or corrupt", image->header->fname);
    convert_values(out, &image->volume, image->header);
    return KD_OK;
}

/* Returns the size of the header, or 0 on failure. */
static unsigned make_header(nifti_header *out, const nifti_image *reference, size_t volume_count) {
    nifti_image copy = *reference;
    bool needs_version_2 = copy.nx > INT16_MAX || copy.ny > INT16_MAX || copy.nz > INT16_MAX;
    unsigned size = needs_version_2 ? sizeof out->version_2 : sizeof out->version_1;
    copy.ndim = volume_count > 1 ? 4 : 3;
    copy.nt = (int64_t)volume_count;
    copy.nu = copy.nv = copy.nw = 1;
    copy.dt = copy.scl_slope = 1;
    copy.scl_inter = copy.cal_min = copy.cal_max = copy.intent_code = 0;
    copy.datatype = DT_FLOAT32;
    copy.nbyper = sizeof(float);
    copy.nifti_type = needs_version_2 ? NIFTI_FTYPE_NIFTI2_1 : NIFTI_FTYPE_NIFTI1_1;
    copy.iname_offset = size + 4;
    copy.descrip[0] = '\0';
    if (!needs_version_2)
        return nifti_convert_nim2n1hdr(&copy, &out->version_1) == 0 ? size : 0;
    if (nifti_convert_nim2n2hdr(&copy, &out->version_2) != 0)
        return 0;
    memcpy(out->version_2.magic, "n+2\0\r\n\032\n", sizeof out->version_2.magic); /* libnifti sets only 4 bytes */
    return size;
}

kd_status kd_nifti_save(const char *path, const kd_nifti *reference, const double *values, size_t volume_count,
                        const uint32_t *voxel_indices, size_t voxel_count, kd_error *error) {
    kd_status status;
    kd_output output = {};
    nifti_header header;
    size_t grid_size = kd_nifti_count_voxels(reference);
    float *volume = kd_alloc(grid_size, sizeof *volume);
    KD_TRY(KD_ALLOCATED(volume, error));
    unsigned header_size = make_header(&header, reference->header, volume_count);
    if (header_size == 0)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: a NIfTI header cannot describe the grid", path);
    KD_TRY(kd_output_open(&output, path, error));
    gzFile file = gzdopen(dup(fileno(output.file)), kd_ends_with(path, ".gz") ? "wb" : "wbT");
    bool is_valid = file && gzwrite(file, &header, header_size) && gzwrite(file, "\0\0\0", 4);
    for (size_t volume_index = 0; is_valid && volume_index < volume_count; volume_index++) {
        for (size_t i = 0; i < grid_size; i++)
            volume[i] = NAN;
        for (size_t i = 0; i < voxel_count; i++)
            volume[voxel_indices[i]] = (float)values[volume_index * voxel_count + i];
        is_valid = gzfwrite(volume, sizeof *volume, grid_size, file) == grid_size;
    }
    if (!file || gzclose(file) != Z_OK || !is_valid)
        output.write_errno = errno ? errno : EIO;
    KD_TRY(kd_output_commit(&output, error));
done:
    kd_output_release(&output);
    free(volume);
    return status;
}
