/* The command `fetch`. */
#include "commands/call.h"
#include "commands/data_shape.h"
#include "core/common_options.h"
#include "formats/file.h"
#include "formats/unpack.h"
#include "net/download.h"

#include <errno.h>
#include <unistd.h>

static constexpr long TIMEOUT_SECONDS = 60;

static const char *format_url(kd_call *call, const kd_data_file *file) {
    const char *mirror = kd_get_text_option(call->options, "mirror");
    if (mirror)
        return kd_arena_format(&call->arena, "%s%s%s", mirror, kd_ends_with(mirror, "/") ? "" : "/", file->url);
    return kd_arena_format(&call->arena, "http%s://%s", file->uses_plain_http ? "" : "s", file->url);
}

static kd_status move_file(const char *source, const char *destination, kd_error *error) {
    KD_CHECK(kd_make_parent_directories(destination, error));
    return rename(source, destination) == 0 ? KD_OK : KD_FAIL_SYSTEM(error, errno, "write", destination);
}

/* Renames an invalid download, so that the next attempt starts afresh, and says so in the call's error. */
static void reject_download(kd_call *call, const char *staging_directory, const char *url) {
    const char *rejected = kd_arena_format(&call->arena, "%s.rejected", staging_directory);
    if (!rejected)
        return;
    kd_remove_tree(rejected);
    if (rename(staging_directory, rejected) == 0)
        kd_error_append(call->error, "\nSo %s did not give what was expected. What it gave is now in %s.", url,
                        rejected);
}

/* The file is moved from `staging_directory` to `destination` only once it is complete and has the right shape. */
static kd_status download_file(kd_call *call, const kd_data_file *file, const char *staging_directory,
                               const char *destination) {
    kd_arena *arena = &call->arena;
    kd_request request = {format_url(call, file), nullptr, TIMEOUT_SECONDS, call->context};
    const char *partial = kd_arena_format(arena, "%s/partial", staging_directory);
    const char *content = kd_arena_format(arena, "%s/%s", staging_directory, strrchr(file->path, '/') + 1);
    const char *download = file->member ? kd_arena_format(arena, "%s/archive.zip", staging_directory) : content;
    KD_CHECK(KD_ARENA_STATUS(arena, call->error));
    if (!kd_file_exists(download)) {
        KD_CHECK(kd_make_parent_directories(partial, call->error));
        KD_CHECK(kd_download_file(partial, KD_UNKNOWN_SIZE, &request, call->error));
        KD_CHECK(move_file(partial, download, call->error));
    }
    kd_status status =
        file->member ? kd_unpack_archive(download, file->member, content, call->context, call->error) : KD_OK;
    if (status == KD_OK)
        status = kd_check_data_shape(file, content, call->context, call->error);
    if (status == KD_ERROR_INPUT)
        reject_download(call, staging_directory, request.url);
    KD_CHECK(status);
    KD_CHECK(move_file(content, destination, call->error));
    kd_remove_tree(staging_directory);
    return KD_OK;
}

static kd_status fetch_file(kd_call *call, const kd_data_set *set, const kd_data_file *file, const char *data_directory,
                            const char *destination) {
    const char *staging_directory = kd_arena_format(&call->arena, "%s/.downloads/%s", data_directory, file->path);
    const char *lock_path = kd_arena_format(&call->arena, "%s/.downloads/%s.lock", data_directory, set->name);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, call->error));
    if (kd_file_exists(destination))
        return kd_check_data_shape(file, destination, call->context, call->error);
    if (set->terms)
        return KD_FAIL(call->error, KD_ERROR_INPUT, "%s cannot be downloaded for you.\n%s %s", set->name, set->terms,
                       destination);
    int lock;
    KD_CHECK(kd_lock_file(&lock, lock_path, set->name, call->error));
    kd_status status = kd_file_exists(destination) ? KD_OK : download_file(call, file, staging_directory, destination);
    close(lock);
    return status;
}

static bool matches_name(const kd_data_set *set, const char *name) {
    return strcmp(name, set->name) == 0 || (strcmp(name, "all") == 0 && !set->terms) ||
           (strcmp(name, "coco") == 0 && kd_starts_with(kd_view_string(set->name), "coco-"));
}

static kd_status check_options(kd_call *call) {
    for (size_t i = 0; i < call->operand_count; i++) {
        size_t index = 0;
        while (kd_get_data_set(index) && !matches_name(kd_get_data_set(index), call->operands[i].name))
            index++;
        if (!kd_get_data_set(index))
            return KD_FAIL(call->error, KD_ERROR_OPTION, "there is no data set \"%s\"; `kindred fetch` lists them",
                           call->operands[i].name);
    }
    return KD_OK;
}

/* Fetches the set if an operand names it. Appends its state to `list` then, or if there are no operands. */
static kd_status process_data_set(json_t *list, kd_call *call, const kd_data_set *set, const char *data_directory) {
    bool is_requested = false, is_present = true;
    for (size_t i = 0; i < call->operand_count; i++)
        is_requested |= matches_name(set, call->operands[i].name);
    for (const kd_data_file *file = set->files; file->path; file++) {
        const char *path = kd_arena_format(&call->arena, "%s/%s", data_directory, file->path);
        KD_CHECK(KD_ALLOCATED(path, call->error));
        if (is_requested)
            KD_CHECK(fetch_file(call, set, file, data_directory, path));
        is_present &= kd_file_exists(path);
    }
    if (!is_requested && call->operand_count > 0)
        return KD_OK;
    const char *state = is_present ? "present" : "missing";
    json_t *entry = json_pack("{s:s, s:s, s:s}", "name", set->name, "state", is_requested ? "checked" : state, "about",
                              set->description);
    return KD_ALLOCATED(json_array_append_new(list, entry) == 0, call->error);
}

static kd_status run_job(kd_call *call) {
    const char *data_directory = kd_get_data_directory(&call->arena, kd_get_text_option(call->options, "data"));
    KD_CHECK(KD_ALLOCATED(data_directory, call->error));
    json_t *list = json_array();
    KD_CHECK(
        kd_call_add_json(call, json_pack("{s:o, s:o}", "data", kd_json_from_text(data_directory), "data_sets", list)));
    for (size_t i = 0; kd_get_data_set(i); i++)
        KD_CHECK(process_data_set(list, call, kd_get_data_set(i), data_directory));
    return KD_OK;
}

static const kd_option options[] = {
    KD_DATA_OPTION, KD_OPTION(TEXT, "mirror", "URL", "download from URL/HOST/PATH instead of each host itself"), {}};

const kd_job kd_fetch_job = {.name = "fetch",
                             .operands = "[DATASET...]",
                             .summary = "download the paper's public data sets",
                             .description = "Downloads, unpacks and checks data sets, for `kindred run`; `all` is "
                                            "every one that can be downloaded. Without\n"
                                            "a name it lists them. An interrupted download resumes.",
                             .example = "kindred fetch things things-triplets learning",
                             .most_operands = SIZE_MAX,
                             .options = options,
                             .check = check_options,
                             .run = run_job,
                             .is_blas_free = true};
