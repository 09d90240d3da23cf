#include "formats/npz.h"

#include "formats/npy.h"

#include <zip.h>

struct kd_npz {
    const char *path;
    kd_string_view contents;
    kd_zip *zip;
    kd_ids *keys;
    kd_array *arrays; /* by key, once read */
    kd_arena arena;
};

kd_status kd_npz_open(kd_npz **out, const char *path, kd_error *error) {
    kd_status status;
    kd_npz *npz = kd_alloc(1, sizeof *npz);
    KD_TRY(KD_ALLOCATED(npz && (npz->keys = kd_ids_new()), error));
    npz->path = path;
    KD_TRY(kd_file_map(&npz->contents, path, error));
    if (!kd_starts_with(npz->contents, KD_ZIP_MAGIC))
        KD_RAISE(error, KD_ERROR_INPUT, "%s: not a .npz file", path);
    KD_TRY(kd_zip_open(&npz->zip, npz->contents, path, error));
    const char *name;
    for (size_t i = 0; (name = kd_zip_get_member_name(npz->zip, i)); i++)
        if (kd_ends_with(name, ".npy"))
            KD_TRY(KD_ALLOCATED(kd_ids_add(npz->keys, (kd_string_view){name, strlen(name) - 4}) != KD_NONE, error));
    npz->arrays = KD_NEW(&npz->arena, kd_array, kd_ids_count(npz->keys));
    KD_TRY(KD_ALLOCATED(npz->arrays, error));
    *out = npz;
    npz = nullptr;
done:
    kd_npz_close(npz);
    return status;
}

void kd_npz_close(kd_npz *npz) {
    if (!npz)
        return;
    kd_zip_close(npz->zip);
    kd_ids_free(npz->keys);
    kd_file_unmap(npz->contents);
    kd_arena_free(&npz->arena);
    free(npz);
}

const kd_ids *kd_npz_get_keys(const kd_npz *npz) {
    return npz->keys;
}

bool kd_npz_is_sparse(const kd_npz *npz) {
    return kd_zip_has_member(npz->zip, "format.npy") && kd_zip_has_member(npz->zip, "shape.npy");
}

kd_status kd_npz_read(kd_array *out, kd_arena *arena, kd_npz *npz, const char *key, kd_error *error) {
    uint32_t index = kd_ids_find(npz->keys, kd_view_string(key));
    if (index == KD_NONE)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: there is no array \"%s\"", npz->path, key);
    if (!npz->arrays[index].data) {
        kd_string_view bytes;
        const char *member = kd_arena_format(arena, "%s.npy", key);
        const char *name = kd_arena_format(arena, "%s, array \"%s\"", npz->path, key);
        KD_CHECK(KD_ARENA_STATUS(arena, error));
        KD_CHECK(kd_zip_read(&bytes, arena, npz->zip, member, SIZE_MAX, error));
        KD_CHECK(kd_npy_parse(&npz->arrays[index], bytes, name, error));
    }
    *out = npz->arrays[index];
    return KD_OK;
}

/* A corrupt archive is reported as KD_ERROR_SYSTEM, because the caller skips arrays that fail with KD_ERROR_INPUT. */
kd_status kd_npz_describe(kd_array *out, kd_npz *npz, const char *key, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_string_view prefix;
    const char *member = kd_arena_format(&arena, "%s.npy", key);
    const char *name = kd_arena_format(&arena, "%s, array \"%s\"", npz->path, key);
    KD_TRY(KD_ARENA_STATUS(&arena, error));
    status = kd_zip_read(&prefix, &arena, npz->zip, member, KD_NPY_PREFIX_SIZE, error);
    KD_TRY(status == KD_ERROR_INPUT ? KD_ERROR_SYSTEM : status);
    KD_TRY(kd_npy_describe(out, prefix, name, error));
    out->data = nullptr;
done:
    kd_arena_free(&arena);
    return status;
}

kd_status kd_npz_read_pickle(kd_string_view *out, kd_arena *arena, kd_npz *npz, const char *key, kd_error *error) {
    const char *member = kd_arena_format(arena, "%s.npy", key);
    KD_CHECK(KD_ALLOCATED(member, error));
    KD_CHECK(kd_zip_read(out, arena, npz->zip, member, KD_NPY_PREFIX_SIZE, error));
    if (kd_npy_get_pickle(*out).start)
        KD_CHECK(kd_zip_read(out, arena, npz->zip, member, SIZE_MAX, error));
    *out = kd_npy_get_pickle(*out);
    return KD_OK;
}

static bool add_entry(zip_t *archive, kd_arena *arena, const kd_npz_entry *entry) {
    enum { DOS_EPOCH_DATE = 1 << 5 | 1 }; /* a fixed date makes the output reproducible */
    const char *name = kd_arena_format(arena, "%s.npy", entry->key);
    kd_npy_header *header = KD_NEW(arena, kd_npy_header, 1);
    if (!header)
        return false;
    *header = kd_npy_make_header(&entry->array);
    zip_buffer_fragment_t fragments[] = {
        {(zip_uint8_t *)header->bytes, sizeof header->bytes},
        {(zip_uint8_t *)entry->array.data, kd_shape_count_elements(entry->array.shape) * entry->array.item_size}};
    zip_source_t *source = zip_source_buffer_fragment(archive, fragments, KD_LENGTH(fragments), 0);
    zip_int64_t index = source ? zip_file_add(archive, name, source, 0) : -1;
    if (index < 0) {
        zip_source_free(source);
        return false;
    }
    return zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(archive, (zip_uint64_t)index, 0, DOS_EPOCH_DATE, 0) == 0;
}

/* The archive is built in memory, where only an allocation can fail. */
kd_status kd_npz_write(kd_output *output, const kd_npz_entry *entries, size_t entry_count, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    zip_source_t *buffer = zip_source_buffer_create(nullptr, 0, 0, nullptr);
    zip_t *archive = buffer ? zip_open_from_source(buffer, ZIP_TRUNCATE, nullptr) : nullptr;
    KD_TRY(KD_ALLOCATED(archive, error));
    zip_source_keep(buffer);
    for (size_t i = 0; i < entry_count; i++)
        KD_TRY(KD_ALLOCATED(add_entry(archive, &arena, &entries[i]), error));
    KD_TRY(KD_ALLOCATED(zip_close(archive) == 0, error));
    archive = nullptr;

    KD_TRY(KD_ALLOCATED(zip_source_open(buffer) == 0, error));
    char block[1 << 16];
    zip_int64_t size;
    while ((size = zip_source_read(buffer, block, sizeof block)) > 0)
        kd_output_write(output, block, (size_t)size);
    zip_source_close(buffer);
    status = KD_ALLOCATED(size == 0, error);
done:
    zip_discard(archive);
    zip_source_free(buffer);
    kd_arena_free(&arena);
    return status;
}
