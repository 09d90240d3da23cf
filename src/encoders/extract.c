/* Each thread decodes, encodes and records a batch of images at a time, independently of the others. Images are
 * assigned to ranks round-robin. The ranks periodically send their features to rank 0, which writes the journal. */
#include "core/context.h"
#include "core/features.h"
#include "core/random.h"
#include "encoders/encoder.h"
#include "encoders/extraction.h"
#include "formats/file.h"

#include <omp.h>
#include <unistd.h>

static constexpr int MAX_BATCH_SIZE = 1024;

/* The images that a rank processes between two gathers. A killed rank loses at most this many. */
static constexpr int GATHER_INTERVAL = 64;

/* One image's row of the journal, which other ranks send to rank 0. */
typedef struct feature_message {
    uint64_t key;
    uint32_t file_number; /* the file's index + 1, or 0 in padding */
    float row[];
} feature_message;

/* What decoding an image yields besides its pixels. */
typedef struct loaded_image {
    uint32_t file_index;
    uint64_t key;
    kd_transparency transparency;
} loaded_image;

/* One thread's buffers. */
typedef struct worker_buffers {
    loaded_image *images; /* [batch_size] */
    float *features;      /* [batch_size, feature_width] */
    feature_message *message;
} worker_buffers;

typedef struct extraction_job {
    kd_extraction *out;
    const kd_encoder *encoder;
    const kd_images *images;
    const kd_extract_options *options;
    const kd_context *context;
    kd_tap taps[KD_MAX_TAPS];
    uint32_t *pending;
    char **skip_reasons; /* the error message of each skipped file */
    size_t pending_count, next_index, done_count, batch_size, worker_count;
    size_t total_pending_count; /* pending images on all ranks */
    size_t gather_count, completed_gather_count;
    char *messages;
    size_t feature_width; /* the sum of the taps' widths */
    size_t message_size, message_count, message_capacity;
    kd_status status;
    kd_error *error;
} extraction_job;

static kd_status read_image(loaded_image *image, kd_encoder_session *session, size_t index, const extraction_job *job,
                            const kd_image_file *file, kd_error *error) {
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    kd_bitmap bitmap;
    if (strpbrk(file->id, "\r\n") || kd_trim_string(kd_view_string(file->id)).length != strlen(file->id))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: an id cannot contain a line break, or begin or end with a space; rename the file",
                       file->path);
    KD_CHECK(kd_file_map(&contents, file->path, error));
    image->key = kd_compute_image_key(file, contents);
    KD_CHECK(kd_bitmap_decode(&bitmap, &image->transparency, contents, file->path, job->options->plain_pixels, error));
    kd_status status = job->encoder->ops->set_image(session, index, &bitmap, error);
    free(bitmap.pixels);
    return status;
}

/* Loads `*file_count` files into the session and `images`. Sets `*file_count` to the number that were not skipped. */
static kd_status read_batch(loaded_image *images, kd_encoder_session *session, const uint32_t *files,
                            size_t *file_count, extraction_job *job, kd_error *error) {
    size_t loaded_count = 0;
    for (size_t i = 0; i < *file_count; i++) {
        const kd_image_file *file = &job->images->files[files[i]];
        kd_status status = read_image(&images[loaded_count], session, loaded_count, job, file, error);
        if (status == KD_OK) {
            images[loaded_count++].file_index = files[i];
            continue;
        }
        bool is_io_error = status == KD_ERROR_SYSTEM && access(file->path, R_OK) == 0;
        if (status == KD_ERROR_MEMORY || is_io_error) /* the image itself may be valid */
            return status;
        if (!job->options->skip_bad) {
            kd_error_append(error, "\nRepair or remove the file, or add --skip-bad.");
            return status;
        }
        KD_CHECK(KD_ALLOCATED(job->skip_reasons[files[i]] = strdup(error->message), error));
    }
    *file_count = loaded_count;
    return KD_OK;
}

/* Appends `message` to the journal on rank 0, and to the outgoing messages on other ranks. */
static kd_status record_message(extraction_job *job, const feature_message *message, kd_error *error) {
    if (kd_is_root_rank(job->out->communicator))
        return kd_journal_append(&job->out->rows[message->file_number - 1], &job->out->journal, message->key,
                                 message->row, error);
    KD_CHECK(KD_ALLOCATED(kd_reserve(&job->messages, &job->message_capacity, job->message_count + 1, job->message_size),
                          error));
    memcpy(job->messages + job->message_count++ * job->message_size, message, job->message_size);
    return KD_OK;
}

static kd_status record_batch(extraction_job *job, const worker_buffers *buffers, size_t image_count, kd_error *error) {
    feature_message *message = buffers->message;
    for (size_t i = 0; i < image_count; i++) {
        const loaded_image *image = &buffers->images[i];
        const float *features = buffers->features + i * job->feature_width;
        if (kd_count_not_finite(features, job->feature_width))
            return KD_FAIL(error, KD_ERROR_NUMERIC, "%s: the encoder returned NaN or an infinite value",
                           job->images->files[image->file_index].path);
        message->key = image->key;
        message->file_number = image->file_index + 1;
        memcpy(message->row, features, job->feature_width * sizeof *features);
        memcpy(message->row + job->feature_width, &image->transparency, sizeof image->transparency);
        KD_CHECK(record_message(job, message, error));
    }
    return KD_OK;
}

/* Collective. Sends the buffered messages to rank 0, which records them. The other threads keep working. */
static kd_status gather_features(extraction_job *job, kd_error *error) {
    char *local_messages, *gathered_messages;
    size_t size, size_per_rank;
#pragma omp critical(kd_extract)
    {
        local_messages = job->messages;
        size = job->message_count * job->message_size;
        job->messages = nullptr;
        job->message_count = job->message_capacity = 0;
    }
    job->completed_gather_count++;
    kd_status status =
        kd_gather_bytes(&gathered_messages, &size_per_rank, job->out->communicator, local_messages, size, error);
#pragma omp critical(kd_extract)
    for (size_t offset = 0;
         !status && gathered_messages && offset < kd_get_rank_count(job->out->communicator) * size_per_rank;
         offset += job->message_size) {
        const feature_message *message = (const feature_message *)(gathered_messages + offset);
        if (message->file_number > 0)
            status = record_message(job, message, error);
    }
    free(local_messages);
    free(gathered_messages);
    return status;
}

/* Processes batches until none is left. A batch's contents do not depend on its thread, so neither do the results. */
static kd_status process_batches(kd_encoder_session *session, const worker_buffers *buffers, extraction_job *job,
                                 kd_error *error) {
    for (;;) {
        size_t first, done_count;
#pragma omp critical(kd_extract)
        {
            first = job->status ? job->pending_count : job->next_index;
            job->next_index += job->batch_size;
        }
        if (first >= job->pending_count)
            return KD_OK;
        size_t claimed_count = kd_min(job->batch_size, job->pending_count - first), loaded_count = claimed_count;
        KD_CHECK(read_batch(buffers->images, session, job->pending + first, &loaded_count, job, error));
        if (loaded_count > 0)
            KD_CHECK(job->encoder->ops->run_batch(buffers->features, session, loaded_count, job->taps,
                                                  job->out->tap_count, error));
        kd_status status;
#pragma omp critical(kd_extract)
        {
            status = record_batch(job, buffers, loaded_count, error);
            done_count = job->done_count += claimed_count;
        }
        KD_CHECK(status);
        if (omp_get_thread_num() > 0)
            continue;
        while (job->completed_gather_count + 1 < job->gather_count &&
               done_count >= (job->completed_gather_count + 1) * GATHER_INTERVAL)
            KD_CHECK(gather_features(job, error));
        size_t estimated_done_count = done_count * job->total_pending_count / job->pending_count; /* on all ranks */
        kd_progress progress = {"extracting", "images", estimated_done_count, job->total_pending_count};
        KD_CHECK(kd_report_progress(job->context, progress, error));
    }
}

/* The body of one worker thread. oneDNN requires a primitive to run on the thread that created it, so the session is
 * local to this function. */
static void run_worker(extraction_job *job) {
    kd_encoder_session *session = nullptr;
    kd_error error;
    if (job->worker_count > 1)
        omp_set_num_threads(1);
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    worker_buffers buffers = {KD_NEW(&arena, loaded_image, job->batch_size),
                              KD_NEW(&arena, float, job->batch_size * job->feature_width),
                              kd_arena_alloc(&arena, 1, job->message_size)};
    kd_status status = KD_ALLOCATED(buffers.images && buffers.features && buffers.message, &error);
    if (status == KD_OK)
        status = job->encoder->ops->open_session(&session, job->encoder, job->batch_size, &error);
    if (status == KD_OK)
        status = process_batches(session, &buffers, job, &error);
#pragma omp critical(kd_extract)
    {
        job->out->flop += session ? session->device->flop : 0;
        if (status && !job->status) {
            job->status = status;
            kd_error_copy(job->error, &error);
        }
    }
    if (session)
        job->encoder->ops->close_session(session);
}

static kd_status process_pending(extraction_job *job) {
    if (job->pending_count == 0)
        return KD_OK;
    job->next_index = job->done_count = 0;
    size_t thread_count = (size_t)omp_get_max_threads();
    job->batch_size =
        job->options->batch ? job->options->batch : job->encoder->ops->get_batch_size(job->encoder, thread_count);
    job->batch_size = kd_min(job->batch_size, (job->pending_count + thread_count - 1) / thread_count);
    job->worker_count = kd_min(thread_count, (job->pending_count + job->batch_size - 1) / job->batch_size);
    if (job->worker_count == 1) { /* the threads then share each product */
        run_worker(job);
    } else {
#pragma omp parallel num_threads(job->worker_count)
        run_worker(job);
    }
    return job->status;
}

/* Lists the images of `rank` that are neither recorded nor skipped, and counts those of all ranks. */
static void list_pending(extraction_job *job, size_t rank, size_t rank_count) {
    job->total_pending_count = job->pending_count = 0;
    for (uint32_t i = 0; i < job->images->file_count; i++)
        if (job->out->rows[i] == KD_NONE && !job->skip_reasons[i] && job->total_pending_count++ % rank_count == rank)
            job->pending[job->pending_count++] = i;
}

static kd_status run_extraction(extraction_job *job) {
    kd_extraction *extraction = job->out;
    size_t rank_count = kd_get_rank_count(extraction->communicator),
           rows_size = job->images->file_count * sizeof *extraction->rows;
    double start_time = omp_get_wtime();
    KD_CHECK(kd_broadcast_bytes(extraction->communicator, extraction->rows, rows_size, job->error));
    list_pending(job, kd_get_rank(extraction->communicator), rank_count);
    job->gather_count = extraction->communicator ? job->total_pending_count / rank_count / GATHER_INTERVAL + 1 : 0;
    KD_CHECK(process_pending(job));
    while (job->completed_gather_count < job->gather_count)
        KD_CHECK(gather_features(job, job->error));
    list_pending(job, 0, 1); /* rank 0 retries the files that other ranks skipped, to get their errors */
    KD_CHECK(kd_is_root_rank(extraction->communicator) ? process_pending(job) : KD_OK);
    extraction->seconds = omp_get_wtime() - start_time;
    return kd_broadcast_bytes(extraction->communicator, extraction->rows, rows_size, job->error);
}

/* Resolves the taps, checks that all ranks have the same inputs, and opens the journal. */
static kd_status prepare_extraction(extraction_job *job, kd_error *error) {
    kd_extraction *extraction = job->out;
    const kd_encoder *encoder = job->encoder;
    uint64_t hash = encoder->ops->hash_settings(encoder, job->options->plain_pixels);
    for (size_t t = 0, width; t < extraction->tap_count; t++) {
        KD_CHECK(kd_encoder_origin(&extraction->origins[t], &width, encoder, job->options->taps[t], error));
        extraction->origins[t].plain_pixels = job->options->plain_pixels;
        extraction->offsets[t + 1] = extraction->offsets[t] + width;
        job->taps[t] = extraction->origins[t].tap;
        hash = kd_derive_key(kd_derive_key(hash, job->taps[t].pooling), job->taps[t].layer);
    }
    extraction->precision = kd_get_type_name(encoder->weight_type);
    KD_CHECK(kd_check_ranks_match(extraction->communicator, hash, "the encoder's weights or its precision", error));
    job->feature_width = extraction->offsets[extraction->tap_count];
    KD_CHECK(kd_journal_open(&extraction->journal,
                             kd_is_root_rank(extraction->communicator) ? job->options->checkpoint : nullptr, hash,
                             job->feature_width + KD_TRANSPARENCY_WIDTH, error));
    job->message_size =
        kd_round_up(sizeof(feature_message) + extraction->journal.width * sizeof(float), alignof(feature_message));
    KD_CHECK(kd_extraction_find_rows(extraction, job->images, job->context, error));
    for (size_t i = 0; i < job->images->file_count; i++)
        hash = kd_derive_key(hash, kd_hash_string(kd_view_string(job->images->files[i].id)));
    KD_CHECK(kd_check_ranks_match(extraction->communicator, hash, "the images' names", error));
    if (extraction->journal.was_restarted)
        kd_emit_warning(
            job->context,
            "%s is from an earlier release, which did not record the images' contents, so they are encoded again",
            extraction->journal.path);
    if (extraction->resumed_count)
        kd_emit_warning(job->context, "resuming from %s, which has %zu of the %zu images", extraction->journal.path,
                        extraction->resumed_count, job->images->file_count);
    return KD_OK;
}

/* Collects the ids of the recorded images, and warns about skipped images and lost transparency. */
static kd_status collect_ids(extraction_job *job, kd_error *error) {
    kd_extraction *extraction = job->out;
    if (kd_is_root_rank(extraction->communicator))
        KD_CHECK(
            kd_extraction_check_transparency(extraction, job->images, job->options->plain_pixels, job->context, error));
    for (size_t i = 0; i < job->images->file_count; i++) {
        const char *id = job->images->files[i].id;
        if (extraction->rows[i] == KD_NONE) {
            if (job->skip_reasons[i])
                kd_emit_warning(job->context, "left out %s", job->skip_reasons[i]);
            KD_CHECK(KD_ALLOCATED(json_array_append_new(extraction->skipped, kd_json_from_text(id)) == 0, error));
            continue;
        }
        extraction->rows[kd_ids_count(extraction->ids)] = extraction->rows[i];
        KD_CHECK(KD_ALLOCATED(kd_ids_add(extraction->ids, kd_view_string(id)) != KD_NONE, error));
    }
    if (kd_ids_count(extraction->ids) == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "none of the %zu images could be read", job->images->file_count);
    return KD_OK;
}

kd_status kd_extract(kd_extraction **out, const kd_encoder *encoder, const kd_images *images,
                     const kd_extract_options *options, const kd_context *context, kd_error *error) {
    KD_CHECK(kd_check_range("the number of outputs", (double)options->tap_count, 1, KD_MAX_TAPS, error));
    KD_CHECK(kd_check_range("--batch", (double)options->batch, 0, MAX_BATCH_SIZE, error));
    kd_extraction *extraction = kd_alloc(1, sizeof *extraction);
    if (!extraction)
        return kd_synchronize_status(context->team, KD_NO_MEMORY(error), error);
    *extraction = (kd_extraction){.communicator = context->team,
                                  .tap_count = options->tap_count,
                                  .ids = kd_ids_new(),
                                  .skipped = json_array(),
                                  .hidden_file_count = images->hidden_file_count,
                                  .other_file_count = images->other_file_count};
    extraction->origins = KD_NEW(&extraction->arena, kd_origin, extraction->tap_count);
    extraction->rows = KD_NEW(&extraction->arena, uint32_t, images->file_count);
    kd_status status;
    kd_arena arena = {};
    extraction_job job = {extraction,
                          encoder,
                          images,
                          options,
                          context,
                          .pending = KD_NEW(&arena, uint32_t, images->file_count),
                          .skip_reasons = KD_NEW(&arena, char *, images->file_count),
                          .error = error};
    int previous_thread_count = kd_threads_apply(context);
    KD_TRY(KD_ALLOCATED(extraction->ids && extraction->skipped && extraction->rows && job.pending && job.skip_reasons,
                        error));
    KD_TRY(prepare_extraction(&job, error));
    status = run_extraction(&job);
    if (status && extraction->journal.path && extraction->journal.row_count)
        kd_error_append(error, "\nThe features extracted so far are in %s; repeat the command to resume.",
                        extraction->journal.path);
    KD_TRY(status);
    KD_TRY(kd_synchronize_status(context->team, collect_ids(&job, error), error));
    *out = extraction;
    extraction = nullptr;
done:
    for (size_t i = 0; job.skip_reasons && i < images->file_count; i++)
        free(job.skip_reasons[i]);
    free(job.messages);
    kd_extraction_free(extraction);
    kd_arena_free(&arena);
    kd_threads_restore(previous_thread_count);
    return status ? kd_synchronize_status(context->team, status, error) : KD_OK;
}
