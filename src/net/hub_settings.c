#include "net/hub_settings.h"

#include "formats/file.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

static constexpr long DEFAULT_TIMEOUT_SECONDS = 10;

/* Returns the value of the variable `name`, or `default_value` if it is unset or empty. */
static const char *get_variable(const char *name, const char *default_value) {
    const char *value = getenv(name);
    return value && *value ? value : default_value;
}

/* Returns `name` if that variable is set, and otherwise `legacy_name`. */
static const char *select_variable(const char *name, const char *legacy_name) {
    return get_variable(name, nullptr) ? name : legacy_name;
}

static bool is_variable_true(const char *name) {
    const char *value = get_variable(name, "");
    return strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 ||
           strcasecmp(value, "on") == 0;
}

/* Replaces a leading ~ or ~USER, as Python's os.path.expanduser() does. Returns NULL when out of memory. */
static const char *expand_user(kd_arena *arena, const char *path) {
    if (path[0] != '~')
        return path;
    int name_length = (int)strcspn(path + 1, "/");
    char name[256], buffer[4096];
    snprintf(name, sizeof name, "%.*s", name_length, path + 1);
    const char *home = *name ? nullptr : get_variable("HOME", nullptr);
    struct passwd entry, *user = nullptr;
    if (*name)
        getpwnam_r(name, &entry, buffer, sizeof buffer, &user);
    else if (!home)
        getpwuid_r(getuid(), &entry, buffer, sizeof buffer, &user);
    home = user ? user->pw_dir : home;
    return home ? kd_arena_format(arena, "%s%s", home, path + 1 + name_length) : path;
}

/* Replaces each $NAME and ${NAME} that is set, as os.path.expandvars() does. Returns NULL when out of memory. */
static const char *expand_variables(kd_arena *arena, const char *path) {
    const char *expanded = "";
    for (const char *dollar; path && expanded && (dollar = strchr(path, '$'));) {
        bool has_braces = dollar[1] == '{';
        const char *start = dollar + 1 + has_braces;
        const char *end = start + strspn(start, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
        const char *value = has_braces && end != strchr(start, '}') ? nullptr : getenv(name);
        expanded = kd_arena_format(arena, "%s%.*s%s", expanded, (int)(dollar - path), path, value ? value : "$");
        path = value ? end + has_braces : dollar + 1;
    }
    return path && expanded ? kd_arena_format(arena, "%s%s", expanded, path) : nullptr;
}

/* Returns the expanded path in `variable`, or else `default_name` in `default_directory`. */
static const char *get_path(kd_arena *arena, const char *variable, const char *default_directory,
                            const char *default_name) {
    const char *default_path =
        default_directory ? kd_arena_format(arena, "%s/%s", default_directory, default_name) : nullptr;
    return default_path ? expand_variables(arena, expand_user(arena, get_variable(variable, default_path))) : nullptr;
}

static const char *copy_trimmed_text(kd_arena *arena, kd_string_view text) {
    text = kd_trim_string(text);
    return kd_arena_format(arena, "%.*s", (int)kd_min(text.length, 4096), text.start);
}

const char *kd_read_small_file(kd_arena *arena, const char *path) {
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    return path && kd_file_map(&contents, path, nullptr) == KD_OK ? copy_trimmed_text(arena, contents) : nullptr;
}

static void load_token(kd_hub_settings *out, kd_arena *arena, const char *home) {
    out->token_source = select_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    const char *token = copy_trimmed_text(arena, kd_view_string(get_variable(out->token_source, "")));
    if (token && !*token) {
        out->token_source = get_path(arena, "HF_TOKEN_PATH", home, "token");
        token = kd_read_small_file(arena, out->token_source);
    }
    if (token && *token) /* a line break would end the HTTP header */
        out->token = kd_arena_format(arena, "%.*s", (int)strcspn(token, "\r\n"), token);
}

static kd_status read_timeout(long *out, const char *variable, kd_error *error) {
    constexpr size_t MAX_TIMEOUT_SECONDS = 2000000; /* libcurl's limit is 2^31 milliseconds */
    size_t seconds;
    if (!kd_parse_index(&seconds, get_variable(variable, "0")))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s must be a whole number of seconds, not \"%.100s\"", variable,
                       get_variable(variable, ""));
    *out = seconds ? (long)kd_min(seconds, MAX_TIMEOUT_SECONDS) : DEFAULT_TIMEOUT_SECONDS;
    return KD_OK;
}

kd_status kd_hub_settings_load(kd_hub_settings *out, kd_arena *arena, kd_error *error) {
    const char *home = get_path(arena, "HF_HOME", get_variable("XDG_CACHE_HOME", "~/.cache"), "huggingface");
    const char *offline_variable = select_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    const char *endpoint = get_variable("HF_ENDPOINT", "https://huggingface.co");
    int endpoint_length = (int)strlen(endpoint);
    while (endpoint_length > 0 && endpoint[endpoint_length - 1] == '/')
        endpoint_length--;
    *out = (kd_hub_settings){.cache_directory =
                                 get_path(arena, select_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub"),
                             .endpoint = kd_arena_format(arena, "%.*s", endpoint_length, endpoint),
                             .offline_variable = is_variable_true(offline_variable) ? offline_variable : nullptr};
    if (!is_variable_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        load_token(out, arena, home);
    KD_CHECK(read_timeout(&out->head_timeout_seconds, "HF_HUB_ETAG_TIMEOUT", error));
    KD_CHECK(read_timeout(&out->download_timeout_seconds, "HF_HUB_DOWNLOAD_TIMEOUT", error));
    return KD_ARENA_STATUS(arena, error);
}
