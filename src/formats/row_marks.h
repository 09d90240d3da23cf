/* The columns of a table that exclude rows. They mean the same in every table. */
#ifndef KD_FORMATS_ROW_MARKS_H
#define KD_FORMATS_ROW_MARKS_H

#include "formats/coded_table.h"

/* Returns whether a column with this name may mark rows. */
bool kd_is_mark_column(const char *name);

/* Returns whether a column with this name holds only marks, and so no data. */
bool kd_is_flag_column(const char *name);

/* Sets table->row_marks from all the table's mark columns. Fails if a flag is neither true nor false. */
kd_status kd_mark_rows(kd_coded_table *table, kd_error *error);

/* Sets the mark of `row`, unless it has one. */
kd_status kd_mark_row(kd_coded_table *table, size_t row, kd_row_mark mark, kd_error *error);

/* Removes the marked rows, and the levels that only they have. Adds their numbers to counts: [KD_ROW_MARK_COUNT], which
 * may be NULL. Fails if no row is left. */
kd_status kd_drop_marked_rows(size_t *counts, kd_coded_table *table, kd_error *error);

#endif
