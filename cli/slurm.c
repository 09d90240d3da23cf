/* A task cannot see the arguments of the others, so it claims its output by creating the hidden file
 * .OUTPUT.slurm-JOB.STEP, which holds its number. The file remains, because another task may start after this one has
 * ended. The next step that claims the output removes it. */
#include "slurm.h"

#include "formats/file.h"
#include "ranks.h"
#include "terminal.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct slurm_task {
    const char *job, *step, *number;
} slurm_task;

/* Removes the files that begin with the first `prefix_length` characters of `claim_path`, other than that file. */
static void remove_other_claims(const char *claim_path, size_t prefix_length) {
    char path[PATH_MAX];
    int directory_length = kd_get_directory_length(claim_path);
    snprintf(path, sizeof path, "%.*s.", directory_length, claim_path);
    DIR *entries = opendir(path);
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        snprintf(path, sizeof path, "%.*s%s", directory_length, claim_path, entry->d_name);
        if (strncmp(path, claim_path, prefix_length) == 0 && strcmp(path, claim_path) != 0)
            unlink(path);
    }
    closedir(entries);
}

/* Returns false if another task has the claim. A directory that cannot be written is left for the job to report. */
static bool claim_output(const char *output, slurm_task task) {
    char target[PATH_MAX], path[PATH_MAX];
    snprintf(target, sizeof target, "%s", output);
    for (size_t length = strlen(target); length > 1 && target[length - 1] == '/';)
        target[--length] = '\0';
    int directory_length = kd_get_directory_length(target);
    snprintf(path, sizeof path, "%.*s.%s.slurm-%s.%s", directory_length, target, target + directory_length, task.job,
             task.step);
    FILE *claim = fopen(path, "wxe");
    if (claim) {
        fputs(task.number, claim);
        fclose(claim);
        remove_other_claims(path, strlen(target) + strlen("..slurm-"));
        return true;
    }
    if (errno != EEXIST)
        return true;
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view owner = {};
    return kd_file_map(&owner, path, nullptr) == KD_OK && kd_are_strings_equal(owner, kd_view_string(task.number));
}

kd_status claim_slurm_outputs(command_line *command) {
    slurm_task task = {getenv("SLURM_JOB_ID"), getenv("SLURM_STEP_ID"), getenv("SLURM_PROCID")};
    const char *task_count = getenv("SLURM_STEP_NUM_TASKS"); /* which a batch script itself does not have */
    if (!task_count && task.step)
        task_count = getenv("SLURM_NTASKS");
    if (!task.number || !task_count || strtol(task_count, nullptr, 10) < 2 || is_launched() || is_mpi_disabled())
        return KD_OK;
    task.job = task.job ? task.job : "0";
    task.step = task.step ? task.step : "0";
    const char *outputs[] = {command->output, command->report};
    for (size_t i = 0; i < KD_LENGTH(outputs); i++)
        if (outputs[i] && !claim_output(outputs[i], task))
            return set_command_error(
                command, KD_ERROR_INPUT,
                "%s: srun started %s tasks without MPI, and another of them writes this output.\n"
                "To share one job, use `srun --mpi=pmix`. Otherwise use `srun -n 1`, or give each task its own output.",
                outputs[i], task_count);
    if (command->job->spreads)
        print_message("srun started several tasks without MPI, so this one does its whole job alone.\n"
                      "To share one job, use `srun --mpi=pmix`. If each task has its own job, set KINDRED_MPI=no.");
    return KD_OK;
}
