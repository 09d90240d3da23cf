#include "formats/zip.h"

#include <zip.h>

struct kd_zip {
    zip_t *archive;
    const char *path;
    size_t budget; /* the bytes that may still be read; overlapping members would exceed it */
};

kd_status kd_zip_open(kd_zip **out, kd_string_view contents, const char *path, kd_error *error) {
    kd_zip *zip = kd_alloc(1, sizeof *zip);
    zip_source_t *source = zip ? zip_source_buffer_create(contents.start, contents.length, 0, nullptr) : nullptr;
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, nullptr) : nullptr;
    if (archive) {
        *zip = (kd_zip){archive, path, kd_multiply_saturating(contents.length, KD_MAX_COMPRESSION_RATIO)};
        *out = zip;
        return KD_OK;
    }
    zip_source_free(source);
    free(zip);
    return source ? KD_FAIL(error, KD_ERROR_INPUT, "%s: the archive is truncated or corrupt", path)
                  : KD_NO_MEMORY(error);
}

void kd_zip_close(kd_zip *zip) {
    if (zip)
        zip_discard(zip->archive);
    free(zip);
}

const char *kd_zip_get_member_name(const kd_zip *zip, size_t index) {
    return zip_get_name(zip->archive, index, 0);
}

bool kd_zip_has_member(const kd_zip *zip, const char *name) {
    return zip_name_locate(zip->archive, name, 0) >= 0;
}

kd_status kd_zip_read(kd_string_view *out, kd_arena *arena, kd_zip *zip, const char *name, size_t max_size,
                      kd_error *error) {
    zip_stat_t member;
    if (zip_stat(zip->archive, name, 0, &member) != 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the archive has no \"%.200s\"", zip->path, name);
    size_t size = kd_min((size_t)member.size, max_size);
    if (member.size > zip->budget || size == SIZE_MAX)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.200s\" declares more bytes than the file could hold", zip->path,
                       name);
    zip->budget -= max_size < SIZE_MAX ? 0 : size;
    char *bytes = kd_arena_adopt(arena, kd_alloc_uninitialized(size + 1)); /* a false size then commits no memory */
    KD_CHECK(KD_ALLOCATED(bytes, error));

    /* libzip verifies the checksum only when a read reaches the end. torch can be set to write 0 instead. */
    zip_file_t *file = zip_fopen_index(zip->archive, member.index, 0);
    bool is_complete = file && zip_fread(file, bytes, size) == (zip_int64_t)size &&
                       (size < member.size || member.crc == 0 || zip_fread(file, bytes + size, 1) == 0);
    if (file)
        zip_fclose(file);
    *out = (kd_string_view){bytes, size};
    return is_complete ? KD_OK
                       : KD_FAIL(error, KD_ERROR_INPUT, "%s: the data of \"%.200s\" is corrupt", zip->path, name);
}
