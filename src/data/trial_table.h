/* What all tables of participants' data share: the participant column, and the rows that are not data. */
#ifndef KD_DATA_TRIAL_TABLE_H
#define KD_DATA_TRIAL_TABLE_H

#include "core/result.h"
#include "formats/row_marks.h"

#include <kindred/eval.h>

/* The usual names of a column of participants, as in kd_column_request.names. */
#define KD_PARTICIPANT_NAMES "subject_id|participant_id|participant|subject|subj|sub|worker_id|worker|pid"

#define KD_TRIAL_NUMBER_NAMES "trial;trial_nr;trial_number;trial_index"

/* The columns that tell a repeated trial from a copied row, for kd_table_query.extra_names. */
#define KD_RESPONSE_TIME_NAMES "rt|rt_ms|response_time|reaction_time|latency|time_elapsed"
#define KD_TRIAL_IDENTITY_NAMES                                                                                        \
    KD_TRIAL_NUMBER_NAMES "|" KD_RESPONSE_TIME_NAMES "|block|session|run|day|repeat|repetition"

/* Returns the request for eval->participant_column, or if that is NULL for a column with one of `names`. */
kd_column_request kd_request_participants(const kd_eval *eval, const char *names, bool is_optional);

/* Returns the request for eval->choice_column, or if that is NULL for a column with one of `names`. */
kd_column_request kd_request_choices(const kd_eval *eval, const char *names);

/* Removes the rows that are marked, that summarise other rows, or that are copies. Adds their numbers to counts:
 * [KD_ROW_MARK_COUNT]. Fails if rows may be copies, and no response times decide it. */
kd_status kd_clean_trial_table(size_t *counts, kd_coded_table *table, size_t participant_column, kd_error *error);

/* Adds those counts to the result's exclusions, and warns about copies. */
void kd_count_dropped_trials(kd_result *result, const size_t *counts, const char *path, const kd_context *context);

#endif
