#include "command.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* If the result only names an output file, the description of that file is added to it. */
static kd_status print_json(command_line *command, const char *json) {
    char *description = nullptr;
    json_t *result = json_loads(json, 0, nullptr);
    bool has_only_output = json_object_size(result) == 1 && json_object_get(result, "output") &&
                           strcmp(command->job->name, "sae show") != 0;
    kd_status status = has_only_output ? kd_describe_file(&description, command->output, &command->error) : KD_OK;
    if (!result || (description && json_object_update_new(result, json_loads(description, 0, nullptr)) != 0))
        status = set_command_error(command, KD_ERROR_MEMORY, "out of memory");
    if (status == KD_OK) {
        json_dumpf(result, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
        putchar('\n');
    }
    json_decref(result);
    free(description);
    return status;
}

kd_status print_result(command_line *command, const char *json) {
    char *text = nullptr;
    kd_status status = command->prints_json
                           ? print_json(command, json)
                           : kd_answer_text(&text, command->job, json, command->is_quiet, &command->error);
    fputs(text ? text : "", stdout);
    free(text);
    return status;
}
