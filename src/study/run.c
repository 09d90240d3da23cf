#include "study/run.h"

#include "commands/outputs.h"
#include "core/communicator.h"
#include "net/data_sets.h"
#include "study/publish.h"
#include "study/scheduler.h"

#include <unistd.h>

typedef struct study_runner {
    kd_call *call;
    kd_study study;
    kd_cache cache;
    kd_step *steps;
} study_runner;

static kd_status list_steps(study_runner *runner) {
    size_t step_count = 0, pending_count = 0;
    json_t *entries = json_array();
    for (const kd_step *step = runner->steps; step; step = step->next, step_count++) {
        pending_count += !step->is_cached;
        entries = kd_json_append(
            entries, json_pack("{s:o, s:b}", "step", kd_json_from_text(step->label), "cached", step->is_cached));
    }
    json_t *summary =
        json_sprintf(runner->cache.index.is_read_only ? "%zu of %zu steps are to do."
                                                      : "%zu of %zu steps were run, and the others were cached.",
                     pending_count, step_count);
    return kd_call_add_json(runner->call, json_pack("{s:b, s:o, s:o}", "simulated", runner->study.is_simulated, "steps",
                                                    entries, "summary", summary));
}

/* Converts each --set KEY=VALUE to an option of `train`. */
static kd_status read_overrides(kd_arguments *out, kd_call *call) {
    for (size_t i = 0; i < call->options.value_count; i++) {
        const kd_option_value *setting = &call->options.values[i];
        if (strcmp(setting->name, "set") != 0)
            continue;
        const char *equals = strchr(setting->text, '=');
        const char *value = equals ? equals + 1 : nullptr;
        const char *name = kd_arena_format(&call->arena, "%.*s", (int)strcspn(setting->text, "="), setting->text);
        const kd_option *option = name && kd_is_learner_option(name) ? kd_job_option(&kd_train_job, name) : nullptr;
        if (!option || strcmp(option->name, "items") == 0)
            return KD_FAIL(call->error, KD_ERROR_OPTION,
                           "--set takes a learner's setting, such as steps=100, not \"%s\"", setting->text);
        KD_CHECK(kd_option_check(option, value, call->error));
        kd_arguments_add(out, &call->arena, (kd_argument){.option = option->name, .text = value});
    }
    return KD_OK;
}

kd_status kd_study_run(json_t **results, kd_call *call, const char *path, const char *directory) {
    kd_status status;
    kd_arguments overrides = {};
    json_t *published = nullptr;
    int lock = -1;
    study_runner runner = {call, .cache.arena = &call->arena};
    kd_hash_index *index = &runner.cache.index;
    *index = (kd_hash_index){kd_arena_format(&call->arena, "%s/" KD_STEPS_DIRECTORY, directory),
                             kd_has_option(call->options, "dry-run"), call->context, json_object(), json_array()};
    const char *data_directory = kd_get_data_directory(&call->arena, kd_get_text_option(call->options, "data"));
    KD_TRY(KD_ALLOCATED(!call->arena.has_failed && index->entries && index->inputs, call->error));
    KD_TRY(read_overrides(&overrides, call));
    KD_TRY(kd_study_load(&runner.study, (kd_reader){&call->arena, path, data_directory, call->error}, overrides));
    if (!runner.study.has_seeds)
        runner.study.seeds[0] = call->context->seed;
    else if (call->context->seed != 0)
        KD_RAISE(call->error, KD_ERROR_OPTION, "%s lists its seeds, so it does not go with --seed", path);
    KD_TRY(kd_study_plan(&runner.steps, &runner.study));
    kd_team *communicator = call->context->team;
    KD_TRY(kd_check_ranks_match(communicator, kd_hash_string(kd_view_string(runner.study.text)),
                                "the study file's contents", call->error));
    if (!index->is_read_only) {
        KD_TRY(kd_is_root_rank(communicator) ? kd_lock_output_directory(&lock, call, directory, index->cache_directory)
                                             : KD_OK);
        KD_TRY(kd_scheduler_run(runner.steps, &runner.cache, &runner.study.reader, call->context));
    }
    if (!kd_is_root_rank(communicator))
        goto done;
    for (kd_step *step = runner.steps; index->is_read_only && step; step = step->next)
        KD_TRY(kd_add_error_location(&runner.study.reader, step->line,
                                     kd_cache_look_up(&runner.cache, step, call->error)));
    for (const kd_step *step = runner.steps; !index->is_read_only && step; step = step->next)
        KD_TRY(kd_cache_verify(&runner.cache, step, call->error));
    KD_TRY(list_steps(&runner));
    if (!index->is_read_only)
        KD_TRY(kd_publish_results(&published, call, directory, &runner.study, runner.steps, index->inputs));
    if (results)
        *results = json_incref(published);
done:
    for (kd_step *step = runner.steps; step; step = step->next) {
        json_decref(step->record);
        json_decref(step->input_stamps);
    }
    json_decref(published);
    json_decref(index->entries);
    json_decref(index->inputs);
    if (lock >= 0)
        close(lock);
    return status;
}

static kd_status run_study(kd_call *call) {
    if (!call->output && !kd_has_option(call->options, "dry-run"))
        return KD_FAIL(call->error, KD_ERROR_OPTION, "usage: kindred run %s", call->job->operands);
    return kd_study_run(nullptr, call, call->operands->name, call->output ? call->output : "/dev/null");
}

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "DIR", "the directory for the report, the models and the cache"),
    KD_DATA_OPTION,
    KD_DEVICE_OPTION,
    KD_SWITCH_OPTION("dry-run", "check the file, and list the steps without running any"),
    KD_REPEATED_OPTION(TEXT, "set", "KEY=VALUE",
                       "give every learner this setting, as for a quick trial; may be repeated"),
    {}};

const kd_job kd_run_job = {
    .name = "run",
    .operands = "STUDY -o DIR",
    .summary = "run a whole study from one file, to a report",
    .description =
        "Extracts, trains and evaluates all that a YAML file asks for, and writes DIR/report.html. Steps are cached "
        "by\n"
        "their inputs' contents and their settings, so a rerun does only what changed, and a killed run goes on.\n"
        "A short study:\n\n"
        "  training: {images: photos/}\n"
        "  evaluations:\n"
        "    my choices: {measure: triplets, data: choices.csv, images: stimuli/}",
    .example = "kindred run study.yaml -o out",
    .fewest_operands = 1,
    .most_operands = 1,
    .spreads = true,
    .options = options,
    .run = run_study};
