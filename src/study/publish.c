#include "study/publish.h"

#include "core/context.h"
#include "formats/file.h"
#include "report/page.h"

enum { PAGE, FIGURES, SCORES, RESULTS, MODELS, TABLES, OUTPUT_COUNT };
static const char *const output_names[OUTPUT_COUNT] = {"report.html",  "figures",           "scores.csv",
                                                       "results.json", KD_MODELS_DIRECTORY, KD_TABLES_DIRECTORY};

kd_status kd_lock_output_directory(int *lock, kd_call *call, const char *directory, const char *steps_directory) {
    const char *lock_path = kd_arena_format(&call->arena, "%s/lock", steps_directory);
    const char *manifest_path = kd_arena_format(&call->arena, "%s/" KD_MANIFEST_FILE_NAME, directory);
    KD_CHECK(KD_ALLOCATED(lock_path && manifest_path, call->error));
    bool is_from_study = kd_file_exists(lock_path) || kd_file_exists(manifest_path);
    for (size_t i = 0; !is_from_study && i < OUTPUT_COUNT; i++) {
        const char *path = kd_arena_format(&call->arena, "%s/%s", directory, output_names[i]);
        if (path && kd_file_exists(path))
            return KD_FAIL(call->error, KD_ERROR_INPUT,
                           "%s is not from a study, and this one would write there; choose another directory", path);
    }
    KD_CHECK(KD_ARENA_STATUS(&call->arena, call->error));
    return kd_lock_file(lock, lock_path, directory, call->error);
}

static kd_status list_step(json_t *results, kd_call *call, const kd_step *step) {
    kd_call *step_call;
    const kd_listing *listing = &step->listing;
    KD_CHECK(kd_step_create_call(&step_call, step, call->error));
    const char *command_line = kd_format_command_line(step_call, step->seed);
    json_t *entry = command_line
                        ? json_pack("{s:o, s:o, s:O?}", "step", kd_json_from_text(step->label), "command",
                                    kd_json_from_text(command_line), "notes", json_object_get(step->record, "notes"))
                        : nullptr;
    kd_call_free(step_call);
    KD_CHECK(KD_ALLOCATED(json_array_append_new(json_object_get(results, "steps"), entry) == 0, call->error));
    if (!listing->list)
        return KD_OK;
    entry = json_pack("{s:s, s:s*, s:s, s:s, s:s, s:o, s:b, s:O, s:s}", "name", listing->name, "measure",
                      step->job->evaluation ? kd_evaluation_get_name(step->job->evaluation) : nullptr, "about",
                      listing->description, "encoder", listing->encoder, "learner", listing->learner, "seed",
                      listing->has_seed ? kd_json_from_count(step->listed_seed) : json_null(), "controls",
                      listing->has_controls, "result", json_object_get(step->record, "answer"), "file",
                      step->exported_name);
    return KD_ALLOCATED(json_array_append_new(json_object_get(results, listing->list), entry) == 0, call->error);
}

static json_t *create_results(kd_call *call, const kd_study *study, json_t *inputs) {
    const char *command_line = kd_format_command_line(call, call->context->seed), *main_name = nullptr;
    json_t *seeds = json_array();
    for (size_t i = 0; i < study->seed_count; i++)
        seeds = kd_json_append(seeds, kd_json_from_count(study->seeds[i]));
    for (size_t i = study->learner_count; i-- > 0;)
        main_name = study->learners[i].has_representation ? study->learners[i].name : main_name;
    return json_pack("{s:s, s:s, s:b, s:s, s:o, s:i, s:o, s:o, s:s?, s:O, s:[], s:[], s:[]}", "title", study->title,
                     "about", study->description, "simulated", study->is_simulated, "kindred_version", KD_VERSION,
                     "command", command_line ? kd_json_from_text(command_line) : nullptr, "threads",
                     kd_get_thread_count(call->context), "study", kd_json_from_text(study->text), "seeds", seeds,
                     "main", main_name, "inputs", inputs, "steps", "trainings", "evaluations");
}

static kd_status save_report(json_t *results, const char *const paths[OUTPUT_COUNT], kd_error *error) {
    KD_CHECK(kd_page_save(results, (kd_page_files){paths[PAGE], paths[FIGURES], paths[SCORES]}, error));
    return kd_json_save(results, paths[RESULTS], error);
}

kd_status kd_publish_results(json_t **results, kd_call *call, const char *directory, const kd_study *study,
                             kd_step *steps, json_t *inputs) {
    const char *paths[OUTPUT_COUNT];
    for (size_t i = 0; i < OUTPUT_COUNT; i++)
        paths[i] = kd_arena_format(&call->arena, "%s%s%s", directory, kd_ends_with(directory, "/") ? "" : "/",
                                   output_names[i]);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, call->error));
    *results = create_results(call, study, inputs);
    KD_CHECK(KD_ALLOCATED(*results, call->error));
    KD_CHECK(kd_export_outputs(call, directory, steps));
    for (const kd_step *step = steps; step; step = step->next)
        KD_CHECK(list_step(*results, call, step));
    KD_CHECK(KD_WRITE(call->context, call->error, save_report(*results, paths, call->error)));
    return kd_call_add_json(call,
                            json_pack("{s:O, s:o, s:o, s:o}", "findings", json_object_get(*results, "findings"),
                                      "scores", kd_json_from_text(paths[SCORES]), "results",
                                      kd_json_from_text(paths[RESULTS]), "report", kd_json_from_text(paths[PAGE])));
}
