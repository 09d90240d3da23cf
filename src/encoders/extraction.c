#include "encoders/extraction.h"

#include "core/context.h"
#include "formats/features_file.h"
#include "formats/file.h"

uint64_t kd_compute_image_key(const kd_image_file *file, kd_string_view contents) {
    return kd_derive_key(kd_hash_string(kd_view_string(file->id)), kd_hash_string(contents));
}

/* An unreadable file has no row, so extracting it reports the error. */
static uint32_t find_row(const kd_journal *journal, const kd_image_file *file) {
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    if (journal->row_count == 0 || kd_file_map(&contents, file->path, nullptr) != KD_OK)
        return KD_NONE;
    return kd_journal_find(journal, kd_compute_image_key(file, contents));
}

kd_status kd_extraction_find_rows(kd_extraction *extraction, const kd_images *images, const kd_context *context,
                                  kd_error *error) {
    constexpr size_t BLOCK_SIZE = 64;
    bool is_resuming = extraction->journal.row_count > 0;
    for (size_t first = 0; first < images->file_count; first += BLOCK_SIZE) {
        size_t end = kd_min(first + BLOCK_SIZE, images->file_count);
#pragma omp parallel for schedule(dynamic) if (is_resuming)
        for (size_t i = first; i < end; i++)
            extraction->rows[i] = find_row(&extraction->journal, &images->files[i]);
        for (size_t i = first; i < end; i++)
            extraction->resumed_count += extraction->rows[i] != KD_NONE;
        kd_progress progress = {"verifying the checkpoint", "images", end, images->file_count};
        KD_CHECK(is_resuming ? kd_report_progress(context, progress, error) : KD_OK);
    }
    return KD_OK;
}

kd_status kd_extraction_check_transparency(const kd_extraction *extraction, const kd_images *images, bool plain_pixels,
                                           const kd_context *context, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    kd_transparent_image *transparent_images = KD_NEW(&arena, kd_transparent_image, images->file_count);
    KD_CHECK(KD_ALLOCATED(transparent_images, error));
    size_t transparent_count = 0;
    for (size_t i = 0; i < images->file_count; i++) {
        float columns[KD_TRANSPARENCY_WIDTH];
        if (extraction->rows[i] == KD_NONE)
            continue;
        KD_CHECK(kd_journal_read(columns, &extraction->journal, extraction->rows[i],
                                 extraction->offsets[extraction->tap_count], KD_TRANSPARENCY_WIDTH, error));
        kd_transparent_image image = {.path = images->files[i].path};
        memcpy(&image.transparency, columns, sizeof columns);
        if (image.transparency.source_hash)
            transparent_images[transparent_count++] = image;
    }
    kd_warn_about_transparency(transparent_images, transparent_count, plain_pixels, context);
    return KD_OK;
}

typedef struct tap_rows {
    const kd_extraction *extraction;
    size_t tap;
} tap_rows;

static size_t get_tap_width(const kd_extraction *extraction, size_t tap) {
    return extraction->offsets[tap + 1] - extraction->offsets[tap];
}

static kd_status read_row(float *out, const void *source, size_t row, kd_error *error) {
    const kd_extraction *extraction = ((const tap_rows *)source)->extraction;
    size_t tap = ((const tap_rows *)source)->tap;
    return kd_journal_read(out, &extraction->journal, extraction->rows[row], extraction->offsets[tap],
                           get_tap_width(extraction, tap), error);
}

kd_status kd_extraction_features(kd_features **out, const kd_extraction *extraction, size_t tap, const char *name,
                                 kd_error *error) {
    kd_status status;
    kd_features *features = nullptr;
    KD_TRY(kd_check_range("the output", (double)tap, 0, (double)extraction->tap_count - 1, error));
    KD_TRY(kd_features_allocate(&features, kd_ids_count(extraction->ids), get_tap_width(extraction, tap),
                                extraction->ids, name, error));
    features->origin = extraction->origins[tap];
    for (size_t row = 0; kd_is_root_rank(extraction->communicator) && row < features->row_count; row++)
        KD_TRY(read_row(kd_features_get_row(features, row), &(tap_rows){extraction, tap}, row, error));
    KD_TRY(kd_broadcast_bytes(extraction->communicator, features->values,
                              features->row_count * features->width * sizeof(float), error));
    *out = features;
    features = nullptr;
done:
    kd_features_free(features);
    return status ? kd_synchronize_status(extraction->communicator, status, error) : KD_OK;
}

kd_status kd_extraction_write(const kd_extraction *extraction, size_t tap, const char *path, const kd_context *context,
                              kd_error *error) {
    KD_CHECK(kd_check_range("the output", (double)tap, 0, (double)extraction->tap_count - 1, error));
    return kd_rows_save(&(kd_row_source){kd_ids_count(extraction->ids), get_tap_width(extraction, tap), extraction->ids,
                                         &extraction->origins[tap], read_row, &(tap_rows){extraction, tap}, nullptr,
                                         context},
                        path, error);
}

kd_status kd_extraction_save(const kd_extraction *extraction, size_t tap, const char *path, kd_error *error) {
    return kd_extraction_write(extraction, tap, path, nullptr, error);
}

kd_status kd_extraction_describe(char **json, const kd_extraction *extraction, kd_error *error) {
    return kd_json_dump(json,
                        json_pack("{s:o, s:s, s:o, s:o, s:O, s:o, s:o, s:f, s:f}", "encoder",
                                  kd_json_from_text(extraction->origins->encoder), "precision", extraction->precision,
                                  "images", kd_json_from_count(kd_ids_count(extraction->ids)), "resumed",
                                  kd_json_from_count(extraction->resumed_count), "skipped", extraction->skipped,
                                  "hidden_files", kd_json_from_count(extraction->hidden_file_count), "other_files",
                                  kd_json_from_count(extraction->other_file_count), "extract_seconds",
                                  extraction->seconds, "extract_flop", extraction->flop),
                        error);
}

void kd_extraction_free(kd_extraction *extraction) {
    if (!extraction)
        return;
    kd_journal_close(&extraction->journal);
    kd_ids_free(extraction->ids);
    json_decref(extraction->skipped);
    kd_arena_free(&extraction->arena);
    free(extraction);
}
