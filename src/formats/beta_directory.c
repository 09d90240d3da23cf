#include "formats/beta_directory.h"

#include "core/natural_order.h"
#include "formats/brain_image.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>

static int is_response_image(const struct dirent *entry) {
    static const char other_images[] =
        "@(.*|*([!0-9])[Mm]ask.*|ResMS.*|RPV.*|@(con|ess|spmT|spmF|Res|ResI)_[0-9][0-9][0-9][0-9].*)";
    return kd_get_brain_extension_length(entry->d_name) > 0 && fnmatch(other_images, entry->d_name, FNM_EXTMATCH) != 0;
}

static int compare_entries(const struct dirent **left, const struct dirent **right) {
    int order = kd_compare_naturally((*left)->d_name, (*right)->d_name).order;
    return order ? order : strcmp((*left)->d_name, (*right)->d_name);
}

kd_status kd_list_beta_directory(kd_beta_directory *out, kd_arena *arena, const char *path, kd_error *error) {
    struct dirent **entries;
    int entry_count = scandir(path, &entries, is_response_image, compare_entries);
    if (entry_count < 0)
        return KD_FAIL_SYSTEM(error, errno, "read", path);
    *out = (kd_beta_directory){0, KD_NEW(arena, const char *, (size_t)entry_count),
                               KD_NEW(arena, const char *, (size_t)entry_count)};
    bool has_betas = false;
    for (int i = 0; i < entry_count; i++)
        has_betas |= strcasestr(entries[i]->d_name, "beta") != nullptr;
    for (int i = 0; i < entry_count; i++) {
        const char *name = entries[i]->d_name;
        if (!arena->has_failed && (!has_betas || strcasestr(name, "beta"))) {
            int stem_length = (int)(strlen(name) - kd_get_brain_extension_length(name));
            out->paths[out->file_count] = kd_arena_format(arena, "%s/%s", path, name);
            out->names[out->file_count++] = kd_arena_format(arena, "%.*s", stem_length, name);
        }
        free(entries[i]);
    }
    free((void *)entries);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    for (size_t i = 1; i < out->file_count; i++)
        if (kd_compare_naturally(out->names[i - 1], out->names[i]).order == 0)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s and %s may be the same response; remove one", out->paths[i - 1],
                           out->paths[i]);
    return KD_OK;
}
