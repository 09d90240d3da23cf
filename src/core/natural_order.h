/* The order of names in which digits count as numbers, so that "beta_9" precedes "beta_10". */
#ifndef KD_CORE_NATURAL_ORDER_H
#define KD_CORE_NATURAL_ORDER_H

typedef struct kd_name_difference {
    int order;         /* as strcmp() returns it; leading zeros are ignored */
    bool is_numeric;   /* the first difference is between two numbers */
    bool skips_number; /* the names differ only in that number, and by more than 1 */
} kd_name_difference;

kd_name_difference kd_compare_naturally(const char *first, const char *second);

/* Returns whether `second` follows `first` in a numbered series. */
static inline bool kd_follows_in_series(const char *first, const char *second) {
    kd_name_difference difference = kd_compare_naturally(first, second);
    return difference.order < 0 && difference.is_numeric;
}

#endif
