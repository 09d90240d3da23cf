#include "commands/data_shape.h"

#include "data/fmri_data.h"
#include "data/triplets.h"
#include "formats/array_reader.h"

#include <glob.h>
#include <kindred/vision.h>

typedef struct shape_checker {
    const kd_data_file *file;
    const char *path;
    kd_arena arena;
    kd_error *error;
} shape_checker;

static kd_status check_count(const shape_checker *checker, size_t actual_count, size_t expected_count,
                             const char *plural_noun) {
    if (checker->file->is_minimum_count ? actual_count >= expected_count : actual_count == expected_count)
        return KD_OK;
    return KD_FAIL(checker->error, KD_ERROR_INPUT, "%s: it has %s %s, where the data set has %s%s", checker->path,
                   kd_with_commas(actual_count).text, plural_noun, checker->file->is_minimum_count ? "at least " : "",
                   kd_with_commas(expected_count).text);
}

static kd_status check_lines(const shape_checker *checker) {
    kd_ids *lines;
    KD_CHECK(kd_ids_load(&lines, checker->path, checker->error));
    size_t line_count = kd_ids_count(lines);
    kd_ids_free(lines);
    return check_count(checker, line_count, checker->file->row_count, "lines");
}

static kd_status check_matrix(const shape_checker *checker) {
    kd_status status;
    kd_array_reader reader;
    KD_TRY(kd_array_reader_open(&reader, &(kd_input){.name = checker->path}, checker->error));
    KD_TRY(check_count(checker, reader.array.shape.dimensions[0], checker->file->row_count, "rows"));
    KD_TRY(check_count(checker, reader.array.shape.dimensions[1], checker->file->width, "columns"));
done:
    kd_array_reader_close(&reader);
    return status;
}

static kd_status check_table(shape_checker *checker, const char *path, const char *columns) {
    kd_column_request requests[KD_TABLE_MAX_REQUESTS];
    kd_coded_table table;
    size_t request_count = 0;
    char *names = kd_arena_format(&checker->arena, "%s", columns), *cursor;
    KD_CHECK(KD_ALLOCATED(names, checker->error));
    for (const char *name = strtok_r(names, " ", &cursor); name; name = strtok_r(nullptr, " ", &cursor))
        requests[request_count++] = (kd_column_request){.names = name};
    kd_status status =
        kd_coded_table_load(&table, &(kd_input){.name = path}, requests, request_count, false, checker->error);
    if (status == KD_OK)
        status = check_count(checker, table.row_count, checker->file->row_count, "trials");
    kd_coded_table_free(&table);
    return status;
}

static kd_status check_levels(const shape_checker *checker) {
    kd_triplets trials;
    kd_eval eval = {};
    kd_status status = kd_triplets_load(&trials, &(kd_input){.name = checker->path}, &kd_odd_one_out_layout, nullptr,
                                        &eval, &(kd_context){}, checker->error);
    if (status == KD_OK)
        status =
            check_count(checker, trials.trial_count + trials.unanswered_count + trials.dropped_counts[KD_ROW_PRACTICE],
                        checker->file->row_count, "trials");
    kd_triplets_free(&trials);
    return status;
}

static kd_status check_betas(shape_checker *checker) {
    kd_fmri_sources *participants;
    KD_CHECK(kd_list_fmri_sources(&participants, &checker->arena,
                                  &(kd_fmri_options){.responses = {&(kd_input){.name = checker->path}, 1}},
                                  checker->error));
    KD_CHECK(check_count(checker, participants->participant_count, checker->file->width, "participants"));
    for (const kd_fmri_sources *sources = participants; sources < participants + participants->participant_count;
         sources++) {
        if (!sources->trials || !sources->voxels || !kd_file_starts_with(sources->responses.name, "\x89HDF"))
            return KD_FAIL(checker->error, KD_ERROR_INPUT, "%s: it is not HDF5, or lacks its two tables",
                           sources->responses.name);
        KD_CHECK(check_table(checker, sources->trials->name, "stimulus session"));
    }
    return KD_OK;
}

static kd_status check_masks(shape_checker *checker) {
    glob_t matches = {};
    const char *pattern = kd_arena_format(&checker->arena, "%s/{,*/,*/*/}*.nii*", checker->path);
    KD_CHECK(KD_ALLOCATED(pattern, checker->error));
    size_t mask_count = glob(pattern, GLOB_BRACE, nullptr, &matches) == 0 ? matches.gl_pathc : 0;
    globfree(&matches);
    return check_count(checker, mask_count, checker->file->width, "NIfTI images");
}

static kd_status check_images(const shape_checker *checker, const kd_context *context) {
    kd_images *images;
    KD_CHECK(kd_images_find(&images, &checker->path, 1, false, context, checker->error));
    size_t image_count = kd_images_count(images);
    kd_images_free(images);
    return check_count(checker, image_count, checker->file->row_count, "images");
}

static kd_status check_content(shape_checker *checker, const kd_context *context) {
    switch (checker->file->content) {
    case KD_LINES_CONTENT:
        return check_lines(checker);
    case KD_MATRIX_CONTENT:
        return check_matrix(checker);
    case KD_TABLE_CONTENT:
        return check_table(checker, checker->path, checker->file->columns);
    case KD_LEVELS_CONTENT:
        return check_levels(checker);
    case KD_BETAS_CONTENT:
        return check_betas(checker);
    case KD_MASKS_CONTENT:
        return check_masks(checker);
    default:
        return check_images(checker, context);
    }
}

kd_status kd_check_data_shape(const kd_data_file *file, const char *path, const kd_context *context, kd_error *error) {
    shape_checker checker = {file, path, .error = error};
    kd_status status = check_content(&checker, context);
    kd_arena_free(&checker.arena);
    return status;
}
