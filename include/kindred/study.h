/* Inspecting files and tasks. */
#ifndef KINDRED_STUDY_H
#define KINDRED_STUDY_H

#include <kindred/eval.h>
#include <kindred/vision.h>

/* Describes and validates any file that Kindred reads.
 *
 * json: receives a JSON object whose "kind" names the type of the file; free it with free().
 * path: a file, FILE:ARRAY, or a directory of images. */
KD_API kd_status kd_describe_file(char **json, const char *path, kd_error *error);

/* Writes an HTML page with the most strongly activating images of the most frequent tasks.
 *
 * tasks:           must have ids, at least one of which matches an image.
 * images:          the image files. Rows without one are omitted, with a warning.
 * max_task_count:  the maximum number of tasks to show; at least 1.
 * images_per_task: from 1 to 100.
 * path:            the file to write.
 * context:         sets the thread count, and receives progress and warnings. */
KD_API kd_status kd_tasks_show(const kd_tasks *tasks, const kd_images *images, size_t max_task_count,
                               size_t images_per_task, const char *path, const kd_context *context, kd_error *error);

#endif
