#include "formats/portable_path.h"

#include "formats/file.h"

#include <errno.h>

/* Returns the rest of `path` from the slash after the existing `directory`, or NULL if it is not within it. */
static const char *skip_directory(const char *path, const char *directory) {
    char resolved[PATH_MAX];
    if (!directory || !realpath(directory, resolved))
        return nullptr;
    size_t length = strlen(resolved);
    return strncmp(path, resolved, length) == 0 && path[length] == '/' ? path + length : nullptr;
}

void kd_make_path_portable(char *path) {
    if (*path != '/')
        return;
    const char *in_working = skip_directory(path, "."), *in_home = skip_directory(path, getenv("HOME"));
    /* Of the two, the shorter path discloses less. */
    bool is_from_home = in_home && (!in_working || in_home > in_working);
    const char *rest = is_from_home ? in_home : in_working;
    rest = rest ? rest : strrchr(path, '/');
    if (rest == path) /* a child of the root has no private ancestor */
        return;
    memmove(path + 1, rest, strlen(rest) + 1);
    *path = is_from_home ? '~' : '.';
}

bool kd_is_explicit_path(const char *name) {
    return *name && strchr("/.~", *name);
}

/* `suffix` begins with a slash. */
static const char *search_ancestors(kd_arena *arena, const char *start, const char *suffix) {
    char directory[PATH_MAX];
    if (!start || !realpath(start, directory)) {
        arena->has_failed |= errno == ENOMEM;
        return nullptr;
    }
    for (char *end = strchr(directory, '\0'); end; end = strrchr(directory, '/')) {
        *end = '\0';
        const char *candidate = kd_arena_format(arena, "%s%s", directory, suffix);
        if (!candidate || kd_is_directory(candidate))
            return candidate;
    }
    return nullptr;
}

const char *kd_find_portable_directory(kd_arena *arena, const char *path, const char *referrer) {
    const char *suffixes[] = {strchr(path, '/'), strrchr(path, '/')};
    const char *starts[] = {kd_arena_format(arena, "%.*s.", kd_get_directory_length(referrer), referrer), "."};
    if (!suffixes[0])
        return nullptr;
    const char *found =
        *path == '~' && getenv("HOME") ? kd_arena_format(arena, "%s%s", getenv("HOME"), path + 1) : path;
    if (*path != '.' && found && kd_is_directory(found))
        return found;
    found = nullptr;
    for (size_t i = 0; i < KD_LENGTH(suffixes); i++)
        for (size_t k = 0; !found && k < KD_LENGTH(starts); k++)
            found = search_ancestors(arena, starts[k], suffixes[i]);
    return arena->has_failed ? nullptr : found;
}
