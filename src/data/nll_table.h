/* Each participant's negative log-likelihood under each of several models. */
#ifndef KD_DATA_NLL_TABLE_H
#define KD_DATA_NLL_TABLE_H

#include "data/stimuli.h"
#include "data/trial_table.h"

typedef struct kd_nll_table {
    kd_arena arena;
    kd_ids *models, *participants;
    size_t complete_count;     /* of the participants, those who have an NLL under every model */
    const char **complete_ids; /* [complete_count] */
    double *nll;               /* [models, participants]; each row starts with those participants' values */
    bool is_all_negative;
    size_t dropped_counts[KD_ROW_MARK_COUNT]; /* of rows */
} kd_nll_table;

/* Merges tables. Each has a column of NLLs, for the models in another column or else for one model that is named after
 * the input; or it has a column for each model. Free the result whether or not this succeeds. */
kd_status kd_nll_table_load(kd_nll_table *out, kd_input_list inputs, const kd_eval *eval, kd_error *error);
void kd_nll_table_free(kd_nll_table *table);

#endif
