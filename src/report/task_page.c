/* A page with each task's strongest images. */
#include "core/context.h"
#include "core/join.h"
#include "encoders/images.h"
#include "report/html.h"
#include "tasks/task_matrix.h"

#include <kindred/study.h>

typedef struct ranked_item {
    uint32_t index;
    float value;
} ranked_item;

typedef struct task_page {
    kd_arena arena;
    const kd_tasks *tasks;
    const kd_images *images;
    uint32_t *file_indices; /* each row's image, or KD_NONE */
    size_t matched_row_count;
    kd_sparse by_latent;
    ranked_item *latents;   /* by descending number of active rows */
    ranked_item *strongest; /* [shown_latent_count, images_per_task] rows, by descending activation */
    size_t active_latent_count, shown_latent_count, images_per_task;
    char **thumbnails; /* by image */
} task_page;

/* Sorts by descending value, then by ascending index. */
static int compare_ranked_items(const void *first_pointer, const void *second_pointer) {
    const ranked_item *first = first_pointer, *second = second_pointer;
    if (first->value != second->value)
        return (first->value < second->value) - (first->value > second->value);
    return (first->index > second->index) - (first->index < second->index);
}

static kd_status find_files(task_page *page, const kd_context *context, kd_error *error) {
    kd_status status;
    kd_ids *file_ids = kd_images_collect_ids(page->images);
    size_t row_count = page->tasks->matrix.row_count;
    KD_TRY(KD_ALLOCATED(file_ids, error));
    KD_TRY(kd_join_ids(page->file_indices, page->tasks->ids, file_ids, KD_MATCH_NAME, error));
    for (size_t row = 0; row < row_count; row++)
        page->matched_row_count += page->file_indices[row] != KD_NONE;
    if (page->matched_row_count == 0)
        KD_RAISE(error, KD_ERROR_INPUT,
                 "%s: its ids look like \"%.200s\", and none is among the images, such as \"%.200s\"",
                 page->tasks->name, kd_ids_get(page->tasks->ids, 0), kd_ids_get(file_ids, 0));
    if (page->matched_row_count < row_count)
        kd_emit_warning(context, "%zu of the %zu rows have no image file, and are not shown",
                        row_count - page->matched_row_count, row_count);
done:
    kd_ids_free(file_ids);
    return status;
}

static kd_status select_strongest_images(task_page *page, size_t max_task_count, kd_error *error) {
    const kd_sparse *by_latent = &page->by_latent;
    KD_CHECK(kd_sparse_transpose(&page->by_latent, &page->arena, &page->tasks->matrix, nullptr,
                                 page->tasks->matrix.row_count, error));
    page->latents = KD_NEW(&page->arena, ranked_item, by_latent->row_count);
    page->strongest =
        KD_NEW(&page->arena, ranked_item, kd_min(max_task_count, by_latent->row_count) * page->images_per_task);
    ranked_item *candidates = KD_NEW(&page->arena, ranked_item, by_latent->column_count);
    KD_CHECK(KD_ARENA_STATUS(&page->arena, error));
    for (uint32_t latent = 0; latent < by_latent->row_count; latent++)
        if (kd_sparse_count_row_entries(by_latent, latent) > 0)
            page->latents[page->active_latent_count++] =
                (ranked_item){latent, (float)kd_sparse_count_row_entries(by_latent, latent)};
    qsort(page->latents, page->active_latent_count, sizeof *page->latents, compare_ranked_items);
    page->shown_latent_count = kd_min(max_task_count, page->active_latent_count);
    for (size_t i = 0; i < page->shown_latent_count; i++) {
        size_t candidate_count = 0;
        for (size_t entry = by_latent->starts[page->latents[i].index];
             entry < by_latent->starts[page->latents[i].index + 1]; entry++)
            if (page->file_indices[by_latent->indices[entry]] != KD_NONE)
                candidates[candidate_count++] = (ranked_item){by_latent->indices[entry], by_latent->values[entry]};
        qsort(candidates, candidate_count, sizeof *candidates, compare_ranked_items);
        for (size_t k = 0; k < page->images_per_task; k++)
            page->strongest[i * page->images_per_task + k] =
                k < candidate_count ? candidates[k] : (ranked_item){.index = KD_NONE};
    }
    return KD_OK;
}

static kd_status make_thumbnails(task_page *page, const kd_context *context, kd_error *error) {
    constexpr size_t BATCH_SIZE = 64;
    kd_status status = KD_OK;
    bool *is_selected = KD_NEW(&page->arena, bool, page->images->file_count);
    uint32_t *files = KD_NEW(&page->arena, uint32_t, page->images->file_count);
    KD_CHECK(KD_ARENA_STATUS(&page->arena, error));
    size_t selected_count = 0;
    for (const ranked_item *item = page->strongest;
         item < page->strongest + page->shown_latent_count * page->images_per_task; item++) {
        uint32_t file = item->index == KD_NONE ? KD_NONE : page->file_indices[item->index];
        if (file != KD_NONE && !is_selected[file]) {
            is_selected[file] = true;
            files[selected_count++] = file;
        }
    }
    for (size_t first = 0; first < selected_count && !status; first += BATCH_SIZE) {
        KD_CHECK(kd_report_progress(context, (kd_progress){"drawing", "images", first, selected_count}, error));
#pragma omp parallel for schedule(dynamic)
        for (size_t i = first; i < kd_min(first + BATCH_SIZE, selected_count); i++) {
            kd_error local_error;
            kd_status local_status =
                kd_encode_thumbnail(&page->thumbnails[files[i]], page->images->files[files[i]].path, &local_error);
#pragma omp critical(kd_thumbnails)
            status = local_status ? KD_FAIL(error, local_status, "%s", local_error.message) : status;
        }
    }
    return status;
}

/* Each thumbnail is a class of the style sheet, so that an image in several tasks is stored once. */
static void write_page(kd_output *out, const task_page *page) {
    kd_output_print(out,
                    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                    "<meta name=\"viewport\" content=\"width=device-width\">\n<title>Tasks</title>\n<style>\n"
                    "body{font:15px/1.4 system-ui,sans-serif;max-width:56rem;margin:2rem auto;padding:0 1rem}\n"
                    "h2{font-size:1rem;margin:1.2rem 0 .3rem}small{font-weight:400;color:#555}\n"
                    "span{display:inline-block;width:96px;height:96px;margin-right:4px;print-color-adjust:exact}\n");
    for (size_t i = 0; i < page->images->file_count; i++)
        if (page->thumbnails[i])
            kd_output_print(out, ".i%zu{background:url(%s)}\n", i, page->thumbnails[i]);
    kd_output_print(out, "</style>\n<h1>Each task's strongest images</h1>\n<p>");
    kd_html_write_text(out, page->tasks->name);
    kd_output_print(out,
                    ": %zu of %zu latents are active on some of its %zu images, of which %zu have a file. The %zu "
                    "commonest follow.</p>\n",
                    page->active_latent_count, page->by_latent.row_count, page->by_latent.column_count,
                    page->matched_row_count, page->shown_latent_count);
    for (size_t i = 0; i < page->shown_latent_count; i++) {
        kd_output_print(out, "<h2>Latent %u <small>active on %.0f</small></h2>\n", page->latents[i].index,
                        (double)page->latents[i].value);
        for (const ranked_item *item = page->strongest + i * page->images_per_task;
             item < page->strongest + (i + 1) * page->images_per_task && item->index != KD_NONE; item++) {
            kd_output_print(out, "<span role=\"img\" class=\"i%u\" title=\"", page->file_indices[item->index]);
            kd_html_write_text(out, kd_ids_get(page->tasks->ids, item->index));
            kd_output_print(out, ": %.3g\"></span>", (double)item->value);
        }
        kd_output_print(out, "\n");
    }
    kd_output_print(out, "</html>\n");
}

static kd_status save_page(task_page *page, const char *path, kd_error *error) {
    [[gnu::cleanup(kd_output_release)]] kd_output output = {};
    KD_CHECK(kd_output_open(&output, path, error));
    write_page(&output, page);
    return kd_output_commit(&output, error);
}

kd_status kd_tasks_show(const kd_tasks *tasks, const kd_images *images, size_t max_task_count, size_t images_per_task,
                        const char *path, const kd_context *context, kd_error *error) {
    KD_CHECK(kd_check_range("--most", (double)max_task_count, 1, KD_MAX_LATENTS, error));
    KD_CHECK(kd_check_range("--top", (double)images_per_task, 1, 100, error));
    if (!tasks->ids)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has no ids to find its images by; add --items FILE", tasks->name);
    kd_status status;
    task_page page = {.tasks = tasks, .images = images, .images_per_task = images_per_task};
    int previous_thread_count = kd_threads_apply(context);
    page.file_indices = KD_NEW(&page.arena, uint32_t, tasks->matrix.row_count);
    page.thumbnails = KD_NEW(&page.arena, char *, images->file_count);
    KD_TRY(KD_ARENA_STATUS(&page.arena, error));
    KD_TRY(find_files(&page, context, error));
    KD_TRY(select_strongest_images(&page, max_task_count, error));
    KD_TRY(make_thumbnails(&page, context, error));
    KD_TRY(KD_WRITE(context, error, save_page(&page, path, error)));
done:
    for (size_t i = 0; page.thumbnails && i < images->file_count; i++)
        free(page.thumbnails[i]);
    kd_arena_free(&page.arena);
    kd_threads_restore(previous_thread_count);
    return status;
}
