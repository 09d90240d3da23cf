#include "study/cache_key.h"

#include "commands/evaluation.h"
#include "encoders/encoder.h"
#include "formats/ids_file.h"
#include "tasks/sae.h"

#include <inttypes.h>

/* Collects the text whose hash is a step's cache key. */
typedef struct key_builder {
    kd_hash_index *index;
    json_t *stamps;
    kd_arena arena;
    FILE *text;
} key_builder;

static kd_status add_input_hash(key_builder *builder, const char *name, const char *hash, json_t *stamp,
                                kd_error *error) {
    fprintf(builder->text, " %s", hash);
    return KD_ALLOCATED(json_object_set_new_nocheck(builder->stamps, name, stamp) == 0, error);
}

static kd_status add_tree(key_builder *builder, const char *path, kd_hashed_kind kind, kd_error *error) {
    kd_file_version version;
    KD_CHECK(kd_hash_index_look_up(&version, builder->index, path, kind, error));
    json_t *stamp = json_sprintf("%s %" PRIx64, version.hash.digits, version.stamp);
    return add_input_hash(builder, path, version.hash.digits, stamp, error);
}

/* Adds a file that a reader looks for, if it exists. */
static kd_status add_sidecar(key_builder *builder, const char *role, const char *path, kd_hashed_kind kind,
                             kd_error *error) {
    KD_CHECK(KD_ALLOCATED(path, error));
    if (!kd_file_exists(path))
        return KD_OK;
    fprintf(builder->text, " %s", role);
    return add_tree(builder, path, kind, error);
}

static const char *format_sibling_path(kd_arena *arena, const char *path, const char *name) {
    return kd_arena_format(arena, "%.*s%s", kd_get_directory_length(path), path, name);
}

static bool has_several_operands(const kd_step *step) {
    const kd_argument *second = step->arguments.first->next;
    return second && !second->option;
}

static kd_hashed_kind classify_input(const kd_step *step, const kd_argument *argument) {
    if (argument->kind == KD_STEP_OUTPUT)
        return KD_HASHED_GENERATED;
    bool is_images = argument->option ? strcmp(argument->option, "pictures") == 0 : step->job == &kd_extract_job;
    return is_images ? KD_HASHED_IMAGES : KD_HASHED_INPUT;
}

/* Adds an input file, and the sidecar files that its readers look for. */
static kd_status add_input(key_builder *builder, const kd_step *step, const kd_argument *argument, kd_error *error) {
    kd_arena *arena = &builder->arena;
    const char *path = kd_argument_get_path(arena, argument);
    const char *file = path ? kd_arena_adopt(arena, kd_file_of(path)) : nullptr;
    kd_hashed_kind kind = classify_input(step, argument);
    KD_CHECK(KD_ALLOCATED(file, error));
    fputs(path + strlen(file), builder->text); /* the suffix of FILE:ARRAY */
    if (step->job == &kd_extract_job && !argument->option && has_several_operands(step))
        fputs(path, builder->text); /* the ids then begin with the directory names */
    KD_CHECK(add_tree(builder, file, kind, error));
    if (kd_is_directory(file))
        return KD_OK;
    if (step->job == &kd_sae_encode_job && argument == step->arguments.first)
        KD_CHECK(add_sidecar(builder, "config", format_sibling_path(arena, file, "config.json"), kind, error));
    char alias[PATH_MAX]; /* the file, and then the target of each symbolic link */
    snprintf(alias, sizeof alias, "%s", file);
    do {
        KD_CHECK(add_sidecar(builder, "ids", kd_arena_adopt(arena, kd_ids_path(alias)), kind, error));
        KD_CHECK(
            add_sidecar(builder, "names", format_sibling_path(arena, alias, KD_SHARED_IDS_FILE_NAME), kind, error));
        KD_CHECK(add_sidecar(builder, "origin", kd_arena_format(arena, "%s.origin.json", alias), kind, error));
    } while (kd_follow_link(alias));
    return KD_OK;
}

/* Adds the commit that the Hub model `name` resolves to. If none is cached, it downloads one of `file_names`, except in
 * a dry run. */
static kd_status add_hub_commit(key_builder *builder, const char *name, const char *file_names, kd_error *error) {
    [[gnu::cleanup(kd_source_close)]] kd_source source = {};
    const char *path;
    KD_CHECK(kd_source_open(&source, name, builder->index->context, error));
    if (!source.directory && !builder->index->is_read_only)
        KD_CHECK(kd_source_resolve_file(&path, &source, file_names, error));
    if (!source.repository) /* a directory of that name takes precedence */
        return add_tree(builder, name, KD_HASHED_INPUT, error);
    return add_input_hash(builder, name, source.revision, kd_json_from_text(source.revision), error);
}

static kd_status add_hub_model(key_builder *builder, const kd_step *step, kd_error *error) {
    const kd_argument *encoder = kd_arguments_find(step->arguments, "encoder"), *first = step->arguments.first;
    if (step->job == &kd_extract_job && (!encoder || encoder->kind == KD_TEXT))
        return add_hub_commit(builder, kd_expand_encoder_preset(encoder ? encoder->text : KD_DEFAULT_ENCODER),
                              KD_ENCODER_CONFIG_FILE_NAMES, error);
    if (step->job == &kd_sae_encode_job && first && first->kind == KD_TEXT)
        return add_hub_commit(builder, first->text, KD_PUBLISHED_SAE_FILE_NAME, error);
    return KD_OK;
}

static kd_status add_implicit_inputs(key_builder *builder, const kd_step *step, kd_error *error) {
    kd_status status;
    kd_call *call = nullptr;
    kd_input_list inputs;
    KD_TRY(kd_step_create_call(&call, step, error));
    KD_TRY(kd_list_implicit_inputs(&inputs, call, error));
    for (size_t i = 0; i < inputs.count; i++)
        KD_TRY(add_sidecar(builder, "implicit", inputs.inputs[i].name, KD_HASHED_INPUT, error));
done:
    kd_call_free(call);
    return status;
}

static kd_status add_value(key_builder *builder, const kd_step *step, const kd_argument *argument, kd_error *error) {
    if (argument->kind != KD_TEXT)
        return add_input(builder, step, argument, error);
    fputs(argument->text ? argument->text : "", builder->text);
    return KD_OK;
}

/* Options are added in the order of the job's table, so their order in the study file does not affect the key. */
static kd_status build_key(key_builder *builder, const kd_step *step, kd_error *error) {
    fprintf(builder->text, KD_VERSION " %s %" PRIu64 " %s", step->job->name, step->seed, step->taps ? step->taps : "");
    for (const kd_argument *argument = step->arguments.first; argument; argument = argument->next) {
        if (argument->option)
            continue;
        fprintf(builder->text, "%c%s%c", 0, argument->name ? argument->name : "", 0);
        KD_CHECK(add_value(builder, step, argument, error));
    }
    for (const kd_option *option = step->job->options; option->name; option++) {
        if (strcmp(option->name, "checkpoint-every") == 0)
            continue;
        for (const kd_argument *argument = step->arguments.first; argument; argument = argument->next) {
            if (!argument->option || strcmp(argument->option, option->name) != 0)
                continue;
            fprintf(builder->text, "%c--%s %s%c", 0, argument->option, argument->name ? argument->name : "", 0);
            KD_CHECK(add_value(builder, step, argument, error));
        }
    }
    return step->job->evaluation ? add_implicit_inputs(builder, step, error) : add_hub_model(builder, step, error);
}

kd_status kd_compute_cache_key(kd_hash *key, json_t *stamps, kd_hash_index *index, const kd_step *step,
                               kd_error *error) {
    char *text = nullptr;
    size_t length = 0;
    key_builder builder = {index, stamps, .text = open_memstream(&text, &length)};
    KD_CHECK(KD_ALLOCATED(builder.text, error));
    kd_status status = build_key(&builder, step, error);
    bool is_written = fclose(builder.text) == 0;
    *key = is_written ? kd_compute_sha256((kd_string_view){text, length}) : (kd_hash){""};
    free(text);
    kd_arena_free(&builder.arena);
    return status ? status : KD_ALLOCATED(*key->digits, error);
}
